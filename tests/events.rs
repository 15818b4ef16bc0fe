//! `--event`, `report hw-events`, and hardware counters.

use serde_json::Value;

use crate::support::board::{Board, Login};
use crate::support::{Run, Sandbox};

const PAGES: f64 = 4000.0;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -g -pthread "$SRC/waits.c" -o waits"#);
    sandbox
}

/// The count of `event` in `function`, or in the whole run.
#[track_caller]
fn count(rows: &Value, event: &str, function: Option<&str>) -> f64 {
    let row = rows.as_array().unwrap().iter().find(|row| row["event"] == event && row["function"].as_str() == function);
    row.unwrap_or_else(|| panic!("{event} in {function:?} is not in {rows}"))["count"].as_f64().unwrap()
}

#[track_caller]
fn assert_within(actual: f64, low: f64, high: f64) {
    assert!((low..=high).contains(&actual), "{actual} is not from {low} to {high}");
}

#[test]
fn faults_and_switches_are_sampled_at_once_also_for_an_ordinary_user() {
    let sandbox = sandbox();
    let arguments = "collect --event Faults,cs --event minor-faults:period=100 -- ./waits touch 4000 doze";
    for mut prof in [sandbox.prof(arguments), sandbox.prof_unprivileged(arguments)] {
        prof.succeeds();
        let rows = sandbox.report("hw-events");
        for event in ["page-faults", "minor-faults"] {
            assert_within(count(&rows, event, None), PAGES, PAGES + 300.0);
            assert_within(count(&rows, event, Some("touching")), PAGES - 300.0, PAGES + 300.0);
        }
        assert!(count(&rows, "context-switches", None) >= 1900.0);
        assert!(count(&sandbox.report("hw-events --filter stack=dozing"), "context-switches", None) >= 1000.0);
    }
}

#[test]
fn switches_serve_as_an_event_and_for_waits_at_once() {
    let sandbox = sandbox();
    sandbox.prof("collect -a threading --event context-switches -- ./waits nap").succeeds();
    assert!(count(&sandbox.report("hw-events --filter stack=napping"), "context-switches", None) >= 1.0);
    assert!(sandbox.summary()["threading"]["blocked_s"].as_f64().unwrap() >= 0.59);
}

/// Two stand-in PMUs, each for one CPU, hand their events to the kernel's software PMU.
/// The period lets a ring hold the whole burst, however late the agent wakes.
#[test]
fn a_named_event_is_sampled_on_both_kinds_of_core() {
    let sandbox = sandbox();
    for (pmu, cpus, terms) in [("cpu_core", "0", "event=0x2"), ("cpu_atom", "1-1023", "event=0x1,umask=1")] {
        let formats = [("format/event", "config:0-1"), ("format/umask", "config:2-7")];
        for (file, text) in [("type", "1"), ("cpus", cpus), ("events/touches", terms)].into_iter().chain(formats) {
            sandbox.write(format!("pmus/{pmu}/{file}"), format!("{text}\n"));
        }
    }
    sandbox.sh(r#"unshare -m sh -ec 'mount --bind pmus /sys/bus/event_source/devices
        "$PROF" collect --event touches:period=25,cpu_atom/touches,period=25/,r2:period=25 -- \
            ./waits pin 0 touch 1000 pin 1 touch 3000'"#);
    let rows = sandbox.report("hw-events");
    for (event, pages) in [("touches", PAGES), ("r2", PAGES), ("cpu_atom/touches/", 3000.0)] {
        assert_within(count(&rows, event, Some("touching")), pages - 200.0, pages + 200.0);
    }
}

#[test]
fn an_event_that_cannot_be_had_is_refused_before_the_workload_starts() {
    let sandbox = Sandbox::new();
    let refusals = [
        ("no-such-event", "no such event"),
        ("nowhere/event=1/", "no PMU `nowhere`"),
        ("page-faults:period=0", "whole number"),
        ("cpu-migrations", "collect as root"),
        ("page-faults --sampler ptrace", "needs perf events"),
    ];
    for (event, cause) in refusals {
        sandbox.prof_unprivileged(&format!("collect --event {event} -- touch ran")).exits(125).says(cause);
    }
    assert!(!sandbox.path("ran").exists());
}

/// The board's clock gives each instruction 2 ns, and its cycle counter runs at 1 GHz.
#[test]
fn cycles_instructions_and_cpi_are_right_on_the_emulated_pmu() {
    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    sandbox.sh(&format!(r#"{} -O2 -g -pthread "$SRC/waits.c" -o waits"#, board.cc()));
    board.put(&["waits"]);

    board.collect(Login::Root, "--event cycles,inst_retired,instructions -- ./waits compute").succeeds();
    let rows = sandbox.report("hw-events");
    for (event, expected) in [("cycles", 3e8), ("instructions", 1.5e8), ("inst_retired", 1.5e8)] {
        assert_within(count(&rows, event, None), 0.95 * expected, 1.15 * expected);
        assert_within(count(&rows, event, Some("computing")), 0.85 * expected, 1.1 * expected);
    }
    assert_within(sandbox.figure("cpi"), 1.9, 2.1);

    board.collect(Login::Root, "-a advanced-hotspots -- ./waits compute").succeeds().says("CPI Rate:       2.0");
    assert_within(count(&sandbox.report("hw-events"), "cycles", Some("computing")), 2.6e8, 3.3e8);

    board.collect(Login::Root, "-a hpc-performance -- ./waits compute").succeeds();
    let summary = sandbox.summary();
    assert_within(summary["hpc"]["counters"]["frequency_ghz"].as_f64().unwrap(), 0.95, 1.05);
    assert_eq!(summary["unavailable"]["dp_gflops"], "this CPU is not in prof's table of events");
}
