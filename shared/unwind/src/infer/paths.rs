//! Follows the paths through a function.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use rustc_hash::FxHashSet;

use super::state::State;
use super::{aarch64, arm, thumb, x86};
use crate::image::Image;
use crate::registers::Register;

const MAX_INSTRUCTIONS: usize = 3000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    X86,
    Aarch64,
    Arm,
    Thumb,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Call,
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    /// To the address in this register.
    Return(Register),
    /// To another function, which returns in this one's place.
    TailCall,
    /// A tail call or a `switch`.
    IndirectJump,
    /// Nowhere that is known.
    Stop,
}

pub(super) struct Executed {
    pub length: u64,
    pub flow: Flow,
}

pub(super) enum Reached {
    /// The state is that before the instruction.
    Instruction(u64),
    /// The end of a path.
    Exit(Flow),
}

pub(super) struct Text<'a> {
    pub image: &'a Image,
    pub encoding: Encoding,
}

impl Text<'_> {
    /// Applies the instruction at `address` to `state`. A run of conditional ones counts as one, and as taken.
    pub fn execute(&self, address: u64, state: &mut State) -> Option<Executed> {
        let code = self.image.code_around(address)?.1;
        match self.encoding {
            Encoding::X86 => x86::execute(code, address, state),
            Encoding::Aarch64 => aarch64::execute(code, address, state),
            Encoding::Arm => arm::execute(code, address, state),
            Encoding::Thumb => thumb::execute(code, address, state),
        }
    }

    fn is_conditional(&self, address: u64) -> bool {
        let code = || self.image.code_around(address).map_or(&[][..], |(_, after)| after);
        match self.encoding {
            Encoding::Arm => arm::is_conditional(code()),
            Encoding::Thumb => thumb::is_conditional(code()),
            Encoding::X86 | Encoding::Aarch64 => false,
        }
    }

    /// Shows `visit` what can be reached from `start`, until it breaks. Paths with fewer calls come
    /// first, since a call that never returns is followed by unrelated code.
    pub fn explore<T>(
        &self,
        start: u64,
        state: State,
        visit: &mut dyn FnMut(Reached, &mut State) -> ControlFlow<T>,
    ) -> Option<T> {
        self.explore_all(start, state, visit).break_value()
    }

    fn explore_all<T>(
        &self,
        start: u64,
        state: State,
        visit: &mut dyn FnMut(Reached, &mut State) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let mut seen = FxHashSet::default();
        let mut paths = VecDeque::from([(start, state)]);
        while let Some((mut at, mut state)) = paths.pop_front() {
            while seen.len() < MAX_INSTRUCTIONS && seen.insert(at) {
                visit(Reached::Instruction(at), &mut state)?;
                let untaken = self.is_conditional(at).then(|| state.clone());
                let Some(Executed { length, flow }) = self.execute(at, &mut state) else { break };
                at = at.wrapping_add(length);
                match flow {
                    Flow::Next => {}
                    Flow::Branch(target) => paths.push_front((target, state.clone())),
                    Flow::Jump(target) if untaken.is_none() => at = target,
                    Flow::Jump(target) => paths.push_front((target, state.clone())),
                    Flow::Call => {
                        state.call();
                        paths.push_back((at, state.clone()));
                    }
                    exit => visit(Reached::Exit(exit), &mut state)?,
                }
                match untaken {
                    Some(untaken) => state = untaken,
                    None if matches!(flow, Flow::Next | Flow::Branch(_) | Flow::Jump(_)) => {}
                    None => break,
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// The signed number in `count` bits of `word`, from bit `low` up.
pub(super) fn signed_bits(word: u32, low: u32, count: u32) -> i32 {
    (word << (32 - low - count)).cast_signed() >> (32 - count)
}

pub(super) fn bits(word: u32, low: u32, count: u32) -> u32 {
    word >> low & ((1 << count) - 1)
}

pub(super) fn relative(address: u64, offset: i32) -> u64 {
    address.wrapping_add_signed(offset.into())
}
