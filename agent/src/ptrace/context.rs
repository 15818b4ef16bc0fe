//! A stopped thread's registers, as the kernel lays them out for each architecture.

use std::io;

use prof_protocol::Arch;
use prof_unwind::Registers;

use super::sys;

const ARM_STATUS: usize = 16;
const ARM_THUMB_STATE: u64 = 1 << 5;

/// Indices of words in the kernel's `NT_PRSTATUS`.
struct Layout {
    /// The registers in DWARF's order, where that is not the kernel's.
    dwarf: &'static [usize],
    pc: usize,
    result: usize,
    number: usize,
    arguments: [usize; 6],
    /// What the result's register held when the system call was made.
    before_result: Option<usize>,
}

const X86_64: Layout = Layout {
    dwarf: &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16],
    pc: 16,
    result: 10,
    number: 10,
    arguments: [14, 13, 12, 7, 9, 8],
    before_result: Some(15),
};
const X86: Layout = Layout {
    dwarf: &[6, 1, 2, 0, 15, 5, 3, 4, 12],
    pc: 12,
    result: 6,
    number: 6,
    arguments: [0, 1, 2, 3, 4, 5],
    before_result: Some(11),
};
const AARCH64: Layout =
    Layout { dwarf: &[], pc: 32, result: 0, number: 8, arguments: [0, 1, 2, 3, 4, 5], before_result: None };
const ARM: Layout = Layout { pc: 15, number: 7, before_result: Some(17), ..AARCH64 };

#[derive(Clone)]
pub struct Context {
    pub arch: Arch,
    words: Vec<u64>,
}

impl Context {
    pub fn read(tid: u32) -> Option<Context> {
        let bytes = sys::registers(tid).ok()?;
        let arch = match bytes.len() {
            216 => Arch::X86_64,
            68 => Arch::X86,
            272 => Arch::Aarch64,
            72 => Arch::Arm,
            _ => return None,
        };
        Some(Context { arch, words: arch.words(&bytes).collect() })
    }

    pub fn write(&self, tid: u32) -> io::Result<()> {
        sys::set_registers(tid, self.arch.bytes(self.words.iter().copied()))
    }

    pub fn registers(&self) -> Option<Registers> {
        match self.layout().dwarf {
            [] => Registers::from_dwarf_order(self.arch, &self.words),
            order => Registers::from_dwarf_order(
                self.arch,
                &order.iter().map(|&index| self.words[index]).collect::<Vec<_>>(),
            ),
        }
    }

    pub fn is_x86(&self) -> bool {
        self.arch.narrow() == Arch::X86
    }

    pub fn is_thumb(&self) -> bool {
        self.arch == Arch::Arm && self.words[ARM_STATUS] & ARM_THUMB_STATE != 0
    }

    pub fn pc(&self) -> u64 {
        self.words[self.layout().pc]
    }

    pub fn result(&self) -> i64 {
        self.signed(self.layout().result)
    }

    pub fn set_result(&mut self, result: i64) {
        self.set(self.layout().result, result.cast_unsigned());
    }

    /// The number of the system call that the thread is leaving. On x86 it is negative outside
    /// of one; on ARM it means nothing there.
    pub fn call_number(&self) -> i64 {
        let Layout { number, before_result, .. } = *self.layout();
        self.signed(before_result.filter(|_| self.is_x86()).unwrap_or(number))
    }

    /// The arguments of that call. On aarch64, the result stands in the first one's place.
    pub fn arguments(&self) -> [u64; 6] {
        let Layout { arguments, result, before_result, .. } = *self.layout();
        arguments.map(|index| self.words[before_result.filter(|_| index == result).unwrap_or(index)])
    }

    pub fn set_call(&mut self, number: i64, arguments: [u64; 6]) {
        self.set(self.layout().number, number.cast_unsigned());
        self.layout().arguments.into_iter().zip(arguments).for_each(|(index, value)| self.set(index, value));
    }

    /// Goes back to the instruction that made the system call.
    pub fn rewind(&mut self) {
        let length = if self.is_x86() || self.is_thumb() { 2 } else { 4 };
        self.set(self.layout().pc, self.pc().wrapping_sub(length));
    }

    fn set(&mut self, index: usize, value: u64) {
        self.words[index] = value;
    }

    fn signed(&self, index: usize) -> i64 {
        let unused_bits = 64 - 8 * self.arch.pointer_size();
        (self.words[index] << unused_bits).cast_signed() >> unused_bits
    }

    fn layout(&self) -> &'static Layout {
        match self.arch {
            Arch::X86_64 => &X86_64,
            Arch::X86 => &X86,
            Arch::Aarch64 => &AARCH64,
            Arch::Arm => &ARM,
        }
    }
}
