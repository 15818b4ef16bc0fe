//! Profiles from emulated ARM boards, taken from this machine.

use crate::support::board::{Board, Login};
use crate::support::{Run, Sandbox};

/// Profiles the 60/30/10 program as `login`, and checks its shares and the sampler that took them.
#[track_caller]
fn profile_shares(sandbox: &Sandbox, board: &Board, login: Login, sampler: &str) {
    sandbox.sh(&format!(
        r#"{0} -O2 -g -shared -fPIC -o libshares.so "$SRC/shares_lib.c"
        {0} -O2 -g -o shares "$SRC/shares_main.c" -L. -lshares"#,
        board.cc()
    ));
    board.put(&["shares", "libshares.so"]);
    sandbox.sh("rm shares libshares.so");
    board.collect(login, "--library-path /work -- ./shares 2").succeeds();
    sandbox.stacks().assert_60_30_10();
    assert_eq!(sandbox.summary()["sampler"], sampler);
}

#[test]
fn aarch64_as_root_samples_with_perf_events() {
    let sandbox = Sandbox::new();
    profile_shares(&sandbox, &Board::aarch64(&sandbox), Login::Root, "perf");
    assert_eq!(sandbox.summary()["target"]["arch"], "aarch64");
}

#[test]
fn aarch64_as_an_ordinary_user_falls_back_to_ptrace() {
    let sandbox = Sandbox::new();
    let board = Board::aarch64(&sandbox);
    profile_shares(&sandbox, &board, Login::User, "ptrace");
    assert!(sandbox.finding("fallback-sampler").is_some());
    let report = sandbox.prof(&format!("doctor {}", board.args(Login::User))).succeeds().stdout;
    for expected in ["built-in SSH client", "NO  perf events", "sysctl kernel.perf_event_paranoid="] {
        assert!(report.contains(expected), "{expected:?} is not in:\n{report}");
    }
}

#[test]
fn armv7_as_root_samples_with_perf_events() {
    let sandbox = Sandbox::new();
    profile_shares(&sandbox, &Board::armv7(&sandbox), Login::Root, "perf");
    assert_eq!(sandbox.summary()["target"]["arch"], "armv7l");
}

#[test]
fn armv7_as_an_ordinary_user_falls_back_to_ptrace() {
    let sandbox = Sandbox::new();
    profile_shares(&sandbox, &Board::armv7(&sandbox), Login::User, "ptrace");
}

#[test]
fn boards_run_busybox_and_dropbear_with_no_way_to_copy_files() {
    let sandbox = Sandbox::new();
    for board in [Board::aarch64, Board::armv7] {
        let found = board(&sandbox).sh("find /bin /sbin /usr /lib -name tar -o -name scp -o -name 'sftp*' -o -name bash; pidof dropbear >/dev/null");
        assert_eq!(found, "");
    }
}
