//! How to get from a frame to its caller, whichever source said so.

use prof_protocol::Arch;

use crate::registers::{Register, Roles};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    Step(Step),
    /// The code is a thread's entry.
    Outermost,
    /// No call precedes the address: it was planted below a coroutine's first frame.
    Planted,
    /// The function has left the stack that its callers are on.
    SwitchedStack,
    /// Only the chain of frame pointers can say.
    FramePointer,
    Missing,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub cfa: Cfa,
    /// The register that holds the caller's program counter, once the others are restored.
    pub return_register: Register,
    /// Registers that are not listed keep their value, but for the stack pointer, which becomes the CFA.
    pub restores: Box<[(Register, Restore)]>,
    pub kind: StepKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StepKind {
    /// The compiler described this very instruction.
    Described,
    /// The step counts only if it leads to the instruction after a call.
    Inferred,
    /// The caller was interrupted, perhaps on another stack.
    Signal,
}

/// The canonical frame address: the stack pointer at the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cfa {
    Offset(Register, i32),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Restore {
    /// In memory, at this offset from the CFA.
    Saved(i32),
    Lost,
    CfaPlus(i32),
    Copy(Register),
    SavedAtExpression(Box<[u8]>),
    Expression(Box<[u8]>),
}

impl Step {
    /// The step through a frame record: the caller's frame pointer, then the return address.
    pub fn frame_record(arch: Arch) -> Step {
        let roles = Roles::of(arch);
        let word = i32::from(arch.pointer_size());
        let mut restores = vec![(roles.frame_pointer, Restore::Saved(-2 * word)), (roles.pc, Restore::Saved(-word))];
        if arch == Arch::Aarch64 {
            // The record may lie anywhere in its frame.
            restores.push((roles.sp, Restore::Lost));
        }
        Step {
            cfa: Cfa::Offset(roles.frame_pointer, 2 * word),
            return_register: roles.pc,
            restores: restores.into(),
            kind: StepKind::Inferred,
        }
    }

    /// The step out of an x86-64 function that only aligns the stack for its one call.
    pub fn aligned_call() -> Step {
        let roles = Roles::of(Arch::X86_64);
        Step {
            cfa: Cfa::Offset(roles.sp, 16),
            return_register: roles.pc,
            restores: [(roles.pc, Restore::Saved(-8))].into(),
            kind: StepKind::Inferred,
        }
    }

    pub fn is_from_sp(&self, arch: Arch) -> bool {
        matches!(self.cfa, Cfa::Offset(base, _) if base == Roles::of(arch).sp)
    }

    /// Whether the frame pointer is saved just below the return address.
    pub fn has_frame_record(&self, arch: Arch) -> bool {
        let slots = self.slot_of(Roles::of(arch).frame_pointer).zip(self.slot_of(self.return_register));
        slots.is_some_and(|(frame_pointer, return_address)| {
            return_address.wrapping_sub(frame_pointer) == arch.pointer_size().into()
        })
    }

    /// Whether a register comes from the stack that is there only in a frame that a prologue built.
    pub fn restores_for_caller(&self, arch: Arch) -> bool {
        let roles = Roles::of(arch);
        let is_by_prologue = |register| register != roles.pc || roles.link.is_some();
        self.restores
            .iter()
            .any(|(register, restore)| is_by_prologue(*register) && matches!(restore, Restore::Saved(_)))
    }

    /// The offset from the CFA at which `register` is saved.
    pub fn slot_of(&self, register: Register) -> Option<i32> {
        self.restores.iter().find_map(|restore| match restore {
            (saved, Restore::Saved(offset)) if *saved == register => Some(*offset),
            _ => None,
        })
    }
}
