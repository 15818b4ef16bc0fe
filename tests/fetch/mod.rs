//! Which files cross from the target, how often, and what is left when something goes wrong.

mod cache;
mod debug_files;
mod push;
mod slow_link;

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::Value;

use crate::support::sshd::Sshd;
use crate::support::*;

/// Builds `shares` and its `libshares.so` in `folder`.
pub fn build_shares(sandbox: &Sandbox, folder: &str, flags: &str) {
    sandbox.sh(&format!(
        r#"mkdir -p '{folder}'; cd '{folder}'
        cc -O2 -g {flags} -fPIC -c $SRC/shares_lib.c; cc {flags} -shared shares_lib.o -o libshares.so; rm shares_lib.o
        cc -O2 -g $SRC/shares_main.c -L. -lshares -Wl,-rpath,'$ORIGIN' -o shares"#
    ));
}

/// The row of `report symbols` for `module`.
#[track_caller]
pub fn symbols_of(sandbox: &Sandbox, module: &str) -> Value {
    let rows = sandbox.report("symbols");
    let row = rows.as_array().unwrap().iter().find(|row| row["module"] == module);
    row.unwrap_or_else(|| panic!("{module} is not in {rows:#}")).clone()
}

/// Whether the log of `-v` says that a file of this name came from the target.
fn fetched(run: &Finished, name: &str) -> bool {
    run.stderr.lines().any(|line| line.contains(": fetched \"") && line.contains(&format!("{name}\"")))
}

fn result_has(sandbox: &Sandbox, original: &str) -> bool {
    let original = fs::read(sandbox.path(original)).unwrap();
    let kept = fs::read_dir(sandbox.path("r000hs/modules")).into_iter().flatten().flatten();
    kept.filter(|file| file.path().extension().is_some())
        .any(|file| fs::read(file.path()).is_ok_and(|kept| kept == original))
}

/// Starts prof with its stderr in the file `log`.
fn start(sandbox: &Sandbox, mut prof: Command) -> Child {
    prof.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap()
}

fn log(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("log")).unwrap()
}

#[test]
fn only_sampled_modules_cross_and_only_once() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "target", "");
    sandbox.sh("echo 'int idle;' | cc -shared -x c - -o target/libidle.so");
    let server = Sshd::start(&sandbox);
    let arguments = "-v --no-auto-finalize --env LD_PRELOAD=./libidle.so -- ./shares 0.3";

    let first = server.collect(arguments).succeeds();
    assert!(fetched(&first, "libshares.so") && fetched(&first, "/shares"), "{}", first.stderr);
    assert!(!fetched(&first, "libidle.so"), "{}", first.stderr);
    let second = server.collect(arguments).succeeds();
    for name in ["libshares.so", "/shares", "libc.so.6"] {
        assert!(!fetched(&second, name), "{}", second.stderr);
    }

    server.stop();
    sandbox.sh("rm -r target");
    sandbox.prof("cache clean").succeeds();
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn a_copy_in_a_search_dir_saves_the_transfer_unless_it_is_poorer() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "target", "");
    sandbox.sh("mkdir sysroot; cp target/shares sysroot; strip target/libshares.so -o sysroot/libshares.so");
    let server = Sshd::start(&sandbox);
    let run = server.collect("-v --no-auto-finalize --search-dir sysroot -- ./shares 0.2").succeeds();
    assert!(fetched(&run, "libshares.so") && !fetched(&run, "/shares"), "{}", run.stderr);

    sandbox.sh("rm -r sysroot");
    for module in ["shares", "libshares.so"] {
        assert_eq!(symbols_of(&sandbox, module)["status"], "full");
    }
}

#[test]
fn finalize_fetches_a_debug_file_that_was_installed_later() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "target", "");
    sandbox.sh("objcopy --only-keep-debug target/libshares.so libshares.so.debug; strip target/libshares.so");
    let server = Sshd::start(&sandbox);
    server.collect("-- ./shares 0.2").succeeds();
    let before = symbols_of(&sandbox, "libshares.so");
    assert_eq!(before["status"], "exports");
    assert!(before["searched"].to_string().contains("app/.debug/libshares.so"), "{before:#}");

    sandbox.sh("mv libshares.so.debug target");
    sandbox.prof("finalize").succeeds();
    assert_eq!(symbols_of(&sandbox, "libshares.so")["status"], "exports");
    sandbox.prof(&format!("finalize {}", server.args())).succeeds();
    assert_eq!(symbols_of(&sandbox, "libshares.so")["status"], "full");
}

#[test]
fn finalize_takes_nothing_from_a_target_that_has_another_build_by_now() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "target", "");
    let server = Sshd::start(&sandbox);
    server.collect("--no-auto-finalize -- ./shares 0.2").succeeds();
    sandbox.sh("rm -r r000hs/modules/* home/.cache");
    build_shares(&sandbox, "target", "-O1");

    sandbox.prof(&format!("finalize {}", server.args())).succeeds().says("libshares.so: it was overwritten");
    assert_eq!(symbols_of(&sandbox, "libshares.so")["status"], "none");
    assert_eq!(symbols_of(&sandbox, "shares")["status"], "full");
}

#[test]
fn a_killed_collection_has_the_modules_that_it_sampled() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "target", "");
    let server = Sshd::start(&sandbox);
    let mut prof = start(&sandbox, server.collect("-- ./shares 1000"));
    wait_until("the modules arrive", || {
        result_has(&sandbox, "target/libshares.so") && result_has(&sandbox, "target/shares")
    });
    let raw_size = || sandbox.sh("cat r000hs/raw/* | wc -c");
    for _ in 0..2 {
        let before = raw_size();
        wait_until("more samples arrive", || raw_size() != before);
    }
    prof.kill().unwrap();
    prof.wait().unwrap();
    server.stop();

    sandbox.sh("rm -r home/.cache target");
    assert!(sandbox.stacks().percent("main;sixty") > 90.0);
}
