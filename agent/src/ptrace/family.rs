//! Finds the threads to sample, as they come and go.
//!
//! Nothing is traced between samples, so nothing reports a fork. But the kernel hands out ids in
//! order and shows the latest, so only the new ones need a look.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::process::{News, Process, program_of};
use super::thread::{MAX_OPEN_CLOCKS, Thread};
use crate::clock::{self, MILLISECOND_NS};
use crate::observer::Change;
use crate::procfs::{self, Stat};
use crate::sampler::{Request, Whom};
use crate::sys;

/// With more new ids than this, a census of the machine is cheaper.
const MAX_NEW_IDS: u32 = 1000;
/// A census catches what the ids missed, as where a container fakes them. It takes at most 1% of the time.
const CENSUS_EVERY_NS: u64 = 500 * MILLISECOND_NS;
const CENSUS_COST_DIVISOR: u64 = 100;

pub struct Family {
    pub threads: FxHashMap<u32, Thread>,
    pub processes: FxHashMap<u32, Process>,
    pub whom: Whom,
    follow_children: bool,
    loadavg: Option<File>,
    latest_id: u32,
    /// Ids that were handed out, but not yet in `/proc`. They get one more look.
    unborn: Vec<u32>,
    /// The main threads that ended last, with their start times. Their ids can come back without moving the
    /// latest: by another thread's exec, or by `clone3`.
    departed: [(u32, u64); 2],
    census_ns: u64,
}

impl Family {
    pub fn new(request: &Request) -> Family {
        let mut family = Family {
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
            whom: request.whom.clone(),
            follow_children: request.follow_children,
            loadavg: File::open("/proc/loadavg").ok(),
            latest_id: 0,
            unborn: Vec::new(),
            departed: [(0, 0); 2],
            census_ns: clock::now_ns() + CENSUS_EVERY_NS,
        };
        family.latest_id = family.read_latest_id();
        family
    }

    /// Takes in the threads that the collection starts with.
    pub fn found(&mut self, news: &mut News) {
        let pids = match &self.whom {
            Whom::Suspended(pid) => vec![*pid],
            Whom::Running(pids) => pids.clone(),
            Whom::Everyone => procfs::pids(),
        };
        for pid in pids.into_iter().filter(|&pid| pid != std::process::id()) {
            self.adopt_threads(pid, 0, news);
        }
    }

    pub fn discover(&mut self, news: &mut News) {
        let (known_id, latest_id) = (self.latest_id, self.read_latest_id());
        self.latest_id = latest_id;
        if news.time_ns >= self.census_ns || latest_id.wrapping_sub(known_id) > MAX_NEW_IDS {
            self.take_census(news);
            self.census_ns = news.time_ns + CENSUS_EVERY_NS.max((clock::now_ns() - news.time_ns) * CENSUS_COST_DIVISOR);
            return;
        }
        let departed = self.departed.map(|(pid, _)| pid).into_iter();
        let departed: Vec<u32> = departed.filter(|pid| *pid != 0 && !self.threads.contains_key(pid)).collect();
        for id in std::mem::take(&mut self.unborn).into_iter().chain(departed) {
            self.consider(id, news);
        }
        self.unborn = (known_id + 1..=latest_id).filter(|&id| self.consider(id, news).is_none()).collect();
    }

    pub fn bury(&mut self, tid: u32, news: &mut News) {
        let Some(Thread { pid, .. }) = self.threads.remove(&tid) else { return };
        news.tell(Change::Exit { pid, tid });
        if let Some(process) = self.processes.get_mut(&pid) {
            if pid == tid {
                self.departed = [(pid, process.start_ticks), self.departed[0]];
            }
            process.threads -= 1;
            if process.threads == 0 {
                self.processes.remove(&pid);
            }
        }
    }

    /// The kernel's count of user and system time, where it has one for exactly these processes.
    pub fn times(&self) -> (u64, u64) {
        let reaped = if matches!(self.whom, Whom::Suspended(_)) { sys::reaped_children_times() } else { (0, 0) };
        let living: Vec<Stat> = self.processes.keys().filter_map(|&pid| Stat::read(pid)).collect();
        match self.follow_children {
            true => procfs::add_times(reaped, &living),
            false => (living.iter().map(|stat| stat.own_ns).sum(), 0),
        }
    }

    fn read_latest_id(&self) -> u32 {
        let mut text = [0; 128];
        let length = self.loadavg.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        str::from_utf8(&text[..length])
            .ok()
            .and_then(|text| text.split_ascii_whitespace().nth(4)?.parse().ok())
            .unwrap_or(0)
    }

    /// `None` if there is no such thread.
    fn consider(&mut self, id: u32, news: &mut News) -> Option<()> {
        let status = procfs::status(id);
        let number = |label| procfs::labelled(&status, label)?.parse::<u32>().ok();
        let (pid, parent) = (number("Tgid")?, number("PPid")?);
        if self.processes.contains_key(&pid) || self.is_child_to_follow(pid, parent) {
            self.adopt(pid, id, parent, news);
        }
        Some(())
    }

    fn take_census(&mut self, news: &mut News) {
        let mut known: Vec<(u32, u32)> = self.processes.keys().map(|&pid| (pid, 0)).collect();
        let pids = if self.follow_children { procfs::pids() } else { Vec::new() };
        let unknown = pids.into_iter().filter(|pid| !self.processes.contains_key(pid));
        let mut strangers: Vec<Stat> = unknown.filter_map(Stat::read).collect();
        loop {
            known.drain(..).for_each(|(pid, parent)| self.adopt_threads(pid, parent, news));
            let children = strangers.extract_if(.., |stat| self.is_child_to_follow(stat.pid, stat.parent));
            known.extend(children.map(|stat| (stat.pid, stat.parent)));
            if known.is_empty() {
                return;
            }
        }
    }

    fn is_child_to_follow(&self, pid: u32, parent: u32) -> bool {
        let agent = std::process::id();
        // The agent inherits the launched workload's orphans.
        let is_orphan =
            || parent == agent && procfs::thread_name(pid, pid).is_some_and(|name| name.0 != b"prof-keeper");
        pid != agent
            && match self.whom {
                Whom::Everyone => true,
                Whom::Suspended(_) => self.follow_children && (self.processes.contains_key(&parent) || is_orphan()),
                Whom::Running(_) => self.follow_children && self.processes.contains_key(&parent),
            }
    }

    fn adopt_threads(&mut self, pid: u32, parent: u32, news: &mut News) {
        procfs::tids(pid).into_iter().for_each(|tid| self.adopt(pid, tid, parent, news));
    }

    fn adopt(&mut self, pid: u32, tid: u32, parent: u32, news: &mut News) {
        if self.threads.contains_key(&tid) {
            return;
        }
        let Some(stat) = Stat::read(tid).filter(|stat| !matches!(stat.state, b'Z' | b'X')) else { return };
        let is_new = !self.processes.contains_key(&pid);
        let parent_pid = if is_new { parent } else { pid };
        news.tell(Change::Fork { parent_pid, parent_tid: parent_pid, pid, tid });
        // A fork runs its parent's program, unless the parent has moved on since it was last seen.
        let inherited = self
            .processes
            .get(&parent)
            .and_then(|parent| parent.program)
            .filter(|&program| program_of(tid) == Some(program));
        let process = self.processes.entry(pid).or_insert_with(|| Process::running(inherited, stat.start_ticks));
        process.threads += 1;
        if is_new && !matches!(self.whom, Whom::Everyone) {
            process.refresh(pid, tid, &stat, news);
        }
        news.tell(Change::Rename { pid, tid, name: stat.name.clone() });
        let mut thread = Thread::new(pid, tid, stat.name, self.threads.len() < MAX_OPEN_CLOCKS);
        // It took the main thread's place by an exec, and its time so far is counted already.
        if self.departed.contains(&(tid, stat.start_ticks)) {
            thread.update(tid, news.time_ns);
            thread.write_off();
        }
        self.threads.insert(tid, thread);
    }
}
