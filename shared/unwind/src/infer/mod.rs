//! Rules for code that no table describes, inferred from the code itself.
//!
//! A function undoes its frame before it returns. So following its instructions from an address
//! to any return, and noting what they do to the stack pointer and the saved registers, gives the
//! rule for that address. For a function that never returns, the same is done from its prologue
//! to the address. This covers PLT stubs, hand-written assembly, musl, C on 32-bit ARM, and the
//! prologues and epilogues for which ARM's own tables are wrong.

mod aarch64;
mod arm;
mod paths;
mod state;
mod thumb;
mod x86;
mod x86_decode;

use std::ops::ControlFlow;

use prof_protocol::Arch;

use self::paths::{Encoding, Flow, Reached, Text};
use self::state::State;
use crate::image::Image;
use crate::rule::Step;
use crate::tables::Position;

/// How far back a prologue is looked for, in bytes, and how many are tried.
const PROLOGUE_REACH: u64 = 4096;
const MAX_PROLOGUES: usize = 12;

pub(crate) struct Inference<'a> {
    text: Text<'a>,
    resume_at: u64,
    is_calling: bool,
}

/// What the paths from an address lead to.
#[derive(Default)]
pub(crate) struct Outlook {
    pub by_return: Option<Step>,
    /// Right if the indirect jump that it ends with leaves the function, and not if it is a `switch`.
    pub by_indirect_jump: Option<Step>,
    pub uses_frame_pointer: bool,
    /// Whether a path leaves with the frame pointer that the present one points at.
    pub unlinks_frame_record: bool,
}

impl<'a> Inference<'a> {
    pub fn new(image: &'a Image, address: u64, position: Position) -> Option<Inference<'a>> {
        let resume_at = position.resumes_at(address);
        let (before, after) = image.code_around(resume_at)?;
        let encoding = match (image.arch, position) {
            (Arch::X86_64 | Arch::X86, _) => Encoding::X86,
            (Arch::Aarch64, _) => Encoding::Aarch64,
            (Arch::Arm, Position::Calling) => Encoding::Arm,
            (Arch::Arm, Position::CallingFromThumb) => Encoding::Thumb,
            // A sample does not have the status register.
            (Arch::Arm, _) if resume_at.is_multiple_of(4) && arm::looks_like_arm(before, after) => Encoding::Arm,
            (Arch::Arm, _) => Encoding::Thumb,
        };
        Some(Inference { text: Text { image, encoding }, resume_at, is_calling: position.is_calling() })
    }

    pub fn look_ahead(&self) -> Outlook {
        let mut state = self.fresh_state();
        if self.is_calling {
            state.call();
        }
        let mut outlook = Outlook::default();
        outlook.by_return = self.text.explore(self.resume_at, state, &mut |reached, state| {
            outlook.uses_frame_pointer |= state.uses_frame_pointer;
            outlook.unlinks_frame_record |=
                matches!(reached, Reached::Exit(Flow::IndirectJump)) && state.has_unlinked();
            let step = match reached {
                Reached::Exit(Flow::Return(register)) => state.step_by_return(register),
                Reached::Exit(Flow::TailCall) => state.step_by_tail_call(),
                Reached::Exit(Flow::IndirectJump) if outlook.by_indirect_jump.is_none() => {
                    outlook.by_indirect_jump = state.step_by_tail_call();
                    None
                }
                _ => None,
            };
            step.map_or(ControlFlow::Continue(()), ControlFlow::Break)
        });
        outlook
    }

    pub fn look_back(&self) -> Option<Step> {
        let starts = (1..=PROLOGUE_REACH).map_while(|distance| self.resume_at.checked_sub(distance));
        let mut prologues = starts.filter_map(|start| self.prologue_at(start)).take(MAX_PROLOGUES);
        prologues.find_map(|prologue| self.state_on_arrival(prologue)?.step_since_entry(true))
    }

    /// A step that needs only the stack pointer, for the function that starts at `start`.
    pub fn since(&self, start: u64) -> Option<Step> {
        self.state_on_arrival(start)?.step_since_entry(false)
    }

    /// Whether the function that starts at `start` has taken its stack pointer from elsewhere.
    pub fn has_switched_stack(&self, start: u64) -> bool {
        self.state_on_arrival(start).is_some_and(|state| state.has_moved_stack())
    }

    /// Whether the address belongs to the code that starts at the ELF entry point.
    pub fn is_start_up_code(&self) -> bool {
        // The C libraries' and dynamic linkers' are straight, and shorter than this.
        const MAX_LENGTH: u64 = 160;
        let image = self.text.image;
        let mut at = image.entry & !u64::from(image.arch == Arch::Arm);
        let mut state = self.fresh_state();
        while at != 0 && self.resume_at.wrapping_sub(at) < MAX_LENGTH && at != self.resume_at {
            match self.text.execute(at, &mut state) {
                Some(done) if matches!(done.flow, Flow::Next | Flow::Call | Flow::Branch(_)) => at += done.length,
                _ => return false,
            }
        }
        at == self.resume_at
    }

    fn state_on_arrival(&self, start: u64) -> Option<State> {
        self.text.explore(start, self.fresh_state(), &mut |reached, state| match reached {
            Reached::Instruction(address) if address == self.resume_at => ControlFlow::Break(state.clone()),
            _ => ControlFlow::Continue(()),
        })
    }

    /// Where a function starts whose prologue seems to be at `address`.
    fn prologue_at(&self, address: u64) -> Option<u64> {
        if self.text.encoding == Encoding::X86 {
            let follows_end = x86::may_precede_function(self.text.image.code_around(address)?.0);
            let may_start = follows_end && (address.is_multiple_of(16) || self.effect_of(address)?.1.has_grown());
            return may_start.then_some(address);
        }
        let alignment = if self.text.encoding == Encoding::Thumb { 2 } else { 4 };
        if !address.is_multiple_of(alignment) || !self.effect_of(address)?.1.has_saved_link() {
            return None;
        }
        // Room for variadic arguments or for the whole frame may be made first.
        let grows_before = |&start: &u64| {
            let fits = |length| {
                self.effect_of(start.wrapping_sub(length))
                    .is_some_and(|(actual, state)| actual == length && state.has_grown())
            };
            [4, alignment].into_iter().find(|&length| fits(length)).map(|length| start - length)
        };
        std::iter::successors(Some(address), grows_before).take(4).last()
    }

    /// The length of an instruction that does not branch, and what it does.
    fn effect_of(&self, address: u64) -> Option<(u64, State)> {
        let mut state = self.fresh_state();
        let done = self.text.execute(address, &mut state).filter(|done| done.flow == Flow::Next)?;
        Some((done.length, state))
    }

    fn fresh_state(&self) -> State {
        State::new(self.text.image.arch)
    }
}
