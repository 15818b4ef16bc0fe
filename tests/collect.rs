//! The workload behaves as it does without prof, and its profile is true.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use crate::locally_and_over_ssh;
use crate::support::{Place, Run, Sandbox};

locally_and_over_ssh!(
    a_wrapper_script_gives_true_shares,
    threads_and_children_are_followed,
    stdio_and_the_exit_code_pass_through,
    a_closed_stdout_reaches_the_workload,
    the_surroundings_are_as_asked,
    ctrl_c_reaches_the_workload_once,
    ctrl_c_ends_a_wrapper_and_leaves_a_result,
    a_missing_command_fails_before_anything_runs,
    real_programs_have_whole_stacks,
);

const BUILD_SHARES: &str = r#"mkdir -p target/lib
    gcc -O2 -g -shared -fPIC "$SRC/shares_lib.c" -o target/lib/libshares.so
    gcc -O2 -g "$SRC/shares_main.c" -Ltarget/lib -lshares -o target/shares"#;

fn a_wrapper_script_gives_true_shares(place: &Place) {
    place.sandbox.sh(BUILD_SHARES);
    place.script("run.sh", "export LD_LIBRARY_PATH=$PWD/lib\n./shares 1");
    let run = place.collect("-- ./run.sh").succeeds();
    run.says(&format!("{}/run.sh", place.folder())).says("Elapsed Time:").says("CPU Time:").says("sixty");
    assert_eq!(run.stdout, "");
    place.sandbox.stacks().assert_60_30_10();
    assert!((1.0..1.2).contains(&place.sandbox.figure("cpu_time_s")));
    assert_eq!(place.sandbox.summary()["target"]["hostname"], place.sh("uname -n").trim());
}

fn threads_and_children_are_followed(place: &Place) {
    place.build("puppet");
    place.script("run.sh", "./puppet first 0.2 child 0.3\nexec ./puppet threads 2 0.25");
    place.collect("-- ./run.sh").succeeds();
    let stacks = place.sandbox.stacks();
    for (path, share) in [("main;first", 20.0), ("main;in_child", 30.0), ("worker", 50.0)] {
        stacks.assert_share(path, share, 3.0);
    }
}

fn stdio_and_the_exit_code_pass_through(place: &Place) {
    place.sandbox.sh("head -c 5000000 /dev/urandom > input");
    let mut prof = place.collect("-- sh -c 'cat; echo to stderr >&2; exit 42'");
    prof.stdin(File::open(place.sandbox.path("input")).unwrap());
    prof.stdout(File::create(place.sandbox.path("output")).unwrap()).exits(42).says("to stderr\n");
    place.sandbox.sh("cmp input output");
    place.collect("-- sh -c 'kill -USR1 $$'").exits(128 + 10);
}

fn a_closed_stdout_reaches_the_workload(place: &Place) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    place.collect("-- yes").stdout(writer).exits(128 + 13);
}

fn the_surroundings_are_as_asked(place: &Place) {
    place.script("größer dir/show", r#"printf '%s|' "$PWD" "$A" "$LD_LIBRARY_PATH" "$@""#);
    let folder = format!("{}/größer dir", place.folder());
    let options = "--env 'A=$(x) = y' --env LD_LIBRARY_PATH=/old --library-path lib --library-path /new";
    let run = place.collect(&format!("--app-working-dir '{folder}' {options} -- ./show '' 'a b' '*;\"'")).succeeds();
    assert_eq!(run.stdout, format!("{folder}|$(x) = y|{folder}/lib:/new:/old||a b|*;\"|"));
}

fn ctrl_c_reaches_the_workload_once(place: &Place) {
    place.build("puppet");
    let mut prof = place.start("-- ./puppet catch first 0.2 note ready await go exit 3");
    place.wait_for("log", "ready");
    prof.signal_group("INT");
    prof.wait_for("still running");
    place.wait_for("log", "INT");
    place.sh("touch go");
    prof.exits(3);
    assert_eq!(place.read("log"), "ready\nINT\n");
    assert!(place.sandbox.stacks().through("main;first").total() > 150);
}

fn ctrl_c_ends_a_wrapper_and_leaves_a_result(place: &Place) {
    place.build("puppet");
    place.script("run.sh", "./puppet first 0.2 note ready until never\necho not reached");
    let mut prof = place.start("-- ./run.sh");
    place.wait_for("log", "ready");
    prof.signal_group("INT");
    assert_eq!(prof.exits(130).says("first").stdout, "");
    assert_eq!(place.sandbox.summary()["stop_reason"], "interrupted");
    assert_eq!(place.sandbox.finding("workload-failed"), None);
}

fn a_missing_command_fails_before_anything_runs(place: &Place) {
    place.collect("-- ./absent").exits(127).says(&format!("{}/absent: it does not exist", place.folder()));
    place.collect("-- absent").exits(127).says("PATH");
    place.collect("-- LANG=C true").exits(127).says("--env NAME=VALUE");
    place.collect("-- './run.sh --size=2'").exits(127).says("leave out the quotes");
    place.collect("--app-working-dir /absent -- true").exits(125).says("/absent").says("--app-working-dir");
    assert!(!place.sandbox.path("r000hs").exists());
}

fn real_programs_have_whole_stacks(place: &Place) {
    place
        .sandbox
        .write("target/a.cpp", "#include <map>\n#include <string>\nstd::map<std::string, int> m{{\"a\", 1}};\n");
    place.collect("-- g++ -O2 -c a.cpp").succeeds();
    assert!(place.sandbox.stacks().percent("cc1plus") > 80.0);
    assert!(place.sandbox.figure("complete_stacks") > 0.97);
    place.collect("-- /usr/bin/python3 -c 'sum(n * n for n in range(4000000))'").succeeds();
    assert!(place.sandbox.stacks().percent("_PyEval_EvalFrameDefault") > 80.0);
    assert!(place.sandbox.figure("complete_stacks") > 0.97);
}

#[test]
fn a_local_workload_inherits_what_prof_was_given() {
    let sandbox = Sandbox::new();
    let probe = "grep -E ^Sig.[gl] /proc/self/status; ls /proc/self/fd; cat /proc/self/limits; nice; umask; \
                 env | sort; cut -d' ' -f5,6 /proc/self/stat | sed \"s/$GROUP/group/\"; cat <&7";
    sandbox.script("probe", probe);
    sandbox.write("seven", "descriptor 7\n");
    let under = |prefix: &str| {
        sandbox.sh(&format!(
            r#"trap '' HUP; ulimit -Sn 300; ulimit -Sl 100; umask 27; export GROUP="$(cut -d' ' -f5,6 /proc/self/stat)"
            env --block-signal=USR2 {prefix} ./probe 7< seven"#
        ))
    };
    assert_eq!(under(r#""$PROF" collect --"#), under(""));
}

#[test]
fn an_ordinary_user_gets_true_shares() {
    let sandbox = Sandbox::new();
    sandbox.sh(BUILD_SHARES);
    sandbox.prof_unprivileged("collect --library-path target/lib -- target/shares").succeeds();
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn results_are_numbered_private_and_never_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.prof("collect -- true").succeeds().says("r000hs");
    sandbox.prof("collect -a advanced-hotspots -- true").succeeds().says("r001ah");
    sandbox.prof("collect -r 'runs/my @@-{at}' -- true").succeeds().says("runs/my 00-hs");
    assert_eq!(fs::metadata(sandbox.path("r000hs")).unwrap().permissions().mode() & 0o777, 0o700);

    sandbox.write("taken/notes", "mine");
    sandbox.prof("collect -r taken -- touch ran").exits(125).says("taken exists and is not empty").says("-r");
    sandbox.prof("collect -r /proc/result -- touch ran").exits(125).says("cannot create the result folder");
    assert_eq!(sandbox.sh("ls taken; ls ran 2>/dev/null || :"), "notes\n");
}

#[test]
fn bad_options_are_usage_errors() {
    let sandbox = Sandbox::new();
    for (arguments, remedy) in [
        ("", "nothing to sample"),
        ("--sampling-interval 0 -- true", "from 0.01"),
        ("--duration soon -- true", "seconds"),
        ("--env A -- true", "NAME=VALUE"),
        ("--target-pid 1 -- true", "cannot be used with"),
        ("--duration 1 --resume-after 2 -- true", "longer than --resume-after"),
    ] {
        sandbox.prof(&format!("collect {arguments}")).exits(2).says(remedy);
    }
}

#[test]
fn the_log_has_host_and_agent_with_their_times() {
    let sandbox = Sandbox::new();
    sandbox.prof("collect -v -- true").succeeds().says("agent: sampling took").says("finalize").says("time.busy");
    sandbox.prof("collect -- true").env("PROF_LOG", "Debug").succeeds().says("agent: sampling took");
    let quiet = sandbox.prof("collect -- true").env("PROF_LOG_DIR", "logs").succeeds();
    assert!(!quiet.stderr.contains("agent:") && sandbox.sh("cat logs/*").contains("agent: sampling took"));
}
