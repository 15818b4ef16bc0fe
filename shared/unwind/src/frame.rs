//! The registers of one frame, and how a step turns them into its caller's.

use prof_protocol::Arch;
use prof_protocol::raw::Ending;

use crate::expression::{self, Operand};
use crate::memory::{Memory, read_number};
use crate::registers::{MAX_REGISTERS, Register, Registers, Roles, address_mask};
use crate::rule::{Cfa, Restore, Step, StepKind};

/// A frame that an inferred step makes larger than this is taken for a wrong guess.
const MAX_INFERRED_FRAME: u64 = 1 << 28;

#[derive(Clone)]
pub(crate) struct Frame {
    arch: Arch,
    values: [u64; MAX_REGISTERS],
    known: u64,
    /// For these registers `values` has the address of the value. Few are ever needed.
    saved: u64,
    /// No part of this frame lies below.
    floor: u64,
    /// Whether the frame was stopped at an arbitrary instruction, not in a call.
    is_interrupted: bool,
}

impl Frame {
    pub fn innermost(registers: &Registers) -> Frame {
        Frame {
            arch: registers.arch(),
            values: registers.values,
            known: registers.known,
            saved: 0,
            floor: registers.sp(),
            is_interrupted: true,
        }
    }

    #[inline]
    pub fn has_frame_pointer(&self) -> bool {
        self.known >> Roles::of(self.arch).frame_pointer & 1 != 0
    }

    pub fn is_x86_64_without_record_on_top(&self, memory: &mut impl Memory) -> bool {
        let roles = Roles::of(self.arch);
        self.arch == Arch::X86_64 && self.get(roles.frame_pointer, memory) != self.get(roles.sp, memory)
    }

    /// Becomes the caller's frame, and returns the address at which that goes on.
    #[inline]
    pub fn step(&mut self, step: &Step, memory: &mut impl Memory) -> Result<u64, Ending> {
        let roles = Roles::of(self.arch);
        let cfa = self.cfa(step, memory)?;
        let is_plausible = match step.kind {
            StepKind::Signal => true,
            // Only a frame that made no call can be empty.
            _ if cfa < self.floor || cfa == self.floor && !self.is_interrupted => false,
            StepKind::Described => true,
            StepKind::Inferred => cfa - self.floor <= MAX_INFERRED_FRAME && cfa.is_multiple_of(4),
        };
        if !is_plausible {
            return Err(Ending::BadUnwindInfo);
        }
        if step.restores.iter().all(|(_, restore)| matches!(restore, Restore::Saved(_) | Restore::Lost)) {
            self.restore_saved(step, cfa);
        } else {
            self.restore_computed(step, cfa, memory);
        }
        let resume_at = self.get(step.return_register, memory)?;
        self.set(roles.pc, resume_at);
        self.is_interrupted = step.kind == StepKind::Signal;
        if self.is_interrupted {
            self.floor = self.get(roles.sp, memory)?;
        } else {
            self.floor = cfa;
            // The call overwrote it.
            self.known &= !roles.link.map_or(0, |link| 1 << link);
        }
        Ok(resume_at)
    }

    #[inline]
    fn cfa(&self, step: &Step, memory: &mut impl Memory) -> Result<u64, Ending> {
        let roles = Roles::of(self.arch);
        match step.cfa {
            // A step through an aarch64 frame record loses the stack pointer. This frame's own record tells it.
            Cfa::Offset(register, _) if register == roles.sp && self.known >> register & 1 == 0 => {
                let slot = step.slot_of(roles.frame_pointer).ok_or(Ending::NoUnwindInfo)?;
                Ok(self.offset(self.get(roles.frame_pointer, memory)?, slot.wrapping_neg()))
            }
            Cfa::Offset(register, offset) => Ok(self.offset(self.get(register, memory)?, offset)),
            Cfa::Expression(ref bytecode) => self.evaluate(bytecode, None, memory),
        }
    }

    #[inline]
    fn restore_saved(&mut self, step: &Step, cfa: u64) {
        self.set(Roles::of(self.arch).sp, cfa);
        for (register, restore) in &step.restores {
            match restore {
                Restore::Saved(offset) => self.set_saved(*register, self.offset(cfa, *offset)),
                _ => self.known &= !(1 << register),
            }
        }
    }

    #[cold]
    fn restore_computed(&mut self, step: &Step, cfa: u64, memory: &mut impl Memory) {
        let callee = self.clone();
        self.restore_saved(step, cfa);
        for &(register, ref restore) in &step.restores {
            let value = match restore {
                Restore::Saved(_) | Restore::Lost => continue,
                Restore::CfaPlus(offset) => Ok(self.offset(cfa, *offset)),
                Restore::Copy(other) => callee.get(*other, memory),
                Restore::Expression(bytecode) | Restore::SavedAtExpression(bytecode) => {
                    callee.evaluate(bytecode, Some(cfa), memory)
                }
            };
            match (value, restore) {
                (Ok(address), Restore::SavedAtExpression(_)) => {
                    self.known |= callee.known & 1 << register;
                    self.set_saved(register, address);
                }
                (Ok(value), _) => self.set(register, value),
                (Err(_), _) => {}
            }
        }
    }

    fn evaluate(&self, bytecode: &[u8], initial: Option<u64>, memory: &mut impl Memory) -> Result<u64, Ending> {
        expression::evaluate(bytecode, self.arch.pointer_size(), initial, &mut |operand| match operand {
            Operand::Register(register) => self.get(register, memory),
            Operand::Memory { address, size } => read_number(memory, address, size).ok_or(Ending::StackCut),
        })
    }

    #[inline]
    fn get(&self, register: Register, memory: &mut impl Memory) -> Result<u64, Ending> {
        let &value = self.values.get(usize::from(register)).ok_or(Ending::BadUnwindInfo)?;
        match (self.known >> register & 1, self.saved >> register & 1) {
            (0, _) => Err(Ending::BadUnwindInfo),
            (_, 0) => Ok(value),
            _ => read_number(memory, value, self.arch.pointer_size()).ok_or(Ending::StackCut),
        }
    }

    #[inline]
    fn set(&mut self, register: Register, value: u64) {
        self.values[usize::from(register)] = value;
        self.known |= 1 << register;
        self.saved &= !(1 << register);
    }

    #[inline]
    fn set_saved(&mut self, register: Register, address: u64) {
        // In an epilogue, compilers go on describing a register as saved after they have popped it.
        if address >= self.floor {
            self.set(register, address);
            self.saved |= 1 << register;
        } else if register == Roles::of(self.arch).pc {
            self.known &= !(1 << register);
        }
    }

    #[inline]
    fn offset(&self, address: u64, offset: i32) -> u64 {
        address.wrapping_add_signed(offset.into()) & address_mask(self.arch)
    }
}
