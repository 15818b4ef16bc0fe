//! What machine this is.

use std::fs::{self, File};
use std::io::Read;
use std::thread;

use prof_protocol::Target;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::procfs;

pub fn describe() -> Target {
    let names = rustix::system::uname();
    let text = |name: &std::ffi::CStr| name.to_string_lossy().into_owned();
    let online = online_cpus();
    Target {
        hostname: text(names.nodename()),
        arch: text(names.machine()),
        kernel: text(names.release()),
        cpu: cpu_name().unwrap_or_else(|| text(names.machine())),
        logical_cpus: online.len() as u32,
        physical_cores: online.iter().filter(|&&cpu| core_of(cpu) == cpu).count() as u32,
    }
}

/// The CPUs that a child starts with.
pub fn usable_cpus() -> Vec<u32> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect()
}

/// The online CPUs that a child could move to: those of the cpuset, whatever the affinity.
pub fn reachable_cpus() -> Vec<u32> {
    let widen = || {
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        let _ = sched_setaffinity(None, &all);
        usable_cpus()
    };
    thread::Builder::new().spawn(widen).ok().and_then(|thread| thread.join().ok()).unwrap_or_else(usable_cpus)
}

pub fn online_cpus() -> Vec<u32> {
    fs::read_to_string("/sys/devices/system/cpu/online").map_or_else(|_| reachable_cpus(), |list| cpu_list(&list))
}

/// The lowest logical CPU on the core of `cpu`.
pub fn core_of(cpu: u32) -> u32 {
    let siblings = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    siblings.ok().and_then(|list| cpu_list(&list).first().copied()).unwrap_or(cpu)
}

/// Reads `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().map(u32::from).collect()
}

/// The start of `/proc/cpuinfo`. The kernel makes each CPU's entry as it is read, and the first is enough.
pub fn cpu_info() -> String {
    let mut start = Vec::new();
    let _ = File::open("/proc/cpuinfo").and_then(|file| file.take(4096).read_to_end(&mut start));
    String::from_utf8_lossy_owned(start)
}

/// The implementer and the part in an Arm CPU's main ID register.
pub fn arm_id(info: &str) -> Option<(u32, u32)> {
    let number = |label| procfs::hex(procfs::labelled(info, label)?)?.try_into().ok();
    number("CPU implementer").zip(number("CPU part"))
}

fn cpu_name() -> Option<String> {
    let info = cpu_info();
    arm_id(&info).map(arm_name).or_else(|| procfs::labelled(&info, "model name").map(str::to_owned))
}

/// Arm's kernels give only numbers; these are from the kernel's `cputype.h`.
fn arm_name((implementer, part): (u32, u32)) -> String {
    const ARM: u32 = 0x41;
    let name = match (implementer, part) {
        (ARM, 0xc07) => "Cortex-A7",
        (ARM, 0xc08) => "Cortex-A8",
        (ARM, 0xc09) => "Cortex-A9",
        (ARM, 0xc0f) => "Cortex-A15",
        (ARM, 0xd03) => "Cortex-A53",
        (ARM, 0xd05) => "Cortex-A55",
        (ARM, 0xd07) => "Cortex-A57",
        (ARM, 0xd08) => "Cortex-A72",
        (ARM, 0xd0b) => "Cortex-A76",
        (ARM, 0xd0c) => "Neoverse N1",
        (ARM, 0xd40) => "Neoverse V1",
        (ARM, 0xd41) => "Cortex-A78",
        (ARM, 0xd49) => "Neoverse N2",
        (ARM, 0xd4f) => "Neoverse V2",
        _ => return format!("Arm (implementer {implementer:#04x}, part {part:#05x})"),
    };
    format!("Arm {name}")
}
