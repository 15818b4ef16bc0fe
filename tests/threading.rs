//! `-a threading`, against programs that measure their own waits.

use std::process::Command;

use serde_json::Value;

use crate::support::{Run, Sandbox, Stacks, wait_until};

/// The ways in which waits are measured.
#[derive(Clone, Copy, PartialEq)]
enum Means {
    Switches,
    PollingBesidePerf,
    PollingBesidePtrace,
}

const ALL: [Means; 3] = [Means::Switches, Means::PollingBesidePerf, Means::PollingBesidePtrace];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -g -pthread "$SRC/waits.c" -o waits"#);
    sandbox
}

fn collect(sandbox: &Sandbox, means: Means, arguments: &str) -> Command {
    match means {
        Means::Switches => sandbox.prof(&format!("collect -a threading {arguments}")),
        Means::PollingBesidePerf => sandbox.prof_unprivileged(&format!("collect -a threading {arguments}")),
        Means::PollingBesidePtrace => sandbox.prof(&format!("collect -a threading --sampler ptrace {arguments}")),
    }
}

/// What the workload printed for `function`, summed over its threads.
fn truth(printed: &str, function: &str) -> f64 {
    printed.lines().filter_map(|line| line.strip_prefix(function)?.trim().parse::<f64>().ok()).sum()
}

#[track_caller]
fn column(rows: &Value, function: &str, column: &str) -> f64 {
    let row = rows.as_array().unwrap().iter().find(|row| row["function"] == function);
    row.unwrap_or_else(|| panic!("{function} is not in {rows}"))[column].as_f64().unwrap()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, share: f64) {
    assert!((actual - expected).abs() <= share * expected, "{actual} is not within {share} of {expected}");
}

#[test]
fn sleeping_and_computing_both_show_within_5_percent() {
    let sandbox = sandbox();
    for means in ALL {
        let printed = collect(&sandbox, means, "-- ./waits nap compute").succeeds().stdout;
        let rows = sandbox.report("hotspots");
        assert_near(column(&rows, "napping", "total_wait_s"), truth(&printed, "napping"), 0.05);
        assert_near(column(&rows, "computing", "total_s"), 0.3, 0.05);
        assert_eq!(sandbox.summary()["threading"]["exact"], means == Means::Switches);
    }
}

#[test]
fn each_kind_of_wait_is_named_and_no_call_is_interrupted() {
    let sandbox = sandbox();
    for means in ALL {
        let printed = collect(&sandbox, means, "-- ./waits kinds").succeeds().stdout;
        let summary = sandbox.summary();
        let waits = summary["threading"]["top_waits"].as_array().unwrap();
        let kinds =
            [("napping", "sleep"), ("locking", "lock"), ("reading", "io"), ("polling", "io"), ("reaping", "child")];
        for (function, kind) in kinds {
            let wait = waits.iter().find(|wait| wait["function"] == function && wait["kind"] == kind);
            let seconds =
                wait.unwrap_or_else(|| panic!("no {kind} in {function}: {waits:?}"))["seconds"].as_f64().unwrap();
            assert_near(seconds, truth(&printed, function), 0.25);
        }
    }
}

#[test]
fn threads_that_share_a_cpu_are_preempted_and_never_run_at_once() {
    let sandbox = sandbox();
    for means in [Means::Switches, Means::PollingBesidePerf] {
        let printed = collect(&sandbox, means, "-- ./waits crowd").succeeds().stdout;
        let preempted = sandbox.report("hotspots --metric preempted");
        assert_near(column(&preempted, "computing", "total_s"), truth(&printed, "computing"), 0.25);
        let summary = sandbox.summary();
        let levels = summary["threading"]["concurrency"].as_array().unwrap();
        let seconds = |levels: &[Value]| levels.iter().map(|level| level["seconds"].as_f64().unwrap()).sum::<f64>();
        assert_near(seconds(&levels[1..2]), summary["cpu_time_s"].as_f64().unwrap(), 0.05);
        assert!(seconds(&levels[2..]) < 0.01, "{levels:?}");
    }
}

#[test]
fn waits_far_shorter_than_the_interval_add_up() {
    let sandbox = sandbox();
    let printed = collect(&sandbox, Means::Switches, "-- ./waits doze").succeeds().stdout;
    assert_near(column(&sandbox.report("hotspots"), "dozing", "total_wait_s"), truth(&printed, "dozing"), 0.1);
    let folded = Stacks::parse(&sandbox.prof("export --format folded --metric wait").succeeds().stdout);
    assert!(folded.percent("main;dozing") > 50.0, "{folded}");
    assert!(sandbox.prof("export --format flamegraph --metric wait").succeeds().stdout.contains("dozing"));
}

#[test]
fn a_wait_that_outlasts_the_run_counts() {
    let sandbox = sandbox();
    for means in ALL {
        collect(&sandbox, means, "--duration 1.5 -- ./waits stuck").succeeds();
        assert_near(column(&sandbox.report("hotspots"), "stuck", "total_wait_s"), sandbox.figure("elapsed_s"), 0.25);
        assert_eq!(sandbox.finding("short-run"), None);
    }
}

#[test]
fn a_wait_that_began_before_the_sampling_counts_from_there() {
    let sandbox = sandbox();
    let mut process = sandbox.command("setpriv").args(["--pdeathsig", "KILL", "./waits", "stuck"]).spawn().unwrap();
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    wait_until("the workload sleeps", || state().contains("(waits) S"));
    for pause in ["", "--resume-after 0.5"] {
        collect(&sandbox, Means::Switches, &format!("--target-pid {} --duration 1.5 {pause}", process.id())).succeeds();
        let active_s = sandbox.figure("elapsed_s") - sandbox.figure("paused_s");
        let waited_s = column(&sandbox.report("hotspots"), "stuck", "total_wait_s");
        assert_near(waited_s, active_s, 0.2);
        assert!(waited_s < sandbox.figure("elapsed_s") + 0.002, "{waited_s}");
    }
    process.kill().unwrap();
    process.wait().unwrap();
}

#[test]
fn a_wait_is_the_own_cost_of_its_call_and_not_of_the_scheduler() {
    let sandbox = sandbox();
    let printed = collect(&sandbox, Means::Switches, "--event context-switches -- ./waits nap").succeeds().stdout;
    for (report, figure) in [
        ("hotspots", "self_wait_s"),
        ("hotspots --metric wait --group-by function,thread", "self_s"),
        ("hotspots --metric blocked --filter module=libc.so.6", "self_s"),
        ("callstacks --metric wait --limit 1", "self_s"),
    ] {
        assert_near(column(&sandbox.report(report), "clock_nanosleep", figure), truth(&printed, "napping"), 0.1);
    }
    assert!(column(&sandbox.report("hotspots --metric context-switches"), "clock_nanosleep", "self_count") > 0.0);
    assert!(sandbox.prof("export --format folded --metric wait").succeeds().stdout.contains(";schedule "));
}
