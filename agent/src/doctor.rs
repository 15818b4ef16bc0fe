//! The target's half of `prof doctor`. Samplers are started for real, so the answers are those that
//! a collection would get.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use prof_protocol::{Analysis, Check, Sampler, Sampling, Unit};
use rustix::process::{Resource, geteuid, getrlimit};

use crate::inbox::Waker;
use crate::observer::Observer;
use crate::sampler::{self, Description, Request, Whom};
use crate::{kernel, procfs, target};

const PERF_POLICY: &str = "a security policy forbids it; in a container, add the capability PERFMON";
/// With less, stack copies shrink and deep stacks are cut.
const AMPLE_LOCKED_KB_A_CPU: u64 = 1024;

pub fn checks() -> Vec<Check> {
    if let Some((cause, remedy)) = procfs::unfit() {
        return vec![fails("sampler", cause, remedy)];
    }
    let perf = try_on_child(Sampler::Perf, Analysis::AdvancedHotspots);
    let ptrace = try_on_child(Sampler::Ptrace, Analysis::Hotspots);
    let perf_works = perf.as_ref().ok();
    let mut checks = vec![
        machine(),
        match (&perf, &ptrace) {
            (Ok(_), _) => works("sampler", "perf events"),
            (_, Ok(_)) => works("sampler", "ptrace, which sees no kernel stacks"),
            _ => fails("sampler", "neither perf events nor ptrace work", "enable either, as shown below"),
        },
        outcome("perf events", &perf, "can sample this user's processes"),
        outcome("ptrace", &ptrace, "can sample where perf events are denied"),
        kernel_stacks(perf_works),
        kernel_symbols(),
        hardware_counters(perf_works),
        outcome("whole system", &try_out(Whom::Everyone, Sampler::Perf, Analysis::Hotspots), "--analyze-system works"),
        limits(),
    ];
    let given_up = perf_works.into_iter().flat_map(|perf| &perf.findings);
    checks.extend(
        given_up.map(|finding| Check { works: false, ..works(&finding.id.replace('-', " "), &finding.message) }),
    );
    checks
}

fn works(subject: &str, detail: &str) -> Check {
    Check { subject: subject.into(), works: true, detail: detail.into(), remedy: None }
}

fn fails(subject: &str, detail: &str, remedy: &str) -> Check {
    Check { works: false, remedy: Some(remedy.into()), ..works(subject, detail) }
}

/// The samplers' errors give the cause, a semicolon, and the remedy.
fn outcome(subject: &str, trial: &Result<Description>, success: &str) -> Check {
    let Err(error) = trial else { return works(subject, success) };
    let message = format!("{error:#}");
    match message.split_once("; ") {
        Some((cause, remedy)) => fails(subject, cause, remedy),
        None => Check { works: false, ..works(subject, &message) },
    }
}

fn sysctl(setting: &str) -> String {
    format!("run on the target as root: sysctl {setting}")
}

/// The child is another agent, which waits for a host that never speaks.
fn try_on_child(sampler: Sampler, analysis: Analysis) -> Result<Description> {
    let mut idle = Command::new("/proc/self/exe");
    let mut child = idle.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start a process")?;
    let trial = try_out(Whom::Suspended(child.id()), sampler, analysis);
    let _ = child.kill().and_then(|()| child.wait());
    trial
}

fn try_out(whom: Whom, sampler: Sampler, analysis: Analysis) -> Result<Description> {
    let sampling =
        Sampling { analysis, sampler: Some(sampler), interval_ns: None, events: Vec::new(), raw_stacks: false };
    let (waker, observer) = (Waker::new()?, Observer::new(false));
    let request =
        Request { whom, sampling: &sampling, follow_children: true, paused: true, sharers: 1, waker, observer };
    Ok(sampler::start(&request)?.describe())
}

fn machine() -> Check {
    let target = target::describe();
    let user = if geteuid().is_root() { "root".into() } else { format!("user {}", geteuid().as_raw()) };
    let (name, kernel, arch, cpu) = (target.hostname, target.kernel, target.arch, target.cpu);
    works("machine", &format!("{name}: Linux {kernel} {arch}, {} x {cpu}, as {user}", target.logical_cpus))
}

fn is_too_paranoid() -> bool {
    !geteuid().is_root() && procfs::kernel_setting("perf_event_paranoid") > Some(1)
}

fn kernel_stacks(perf: Option<&Description>) -> Check {
    let subject = "kernel stacks";
    match perf {
        Some(perf) if perf.kernel_sampled => works(subject, "time in the kernel is sampled"),
        _ if is_too_paranoid() => {
            fails(subject, "this user may not sample the kernel", &sysctl("kernel.perf_event_paranoid=1"))
        }
        Some(_) => fails(subject, "only user space may be sampled", PERF_POLICY),
        None => fails(subject, "they need perf events", "enable perf events, as shown above"),
    }
}

fn kernel_symbols() -> Check {
    let subject = "kernel symbols";
    if kernel::Symbols::can_list(&kernel::Layout::read().module(0)) {
        return works(subject, "/proc/kallsyms names the kernel's functions");
    }
    if fs::metadata("/proc/kallsyms").is_err() {
        return fails(subject, "there is no /proc/kallsyms", "build the target's kernel with CONFIG_KALLSYMS");
    }
    let restriction = procfs::kernel_setting("kptr_restrict").unwrap_or(0);
    let remedy = match (geteuid().is_root(), restriction) {
        (true, 2..) => sysctl("kernel.kptr_restrict=1"),
        (true, _) => "in a container, add the capability SYSLOG, and leave /proc/kallsyms unmasked".into(),
        (false, _) if is_too_paranoid() => sysctl("kernel.kptr_restrict=0 kernel.perf_event_paranoid=1"),
        (false, _) => sysctl("kernel.kptr_restrict=0"),
    };
    fails(subject, "/proc/kallsyms hides its addresses from this user", &remedy)
}

fn hardware_counters(perf: Option<&Description>) -> Check {
    let subject = "hardware counters";
    match perf.map(|perf| perf.events.iter().any(|event| event.unit == Unit::Count)) {
        Some(true) => works(subject, "the cycle counter counts and interrupts"),
        Some(false) => fails(
            subject,
            "the cycle counter cannot drive sampling, so a timer does",
            "in a virtual machine, turn on its virtual PMU (QEMU: -cpu host); on a board, the device tree needs a pmu node",
        ),
        None => fails(subject, "they need perf events", "enable perf events, as shown above"),
    }
}

fn limits() -> Check {
    let cpus = target::reachable_cpus().len().max(1) as u64;
    let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let own_kb = getrlimit(Resource::Memlock).maximum.filter(|_| !geteuid().is_root()).map(|bytes| bytes >> 10);
    let shared_kb = procfs::kernel_setting("perf_event_mlock_kb").unwrap_or(0).max(0) as u64;
    let locked_kb = own_kb.map(|own_kb| own_kb / cpus + shared_kb);
    let locked = locked_kb.map_or("any locked memory".into(), |kb| format!("{kb} KB of locked memory a CPU"));
    let rate = procfs::kernel_setting("perf_event_max_sample_rate").map(|rate| format!(", {rate} samples a second"));
    let detail = format!("{files} open files, {locked}{}", rate.unwrap_or_default());
    let wanted_files = 2 * cpus + 100;
    if files < wanted_files {
        fails("limits", &detail, &format!("raise `ulimit -Hn` to {wanted_files} in /etc/security/limits.conf"))
    } else if locked_kb.is_some_and(|kb| kb < AMPLE_LOCKED_KB_A_CPU) {
        fails("limits", &format!("{detail}: deep stacks may be cut"), &sysctl("kernel.perf_event_mlock_kb=5124"))
    } else {
        works("limits", &detail)
    }
}
