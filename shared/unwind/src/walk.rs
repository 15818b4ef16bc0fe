//! The walk from a sample's registers to its thread's entry.

use std::sync::LazyLock;

use prof_protocol::Arch;
use prof_protocol::raw::{Ending, Location, MAX_STACK_DEPTH};

use crate::dwarf::Context;
use crate::frame::Frame;
use crate::memory::Memory;
use crate::registers::Registers;
use crate::rule::{Rule, Step, StepKind};
use crate::tables::{Basis, Position, Query, Tables};

/// The sizes of an aarch64 process's addresses that Linux can be built for. The bits above hold
/// a return address's authentication code.
const AARCH64_ADDRESS_BITS: [u32; 4] = [48, 47, 42, 39];

static ALIGNED_CALL: LazyLock<Rule> = LazyLock::new(|| Rule::Step(Step::aligned_call()));

/// The code of one process.
pub trait Code {
    /// `None` where no code is mapped.
    fn locate(&mut self, pc: u64) -> Option<Placed<'_>>;
}

pub struct Placed<'a> {
    /// For an ELF module, the link-time address.
    pub location: Location,
    /// `None` for JIT code, and for a file that could not be read.
    pub tables: Option<&'a mut Tables>,
}

#[derive(Default)]
pub struct Unwinder {
    context: Context,
    /// The last frame that was appended.
    outermost: Option<(u64, Position)>,
    /// The step through a frame record, for the architecture that last needed it.
    frame_record: Option<(Arch, Step)>,
}

impl Unwinder {
    /// Appends the stack to `frames`, innermost first. A caller is located at its return address
    /// less one. Nothing is appended where the program counter itself lies in no mapping.
    pub fn unwind(
        &mut self,
        registers: &Registers,
        memory: &mut impl Memory,
        code: &mut impl Code,
        frames: &mut Vec<Location>,
    ) -> Ending {
        let innermost = frames.len();
        let mut ending = self.walk(registers, Basis::Anything, memory, code, frames);
        // Hand-written assembly often has a description that ignores its pushes.
        if frames.len() == innermost + 1 && matches!(ending, Ending::UnknownCode | Ending::BadUnwindInfo) {
            frames.truncate(innermost);
            ending = self.walk(registers, Basis::CodeAlone, memory, code, frames);
        }
        if ending == Ending::Complete || frames.len() == innermost {
            return ending;
        }
        // A new thread starts in the middle of `clone`, with a result of 0 and an empty stack. The
        // rules for that instruction are those of its parent.
        if registers.values[0] == 0 && ask(code, registers.pc(), Tables::is_in_clone) {
            frames.truncate(innermost + 1);
            return Ending::Complete;
        }
        let is_entry = |(pc, position)| ask(code, pc, |tables, address| tables.is_entry(address, position));
        if self.outermost.is_some_and(is_entry) { Ending::Complete } else { ending }
    }

    fn walk(
        &mut self,
        registers: &Registers,
        mut basis: Basis,
        memory: &mut impl Memory,
        code: &mut impl Code,
        frames: &mut Vec<Location>,
    ) -> Ending {
        let arch = registers.arch();
        let limit = frames.len() + MAX_STACK_DEPTH;
        let mut frame = Frame::innermost(registers);
        let mut resume_at = registers.pc();
        let mut came_by = StepKind::Signal;
        while frames.len() < limit {
            let (pc, position) = position(arch, resume_at, came_by);
            let Some(Placed { mut location, tables }) = code.locate(pc) else {
                match without_authentication(arch, resume_at) {
                    Some(shorter) => resume_at = shorter,
                    None if came_by == StepKind::Inferred => return Ending::NoUnwindInfo,
                    None => return Ending::UnknownCode,
                }
                continue;
            };
            let rule = match tables {
                Some(tables) => {
                    let is_doubtful = came_by == StepKind::Inferred && !tables.is_call(location.address, position);
                    let basis = if frame.has_frame_pointer() { basis } else { Basis::StackPointer };
                    let rule = tables.rule(&mut self.context, Query { address: location.address, position, basis });
                    // No call precedes the return addresses that the kernel and thread libraries plant.
                    if is_doubtful && !matches!(rule, Rule::Outermost | Rule::Step(Step { kind: StepKind::Signal, .. }))
                    {
                        return Ending::NoUnwindInfo;
                    }
                    rule
                }
                None => {
                    let is_stub = came_by == StepKind::Described && self.is_python_stub(&frame, memory, code);
                    if is_stub { &ALIGNED_CALL } else { &Rule::FramePointer }
                }
            };
            if let Rule::Planted | Rule::Step(Step { kind: StepKind::Signal, .. }) = rule {
                location.address = position.resumes_at(location.address);
            }
            frames.push(location);
            self.outermost = Some((pc, position));
            let step = match rule {
                Rule::Step(step) => step,
                Rule::FramePointer => frame_record(&mut self.frame_record, arch),
                Rule::Outermost | Rule::Planted => return Ending::Complete,
                Rule::SwitchedStack => return Ending::SwitchedStack,
                Rule::Missing => return Ending::NoUnwindInfo,
                Rule::Invalid => return Ending::BadUnwindInfo,
            };
            came_by = step.kind;
            basis = Basis::Anything;
            resume_at = match frame.step(step, memory) {
                Ok(address) => address,
                Err(Ending::BadUnwindInfo) if came_by == StepKind::Inferred => return Ending::NoUnwindInfo,
                Err(ending) => return ending,
            };
        }
        Ending::TooDeep
    }

    /// Under `-X perf`, Python calls its evaluator through a generated stub for each function. In 3.12 and 3.13 that
    /// has no frame record on x86-64.
    fn is_python_stub(&self, frame: &Frame, memory: &mut impl Memory, code: &mut impl Code) -> bool {
        self.outermost.is_some_and(|(callee, _)| ask(code, callee, Tables::is_python_evaluator))
            && frame.is_x86_64_without_record_on_top(memory)
    }
}

/// The address that stands for a frame, and how the frame came to be there.
#[inline]
fn position(arch: Arch, resume_at: u64, came_by: StepKind) -> (u64, Position) {
    let is_thumb = arch == Arch::Arm && resume_at & 1 != 0;
    let resume_at = resume_at - u64::from(is_thumb);
    match came_by {
        StepKind::Signal => (resume_at, Position::Interrupted),
        _ if is_thumb => (resume_at.wrapping_sub(1), Position::CallingFromThumb),
        _ => (resume_at.wrapping_sub(1), Position::Calling),
    }
}

/// Clears the bits of a word that hold no part of any user address, but may hold a signature.
pub fn without_signature(word: u64) -> u64 {
    word & ((1 << AARCH64_ADDRESS_BITS[0]) - 1)
}

/// The next guess at what a signed return address points to.
fn without_authentication(arch: Arch, address: u64) -> Option<u64> {
    let mut guesses = AARCH64_ADDRESS_BITS.iter().map(|bits| address & ((1 << bits) - 1));
    guesses.find(|&guess| arch == Arch::Aarch64 && guess != address)
}

fn frame_record(kept: &mut Option<(Arch, Step)>, arch: Arch) -> &Step {
    kept.take_if(|(kept_arch, _)| *kept_arch != arch);
    &kept.get_or_insert_with(|| (arch, Step::frame_record(arch))).1
}

/// Puts a question about `pc` to its module's tables. False where there are none.
fn ask(code: &mut impl Code, pc: u64, question: impl FnOnce(&Tables, u64) -> bool) -> bool {
    code.locate(pc).and_then(|placed| Some(question(placed.tables?, placed.location.address))).unwrap_or(false)
}
