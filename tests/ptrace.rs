//! The sampler that needs no perf events, and that must not change how a program behaves.

use std::fs;

use crate::support::board::{Board, Login};
use crate::support::{Place, Run, Running, Sandbox, wait_until};

/// As often as the sampler can, so that stops hit the rare moments.
const INCESSANTLY: &str = "--sampler ptrace --sampling-interval 0.1";

fn build_shares(sandbox: &Sandbox, flags: &str) {
    sandbox.sh(&format!(r#"gcc -O2 {flags} "$SRC/shares_main.c" "$SRC/shares_lib.c" -o shares"#));
}

fn state_of(pid: &str) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}

#[test]
fn a_static_program_under_a_wrapper_as_an_ordinary_user() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "-static");
    sandbox.script("run.sh", "sleep 0.2; ./shares 1; exit 7");
    sandbox.prof_unprivileged("collect --sampler ptrace -- ./run.sh").exits(7);
    sandbox.stacks().assert_60_30_10();
    assert_eq!(sandbox.summary()["sampler"], "ptrace");
    assert!((sandbox.figure("cpu_time_s") - 1.0).abs() < 0.1, "{}", sandbox.summary());
    assert!(sandbox.figure("unsampled_s") < 0.1, "{}", sandbox.summary());
}

#[test]
fn weights_are_cpu_time_though_processes_share_a_cpu() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "");
    sandbox.sh("cp shares brief; cp shares long");
    // The first waits for the CPU for much of its life, and so is seen as often as the second.
    sandbox.script("run.sh", "nice -n 5 ./brief 0.25 & ./long 0.75; wait");
    let cpu = sandbox.sh("taskset -cp $$ | grep -oE '[0-9]+$'");
    sandbox.prof(&format!("collect --sampler ptrace -- taskset -c {} ./run.sh", cpu.trim())).succeeds();
    sandbox.stacks().assert_share("brief", 25.0, 3.0);
    sandbox.stacks().assert_share("long", 75.0, 3.0);
}

#[test]
fn short_threads_and_an_exec_by_a_second_thread_invent_no_time() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"for name in puppet handover; do gcc -O2 -pthread "$SRC/$name.c" -o $name; done"#);
    sandbox.prof("collect --sampler ptrace -- ./puppet threads 100 0.006").succeeds();
    sandbox.stacks().assert_share("worker", 100.0, 8.0);
    sandbox.prof("collect --sampler ptrace -- ./handover").succeeds();
    assert!((sandbox.figure("cpu_time_s") - 0.6).abs() < 0.06, "{}", sandbox.summary());
    sandbox.stacks().assert_share("after", 50.0, 6.0);
}

#[test]
fn system_calls_behave_as_without_prof() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -pthread "$SRC/undisturbed.c" -o undisturbed"#);
    sandbox.prof(&format!("collect {INCESSANTLY} -- ./undisturbed 0.3")).succeeds();
    assert!(sandbox.figure("samples") > 50.0);
}

#[test]
fn system_calls_behave_on_the_boards() {
    let sandbox = Sandbox::new();
    let check = |board: &Board, cc: &str| {
        sandbox.sh(&format!(r#"{cc} -O2 -pthread "$SRC/undisturbed.c" -o undisturbed"#));
        board.put(&["undisturbed"]);
        board.collect(Login::User, &format!("{INCESSANTLY} -- ./undisturbed 0.1")).succeeds();
        assert!(sandbox.figure("samples") > 20.0);
    };
    for boot in [Board::aarch64, Board::armv7] {
        let board = boot(&sandbox);
        check(&board, board.cc());
        if board.cc().starts_with("aarch64") {
            check(&board, "arm-linux-gnueabihf-gcc -marm");
        }
    }
}

fn build_privileged(sandbox: &Sandbox) {
    sandbox.sh(r#"gcc -O2 "$SRC/privileged.c" -o privileged; chmod 4755 privileged"#);
}

#[test]
fn a_setuid_program_keeps_its_privileges_and_is_named() {
    let sandbox = Sandbox::new();
    build_privileged(&sandbox);
    sandbox.prof_unprivileged("collect --sampler ptrace -- ./privileged 0.2").succeeds();
    sandbox.assert_finding("setuid", &["privileged", "unsampled"]);
}

#[test]
fn an_exec_at_the_instant_of_a_sample_keeps_its_privileges() {
    let sandbox = Sandbox::new();
    build_privileged(&sandbox);
    // Each child works for long enough to be found before its exec.
    sandbox.script(
        "run.sh",
        "for i in $(seq 400); do (j=0; while [ $j -lt 400 ]; do j=$((j+1)); done; exec ./privileged 0) || exit; done",
    );
    sandbox.prof_unprivileged(&format!("collect {INCESSANTLY} -- ./run.sh")).succeeds();
}

#[test]
fn attaches_to_all_threads_and_leaves_them_running() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"gcc -O2 -pthread "$SRC/stacks.c" -o stacks"#);
    let mut workload = sandbox.command("./stacks").arg("100").spawn().unwrap();
    let pid = workload.id().to_string();
    wait_until("the thread starts", || fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() == 2);
    let collected =
        sandbox.prof(&format!("collect --sampler ptrace --target-pid {pid} --duration 1")).output().unwrap();
    let statuses = sandbox.sh(&format!("grep -hE '^(State|TracerPid)' /proc/{pid}/task/*/status"));
    workload.kill().unwrap();
    workload.wait().unwrap();
    assert!(collected.status.success());
    assert!(!statuses.contains("stop") && statuses.matches("TracerPid:\t0").count() == 2, "{statuses}");
    sandbox.stacks().assert_share("thread_entry;spin", 100.0, 3.0);
}

#[test]
fn job_control_works_and_a_killed_agent_leaves_nothing_stopped() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "");
    let mut prof = Running::start(&sandbox, &mut sandbox.prof(&format!("collect {INCESSANTLY} -- ./shares 60")));
    let pid = prof.workload_pid();
    for _ in 0..20 {
        sandbox.sh(&format!("kill -STOP {pid}"));
        wait_until("the workload stops", || state_of(&pid) == 'T');
        sandbox.sh(&format!("kill -CONT {pid}"));
        wait_until("the workload goes on", || state_of(&pid) == 'R');
    }
    sandbox.sh(&format!("kill -KILL $(ps -o ppid= {pid})"));
    prof.exits(125);
    wait_until("the workload runs untraced", || state_of(&pid) == 'R');
    assert!(Place::local(&sandbox).is_alive(&pid));
    sandbox.sh(&format!("kill -KILL {pid}"));
}

fn collect_without(sandbox: &Sandbox, what: &str, arguments: &str) -> std::process::Command {
    sandbox.sh(r#"gcc "$SRC/without.c" -o without"#);
    let mut command = sandbox.command("sh");
    command.args(["-c", &format!(r#"exec ./without {what} "$PROF" collect {arguments}"#)]);
    command
}

#[test]
fn takes_over_where_a_container_denies_perf_events() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "");
    collect_without(&sandbox, "perf", "-- ./shares 1").succeeds().says("sampled with ptrace");
    sandbox.stacks().assert_60_30_10();
    sandbox.assert_finding("fallback-sampler", &["ptrace", "denied"]);
    collect_without(&sandbox, "ptrace", "-- touch ran").exits(125).says("PERFMON").says("SYS_PTRACE");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn works_with_the_requests_of_old_kernels() {
    let sandbox = Sandbox::new();
    build_shares(&sandbox, "");
    sandbox.sh(r#"gcc -O2 -pthread "$SRC/undisturbed.c" -o undisturbed"#);
    collect_without(&sandbox, "seize", "-- ./shares 1").succeeds();
    sandbox.stacks().assert_60_30_10();
    collect_without(&sandbox, "seize", "--sampling-interval 0.1 -- ./undisturbed 0.1").succeeds();
}
