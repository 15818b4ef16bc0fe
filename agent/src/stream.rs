//! Where samplers put their samples: the raw stream on its way to the host.

use std::sync::Arc;

use prof_protocol::link::AgentLink;
use prof_protocol::raw::{Ending, Location, ModuleId};
use prof_protocol::{AgentMessage, Finding, Module, Note};
use prof_record::{Recorder, Taken};
use prof_unwind::Registers;
use rustc_hash::FxHashMap;

use crate::clock::{self, SECOND_NS};
use crate::observer::Code;
use crate::thinning::Thinning;
use crate::undescribed::{self, Undescribed, Unfinished};
use crate::waits::Sampled;
use crate::{files, kernel};

/// An exited thread is remembered this long, for samples of it that are still on their way.
const EXITED_THREAD_NS: u64 = 2 * SECOND_NS;

pub struct Stream {
    pub recorder: Recorder<Code>,
    pub thinning: Thinning,
    /// With `--no-follow-child`: kernels before 5.13 pass events on to children regardless.
    pub only_pid: Option<u32>,
    /// The weight of the samples that `only_pid` turned away.
    pub foreign_weight: u64,
    /// Where it is wanted: by thread.
    pub sampled: Option<FxHashMap<u32, Sampled>>,
    /// Whether stacks that could not be unwound are shipped as bytes.
    raw_stacks: bool,
    undescribed: Undescribed,
    link: AgentLink,
    files: files::Service,
    pub start_ns: u64,
    kernel: Option<kernel::Layout>,
    kernel_modules: FxHashMap<usize, ModuleId>,
}

impl Stream {
    pub fn new(start_ns: u64, data_limit: Option<u64>, link: AgentLink, files: files::Service) -> Self {
        Stream {
            recorder: Recorder::new(start_ns),
            thinning: Thinning::new(data_limit),
            only_pid: None,
            foreign_weight: 0,
            sampled: None,
            raw_stacks: false,
            undescribed: Undescribed::default(),
            link,
            files,
            start_ns,
            kernel: None,
            kernel_modules: FxHashMap::default(),
        }
    }

    /// Appends a kernel call chain, whose first address is the sampled one.
    pub fn add_kernel_frames(&mut self, addresses: &[u64], frames: &mut Vec<Location>) {
        for (depth, address) in addresses.iter().enumerate() {
            let layout = self.kernel.get_or_insert_with(kernel::Layout::read);
            let (index, address) = layout.resolve(address.wrapping_sub(u64::from(depth > 0)));
            let register = || self.recorder.module_id(&Arc::new(Code::Described(layout.module(index))));
            let frame = Location { module: *self.kernel_modules.entry(index).or_insert_with(register), address };
            // Where addresses are hidden, one frame stands for the whole kernel.
            if address != 0 || frames.last() != Some(&frame) {
                frames.push(frame);
            }
        }
    }

    /// `frames` has the innermost first.
    pub fn record(&mut self, taken: Taken, frames: &[Location], ending: Ending) {
        if self.admit(taken, frames, ending) {
            self.flush_if_full();
        }
    }

    /// As [`Stream::record`], for a stack that was unwound here and might be again, with better tables.
    /// `copy` gives the stack's bytes.
    pub fn record_unwound(
        &mut self,
        taken: Taken,
        (frames, kernel_frames): (&[Location], usize),
        ending: Ending,
        registers: &Registers,
        copy: impl FnOnce() -> Vec<u8>,
    ) {
        if !undescribed::lacks_tables(ending) {
            return self.record(taken, frames, ending);
        }
        for module in self.undescribed.questions(frames, &self.recorder) {
            self.link.send(AgentMessage::WantTables(module));
        }
        let sample = || Unfinished {
            taken,
            frames: frames.to_vec(),
            kernel_frames,
            ending,
            registers: registers.clone(),
            stack: copy(),
        };
        match (self.undescribed.has_room(), self.raw_stacks) {
            (true, _) => self.undescribed.hold(sample()),
            (false, true) => self.record_unfinished(sample()),
            (false, false) => self.record(taken, frames, ending),
        }
    }

    /// The host's answer to `WantTables`.
    pub fn take_tables(&mut self, module: &Module, debug_frame: Vec<u8>) {
        self.undescribed.answer(module, debug_frame, &mut self.recorder);
        self.stop_waiting_for_tables(clock::now_ns());
    }

    /// Records the samples that will have waited long enough by `time_ns`.
    pub fn stop_waiting_for_tables(&mut self, time_ns: u64) {
        self.undescribed.take_ready(time_ns).into_iter().for_each(|sample| self.record_unfinished(sample));
    }

    /// For before the first flush.
    pub fn keep_raw_stacks(&mut self) {
        self.raw_stacks = true;
        self.note(Note::WithRawStacks);
    }

    fn record_unfinished(&mut self, sample: Unfinished) {
        if self.admit(sample.taken, &sample.frames, sample.ending)
            && self.raw_stacks
            && undescribed::lacks_tables(sample.ending)
        {
            let raw = sample.into_raw(&mut self.recorder);
            self.note(Note::RawStack(Box::new(raw)));
        }
        self.flush_if_full();
    }

    /// Records the sample, unless it is foreign or thinned away.
    fn admit(&mut self, mut taken: Taken, frames: &[Location], ending: Ending) -> bool {
        if self.only_pid.is_some_and(|pid| pid != taken.pid) {
            self.foreign_weight += if taken.event == 0 { taken.weight } else { 0 };
            return false;
        }
        if let Some(threads) = self.sampled.as_mut().filter(|_| taken.event == 0) {
            let sampled = threads.entry(taken.tid).or_default();
            sampled.latest.set(frames, ending);
            sampled.weight += taken.weight;
        }
        let Some(factor) = self.thinning.admit(taken.event) else {
            return false;
        };
        taken.weight = taken.weight.saturating_mul(factor);
        self.recorder.record(taken, frames, ending);
        true
    }

    fn flush_if_full(&mut self) {
        let encoder = &self.recorder.encoder;
        if encoder.is_full() || encoder.unflushed_bytes() as u64 >= self.thinning.chunk_bytes() {
            self.flush();
        }
    }

    pub fn note(&mut self, note: Note) {
        self.recorder.encoder.note(note);
    }

    pub fn finding(&mut self, finding: Finding) {
        self.note(Note::Finding(finding));
    }

    /// Lets the host fetch the modules that stacks have newly used.
    pub fn offer_modules(&mut self) {
        for (module, code) in self.recorder.take_first_sampled() {
            if let Some(content) = code.content(&module) {
                self.files.offer(module, content);
            }
        }
    }

    pub fn flush(&mut self) {
        let now_ns = clock::now_ns();
        self.stop_waiting_for_tables(now_ns);
        self.offer_modules();
        self.recorder.forget_before(now_ns.saturating_sub(EXITED_THREAD_NS));
        match self.recorder.encoder.flush() {
            Ok(frame) => {
                self.thinning.wrote(frame.len(), self.link.backlog(), now_ns - self.start_ns);
                self.link.send(AgentMessage::Raw(frame));
            }
            Err(error) => self.link.send(AgentMessage::Notice(format!("samples could not be compressed: {error}"))),
        }
    }
}
