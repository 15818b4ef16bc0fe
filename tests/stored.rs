//! Results that earlier versions of prof made. Every later one must open them whole, so they are never made anew.
//!
//! `format-1` is `prof collect -- ./freestanding` by an ordinary user, of `workloads/freestanding.c` built with `-g`.

use crate::support::{Run, Sandbox};

#[test]
fn a_result_of_format_1_opens_whole() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"cp -r "$SRC/../stored/format-1" result"#);
    // With its stored profile, and then from the raw stream and the module alone.
    for _ in 0..2 {
        let summary = sandbox.summary();
        assert_eq!(summary["samples"], 193);
        assert_eq!(summary["target"]["hostname"], "board");
        assert_eq!(summary["exit_code"], 0);
        assert_eq!(sandbox.finding("incomplete-result"), None);
        assert_eq!(sandbox.stacks().through("freestanding;_start;outer;inner").total(), 193);
        assert_eq!(sandbox.report("hotspots --group-by source-line")[0]["line"], 5);
        assert!(sandbox.prof("report asm --function inner").succeeds().stdout.contains("ret"));
        sandbox.sh("rm result/profile");
    }
}
