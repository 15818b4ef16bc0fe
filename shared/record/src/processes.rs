//! The processes and threads that exist, with their names and address spaces.

use std::sync::Arc;

use prof_protocol::OsBytes;
use prof_protocol::raw::{Encoder, Thread, ThreadId};
use rustc_hash::FxHashMap;

use crate::space::{AddressSpace, Mapping};

pub enum Change<S> {
    /// A new thread, which is a new process where `pid` is not `parent_pid`.
    Fork {
        parent_pid: u32,
        parent_tid: u32,
        pid: u32,
        tid: u32,
    },
    Exec {
        pid: u32,
        name: OsBytes,
    },
    Rename {
        pid: u32,
        tid: u32,
        name: OsBytes,
    },
    /// The process's whole name, where the kernel's 15 bytes were too few.
    LongName {
        pid: u32,
        name: OsBytes,
    },
    /// The process is a rank of a parallel job, and so are its children.
    Rank {
        pid: u32,
        rank: u32,
    },
    Map {
        pid: u32,
        mapping: Mapping<S>,
    },
    Exit {
        pid: u32,
        tid: u32,
    },
    /// Replaces all that is known of a process whose changes were not seen.
    Snapshot(Snapshot<S>),
}

/// A process as read at `read_ns`. Where it contradicts what was known, the change came at some
/// unknown moment, so those addresses have no name before `read_ns`.
pub struct Snapshot<S> {
    pub pid: u32,
    pub read_ns: u64,
    /// Ids and names. None at all means that the process is gone.
    pub threads: Vec<(u32, OsBytes)>,
    pub mappings: Vec<Mapping<S>>,
}

impl<S> Clone for Snapshot<S> {
    fn clone(&self) -> Self {
        Snapshot { threads: self.threads.clone(), mappings: self.mappings.clone(), ..*self }
    }
}

struct Process<S> {
    name: OsBytes,
    rank: Option<u32>,
    /// Shared with the parent until either maps something.
    space: Arc<AddressSpace<S>>,
    threads: FxHashMap<u32, Task>,
}

impl<S> Default for Process<S> {
    fn default() -> Self {
        Process { name: "[unknown]".into(), rank: None, space: Arc::default(), threads: FxHashMap::default() }
    }
}

struct Task {
    name: OsBytes,
    /// Given at its first sample under the present names.
    id: Option<ThreadId>,
    /// Of its fork or exec, where that was seen.
    born_ns: Option<u64>,
    exited_ns: Option<u64>,
}

impl Task {
    fn named(name: OsBytes) -> Self {
        Task { name, id: None, born_ns: None, exited_ns: None }
    }

    fn retire_id(&mut self, encoder: &mut Encoder) {
        if let Some(id) = self.id.take() {
            encoder.forget_thread(id);
        }
    }
}

impl<S> Process<S> {
    fn retire_ids(&mut self, encoder: &mut Encoder) {
        self.threads.values_mut().for_each(|task| task.retire_id(encoder));
    }

    fn rename_thread(&mut self, tid: u32, name: OsBytes, encoder: &mut Encoder) {
        let living = self.threads.get(&tid).filter(|task| task.exited_ns.is_none());
        if living.is_some_and(|task| task.name == name) {
            return;
        }
        let renamed = Task { born_ns: living.and_then(|task| task.born_ns), ..Task::named(name) };
        if let Some(mut old) = self.threads.insert(tid, renamed) {
            old.retire_id(encoder);
        }
    }
}

pub(crate) struct Processes<S> {
    by_pid: FxHashMap<u32, Process<S>>,
    threads_seen: u64,
}

impl<S> Default for Processes<S> {
    fn default() -> Self {
        Processes { by_pid: FxHashMap::default(), threads_seen: 0 }
    }
}

impl<S> Processes<S> {
    pub fn space(&self, pid: u32) -> Option<&AddressSpace<S>> {
        self.by_pid.get(&pid).map(|process| &*process.space)
    }

    pub fn living_threads(&self) -> Vec<(u32, u32)> {
        let all = self.by_pid.iter().flat_map(|(&pid, it)| it.threads.iter().map(move |(&tid, task)| (pid, tid, task)));
        all.filter(|(.., task)| task.exited_ns.is_none()).map(|(pid, tid, _)| (pid, tid)).collect()
    }

    pub fn threads_seen(&self) -> u64 {
        self.threads_seen
    }

    pub fn apply(&mut self, time_ns: u64, change: Change<S>, encoder: &mut Encoder) {
        let born = match change {
            Change::Fork { pid, tid, .. } => Some((pid, tid)),
            Change::Exec { pid, .. } => Some((pid, pid)),
            _ => None,
        };
        self.update(time_ns, change, encoder);
        if let Some(task) = born.and_then(|(pid, tid)| self.by_pid.get_mut(&pid)?.threads.get_mut(&tid)) {
            task.born_ns = Some(time_ns);
        }
    }

    pub fn born_ns(&self, pid: u32, tid: u32) -> Option<u64> {
        self.by_pid.get(&pid)?.threads.get(&tid)?.born_ns
    }

    fn update(&mut self, time_ns: u64, change: Change<S>, encoder: &mut Encoder) {
        match change {
            Change::Fork { parent_pid, parent_tid, pid, tid } => self.fork(parent_pid, parent_tid, pid, tid, encoder),
            Change::Exec { pid, name } => {
                let process = self.process(pid);
                let was_known = !process.threads.is_empty();
                process.retire_ids(encoder);
                process.threads = [(pid, Task::named(name.clone()))].into_iter().collect();
                (process.name, process.space) = (name, Arc::default());
                self.threads_seen += u64::from(!was_known);
            }
            Change::Rename { pid, tid, name } => {
                let process = self.process(pid);
                if process.threads.is_empty() {
                    process.name = name.clone();
                }
                // The idle task is no thread of anyone's.
                let is_new = tid != 0 && !process.threads.contains_key(&tid);
                process.rename_thread(tid, name, encoder);
                self.threads_seen += u64::from(is_new);
            }
            Change::LongName { pid, name } => {
                let process = self.process(pid);
                process.retire_ids(encoder);
                process.name = name;
            }
            Change::Rank { pid, rank } => {
                let process = self.process(pid);
                process.retire_ids(encoder);
                process.rank = Some(rank);
            }
            Change::Map { pid, mapping } => Arc::make_mut(&mut self.process(pid).space).insert(mapping, time_ns),
            Change::Exit { pid, tid } => {
                if let Some(task) = self.by_pid.get_mut(&pid).and_then(|process| process.threads.get_mut(&tid)) {
                    task.exited_ns = Some(time_ns);
                }
            }
            Change::Snapshot(snapshot) => self.replace(time_ns, snapshot, encoder),
        }
    }

    pub fn thread_id(&mut self, pid: u32, tid: u32, encoder: &mut Encoder) -> ThreadId {
        let Process { name, rank, threads, .. } = self.by_pid.entry(pid).or_default();
        let task = threads.entry(tid).or_insert_with(|| {
            self.threads_seen += 1;
            Task::named(name.clone())
        });
        *task.id.get_or_insert_with(|| {
            encoder.add_thread(Thread { pid, tid, process_name: name.clone(), name: task.name.clone(), rank: *rank })
        })
    }

    /// A process lasts as long as any of its threads: the main one may be the first to go.
    pub fn forget_before(&mut self, time_ns: u64, encoder: &mut Encoder) {
        self.by_pid.retain(|_, process| {
            let had_threads = !process.threads.is_empty();
            let gone = process.threads.extract_if(|_, task| task.exited_ns.is_some_and(|exited| exited < time_ns));
            gone.for_each(|(_, mut task)| task.retire_id(encoder));
            !had_threads || !process.threads.is_empty()
        });
    }

    fn process(&mut self, pid: u32) -> &mut Process<S> {
        self.by_pid.entry(pid).or_default()
    }

    fn fork(&mut self, parent_pid: u32, parent_tid: u32, pid: u32, tid: u32, encoder: &mut Encoder) {
        self.threads_seen += 1;
        let stranger = Process::default();
        let parent = self.by_pid.get(&parent_pid).unwrap_or(&stranger);
        let name = parent.threads.get(&parent_tid).map_or(&parent.name, |task| &task.name).clone();
        if pid != parent_pid {
            let space = Arc::clone(&parent.space);
            let child = Process { name: parent.name.clone(), rank: parent.rank, space, threads: FxHashMap::default() };
            if let Some(mut earlier_owner) = self.by_pid.insert(pid, child) {
                earlier_owner.retire_ids(encoder);
            }
        }
        self.process(pid).rename_thread(tid, name, encoder);
    }

    fn replace(&mut self, time_ns: u64, snapshot: Snapshot<S>, encoder: &mut Encoder) {
        let Snapshot { pid, read_ns, threads, mappings } = snapshot;
        let process = self.by_pid.entry(pid).or_default();
        let mut space = AddressSpace::default();
        for mapping in mappings {
            let since_ns = if process.space.contradicts(&mapping) { read_ns } else { time_ns };
            space.insert(mapping, since_ns);
        }
        process.space = Arc::new(space);

        let alive: FxHashMap<u32, OsBytes> = threads.into_iter().collect();
        if let Some(name) = alive.get(&pid).filter(|name| !process.name.0.starts_with(&name.0)) {
            // A main thread that merely renamed itself leaves the process's name alone.
            if process.threads.get(&pid).is_none_or(|main| main.name != *name) {
                process.name = name.clone();
                process.retire_ids(encoder);
            }
        }
        for (_, task) in process.threads.iter_mut().filter(|(tid, _)| !alive.contains_key(tid)) {
            task.exited_ns.get_or_insert(read_ns);
        }
        for (tid, name) in alive {
            self.threads_seen += u64::from(!process.threads.contains_key(&tid));
            process.rename_thread(tid, name, encoder);
        }
    }
}
