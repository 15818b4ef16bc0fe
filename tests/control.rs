//! Whom prof samples, when, and for how long.

use crate::locally_and_over_ssh;
use crate::support::{Place, Run, Sandbox, wait_until};

locally_and_over_ssh!(
    a_duration_ends_the_workload_politely,
    stop_kills_what_ignores_sigterm,
    detach_leaves_the_workload_running,
    paused_time_is_apart_and_unsampled,
    attaching_takes_all_threads_and_leaves_them,
    a_name_that_workers_share_means_their_master,
    signals_reach_the_workload_once,
    a_background_program_is_waited_for,
    children_can_be_left_out,
);

fn command(place: &Place, action: &str) -> String {
    place.sandbox.prof(&format!("command {action} -r r000hs")).succeeds().stdout
}

fn a_duration_ends_the_workload_politely(place: &Place) {
    place.build("puppet");
    place.script("run.sh", "sh -c 'trap \"echo TERM > log; exit\" TERM; ./puppet until never & echo $! > pid; wait'");
    place.collect("--duration 2 -- ./run.sh").succeeds();
    assert_eq!(place.sandbox.summary()["stop_reason"], "duration");
    assert!(place.sandbox.figure("elapsed_s") >= 2.0);
    assert!(place.sandbox.stacks().percent("main;waiting") > 80.0);
    assert_eq!(place.read("log"), "TERM\n");
    assert!(!place.is_alive(&place.read("pid")));
}

fn stop_kills_what_ignores_sigterm(place: &Place) {
    place.build("puppet");
    let mut prof = place.start("-- ./puppet catch first 0.2 note ready await never");
    place.wait_for("log", "ready");
    assert_eq!(command(place, "stop"), "r000hs: finished\n");
    assert!(place.sandbox.stacks().through("main;first").total() > 150);
    prof.exits(0).says("Killing puppet");
    assert_eq!(place.read("log"), "ready\nTERM\n");
    assert!(!place.is_alive(&prof.workload_pid()));
    assert_eq!(place.sandbox.summary()["stop_reason"], "stopped");
    place.sandbox.prof("command stop -r r000hs").exits(125).says("no collection is running");
}

fn detach_leaves_the_workload_running(place: &Place) {
    place.build("puppet");
    let mut prof = place.start("-- ./puppet await go print more note done");
    command(place, "detach");
    prof.exits(0);
    place.sandbox.assert_finding("left-running", &[&format!("puppet (pid {})", prof.workload_pid())]);
    place.sh("touch go");
    place.wait_for("log", "done");
}

fn paused_time_is_apart_and_unsampled(place: &Place) {
    place.build("puppet");
    let mut prof =
        place.start("--start-paused -- ./puppet first 0.3 note 1 await a second 0.3 note 2 await b first 0.3");
    place.wait_for("log", "1");
    assert!(command(place, "status").contains("paused on"));
    assert!(command(place, "resume").contains("running on"));
    command(place, "mark 'the solver'");
    place.sh("touch a");
    place.wait_for("log", "2");
    command(place, "pause");
    place.sh("touch b");
    prof.exits(0).says("Paused");
    let stacks = place.sandbox.stacks();
    assert!(stacks.percent("main;second") > 90.0 && stacks.through("first").total() == 0, "{stacks}");
    let cpu_time_s = place.sandbox.figure("cpu_time_s");
    assert!((0.3..0.4).contains(&cpu_time_s), "{cpu_time_s}");
    assert!(place.sandbox.figure("paused_s") > 0.6);
    assert_eq!(place.sandbox.summary()["marks"][0]["label"], "the solver");
}

fn attaching_takes_all_threads_and_leaves_them(place: &Place) {
    place.build("puppet");
    let name = format!("app{}", place.sandbox.path("").file_name().unwrap().display());
    let start = format!("./{name} crowd 2 note ready await go > /dev/null 2>&1 & echo $!");
    let pid = place.sh(&format!("cp puppet {name}; {start}")).trim().to_owned();
    place.wait_for("log", "ready");
    for whom in [format!("--target-pid {pid}"), format!("--target-process {name}")] {
        place.collect(&format!("{whom} --duration 1")).succeeds();
        assert!(place.sandbox.stacks().percent("worker") > 90.0);
        let threads = place.sandbox.report("hotspots --group-by thread --filter stack=worker");
        assert_eq!(threads.as_array().unwrap().len(), 2, "{threads}");
        assert!(place.is_alive(&pid));
    }
    let twin = place.sh(&format!("rm log; {start}"));
    place.wait_for("log", "ready");
    place.collect(&format!("--target-process {name}")).exits(125).says(&pid).says(twin.trim()).says("--target-pid");
    let mut prof = place.start(&format!("--target-pid {pid}"));
    place.sh("touch go");
    prof.exits(0);
    place.collect("--target-process no-such-name").exits(125).says("no process is named");
}

fn a_name_that_workers_share_means_their_master(place: &Place) {
    let name = format!("srv{}", place.sandbox.path("").file_name().unwrap().display());
    let worker = format!("while [ -e {name} ]; do :; done");
    let master = format!("({worker}) & ({worker}) & echo ready > log; wait");
    let pid = place.sh(&format!("cp /bin/dash {name}; ./{name} -c '{master}' > /dev/null 2>&1 & echo $!"));
    place.wait_for("log", "ready");
    place.collect(&format!("--target-process {name} --duration 0.5")).succeeds().says(&format!("(pid {})", pid.trim()));
    let workers = place.sandbox.report("hotspots --group-by process --time-filter :");
    assert_eq!(workers.as_array().unwrap().len(), 2, "{workers}");
    place.collect(&format!("--target-process {name} --no-follow-child")).exits(125).says("3 processes are named");
    place.sh(&format!("rm {name}"));
}

fn signals_reach_the_workload_once(place: &Place) {
    place.build("puppet");
    let mut prof = place.start("-- ./puppet catch first 0.2 note ready await go");
    let mut expected = "ready\n".to_owned();
    for (signal, to_group) in [("USR1", false), ("USR2", true), ("HUP", true), ("TERM", false)] {
        place.wait_for("log", &expected);
        if to_group {
            prof.signal_group(signal)
        } else {
            prof.signal(signal)
        }
        expected += &format!("{signal}\n");
    }
    place.wait_for("log", &expected);
    prof.wait_for("prof finalize -r r000hs");
    command(place, "status");
    assert!(place.sandbox.stacks().through("main;first").total() > 150);
    place.sh("touch go");
    prof.exits(0);
    assert_eq!(place.read("log"), expected);
}

fn a_background_program_is_waited_for(place: &Place) {
    place.build("puppet");
    place.script("run.sh", "./puppet await never & echo $! > idler\n./puppet until go second 0.3 &");
    let mut prof = place.start("-- ./run.sh");
    prof.wait_for("Waiting for puppet (pid");
    place.sh("touch go");
    prof.exits(0);
    let idler = place.read("idler");
    assert!(place.sandbox.stacks().through("main;second").total() > 250);
    place.sandbox.assert_finding("left-running", &["idle for 10 s", &format!("puppet (pid {})", idler.trim())]);
    assert!(place.is_alive(&idler));
}

fn children_can_be_left_out(place: &Place) {
    place.build("puppet");
    place.collect("--no-follow-child -- ./puppet child 0.3 threads 1 0.3").succeeds();
    assert!(place.sandbox.stacks().percent("worker") > 90.0);
    assert!((0.3..0.4).contains(&place.sandbox.figure("cpu_time_s")));
}

#[test]
fn a_signal_passes_through_a_wrapper_that_has_no_trap() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    place.script("run.sh", "./puppet catch note ready await go\nexit 7");
    place.script("cleans.sh", "trap 'echo cleanup' EXIT\n./puppet catch note ready await go\nexit 7");
    place.script(
        "traps.sh",
        "trap : EXIT\ntrap 'echo own USR1 >> log' USR1\n./puppet note ready await go &\nwait; wait; exit 7",
    );
    for (wrapper, heard) in
        [("./run.sh", "USR1"), ("bash cleans.sh", "USR1"), ("/usr/bin/time ./run.sh", "USR1"), ("bash traps.sh", "own")]
    {
        place.sh("rm -f log go");
        let mut prof = place.start(&format!("-- {wrapper}"));
        place.wait_for("log", "ready");
        prof.signal("USR1");
        place.wait_for("log", heard);
        place.sh("touch go");
        prof.exits(7);
    }
}

#[test]
fn a_command_prefers_a_running_collection_and_knows_a_killed_one() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    let mut older = place.start("-r older -- ./puppet await go");
    let newer = place.start("-r newer -- ./puppet await go");
    newer.signal("KILL");
    wait_until("it is cut off", || {
        sandbox.prof("command status -r newer").output().unwrap().stdout.starts_with(b"newer: cut off")
    });
    assert_eq!(sandbox.prof("command stop").succeeds().stdout, "older: finished\n");
    older.exits(0);
    place.sh("touch go");
}

#[test]
fn resume_after_skips_the_start() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    let mut prof = place.start("--resume-after 2 -- ./puppet first 0.02 await go second 0.2");
    wait_until("sampling resumes", || command(&place, "status").contains("running on"));
    place.sh("touch go");
    prof.exits(0);
    assert!(sandbox.stacks().percent("main;second") > 90.0);
    assert!(sandbox.figure("paused_s") >= 2.0);
}

#[test]
fn a_duration_alone_samples_the_whole_system() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    place.sh("cp puppet bystander; ./bystander note ready until go > /dev/null 2>&1 &");
    place.wait_for("log", "ready");
    for (arguments, process) in [("--duration 1", "bystander"), ("--analyze-system -- ./puppet first 0.1", "puppet")] {
        place.collect(arguments).succeeds();
        let stacks = sandbox.stacks();
        assert!(stacks.through("bystander").through("main;waiting").total() > 10, "{stacks}");
        assert!(stacks.through(process).through("main").total() > 10, "{stacks}");
    }
    place.sh("touch go");
    sandbox.prof_unprivileged("collect --duration 1").exits(125).says("perf_event_paranoid");
}

#[test]
fn only_the_owner_commands_and_a_long_path_is_fine() {
    let sandbox = Sandbox::new();
    let folder = format!("{0}/{0}/a result", "long".repeat(50));
    let mut prof = Place::local(&sandbox).start(&format!("-r '{folder}' -- sleep 100"));
    sandbox.prof_unprivileged(&format!("command stop -r '{folder}'")).exits(125).says("ermission denied");
    assert!(sandbox.prof(&format!("command status -r '{folder}'")).succeeds().stdout.contains("running on"));
    sandbox.prof(&format!("command stop -r '{folder}'")).succeeds();
    prof.exits(0);
}

#[test]
fn the_data_limit_thins_and_keeps_the_phases_true() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    place.collect("--sampling-interval 0.1 --data-limit 0.015 -- ./puppet first 2.25 second 0.75").succeeds();
    assert!(std::fs::metadata(sandbox.path("r000hs/raw/samples.raw")).unwrap().len() <= 15_000);
    sandbox.assert_finding("thinned-samples", &["data limit of 0.015 MB", "--data-limit"]);
    sandbox.stacks().assert_share("main;second", 25.0, 3.0);
}
