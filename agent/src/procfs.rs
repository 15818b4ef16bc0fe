//! What `/proc` says of processes. Any of them may vanish between two reads.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use prof_protocol::OsBytes;
use rustc_hash::FxHashMap;

use crate::clock::SECOND_NS;

/// Fields of `/proc/PID/stat`; see proc_pid_stat(5).
#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub pid: u32,
    pub name: OsBytes,
    pub state: u8,
    pub parent: u32,
    pub group: u32,
    pub threads: u32,
    /// With the children that it has waited for.
    pub user_ns: u64,
    pub system_ns: u64,
    /// User and system time without the children's.
    pub own_ns: u64,
    /// Page faults, minor and major.
    pub faults: u64,
    /// Where it last ran.
    pub cpu: u32,
    /// Tells this process from a later one with its pid.
    pub start_ticks: u64,
    /// The stack pointer at the program's start, or 0 where it is hidden.
    pub stack_start: u64,
    /// Has the [`signal_bit`] of each signal with a handler.
    pub caught_signals: u64,
    /// A zombie's wait status.
    pub exit_status: Option<i32>,
}

impl Stat {
    pub fn read(pid: u32) -> Option<Stat> {
        Stat::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    /// With the thread's own counts, where `read` gives its process's.
    pub fn read_thread(pid: u32, tid: u32) -> Option<Stat> {
        Stat::parse(tid, &fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
    }

    /// A main thread that exited first is a zombie while the others work.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, b'Z' | b'X') || self.threads > 1
    }

    fn parse(pid: u32, text: &[u8]) -> Option<Stat> {
        let open = text.iter().position(|&byte| byte == b'(')?;
        let close = text.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<&str> = str::from_utf8(&text[close + 1..]).ok()?.split_ascii_whitespace().collect();
        // Numbered as in the manual.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let time = |own, children| Some(field(own)?.saturating_add(field(children)?).saturating_mul(tick_ns()));
        Some(Stat {
            pid,
            name: OsBytes(text.get(open + 1..close)?.to_vec()),
            state: *fields.first()?.as_bytes().first()?,
            parent: field(4)? as u32,
            group: field(5).unwrap_or(0) as u32,
            threads: field(20)? as u32,
            user_ns: time(14, 16)?,
            system_ns: time(15, 17)?,
            own_ns: time(14, 15)?,
            faults: field(10)?.wrapping_add(field(12)?),
            cpu: field(39).unwrap_or(0) as u32,
            start_ticks: field(22)?,
            stack_start: field(28)?,
            caught_signals: field(34)?,
            exit_status: field(52).map(|status| status as i32),
        })
    }
}

/// The unit of times in `stat`.
pub fn tick_ns() -> u64 {
    SECOND_NS / rustix::param::clock_ticks_per_second().max(1)
}

/// Adds the user and system time of `processes` to `times`.
pub fn add_times(times: (u64, u64), processes: &[Stat]) -> (u64, u64) {
    processes.iter().fold(times, |(user_ns, system_ns), stat| (user_ns + stat.user_ns, system_ns + stat.system_ns))
}

/// The scheduler's sums for a thread, from `schedstat`. All three are up to date only while it is blocked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Sums {
    /// Lags by up to a timer tick while the thread runs.
    pub running_ns: u64,
    /// How long it has waited for a CPU, up to its present turn.
    pub runnable_ns: u64,
    /// How often it was given a CPU. Old kernels give only zeros unless they account for delays.
    pub turns: u64,
}

impl Sums {
    /// Reading through an open descriptor is several times quicker than opening it anew.
    pub fn open(pid: u32, tid: u32) -> Option<File> {
        File::open(format!("/proc/{pid}/task/{tid}/schedstat")).ok()
    }

    pub fn read(file: &File) -> Option<Sums> {
        let mut text = [0; 64];
        let length = file.read_at(&mut text, 0).ok()?;
        let mut numbers = str::from_utf8(&text[..length]).ok()?.split_ascii_whitespace().map(|it| it.parse().ok());
        Some(Sums { running_ns: numbers.next()??, runnable_ns: numbers.next()??, turns: numbers.next()?? })
    }

    pub fn since(self, then: Sums) -> Sums {
        Sums {
            running_ns: self.running_ns.saturating_sub(then.running_ns),
            runnable_ns: self.runnable_ns.saturating_sub(then.runnable_ns),
            turns: self.turns.saturating_sub(then.turns),
        }
    }
}

/// Why `/proc` is of no use, and the remedy. Another namespace's numbers would name the wrong processes.
pub fn unfit() -> Option<(&'static str, &'static str)> {
    if fs::symlink_metadata("/proc/self").is_err() {
        return Some(("/proc is not mounted", "mount it with `mount -t proc proc /proc`"));
    }
    let is_own_pid = fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string());
    // The two pids may be equal by chance. From Linux 4.1, this lists one for each namespace.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let is_nested = labelled(&status, "NSpid").is_some_and(|pids| pids.contains(char::is_whitespace));
    (!is_own_pid || is_nested).then_some((
        "/proc belongs to another pid namespace",
        "mount one for this namespace, as `unshare --mount-proc` does, or enter its mount namespace too",
    ))
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn pids() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn tids(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn descriptors(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

pub fn thread_name(pid: u32, tid: u32) -> Option<OsBytes> {
    Some(Stat::read_thread(pid, tid)?.name)
}

/// The path of a process's program, where it may be read.
pub fn program(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// The device and inode that a path leads to, as through the links `exe` and `root`.
pub fn inode(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// The text of `status`, for [`labelled`]. Empty where the thread is gone.
pub fn status(tid: u32) -> String {
    String::from_utf8_lossy_owned(fs::read(format!("/proc/{tid}/status")).unwrap_or_default())
}

/// The strings of `cmdline` or `environ`.
pub fn strings(pid: u32, file: &str) -> Vec<OsBytes> {
    // These files state no size, so `fs::read` would feel its way with several small reads.
    let mut bytes = Vec::with_capacity(16 << 10);
    let _ = File::open(format!("/proc/{pid}/{file}")).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    bytes.split(|&byte| byte == 0).filter(|text| !text.is_empty()).map(|text| OsBytes(text.to_vec())).collect()
}

/// The value of a `Name: value` line, as in `status`, `meminfo` and `cpuinfo`.
pub fn labelled<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == label)
        .map(|(_, value)| value.trim())
}

/// With or without `0x`.
pub fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits.trim().trim_prefix("0x"), 16).ok()
}

/// The bit for `signal` in a set of signals.
pub fn signal_bit(signal: i32) -> u64 {
    if (1..=64).contains(&signal) { 1 << (signal - 1) } else { 0 }
}

/// A number under `/proc/sys/kernel`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The living descendants of `root`, parents first.
pub fn descendants(root: u32) -> Vec<Stat> {
    let mut by_parent: FxHashMap<u32, Vec<Stat>> = FxHashMap::default();
    for stat in pids().into_iter().filter_map(Stat::read).filter(Stat::is_alive) {
        by_parent.entry(stat.parent).or_default().push(stat);
    }
    let mut found = by_parent.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(stat) = found.get(next) {
        found.extend(by_parent.remove(&stat.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The user and system time of all CPUs since boot, in nanoseconds.
pub fn machine_times() -> (u64, u64) {
    let [user, nice, system, _idle, _iowait, irq, softirq, _steal] = cpu_times();
    (user + nice, system + irq + softirq)
}

/// For how long a hypervisor has kept the machine's CPUs from running, in all.
pub fn stolen_ns() -> u64 {
    let [.., steal] = cpu_times();
    steal
}

/// The first line of `/proc/stat`, in nanoseconds.
fn cpu_times() -> [u64; 8] {
    let text = fs::read_to_string("/proc/stat").unwrap_or_default();
    let mut ticks = text.split_ascii_whitespace().skip(1).map_while(|field| field.parse::<u64>().ok());
    std::array::from_fn(|_| ticks.next().unwrap_or(0) * tick_ns())
}

/// Which file a mapping has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    BuildId(Vec<u8>),
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
    },
    /// Kernels before 3.16 do not say.
    Unstated,
}

/// A mapping as the kernel describes it, in `maps` or in a perf record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub file: FileId,
    pub path: OsBytes,
}

impl Region {
    /// Also says whether it is executable.
    fn parse(line: &[u8]) -> Option<(Region, bool)> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (start, end) = text()?.split_once('-')?;
        let executable = text()?.contains('x');
        let file_offset = hex(text()?)?;
        let (major, minor) = text()?.split_once(':')?;
        let file = FileId::Inode { major: hex(major)? as u32, minor: hex(minor)? as u32, inode: text()?.parse().ok()? };
        let path = OsBytes(fields.next().unwrap_or_default().trim_ascii_start().to_vec());
        Some((Region { start: hex(start)?, end: hex(end)?, file_offset, file, path }, executable))
    }
}

/// The mappings seen by a thread, each with whether it is executable.
pub fn regions(tid: u32) -> Vec<(Region, bool)> {
    let text = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    text.split(|&byte| byte == b'\n').filter_map(Region::parse).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_name_may_hold_anything(name: Vec<u8>) {
            let own = fs::read("/proc/self/stat").unwrap();
            let rest = &own[own.iter().rposition(|&byte| byte == b')').unwrap()..];
            let stat = Stat::parse(7, &[b"7 (", &name[..], rest].concat()).unwrap();
            prop_assert_eq!((stat.name.0, stat.parent), (name, std::os::unix::process::parent_id()));
        }

        #[test]
        fn a_path_keeps_its_spaces(path in "/[^\n]*") {
            let line = format!("1000-2000 r-xp 00003000 fe:01 77     {path}");
            let file = FileId::Inode { major: 0xfe, minor: 1, inode: 77 };
            let region = Region { start: 0x1000, end: 0x2000, file_offset: 0x3000, file, path: path.into() };
            prop_assert_eq!(Region::parse(line.as_bytes()), Some((region, true)));
        }
    }
}
