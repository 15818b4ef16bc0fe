//! Keeps the recorder's picture of a process up to date from `/proc`.

use crate::observer::{Change, Observer};
use crate::procfs::{self, Region, Stat};
use crate::stream::Stream;

/// Device and inode.
pub type Program = (u64, u64);

#[derive(Default)]
pub struct Process {
    pub threads: usize,
    pub start_ticks: u64,
    /// `None` where it may not be read.
    pub program: Option<Program>,
    /// Whether the user was told that it may not be traced.
    pub is_refused: bool,
    /// The count of page faults when `code` was read.
    faults: Option<u64>,
    code: Vec<Region>,
}

pub fn program_of(tid: u32) -> Option<Program> {
    procfs::inode(format!("/proc/{tid}/exe"))
}

/// Where changes go.
pub struct News<'a> {
    pub time_ns: u64,
    pub observer: &'a Observer,
    pub stream: &'a mut Stream,
}

impl News<'_> {
    pub fn tell(&mut self, change: Change) {
        self.observer.witness(self.time_ns, &change);
        self.stream.recorder.apply(self.time_ns, change);
    }
}

impl Process {
    pub fn running(program: Option<Program>, start_ticks: u64) -> Process {
        Process { program, start_ticks, ..Process::default() }
    }

    /// Catches up with execs and mappings. `stat` is that of the thread `tid`.
    pub fn refresh(&mut self, pid: u32, tid: u32, stat: &Stat, news: &mut News) {
        // New code cannot run without a page fault.
        if self.faults.replace(stat.faults) == Some(stat.faults) {
            return;
        }
        let Some(program) = program_of(tid) else { return };
        if self.program != Some(program) {
            // In the midst of an exec, the program changes before the name does.
            if procfs::strings(tid, "cmdline").is_empty() {
                self.faults = None;
                return;
            }
            (self.program, self.is_refused) = (Some(program), false);
            self.code.clear();
            news.tell(Change::Exec { pid, name: procfs::thread_name(pid, pid).unwrap_or_else(|| stat.name.clone()) });
        }
        let code: Vec<Region> =
            procfs::regions(tid).into_iter().filter_map(|(region, is_code)| is_code.then_some(region)).collect();
        let is_known = |region: &Region| {
            self.code
                .binary_search_by_key(&region.start, |known| known.start)
                .is_ok_and(|index| self.code[index] == *region)
        };
        for region in code.iter().filter(|region| !is_known(region)) {
            news.observer
                .mapped(news.time_ns, pid, tid, region, |change| news.stream.recorder.apply(news.time_ns, change));
        }
        self.code = code;
    }
}
