//! `--push`.

use super::{fetched, symbols_of};
use crate::support::sshd::{Setup, Sshd};
use crate::support::*;

/// The program finds its library only through `LD_LIBRARY_PATH`, and by way of a link.
fn build(sandbox: &Sandbox) {
    sandbox.sh(r#"mkdir -p build/bin "build/my libs" elsewhere
        cc -O2 -g -shared -fPIC -Wl,-soname,libshares.so.1 $SRC/shares_lib.c -o elsewhere/libshares.so.1.0
        cd "build/my libs"; ln -s ../../elsewhere/libshares.so.1.0 .; ln -s libshares.so.1.0 libshares.so.1
        ln -s .. loop; ln -s /nowhere dangling; mkfifo pipe
        cc -O2 -g $SRC/shares_main.c ./libshares.so.1 -o ../bin/shares"#);
}

#[test]
fn a_program_and_its_libraries_run_and_are_not_fetched_back() {
    let sandbox = Sandbox::new();
    build(&sandbox);
    let server = Sshd::start(&sandbox);
    for command in ["./shares", "build/bin/shares"] {
        let arguments =
            format!("-v --no-auto-finalize --push build/bin/shares --push 'build/my libs' -- {command} 0.3");
        let run = server.collect(&arguments).succeeds();
        assert!(!fetched(&run, "/shares"), "{}", run.stderr);
        assert!(!run.stderr.contains("stay on the target"));
        assert_eq!(server.sh("ls /tmp | grep prof-run || :"), "");
    }
    sandbox.sh("rm -r build elsewhere");
    sandbox.stacks().assert_60_30_10();
    assert_eq!(symbols_of(&sandbox, "shares")["status"], "full");
}

#[test]
fn what_the_workload_writes_stays_and_is_named() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "run.sh",
        "pwd; cat data/kept > data/new; printf 2 | dd of=data/changed conv=notrunc; echo 3 > out; exit 3",
    );
    sandbox.write("data/kept", "1");
    sandbox.write("data/changed", "1");
    sandbox.sh("touch -d '1 minute ago' data/*");
    let server = Sshd::start(&sandbox);
    let run = sandbox
        .prof(&format!("collect {} --push run.sh --push data/ -- run.sh", server.args_for("ssh:user@mic0")))
        .exits(3);
    let folder = run.stdout.trim();
    run.says(&format!("stay on the target in {folder}: data, out"));
    assert_eq!(
        server.sh(&format!("cd {folder}; stat -c %a .; grep -r . | sort")),
        "700\ndata/changed:2\ndata/new:1\nout:3\n"
    );
}

#[test]
fn a_noexec_or_full_folder_is_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", "pwd");
    sandbox.sh("head -c 40000000 /dev/zero > large");
    let prepare = "mount -o remount,noexec /var/tmp; mkdir /run/small; mount -t tmpfs -o size=30m none /run/small";
    let server = Sshd::with(&sandbox, Setup { prepare, config: "SetEnv TMPDIR=/var/tmp", ..Setup::default() });
    assert!(server.collect("--push run.sh -- ./run.sh").succeeds().stdout.starts_with("/tmp/prof-run-"));
    let run = server.collect("--target-tmp-dir /run/small --push run.sh --push large -- ./run.sh").exits(125);
    run.says("/run/small: it has").says("--target-tmp-dir");
    assert_eq!(run.stdout, "");
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("a/x", "");
    sandbox.write("b/x", "");
    sandbox.prof("collect --push missing -- true").exits(125).says("cannot push missing");
    sandbox.prof("collect --push a/x --push b/x -- true").exits(125).says("the same name in the run folder");
    assert!(!sandbox.path("r000hs").exists());

    sandbox.script("only-here.sh", "");
    Sshd::start(&sandbox).collect("-- ./only-here.sh").exits(127).says("--push ./only-here.sh");
}

#[test]
fn a_tilde_is_the_targets_home_and_a_folder_in_use_is_named() {
    let sandbox = Sandbox::new();
    sandbox.script("run.sh", "pwd; timeout 100 sh -c 'until [ -e go ]; do sleep 0.1; done; rm go' > /dev/null 2>&1 &");
    let options = "--target-system exec:env --target-tmp-dir '~/t2' --app-working-dir '~' --no-follow-child";
    let run = sandbox.prof(&format!("collect {options} --push run.sh -- ./run.sh")).succeeds();
    sandbox.write("home/go", "");
    wait_until("the workload has ended", || !sandbox.path("home/go").exists());
    assert_eq!(run.stdout.trim(), sandbox.path("home").to_str().unwrap());
    run.says(&format!("stay on the target in {}", sandbox.path("home/t2/prof-run-").display()));
}
