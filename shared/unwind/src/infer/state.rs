//! What a run of instructions has done to the registers and the stack, in terms of the values
//! that the registers had before it.
//!
//! Only instructions that can build or undo a frame are modelled. That is enough: whatever else
//! overwrites a register that the caller needs is followed by one that restores it.

use prof_protocol::Arch;

use crate::registers::{MAX_REGISTERS, Register, Roles};
use crate::rule::{Cfa, Restore, Step, StepKind};

/// Stands for the stack pointer after it changed by an unknown amount.
const MOVED_STACK: Register = Register::MAX;
const MAX_SLOTS: usize = 64;

/// A register's first value, plus an offset.
type Place = (Register, i32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Constant(i32),
    Is(Place),
    /// What memory held there at first.
    LoadedFrom(Place),
}

#[derive(Clone)]
pub(super) struct State {
    pub arch: Arch,
    registers: [Value; MAX_REGISTERS],
    /// What was stored on the stack.
    slots: Vec<(Place, Value)>,
    /// The highest stack pointer at a call, from the first one.
    highest_call: Option<i32>,
    pub uses_frame_pointer: bool,
}

impl State {
    pub fn new(arch: Arch) -> State {
        State {
            arch,
            registers: std::array::from_fn(|register| Value::Is((register as Register, 0))),
            slots: Vec::new(),
            highest_call: None,
            uses_frame_pointer: false,
        }
    }

    pub fn roles(&self) -> Roles {
        Roles::of(self.arch)
    }

    pub fn word(&self) -> i32 {
        self.arch.pointer_size().into()
    }

    pub fn add(&mut self, to: Register, from: Register, amount: i32) {
        let sum = if amount == 0 { self.get(from) } else { self.place(from, amount).map_or(Value::Unknown, Value::Is) };
        self.set(to, sum);
    }

    /// Adds `sign` times the register `amount`, as for a frame too large for an instruction's constant.
    pub fn add_register(&mut self, to: Register, from: Register, amount: Register, sign: i32) {
        match self.get(amount) {
            Value::Constant(amount) => self.add(to, from, amount.wrapping_mul(sign)),
            _ => self.clobber(to),
        }
    }

    pub fn set_constant(&mut self, to: Register, constant: i32) {
        self.set(to, Value::Constant(constant));
    }

    pub fn load(&mut self, to: Register, base: Register, offset: i32) {
        let value = self.place(base, offset).map_or(Value::Unknown, |place| {
            self.slots.iter().find(|(slot, _)| *slot == place).map_or(Value::LoadedFrom(place), |&(_, value)| value)
        });
        self.set(to, value);
    }

    /// Stores a register, or else something unknown.
    pub fn store(&mut self, from: Option<Register>, base: Register, offset: i32) {
        let Some(place) = self.place(base, offset) else { return };
        self.slots.retain(|(slot, _)| *slot != place);
        if [base, place.0].contains(&self.roles().sp) && self.slots.len() < MAX_SLOTS {
            self.slots.push((place, from.map_or(Value::Unknown, |from| self.get(from))));
        }
    }

    pub fn transfer(&mut self, is_load: bool, register: Register, base: Register, offset: i32) {
        if is_load { self.load(register, base, offset) } else { self.store(Some(register), base, offset) }
    }

    pub fn push(&mut self, from: Option<Register>) {
        let sp = self.roles().sp;
        self.store(from, sp, -self.word());
        self.add(sp, sp, -self.word());
    }

    pub fn pop(&mut self, to: Register) {
        let sp = self.roles().sp;
        self.load(to, sp, 0);
        self.add(sp, sp, self.word());
    }

    pub fn clobber(&mut self, register: Register) {
        self.set(register, Value::Unknown);
    }

    pub fn call(&mut self) {
        let roles = self.roles();
        self.highest_call = self.highest_call.max(self.depth(roles.sp));
        for register in (0..=roles.pc).filter(|&register| register != roles.sp && roles.preserved >> register & 1 == 0)
        {
            self.clobber(register);
        }
    }

    pub fn sp(&self) -> Option<Place> {
        self.place(self.roles().sp, 0)
    }

    pub fn has_moved_stack(&self) -> bool {
        matches!(self.sp(), Some((MOVED_STACK, _)))
    }

    pub fn has_grown(&self) -> bool {
        self.depth(self.roles().sp).is_some_and(|depth| depth < 0)
    }

    pub fn has_saved_link(&self) -> bool {
        self.roles().link.and_then(|link| self.slot_of(link)).is_some()
    }

    pub fn has_unlinked(&self) -> bool {
        let frame_pointer = self.roles().frame_pointer;
        self.get(frame_pointer) == Value::LoadedFrom((frame_pointer, 0))
    }

    /// The rule for the start of a path that ends with a jump to another function.
    pub fn step_by_tail_call(&mut self) -> Option<Step> {
        let roles = self.roles();
        if roles.link.is_none() {
            self.pop(roles.pc);
        }
        self.step_by_return(roles.link.unwrap_or(roles.pc))
    }

    /// The rule for the start of a path that ends with a return to the address in `target`.
    pub fn step_by_return(&self, target: Register) -> Option<Step> {
        let roles = self.roles();
        let (base, cfa) = match (self.get(target), self.sp()) {
            // The return address lay on top of the frame, whatever arguments were popped after it.
            (Value::LoadedFrom((base, slot)), _) if roles.link.is_none() => (base, slot.checked_add(self.word())?),
            // It was popped already, and arguments of unknown size follow. The caller has a frame record.
            (Value::Is((register, 0)), Some((MOVED_STACK, _))) if roles.link.is_none() && register < roles.pc => {
                let (cfa, restores) = (Cfa::Offset(roles.sp, 0), [(roles.sp, Restore::Lost)].into());
                let keeps_frame = self.get(roles.frame_pointer) == Value::Is((roles.frame_pointer, 0));
                return keeps_frame.then_some(Step {
                    cfa,
                    return_register: register,
                    restores,
                    kind: StepKind::Inferred,
                });
            }
            (_, sp) => sp?,
        };
        // A function that calls has a frame. Without one, the call did not return, and this is the next function.
        let frame_end = cfa.saturating_sub(self.pushed_by_call());
        let is_foreign = base == roles.sp && (frame_end < 0 || self.highest_call >= Some(frame_end));
        if base == MOVED_STACK || is_foreign {
            return None;
        }
        let restore = |value| match value {
            Value::LoadedFrom((slot_base, slot)) if slot_base == base && slot < cfa => {
                Restore::Saved(slot.wrapping_sub(cfa))
            }
            _ => Restore::Lost,
        };
        let changed = self.preserved().filter(|&register| self.get(register) != Value::Is((register, 0)));
        let mut restores: Vec<_> = changed.map(|register| (register, restore(self.get(register)))).collect();
        let return_register = match (self.get(target), restore(self.get(target))) {
            (Value::Is((register, 0)), _) if register != roles.pc && register != MOVED_STACK => register,
            (_, Restore::Lost) => return None,
            (_, saved) => {
                restores.push((roles.pc, saved));
                roles.pc
            }
        };
        Some(Step { cfa: Cfa::Offset(base, cfa), return_register, restores: restores.into(), kind: StepKind::Inferred })
    }

    /// The rule for the end of a path that began at the function's entry.
    pub fn step_since_entry(&self, may_use_frame_pointer: bool) -> Option<Step> {
        let roles = self.roles();
        let pushed = self.pushed_by_call();
        let has_record =
            self.depth(roles.frame_pointer).is_some_and(|depth| Some(depth) == self.slot_of(roles.frame_pointer));
        let base = if has_record && may_use_frame_pointer { roles.frame_pointer } else { roles.sp };
        let size = pushed.checked_sub(self.depth(base).filter(|&depth| depth < 0)?)?;
        // x86_64 keeps the stack aligned for calls, so another size means that the start was wrong.
        if self.arch == Arch::X86_64 && size % 16 != 0 {
            return None;
        }
        let saved = |register| Some(Restore::Saved(self.slot_of(register)?.wrapping_sub(pushed)));
        let mut restores: Vec<_> = self.preserved().filter_map(|register| Some((register, saved(register)?))).collect();
        restores.push((roles.pc, roles.link.map_or(Some(Restore::Saved(-pushed)), saved)?));
        Some(Step {
            cfa: Cfa::Offset(base, size),
            return_register: roles.pc,
            restores: restores.into(),
            kind: StepKind::Inferred,
        })
    }

    /// From the stack pointer at a function's entry to its CFA.
    fn pushed_by_call(&self) -> i32 {
        if self.roles().link.is_none() { self.word() } else { 0 }
    }

    /// Where the register points, from the first stack pointer.
    fn depth(&self, register: Register) -> Option<i32> {
        self.place(register, 0).filter(|&(base, _)| base == self.roles().sp).map(|(_, offset)| offset)
    }

    fn preserved(&self) -> impl Iterator<Item = Register> + use<> {
        let roles = self.roles();
        (0..roles.pc).filter(move |register| roles.preserved >> register & 1 != 0)
    }

    /// Where the register's first value was first stored, from the first stack pointer.
    fn slot_of(&self, register: Register) -> Option<i32> {
        let holds =
            |&&((base, _), value): &&(Place, Value)| base == self.roles().sp && value == Value::Is((register, 0));
        self.slots.iter().find(holds).map(|&((_, offset), _)| offset)
    }

    fn place(&self, base: Register, offset: i32) -> Option<Place> {
        match self.get(base) {
            Value::Is((first, so_far)) => Some((first, so_far.checked_add(offset)?)),
            _ => None,
        }
    }

    fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: Register, mut value: Value) {
        if register == self.roles().sp && !matches!(value, Value::Is(_)) {
            self.slots.retain(|((base, _), _)| *base != MOVED_STACK);
            value = Value::Is((MOVED_STACK, 0));
        }
        self.registers[usize::from(register)] = value;
    }
}
