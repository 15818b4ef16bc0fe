//! Follows processes and their mappings, and turns samples into the raw stream.
//!
//! The agent's samplers and the import of `perf.data` all feed a [`Recorder`]. It does no I/O:
//! the code behind a mapping comes from a [`Source`].

mod images;
mod processes;
mod space;

use std::sync::Arc;

use prof_elf::Bytes;
use prof_protocol::raw::{Encoder, Ending, Location, ModuleId, Tick};
use prof_protocol::{MappedCode, Module, ModuleKind};
use prof_unwind::{Code, Memory, Placed, Registers, Unwinder};

use images::Images;
pub use images::{Image, Source, place};
use processes::Processes;
pub use processes::{Change, Snapshot};
use space::AddressSpace;
pub use space::Mapping;

/// When and where a sample was taken, and what it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken {
    /// On the same clock as the changes.
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub event: u32,
    pub weight: u64,
}

/// Changes and samples are to arrive in order of time. A sample that comes late never takes a
/// name from a mapping that is younger than itself.
pub struct Recorder<S> {
    pub encoder: Encoder,
    start_ns: u64,
    unwinder: Unwinder,
    processes: Processes<S>,
    images: Images<S>,
}

impl<S: Source> Recorder<S> {
    /// `start_ns` becomes time 0 of the stream.
    pub fn new(start_ns: u64) -> Self {
        let mut encoder = Encoder::default();
        let images = Images::new(&mut encoder);
        Recorder { encoder, start_ns, unwinder: Unwinder::default(), processes: Processes::default(), images }
    }

    pub fn apply(&mut self, time_ns: u64, change: Change<S>) {
        self.processes.apply(time_ns, change, &mut self.encoder);
    }

    /// Appends the user frames of a thread of `pid` to `frames`, innermost first.
    pub fn unwind(
        &mut self,
        pid: u32,
        time_ns: u64,
        registers: &Registers,
        memory: &mut impl Memory,
        frames: &mut Vec<Location>,
    ) -> Ending {
        let space = self.processes.space(pid);
        let mut code = CodeAt { space, time_ns, images: &mut self.images, encoder: &mut self.encoder };
        let before = frames.len();
        let ending = self.unwinder.unwind(registers, memory, &mut code, frames);
        if frames.len() == before {
            frames.push(self.images.unknown(registers.pc()));
        }
        ending
    }

    /// Where a user address lies, for stacks that the kernel walked.
    pub fn locate(&mut self, pid: u32, time_ns: u64, address: u64) -> Option<Location> {
        let space = self.processes.space(pid);
        let mut code = CodeAt { space, time_ns, images: &mut self.images, encoder: &mut self.encoder };
        code.locate(address).map(|placed| placed.location)
    }

    /// The mappings that any of `addresses` lie in. Their modules count as sampled, since a later
    /// unwinding may need them.
    pub fn code_at(&mut self, pid: u32, time_ns: u64, addresses: impl Iterator<Item = u64>) -> Vec<MappedCode> {
        let mut code: Vec<MappedCode> = Vec::new();
        let space = self.processes.space(pid);
        for mapping in addresses.filter_map(|address| space?.find(address, time_ns)) {
            if code.iter().all(|known| known.start != mapping.start) {
                let id = self.images.get(&mapping.source, &mut self.encoder).id;
                self.images.note_sampled(&[Location { module: id, address: 0 }]);
                let &Mapping { start, end, file_offset, .. } = mapping;
                code.extend(self.images.module(id).map(|module| MappedCode {
                    start,
                    end,
                    file_offset,
                    module: module.clone(),
                }));
            }
        }
        code
    }

    /// The module with this id, if it is a program or a library.
    pub fn elf_module(&self, id: ModuleId) -> Option<&Module> {
        self.images.module(id).filter(|module| module.kind == ModuleKind::Elf)
    }

    /// Gives a module the unwind tables that were stripped from it.
    pub fn add_debug_frame(&mut self, id: ModuleId, debug_frame: Bytes) {
        self.images.add_debug_frame(id, debug_frame);
    }

    /// The location of an address in no known mapping.
    pub fn unknown(&self, address: u64) -> Location {
        self.images.unknown(address)
    }

    /// The id of a module that no process maps, as the kernel's.
    pub fn module_id(&mut self, source: &Arc<S>) -> ModuleId {
        self.images.get(source, &mut self.encoder).id
    }

    /// `frames` has the innermost first.
    pub fn record(&mut self, taken: Taken, frames: &[Location], ending: Ending) {
        let Taken { time_ns, pid, tid, cpu, event, weight } = taken;
        let thread = self.processes.thread_id(pid, tid, &mut self.encoder);
        self.images.note_sampled(frames);
        let time_ns = time_ns.saturating_sub(self.start_ns);
        self.encoder.sample(Tick { time_ns, thread, cpu, event, weight }, frames, ending);
    }

    /// The modules that have appeared in a stack for the first time since the last call.
    pub fn take_first_sampled(&mut self) -> Vec<(Module, Arc<S>)> {
        self.images.take_first_sampled()
    }

    /// The pid and tid of each thread that is not known to have exited.
    pub fn living_threads(&self) -> Vec<(u32, u32)> {
        self.processes.living_threads()
    }

    /// When the thread was forked, or began its program, if that was seen.
    pub fn born_ns(&self, pid: u32, tid: u32) -> Option<u64> {
        self.processes.born_ns(pid, tid)
    }

    /// Threads seen so far, sampled or not.
    pub fn threads_seen(&self) -> u64 {
        self.processes.threads_seen()
    }

    /// Frees what is held for threads that exited before `time_ns`, and for code that nobody maps.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.processes.forget_before(time_ns, &mut self.encoder);
        self.images.forget_unused();
    }
}

/// A process's code at one moment.
struct CodeAt<'a, S> {
    space: Option<&'a AddressSpace<S>>,
    time_ns: u64,
    images: &'a mut Images<S>,
    encoder: &'a mut Encoder,
}

impl<S: Source> Code for CodeAt<'_, S> {
    fn locate(&mut self, pc: u64) -> Option<Placed<'_>> {
        let mapping = self.space?.find(pc, self.time_ns)?;
        self.images.get(&mapping.source, self.encoder).place(pc, mapping.file_offset_of(pc))
    }
}
