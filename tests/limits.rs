//! Old kernels, many CPUs and tight limits, as far as a stand-in can stage them.

use crate::support::{Finished, Run, Sandbox};

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -pthread "$SRC/other_kernel.c" -o other_kernel; cp "$PROF" prof; chmod 777 . home
        gcc -O2 -g -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer "$SRC/shares_main.c" "$SRC/shares_lib.c" -o shares"#);
    sandbox.script("run.sh", "./shares \"$@\"");
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.command("sh").args(["-ec", line]).succeeds()
}

#[test]
fn newer_attributes_are_dropped_one_by_one() {
    let sandbox = sandbox();
    for (version, given_up) in [(51000, None), (31000, Some("inode numbers")), (20632, Some("stack copies"))] {
        run(&sandbox, &format!("./other_kernel version={version} -- ./prof collect --sampler perf -- ./run.sh 0.6"));
        assert_eq!(sandbox.summary()["sampler"], "perf");
        sandbox.stacks().assert_60_30_10();
        match given_up {
            Some(words) => sandbox.assert_finding("old-kernel", &[words]),
            None => assert_eq!(sandbox.finding("old-kernel"), None),
        }
    }
}

#[test]
fn without_stack_copies_auto_takes_ptrace() {
    let sandbox = sandbox();
    run(&sandbox, "./other_kernel version=20632 -- ./prof collect -- ./run.sh 2");
    assert_eq!(sandbox.summary()["sampler"], "ptrace");
    sandbox.assert_finding("fallback-sampler", &["cannot copy stacks"]);
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn an_old_kernel_still_leaves_children_out() {
    let sandbox = sandbox();
    sandbox.sh(r#"gcc -O2 -g "$SRC/puppet.c" -o puppet"#);
    run(&sandbox, "./other_kernel version=40100 -- ./prof collect --no-follow-child -- ./puppet child 0.3 first 0.3");
    assert!(sandbox.stacks().percent("main;first") > 90.0);
    assert!((0.28..0.4).contains(&sandbox.figure("cpu_time_s")));
}

#[test]
fn an_offline_cpu_is_passed_over() {
    let sandbox = sandbox();
    run(&sandbox, "./other_kernel offline=1 -- ./prof collect --sampler perf -- taskset -c 0 ./shares 0.6");
    sandbox.stacks().assert_60_30_10();
}

#[test]
fn a_lowered_rate_cap_lengthens_the_interval() {
    let sandbox = sandbox();
    let collect = "mount --bind cap /proc/sys/kernel/perf_event_max_sample_rate; ./prof collect -- ./shares";
    run(&sandbox, &format!("echo 1000 > cap; unshare --mount sh -ec '{collect}'")).says("every 2 ms");
    sandbox.assert_finding("interval-raised", &["sysctl kernel.perf_event_max_sample_rate"]);
    sandbox.stacks().assert_60_30_10();
    assert!(sandbox.figure("unsampled_s") < 0.1);
}

#[test]
fn many_cpus_fit_into_few_descriptors_and_little_locked_memory() {
    let sandbox = sandbox();
    // The real kernel grants its allowance for real CPUs only, so all 272 rings come out of these 8 MB.
    let limits = "prlimit --memlock=8388608 --nofile=64:400";
    let line =
        format!("./other_kernel cpus=272 -- {limits} {NOBODY} ./prof -v collect --sampling-interval 4 -- ./shares 2");
    run(&sandbox, &line).says("perf events on 272 CPUs");
    assert!(sandbox.stacks().percent("main") > 95.0);

    run(&sandbox, "./other_kernel cpus=272 -- prlimit --nofile=200 ./prof collect -- ./shares 0.2");
    sandbox.assert_finding("fallback-sampler", &["ulimit -Hn"]);
}
