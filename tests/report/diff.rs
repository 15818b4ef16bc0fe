//! `prof diff`.

use serde_json::Value;

use crate::support::recording::{MS, Recording};
use crate::support::{Run, Sandbox};

#[test]
fn tells_real_changes_from_noise_across_a_rebuild() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;solve", 500), ("main;parse", 300), ("main;steady", 200)]).save(&sandbox, "before");
    // Another function moves every address, and the library has a new name.
    let mut after =
        Recording::of(&[("main;solve", 800), ("main;parse", 100), ("main;steady", 210), ("main;added", 90)]);
    after.module_name = "libapp.so.2";
    after.save(&sandbox, "after");

    let rows: Value = serde_json::from_str(&sandbox.prof("diff before after --format json").succeeds().stdout).unwrap();
    let brief = |row: &Value| {
        format!("{} {} {}", row["function"].as_str().unwrap(), row["change_s"], row["verdict"].as_str().unwrap())
    };
    let briefs: Vec<_> = rows.as_array().unwrap().iter().map(brief).collect();
    assert_eq!(briefs, ["solve 0.3 slower", "parse -0.2 faster", "added 0.09 slower", "steady 0.01 noise"]);
    assert_eq!(rows[0]["before_share"], 0.5);
    let text = sandbox.prof("diff before after").succeeds().stdout;
    assert!(text.starts_with("Total: 1.000 s in before, 1.200 s in after (+0.200 s, +20.0%)"), "{text}");

    sandbox.prof("diff before after --fail-above 10").exits(1).says("the total grew by 20.0%");
    sandbox.prof("diff before after --fail-above 25").exits(1).says("solve grew by 30.0%");
    sandbox.prof("diff before after --fail-above 35%").succeeds();
    sandbox.prof("diff before after --fail-above 1 --filter function=steady --format csv").exits(1).says("5.0%");
    sandbox.prof("diff before before --fail-above 0").succeeds();
    sandbox.prof("diff before after --fail-above 5 --filter function=typo").exits(125).says("nothing to compare");
    sandbox.prof("diff after before --fail-above 5 --filter function=added").succeeds();
    sandbox.prof("diff before nowhere").exits(125).says("nowhere");
}

#[test]
fn one_wait_that_grew_is_no_noise() {
    let sandbox = Sandbox::new();
    for (result, seconds) in [("short", 0.2), ("long", 1.0)] {
        sandbox.prof(&format!("collect -a threading -r {result} -- sleep {seconds}")).succeeds();
    }
    let csv = sandbox.prof("diff short long --metric blocked --format csv").succeeds().stdout;
    assert!(csv.lines().nth(1).is_some_and(|row| row.contains("nanosleep") && row.ends_with("slower")), "{csv}");
    let text = sandbox.prof("diff short long").succeeds().stdout;
    assert!(text.contains("\nWaits: ") && text.contains("\nElapsed: "), "{text}");
}

#[test]
fn a_workload_that_newly_fails_does_not_pass() {
    let sandbox = Sandbox::new();
    sandbox.prof("collect -r good -- sh -c 'seq 3000000 | cksum'").succeeds();
    sandbox.prof("collect -r bad -- sh -c 'seq 1000 | cksum; exit 3'").exits(3);
    sandbox.prof("diff good bad --fail-above 5").exits(1).says("the later workload failed");
    sandbox.prof("diff bad bad --fail-above 5").succeeds();
}

#[test]
fn results_of_unlike_users_are_called_so() {
    let sandbox = Sandbox::new();
    for (result, kernel_sampled) in [("user", false), ("root", true)] {
        let mut recording = Recording::of(&[("main;solve", 500)]);
        recording.start.kernel_sampled = kernel_sampled;
        recording.save(&sandbox, result);
    }
    sandbox.prof("diff user root").succeeds().says("only root sampled the kernel");
    assert!(!sandbox.prof("diff root root").succeeds().stderr.contains("kernel"));
}

#[test]
fn a_little_unsampled_time_is_noise() {
    let sandbox = Sandbox::new();
    for (result, unsampled) in [("none", 0), ("little", 20), ("much", 200)] {
        let mut recording = Recording::of(&[("main;solve", 500)]);
        recording.totals.cpu_time_ns += unsampled * MS;
        recording.save(&sandbox, result);
    }
    for (result, verdict) in [("little", "noise"), ("much", "slower")] {
        let csv = sandbox.prof(&format!("diff none {result} --format csv")).succeeds().stdout;
        assert!(csv.lines().any(|row| row.starts_with("[unsampled]") && row.ends_with(verdict)), "{csv}");
    }
}
