//! The input's parts are an ELF file, and words that serve as registers and as the stack.

#![no_main]

use prof_fuzz::{join, samples, seed, split};
use prof_protocol::Arch;
use prof_protocol::raw::{Location, MAX_STACK_DEPTH, ModuleId};
use prof_unwind::{Code, Placed, Registers, StackCopy, Tables, Unwinder};

/// Enough for any architecture.
const REGISTERS: usize = 33;

struct OneModule(Tables);

impl Code for OneModule {
    fn locate(&mut self, pc: u64) -> Option<Placed<'_>> {
        Some(Placed { location: Location { module: ModuleId(0), address: pc }, tables: Some(&mut self.0) })
    }
}

libfuzzer_sys::fuzz_target!(init: seed(samples(".so").iter().map(|file| with_stack(file))), |input: &[u8]| {
    let [file, bytes, ..] = split(input)[..] else { return };
    let arch = prof_elf::arch(file).unwrap_or(Arch::NATIVE);
    let mut code = OneModule(Tables::new(file.to_vec().into()));
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let mut unwinder = Unwinder::default();
    for values in words.windows(REGISTERS).step_by(5).take(8) {
        let registers = Registers::from_dwarf_order(arch, values).unwrap();
        let mut frames = Vec::new();
        unwinder.unwind(&registers, &mut StackCopy { start: registers.sp(), bytes }, &mut code, &mut frames);
        assert!((1..=MAX_STACK_DEPTH).contains(&frames.len()));
        assert!(code.0.function_at(registers.pc()).is_none_or(|function| function.start <= registers.pc()));
    }
});

/// The words point all over the file's code.
fn with_stack(file: &[u8]) -> Vec<u8> {
    let segments = prof_elf::Segments::parse(file).unwrap();
    let addresses = (0..file.len() as u64).step_by(37).filter_map(|offset| segments.address_of(offset));
    join(&[file, &addresses.skip(20).take(100).flat_map(u64::to_le_bytes).collect::<Vec<_>>()])
}
