//! Whatever breaks, the workload goes on and all but the last second can be finalized.

use std::fs;

use crate::locally_and_over_ssh;
use crate::support::{Place, Run, Running, Sandbox, wait_until};

locally_and_over_ssh!(the_host_is_killed, the_agent_is_killed, the_agent_freezes, the_disk_fills_up);

/// Returns once the workload has been past `first` for longer than a flush takes.
fn start_and_settle(place: &Place) -> Running {
    place.build("puppet");
    let prof = place.start("-- ./puppet first 0.3 note ready await go print more note done");
    place.wait_for("log", "ready");
    wait_until("the samples and their modules have arrived", || {
        place.sandbox.sh("rm -rf copy; mkdir copy; cp -r r000hs copy/ 2>/dev/null || :");
        let folded = place.sandbox.prof("export -r copy/r000hs --format folded").env("HOME", "/nonexistent").output();
        let stacks = crate::support::Stacks::parse(&String::from_utf8(folded.unwrap().stdout).unwrap());
        stacks.through("main;first").total() > 280
    });
    prof
}

fn agent_pid(place: &Place, prof: &Running) -> String {
    place.sh(&format!("cut -d' ' -f4 /proc/{}/stat", prof.workload_pid())).trim().to_owned()
}

fn assert_nothing_is_lost(place: &Place, prof: &Running) {
    assert!(place.is_alive(&prof.workload_pid()));
    place.sh("touch go");
    place.wait_for("log", "done");
    place.sandbox.prof("finalize").succeeds();
    assert!(place.sandbox.stacks().through("main;first").total() > 280);
    place.sandbox.assert_finding("incomplete-result", &[&format!("pid {}", prof.workload_pid())]);
}

fn the_host_is_killed(place: &Place) {
    let mut prof = start_and_settle(place);
    let agent = agent_pid(place, &prof);
    prof.signal("KILL");
    prof.exits(None);
    wait_until("the agent exits", || !place.is_alive(&agent));
    assert_nothing_is_lost(place, &prof);
    assert_eq!(
        place.sandbox.prof("command status").succeeds().stdout,
        "r000hs: cut off, since its prof was killed; for what was written, run: prof finalize -r r000hs\n"
    );
}

fn the_agent_is_killed(place: &Place) {
    let mut prof = start_and_settle(place);
    place.sh(&format!("kill -KILL {}", agent_pid(place, &prof)));
    prof.exits(125).says("Sampling ended early");
    assert_nothing_is_lost(place, &prof);
}

fn the_agent_freezes(place: &Place) {
    let mut prof = start_and_settle(place);
    let agent = agent_pid(place, &prof);
    place.sh(&format!("kill -STOP {agent}"));
    prof.exits(125).says("no answer came for 20 s");
    place.sh(&format!("kill -CONT {agent} || :"));
    wait_until("the agent exits", || !place.is_alive(&agent));
    assert_nothing_is_lost(place, &prof);
}

fn the_disk_fills_up(place: &Place) {
    place.build("puppet");
    let prof = place.collect("-r disk/r --sampling-interval 0.1 -- ./puppet first 0.3 note ready until go exit 9");
    let script = r#"mkdir disk; mount -t tmpfs -o size=20m none disk
        "$@" 2> prof.err & until grep -qs ready target/log; do sleep 0.1; done
        "$PROF" command status -r disk/r; cat /dev/zero > disk/ballast || :
        until grep -qs 'No space left' prof.err; do sleep 0.1; done
        touch target/go; wait $! || echo "code $?"; cp -r disk/r saved"#;
    let mut command = place.sandbox.command("timeout");
    command
        .args(["100", "unshare", "--mount", "sh", "-ec", script, "sh"])
        .arg(prof.get_program())
        .args(prof.get_args());
    assert!(command.succeeds().stdout.ends_with("code 9\n"));
    assert!(place.sandbox.sh("cat prof.err").contains("the workload goes on"));
    // The disk may have filled before the program was fetched.
    place.sandbox.prof("finalize --search-dir target").succeeds();
    assert!(place.sandbox.stacks().through("main;first").total() > 2500);
    place.sandbox.assert_finding("incomplete-result", &["disk filled up"]);
}

#[test]
fn the_connection_is_cut() {
    let sandbox = Sandbox::new();
    let place = Place::remote(&sandbox);
    let mut prof = start_and_settle(&place);
    let agent = agent_pid(&place, &prof);
    place.server.as_ref().unwrap().cut_connections();
    prof.exits(125).says("Sampling ended early");
    wait_until("the agent exits", || !place.is_alive(&agent));
    assert_nothing_is_lost(&place, &prof);
}

#[test]
fn an_agent_whose_host_falls_silent_lets_go() {
    let sandbox = Sandbox::new();
    let place = Place::remote(&sandbox);
    let mut prof = start_and_settle(&place);
    let agent = agent_pid(&place, &prof);
    prof.signal("STOP");
    wait_until("the agent exits", || !place.is_alive(&agent));
    place.sh("touch go");
    place.wait_for("log", "done");
    prof.signal("CONT");
    prof.wait_for("first");
}

#[test]
fn a_damaged_frame_costs_only_its_own_samples() {
    let sandbox = Sandbox::new();
    let place = Place::local(&sandbox);
    place.build("puppet");
    let mut prof = place.start("-- ./puppet first 0.2 note ready await go first 0.2 second 0.2");
    place.wait_for("log", "ready");
    sandbox.prof("command status").succeeds();
    let path = sandbox.path("r000hs/raw/samples.raw");
    let early = fs::read(&path).unwrap();
    place.sh("touch go");
    prof.exits(0);
    let all = sandbox.figure("samples");

    // The first frame with samples, which also defines their stacks.
    let mut bytes = fs::read(&path).unwrap();
    let second_frame = (1..early.len()).find(|&at| early[at..].starts_with(b"PRF\x01")).unwrap();
    bytes[second_frame + 30] ^= 0xff;
    fs::write(&path, bytes).unwrap();
    sandbox.prof("finalize").succeeds();
    let stacks = sandbox.stacks();
    assert!(stacks.through("main;first").total() > 190 && stacks.through("main;second").total() > 190, "{stacks}");
    let lost = all - sandbox.figure("samples");
    sandbox.assert_finding("incomplete-result", &["damaged", &format!("{lost} sample")]);
}
