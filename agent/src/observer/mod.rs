//! Captures what would vanish with a process, at the moment that a sampler hears of it.

mod code;
mod lives;
mod mapped_file;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prof_protocol::{Exit, OsBytes};
use prof_record::{Mapping, Snapshot};

pub use code::Code;
use code::Library;
use lives::Lives;
pub use lives::{Census, Life, Surroundings};

use crate::clock;
use crate::procfs::{self, Region};

pub type Change = prof_record::Change<Code>;

#[derive(Clone)]
pub struct Observer(Arc<Mutex<State>>);

struct State {
    library: Library,
    /// Only kept for a launched workload.
    lives: Option<Lives>,
}

impl Observer {
    pub fn new(keep_lives: bool) -> Self {
        Observer(Arc::new(Mutex::new(State { library: Library::default(), lives: keep_lives.then(Lives::default) })))
    }

    /// Call this at once for each fork, exec and exit.
    pub fn witness(&self, time_ns: u64, change: &Change) {
        let mut state = self.state();
        match *change {
            Change::Exec { pid, .. } => state.library.forget_process(pid),
            Change::Fork { pid, tid, .. } if pid == tid => state.library.forget_process(pid),
            _ => {}
        }
        if let Some(lives) = &mut state.lives {
            lives.witness(time_ns, change);
        }
    }

    /// Opens the code of a new executable mapping, and adds what follows from it to `changes`.
    pub fn mapped(&self, time_ns: u64, pid: u32, tid: u32, region: &Region, mut changes: impl FnMut(Change)) {
        let mut state = self.state();
        if let Some(lives) = &mut state.lives {
            lives.mapped(pid, &region.path, &mut changes);
        }
        changes(Change::Map { pid, mapping: state.mapping(time_ns, pid, tid, region) });
    }

    /// A process as it is now.
    pub fn snapshot(&self, pid: u32) -> Snapshot<Code> {
        let read_ns = clock::now_ns();
        let name = |tid| Some((tid, procfs::thread_name(pid, tid)?));
        let threads: Vec<(u32, OsBytes)> = procfs::tids(pid).into_iter().filter_map(name).collect();
        // A main thread that has exited shows no mappings, but the others do.
        let seen_by = |&(tid, _): &(u32, OsBytes)| Some((tid, procfs::regions(tid))).filter(|(_, all)| !all.is_empty());
        let (tid, regions) = threads.iter().find_map(seen_by).unwrap_or_default();
        let mut state = self.state();
        let executable = regions.iter().filter(|(_, executable)| *executable);
        let mappings = executable.map(|(region, _)| state.mapping(read_ns, pid, tid, region)).collect();
        Snapshot { pid, read_ns, threads, mappings }
    }

    /// For an exit status that came through `waitpid`.
    pub fn reaped(&self, pid: u32, exit: Exit) {
        if let Some(lives) = &mut self.state().lives {
            lives.reaped(pid, exit);
        }
    }

    pub fn census(&self) -> Census {
        self.state().lives.take().unwrap_or_default().into_census()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn mapping(&mut self, time_ns: u64, pid: u32, tid: u32, region: &Region) -> Mapping<Code> {
        let source = self.library.code_of(time_ns, pid, tid, region);
        // Only a file has an offset; for other memory the kernel reports whatever it has in the field.
        let file_offset = if source.is_file() { region.file_offset } else { 0 };
        Mapping { start: region.start, end: region.end, file_offset, source }
    }
}
