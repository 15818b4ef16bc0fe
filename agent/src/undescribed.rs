//! Samples that could not be unwound for want of tables. The host may have those in a debug file,
//! so it is asked, and the samples wait for its answer.

use prof_protocol::raw::{Ending, Location, ModuleId};
use prof_protocol::{Module, RawStack};
use prof_record::{Recorder, Taken};
use prof_unwind::{Registers, StackCopy};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::clock::MILLISECOND_NS;
use crate::observer::Code;

/// Less than the time for which an exited thread is remembered.
const PATIENCE_NS: u64 = 1000 * MILLISECOND_NS;
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A word this near to the stack pointer counts as pointing into the stack.
const STACK_REACH: u64 = 8 << 20;
/// Never mapped. It is not 0, which as a return address would mean that the stack is complete.
const BLANK: u64 = 8;

/// A sample, with what it takes to unwind it again.
pub struct Unfinished {
    pub taken: Taken,
    pub frames: Vec<Location>,
    pub kernel_frames: usize,
    pub ending: Ending,
    pub registers: Registers,
    pub stack: Vec<u8>,
}

/// Whether better tables could carry a stack with this ending further.
pub fn lacks_tables(ending: Ending) -> bool {
    matches!(ending, Ending::NoUnwindInfo | Ending::BadUnwindInfo | Ending::UnknownCode)
}

impl Unfinished {
    fn unwind_again(&mut self, recorder: &mut Recorder<Code>) {
        let mut stack = StackCopy { start: self.registers.sp(), bytes: &self.stack };
        let mut frames = self.frames[..self.kernel_frames].to_vec();
        let ending = recorder.unwind(self.taken.pid, self.taken.time_ns, &self.registers, &mut stack, &mut frames);
        // After an exec, the process's code is no longer known.
        if frames.get(self.kernel_frames) == self.frames.get(self.kernel_frames) {
            (self.frames, self.ending) = (frames, ending);
        }
    }

    /// For the sample that was recorded last. Unwinding needs only the words that point to code or into the
    /// stack. The others are blanked: they are the workload's data, and at the top its environment.
    pub fn into_raw(self, recorder: &mut Recorder<Code>) -> RawStack {
        let (arch, sp) = (self.registers.arch(), self.registers.sp());
        let words = arch.words(&self.stack);
        let addresses = self.registers.values().iter().copied().chain(words).map(prof_unwind::without_signature);
        let code = recorder.code_at(self.taken.pid, self.taken.time_ns, addresses);
        let without_data = |word: u64| {
            let is_code = code.iter().any(|it| (it.start..=it.end).contains(&prof_unwind::without_signature(word)));
            if word == 0 || is_code || word.abs_diff(sp) <= STACK_REACH { word } else { BLANK }
        };
        RawStack {
            sample: recorder.encoder.samples().saturating_sub(1),
            kernel_frames: self.kernel_frames as u32,
            arch,
            registers: self.registers.values().iter().copied().map(without_data).collect(),
            bytes: arch.bytes(arch.words(&self.stack).map(without_data)),
            code,
        }
    }
}

#[derive(Default)]
pub struct Undescribed {
    asked: FxHashSet<ModuleId>,
    unanswered: FxHashMap<Module, ModuleId>,
    waiting: Vec<Unfinished>,
    waiting_bytes: usize,
}

impl Undescribed {
    /// The modules of `frames` that the host is to be asked about.
    pub fn questions(&mut self, frames: &[Location], recorder: &Recorder<Code>) -> Vec<Module> {
        let new = frames.iter().map(|frame| frame.module).filter(|&id| self.asked.insert(id));
        let files: Vec<_> = new.filter_map(|id| Some((recorder.elf_module(id)?.clone(), id))).collect();
        self.unanswered.extend(files.iter().cloned());
        files.into_iter().map(|(module, _)| module).collect()
    }

    pub fn has_room(&self) -> bool {
        !self.unanswered.is_empty() && self.waiting_bytes < MAX_WAITING_BYTES
    }

    pub fn hold(&mut self, sample: Unfinished) {
        self.waiting_bytes += sample.stack.len() + size_of_val(&sample) + size_of_val(&sample.frames[..]);
        self.waiting.push(sample);
    }

    pub fn answer(&mut self, module: &Module, debug_frame: Vec<u8>, recorder: &mut Recorder<Code>) {
        if let Some(id) = self.unanswered.remove(module).filter(|_| !debug_frame.is_empty()) {
            recorder.add_debug_frame(id, debug_frame.into());
            self.waiting.iter_mut().for_each(|sample| sample.unwind_again(recorder));
        }
    }

    /// The samples that have nothing to wait for, or have waited long enough by `now_ns`.
    pub fn take_ready(&mut self, now_ns: u64) -> Vec<Unfinished> {
        let is_overdue = self.waiting.first().is_some_and(|oldest| oldest.taken.time_ns + PATIENCE_NS < now_ns);
        if !is_overdue && !self.unanswered.is_empty() {
            return Vec::new();
        }
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting)
    }
}
