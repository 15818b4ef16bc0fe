//! Stacks beyond the kernel's copy: each that is reported existed, and in the true proportion.

use crate::support::board::{Board, Login};
use crate::support::{Run, Sandbox};

fn build(sandbox: &Sandbox, cc: &str, flags: &str) {
    sandbox.sh(&format!(r#"{cc} -O2 {flags} "$SRC/deep.c" -o deep"#));
}

/// `deep` is the share of the two callers together, in percent.
#[track_caller]
fn assert_true_pairs(sandbox: &Sandbox, deep: f64, points: f64) {
    let stacks = sandbox.stacks();
    for wrong in ["caller_a;large_frame;leaf_b", "caller_b;large_frame;leaf_a", "large_frame;shallow"] {
        assert_eq!(stacks.through(wrong).total(), 0, "{stacks}");
    }
    stacks.assert_share("main;caller_a;large_frame;leaf_a", 0.7 * deep, points);
    stacks.assert_share("main;caller_b;large_frame;leaf_b", 0.3 * deep, points);
    stacks.assert_share("main;shallow", 100.0 - deep, points);
}

/// Where spells are shorter than the interval, each sample is a random draw. It takes this many
/// for 3 points to be over four standard deviations.
const MANY_SAMPLES: &str = "--sampling-interval 0.4 -- ./deep 2.4";

#[test]
fn callers_that_alternate_slowly() {
    let sandbox = Sandbox::new();
    build(&sandbox, "gcc", "");
    sandbox.prof("collect -- ./deep 2 0.02").succeeds();
    assert_true_pairs(&sandbox, 100.0, 3.0);
}

#[test]
fn callers_that_alternate_faster_than_the_samples() {
    let sandbox = Sandbox::new();
    build(&sandbox, "gcc", "");
    sandbox.prof(&format!("collect {MANY_SAMPLES} 0.0001")).succeeds();
    assert_true_pairs(&sandbox, 100.0, 3.0);
}

#[test]
fn shallow_code_gains_nothing_and_untouched_pages_hide_nothing() {
    let sandbox = Sandbox::new();
    build(&sandbox, "gcc", "-DUNTOUCHED");
    sandbox.prof(&format!("collect {MANY_SAMPLES} 0.001 shallow")).succeeds();
    assert_true_pairs(&sandbox, 50.0, 3.0);
}

#[test]
fn a_caller_that_runs_in_bursts_keeps_its_share() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -DFRAME=100000 "$SRC/bursts.c" -o bursts"#);
    sandbox.prof("collect -- ./bursts 200").succeeds();
    sandbox.stacks().through("leaf").assert_share("in_bursts", 50.0, 12.0);
}

#[test]
fn an_ordinary_user_and_the_ptrace_sampler() {
    let sandbox = Sandbox::new();
    build(&sandbox, "gcc", "");
    for sampler in ["perf", "ptrace --sampling-interval 1"] {
        sandbox.prof_unprivileged(&format!("collect --sampler {sampler} -- ./deep 2 0.1")).succeeds();
        assert_true_pairs(&sandbox, 100.0, 3.0);
    }
}

#[test]
fn what_cannot_be_stopped_is_marked_truncated() {
    let sandbox = Sandbox::new();
    build(&sandbox, "gcc", "");
    sandbox.prof("collect -- gdb -q -batch -nx -ex run --args ./deep 0.3 0.02").succeeds();
    // Before `large_frame` has grown and after it has shrunk, its stack is whole.
    let stacks = sandbox.stacks().through("leaf_a");
    assert!(stacks.total() > 100, "{stacks}");
    stacks.assert_share("deep;[truncated];large_frame", 100.0, 0.0);
}

#[test]
fn on_the_boards() {
    let sandbox = Sandbox::new();
    for boot in [Board::aarch64, Board::armv7] {
        let board = boot(&sandbox);
        build(&sandbox, board.cc(), "");
        board.put(&["deep"]);
        board.collect(Login::Root, "-- ./deep 2 0.05").succeeds();
        assert_true_pairs(&sandbox, 100.0, 3.0);
    }
}
