//! Text that fits, and names that stay text.

use crate::support::recording::Recording;
use crate::support::{Run, Sandbox};

const LONG: &str =
    "Solver<std::map<std::string, std::vector<double>>, Preconditioner<Jacobi<float>>>::relax(Grid<3> const&, int)";

#[test]
fn text_fits_and_data_keeps_whole_names() {
    let sandbox = Sandbox::new();
    let mut recording = Recording::of(&[("main;ordinary", 60)]);
    recording.add(&format!("main;{LONG}"), 30).save(&sandbox, "r");
    for (report, width) in
        ["summary", "hotspots", "top-down", "callstacks", "asm"].into_iter().flat_map(|it| [(it, 50), (it, 80)])
    {
        let text = sandbox.prof(&format!("report {report}")).env("COLUMNS", width.to_string()).succeeds().stdout;
        assert!(text.lines().all(|line| line.chars().count() <= width), "{width}:\n{text}");
        assert!(report == "asm" || text.contains("::relax("), "{text}");
    }
    assert!(
        sandbox
            .prof("report hotspots")
            .env("COLUMNS", "90")
            .succeeds()
            .stdout
            .contains("Solver<…>::relax(Grid<…> const&, int)")
    );
    assert_eq!(sandbox.report("hotspots")[1]["function"], LONG);
    assert!(sandbox.prof("report hotspots --format csv").succeeds().stdout.contains(LONG));
    assert_eq!(sandbox.report("hotspots --filter function=Solver::relax")[0]["function"], LONG);
}

#[test]
fn csv_takes_a_delimiter_and_a_file() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;work", 250)]).save(&sandbox, "r");
    assert_eq!(sandbox.prof("report hotspots --format csv --csv-delimiter semicolon -o out.csv").succeeds().stdout, "");
    let rows = "function;module;self_s;total_s;self_samples;total_samples\nwork;libapp.so;0.25;0.25;250;250\nmain;libapp.so;0;0.25;0;250\n";
    assert_eq!(sandbox.sh("cat out.csv"), rows);
    assert!(sandbox.prof("report summary --format csv").succeeds().stdout.contains("\ntarget.hostname,node1\n"));
}

#[test]
fn names_stay_text() {
    let names = [
        "=cmd()",
        "+SUM(1)",
        "red\x1b[31m\u{9b}2J",
        "two\nlines",
        "semi;colon 12",
        "<script>alert(\"x\")</script>",
        "\u{202e}flip\u{ffff}",
    ];
    let mut recording = Recording::new();
    recording.start.target.hostname = "host\x1b]0;title\x07".into();
    for name in names {
        (recording.thread.name, recording.thread.process_name) = (name.into(), format!("# {name}").into());
        recording.add_frames(&[("main", 0), (name, 0)], 20);
    }
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");

    let reports = ["summary", "hotspots --group-by function,thread,process,host", "top-down", "callstacks", "asm"];
    let reports =
        reports.iter().flat_map(|it| ["text", "csv", "json"].map(|format| format!("report {it} --format {format}")));
    for command in reports
        .chain(["folded", "flamegraph", "firefox"].map(|it| format!("export --format {it}")))
        .chain(["diff r r".into()])
    {
        let text = sandbox.prof(&command).succeeds().stdout;
        assert!(
            !text.contains(|c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}'),
            "{command}: {text:?}"
        );
    }
    let functions = sandbox.report("hotspots");
    assert!(
        names.iter().all(|name| functions.as_array().unwrap().iter().any(|row| row["function"] == *name)),
        "{functions}"
    );

    let csv = sandbox.prof("report hotspots --group-by thread,function --format csv").succeeds().stdout;
    let records: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!(records.len(), 2 * names.len());
    assert!(!records.iter().flatten().any(|cell| cell.starts_with(['=', '+'])), "{csv}");

    let stacks = sandbox.stacks();
    assert!(
        stacks.0.len() == names.len() && stacks.0.iter().all(|(stack, weight)| stack.len() == 3 && *weight == 20),
        "{stacks}"
    );
    let titles = crate::export::flame_graph_titles(&sandbox);
    assert!(
        titles.contains("all (140 samples") && titles.contains("<script>alert(\"x\")</script> (20 samples"),
        "{titles}"
    );
    assert!(titles.contains("\nsemi,colon 12 (20 samples"), "{titles}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;work", 250)]).save(&sandbox, "r");
    let reports = ["text", "csv", "json"].map(|format| format!("report hotspots --format {format}"));
    let exports = ["folded", "flamegraph", "pprof", "firefox"].map(|format| format!("export --format {format}"));
    for command in reports.into_iter().chain(exports).chain(["diff r r", "completions bash"].map(str::to_owned)) {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(sandbox.prof(&command).stdout(closed).succeeds().stderr, "", "{command}");
    }
}

#[test]
fn completions_work_in_their_shells_and_man_reads_the_page() {
    let sandbox = Sandbox::new();
    let bash = r#"source <("$PROF" completions bash); COMP_WORDS=(prof report --gr); COMP_CWORD=2; _prof prof --gr report; echo "${COMPREPLY[@]}""#;
    assert_eq!(sandbox.command("bash").args(["-c", bash]).succeeds().stdout, "--group-by\n");
    let fish = "$PROF completions fish | source; complete --do-complete 'prof export --format fl'";
    assert!(sandbox.command("fish").args(["--no-config", "-c", fish]).succeeds().stdout.starts_with("flamegraph"));
    assert!(sandbox.prof("completions zsh").succeeds().stdout.starts_with("#compdef prof"));
    let page = sandbox.sh(r#""$PROF" completions man > prof.1; groff -man -Tascii -P-cbou prof.1"#);
    assert!(
        ["PROF COLLECT", "--target-system", "PROF DIFF", "--fail-above"].iter().all(|it| page.contains(it)),
        "{page}"
    );
}

#[test]
fn one_of_a_thing_is_not_a_plural() {
    let mut recording = Recording::of(&[("main", 30)]);
    recording.start.analysis = prof_protocol::Analysis::HpcPerformance;
    recording.start.rank = Some(prof_protocol::Rank { index: 0, job_size: Some(1) });
    recording.start.target.logical_cpus = 1;
    recording.notes.extend((0..11).map(|time_ns| prof_protocol::Note::Mark { time_ns, label: "step".into() }));
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");
    let text = sandbox.prof("report").succeeds().stdout;
    for phrase in ["1 logical CPU\n", "MPI (1 rank)", "and 1 more mark,"] {
        assert!(text.contains(phrase), "{phrase}: {text}");
    }
}
