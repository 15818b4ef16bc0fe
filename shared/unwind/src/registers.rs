//! A thread's general registers, numbered as in each architecture's DWARF supplement.

use prof_protocol::Arch;

/// A DWARF register number.
pub(crate) type Register = u8;

/// aarch64 has the most: x0 to x30, sp and pc.
pub(crate) const MAX_REGISTERS: usize = 33;

/// What an architecture uses which register for.
#[derive(Clone, Copy)]
pub(crate) struct Roles {
    /// The highest register that is tracked.
    pub pc: Register,
    pub sp: Register,
    pub frame_pointer: Register,
    /// Where a call leaves its return address, unless that is the stack.
    pub link: Option<Register>,
    /// A bit for each register that a function preserves for its caller, but for the stack pointer.
    pub preserved: u64,
}

impl Roles {
    #[inline]
    pub const fn of(arch: Arch) -> Roles {
        match arch {
            Arch::X86_64 => Roles { pc: 16, sp: 7, frame_pointer: 6, link: None, preserved: 0xf048 },
            Arch::X86 => Roles { pc: 8, sp: 4, frame_pointer: 5, link: None, preserved: 0xe8 },
            Arch::Aarch64 => Roles { pc: 32, sp: 31, frame_pointer: 29, link: Some(30), preserved: 0x3ff8_0000 },
            Arch::Arm => Roles { pc: 15, sp: 13, frame_pointer: 11, link: Some(14), preserved: 0x0ff0 },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    arch: Arch,
    pub(crate) values: [u64; MAX_REGISTERS],
    /// A bit for each register that has a value.
    pub(crate) known: u64,
}

impl Registers {
    /// From values in DWARF's order, which ends with the program counter.
    pub fn from_dwarf_order(arch: Arch, values: &[u64]) -> Option<Registers> {
        Self::from_numbered(arch, (0..).zip(values.iter().copied()).take(usize::from(Roles::of(arch).pc) + 1))
    }

    /// From all that `/proc` shows of a blocked thread. Where both are low addresses, its program is a 32-bit one.
    pub fn from_pc_and_sp(kernel: Arch, pc: u64, sp: u64) -> Option<Registers> {
        let arch = if (pc | sp) >> 32 == 0 { kernel.narrow() } else { kernel };
        let roles = Roles::of(arch);
        Self::from_numbered(arch, [(roles.pc, pc), (roles.sp, sp)].into_iter())
    }

    /// The `sample_regs_user` to ask a kernel of this architecture for.
    pub fn perf_mask(kernel: Arch) -> u64 {
        match kernel {
            // Bits 9 to 15 are the flags and segment registers.
            Arch::X86_64 => 0xff_01ff,
            Arch::X86 => 0x1ff,
            Arch::Aarch64 => (1 << 33) - 1,
            Arch::Arm => 0xffff,
        }
    }

    /// From a perf sample, which has one value for each bit of `mask`.
    pub fn from_perf(kernel: Arch, is_32_bit: bool, mask: u64, values: &[u64]) -> Option<Registers> {
        let arch = if is_32_bit { kernel.narrow() } else { kernel };
        let indices = (0..u64::BITS as u8).filter(|index| mask >> index & 1 != 0);
        let numbered =
            indices.zip(values).filter_map(|(index, &value)| Some((perf_register(kernel, arch, index)?, value)));
        Self::from_numbered(arch, numbered)
    }

    fn from_numbered(arch: Arch, numbered: impl Iterator<Item = (Register, u64)>) -> Option<Registers> {
        let mut registers = Registers { arch, values: [0; MAX_REGISTERS], known: 0 };
        for (register, value) in numbered {
            registers.values[usize::from(register)] = value & address_mask(arch);
            registers.known |= 1 << register;
        }
        let Roles { pc, sp, .. } = Roles::of(arch);
        (registers.known >> pc & registers.known >> sp & 1 != 0).then_some(registers)
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(Roles::of(self.arch).pc)]
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(Roles::of(self.arch).sp)]
    }

    /// The values in DWARF's order.
    pub fn values(&self) -> &[u64] {
        &self.values[..=usize::from(Roles::of(self.arch).pc)]
    }
}

#[inline]
pub(crate) const fn address_mask(arch: Arch) -> u64 {
    u64::MAX >> (64 - 8 * arch.pointer_size())
}

/// Translates an index of the kernel's `asm/perf_regs.h`.
fn perf_register(kernel: Arch, arch: Arch, index: u8) -> Option<Register> {
    match (kernel, arch, index) {
        (_, Arch::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][usize::from(index)]),
        (_, Arch::X86_64, 16..=23) => Some(index - 8),
        (_, Arch::X86, 0..=8) => Some([0, 3, 1, 2, 6, 7, 5, 4, 8][usize::from(index)]),
        (_, Arch::Aarch64, 0..=32) | (_, Arch::Arm, 0..=14) | (Arch::Arm, _, 15) => Some(index),
        (Arch::Aarch64, Arch::Arm, 32) => Some(15),
        _ => None,
    }
}
