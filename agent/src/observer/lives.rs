//! How the workload's processes started and ended, kept to explain a failure.

use std::collections::VecDeque;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use prof_protocol::launcher::Environment;
use prof_protocol::{Exit, OsBytes};
use rustc_hash::FxHashMap;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Change;
use crate::procfs::{self, Stat};
use crate::ranks::Ranks;
use crate::{clock, sys};

/// The kernel cuts a name to this many bytes.
const SHORT_NAME_BYTES: usize = 15;
const MAX_PIDFDS: usize = 200;
const KEPT_ENDINGS: usize = 64;
/// How many exits may await their status. Before Linux 6.15 it may never come.
const MAX_UNSETTLED: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Life {
    pub pid: u32,
    pub name: OsBytes,
    pub born_ns: u64,
    pub ended_ns: Option<u64>,
    /// `None` where only its parent knows.
    pub exit: Option<Exit>,
    /// `None` for a fork that never called exec.
    pub program: Option<OsBytes>,
    /// `None` where it was gone before they could be read.
    pub surroundings: Option<Surroundings>,
}

#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub library_path: Option<OsBytes>,
    pub working_dir: PathBuf,
}

impl Life {
    pub fn duration_ns(&self) -> u64 {
        self.ended_ns.unwrap_or_else(clock::now_ns).saturating_sub(self.born_ns)
    }
}

#[derive(Default)]
pub struct Census {
    /// The latest processes that did not plainly succeed, in the order of their ends.
    pub doubtful: VecDeque<Life>,
    /// The first process's longest-lived descendant: under a wrapper, the real program.
    pub longest: Option<Life>,
    pub processes: u64,
    pub ranks: Ranks,
}

#[derive(Default)]
struct Tracked {
    life: Life,
    pidfd: Option<OwnedFd>,
    is_first: bool,
    /// Between an exec and the mapping of its program.
    loading: bool,
}

#[derive(Default)]
pub(super) struct Lives {
    living: FxHashMap<u32, Tracked>,
    unsettled: VecDeque<Tracked>,
    /// Statuses that came before the sampler's word of the exit.
    early: FxHashMap<u32, Exit>,
    /// Whether this kernel has given a reaped process's status.
    pidfds_tell: bool,
    census: Census,
}

impl Lives {
    pub fn witness(&mut self, time_ns: u64, change: &Change) {
        match *change {
            Change::Fork { parent_pid, pid, .. } if pid != parent_pid => {
                let name = self.living.get(&parent_pid).map(|parent| parent.life.name.clone()).unwrap_or_default();
                self.tracked(pid, time_ns).life.name = name;
            }
            Change::Exec { pid, ref name } => {
                self.census.ranks.exec(name);
                let tracked = self.tracked(pid, time_ns);
                (tracked.life.name, tracked.life.surroundings, tracked.loading) = (name.clone(), None, true);
            }
            Change::Exit { pid, tid } if pid == tid => {
                if let Some(mut tracked) = self.living.remove(&pid) {
                    tracked.life.ended_ns = Some(time_ns);
                    tracked.life.exit = self.early.remove(&pid);
                    self.unsettled.push_back(tracked);
                    self.settle(MAX_UNSETTLED);
                }
            }
            _ => {}
        }
    }

    pub fn mapped(&mut self, pid: u32, path: &OsBytes, changes: &mut impl FnMut(Change)) {
        let Some(Tracked { life, loading, .. }) = self.living.get_mut(&pid) else {
            return;
        };
        if std::mem::take(loading) {
            life.program = Some(path.clone());
            let file_name = OsBytes::from(path.as_path().file_name().unwrap_or_default());
            if life.name.0.len() == SHORT_NAME_BYTES && file_name.0.starts_with(&life.name.0) {
                life.name = file_name.clone();
                changes(Change::LongName { pid, name: file_name });
            }
        }
        // The environment is not in place until the exec is done, so each mapping is a new chance.
        if life.program.is_some() && life.surroundings.is_none() {
            let environment = Environment(procfs::strings(pid, "environ"));
            let working_dir =
                (!environment.0.is_empty()).then(|| fs::read_link(format!("/proc/{pid}/cwd")).ok()).flatten();
            let library_path = environment.get("LD_LIBRARY_PATH").map(|value| OsBytes(value.into()));
            let ranks = &mut self.census.ranks;
            if let Some(rank) = working_dir.as_ref().and_then(|dir| ranks.started(pid, &life.name, &environment, dir)) {
                changes(Change::Rank { pid, rank });
            }
            life.surroundings = working_dir.map(|working_dir| Surroundings { library_path, working_dir });
        }
    }

    pub fn reaped(&mut self, pid: u32, exit: Exit) {
        if let Some(tracked) = self.unsettled.iter_mut().rfind(|tracked| tracked.life.pid == pid) {
            tracked.life.exit = Some(exit);
        } else if self.living.contains_key(&pid) {
            self.early.insert(pid, exit);
        }
    }

    pub fn into_census(mut self) -> Census {
        self.settle(0);
        self.census
    }

    fn tracked(&mut self, pid: u32, born_ns: u64) -> &mut Tracked {
        let has_room = self.living.len() < MAX_PIDFDS;
        self.living.entry(pid).or_insert_with(|| {
            self.census.processes += 1;
            let pidfd = Pid::from_raw(pid as i32)
                .filter(|_| has_room)
                .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
            let life = Life { pid, born_ns, ..Life::default() };
            Tracked { life, pidfd, is_first: self.census.processes == 1, loading: false }
        })
    }

    /// Files the exits whose status is known, and the oldest of the rest beyond `patience`.
    fn settle(&mut self, patience: usize) {
        let mut left = self.unsettled.len();
        for mut tracked in std::mem::take(&mut self.unsettled) {
            let after_reaping = tracked.pidfd.as_ref().and_then(|pidfd| sys::status_after_reaping(pidfd.as_fd()));
            self.pidfds_tell |= after_reaping.is_some();
            // Reading a zombie is dear, and needless where its status will come anyway.
            let can_wait = self.pidfds_tell && tracked.pidfd.is_some() && left <= patience;
            let as_zombie = || Stat::read(tracked.life.pid).filter(|stat| !stat.is_alive())?.exit_status;
            let status = || after_reaping.or_else(|| (!can_wait).then(as_zombie)?);
            let exit = tracked.life.exit.or_else(|| sys::exit_of(status()?));
            tracked.life.exit = exit;
            if exit.is_none() && left <= patience {
                self.unsettled.push_back(tracked);
            } else {
                left -= 1;
                self.census.file(tracked);
            }
        }
    }
}

impl Census {
    fn file(&mut self, Tracked { life, is_first, .. }: Tracked) {
        if !is_first && self.longest.as_ref().is_none_or(|longest| longest.duration_ns() <= life.duration_ns()) {
            self.longest = Some(life.clone());
        }
        if life.exit == Some(Exit::Code(0)) {
            return;
        }
        if self.doubtful.len() == KEPT_ENDINGS {
            // A crash outlasts the many small failures that a script provokes on purpose.
            let least =
                self.doubtful.iter().position(|life| !matches!(life.exit, Some(Exit::Signal(_) | Exit::Code(127))));
            self.doubtful.remove(least.unwrap_or(0));
        }
        self.doubtful.push_back(life);
    }
}
