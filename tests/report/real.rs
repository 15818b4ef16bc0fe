//! The reports on a real collection.

use serde_json::Value;

use super::sum;
use crate::support::{Run, Sandbox};

/// The figure of the rows whose `field` contains `text`, which must be within 0.04 s of `seconds`.
#[track_caller]
fn assert_near(rows: &Value, field: &str, text: &str, figure: &str, seconds: f64) {
    let matching =
        rows.as_array().unwrap().iter().filter(|row| row[field].as_str().is_some_and(|it| it.contains(text)));
    let actual: f64 = matching.map(|row| row[figure].as_f64().unwrap()).sum();
    assert!((actual - seconds).abs() < 0.04, "{text} has {figure} {actual}, not {seconds}: {rows}");
}

#[test]
fn a_real_run_adds_up_by_function_line_and_instruction() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -g "$SRC/inlined_shares.c" -o app"#);
    let summary = sandbox.prof("collect -- ./app 'two words'").succeeds().stderr;
    let hostname = sandbox.sh("uname -n");
    let command = format!("{} 'two words'", sandbox.path("app").display());
    for part in ["Elapsed Time:", "CPU Time:", "CPI Rate:", "Top functions", "exit code 0", hostname.trim(), &command] {
        assert!(summary.contains(part), "{part:?} is not in:\n{summary}");
    }

    let functions = sandbox.report("hotspots");
    assert_near(&functions, "function", "inlined", "self_s", 0.3);
    assert_near(&functions, "function", "outer", "self_s", 0.1);
    assert_near(&functions, "function", "outer", "total_s", 0.6);
    let folded = sandbox.report("hotspots --fold-inlines");
    assert_near(&folded, "function", "outer", "self_s", 0.4);
    assert!(!folded.to_string().contains("\"inlined\""));
    assert!(sandbox.prof("report top-down").succeeds().stdout.contains("inlined (inlined)"));

    let lines = sandbox.report("source --function outer");
    assert_near(&lines, "source", "    inlined();", "total_s", 0.3);
    assert_near(&lines, "source", "    called();", "total_s", 0.2);
    assert_near(&lines, "source", "BURN(0.1)", "self_s", 0.1);
    assert_near(
        &sandbox.report("hotspots --filter source-line=inlined_shares.c:6"),
        "function",
        "called",
        "self_s",
        0.2,
    );
    let instructions = sandbox.report("asm --function outer");
    assert_near(&instructions, "instruction", "<called>", "total_s", 0.2);
    let outer = folded.as_array().unwrap().iter().find(|row| row["function"] == "outer").unwrap();
    assert_eq!(outer["self_samples"], sum(&instructions, "self_samples") as u64);

    let samples = &sandbox.summary()["samples"];
    for report in ["hotspots", "hotspots --group-by source-line,thread", "top-down --min-percent 0"] {
        assert_eq!(*samples, sum(&sandbox.report(report), "self_samples") as u64, "{report}");
    }
}
