//! The inference is checked against the compiler: at every instruction of real libraries, both
//! must find the same return address and the same stack pointer for the caller.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use prof_protocol::Arch;
use prof_protocol::raw::{Location, MAX_STACK_DEPTH, ModuleId};
use proptest::prelude::*;

use crate::dwarf::Context;
use crate::registers::{Register, Roles};
use crate::rule::{Cfa, Rule, Step};
use crate::tables::{Basis, Position, Query, undescribed};
use crate::{Code, Placed, Registers, StackCopy, Tables, Unwinder};

fn run(script: &str, folder: &Path) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The address of each instruction, and whether it follows a call. Padding and data are left out.
fn instructions(tools: &str, file: &str, folder: &Path) -> Vec<(u64, bool)> {
    let listing = run(&format!("{tools}objdump -d --no-show-raw-insn -j .text {file}"), folder);
    let mut follows_call = false;
    let parse = |line: &str| {
        let (address, text) = line.split_once(":\t")?;
        let mnemonic = text.split_whitespace().next()?;
        let after_call = std::mem::replace(&mut follows_call, ["call", "bl", "blx", "blr"].contains(&mnemonic));
        let is_filler = text.contains("nop") || mnemonic.starts_with('.') || text.ends_with("%ax,%ax");
        (after_call || !is_filler).then_some((u64::from_str_radix(address.trim(), 16).ok()?, after_call))
    };
    listing.lines().filter_map(parse).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Same,
    Different,
    NotInferred,
}

/// `None` where the two count from different registers, and so cannot be compared.
fn compare(described: &Step, inferred: Option<Rule>, arch: Arch) -> Option<Verdict> {
    let Some(Rule::Step(inferred)) = inferred else { return Some(Verdict::NotInferred) };
    let (&Cfa::Offset(base, size), &Cfa::Offset(inferred_base, inferred_size)) = (&described.cfa, &inferred.cfa) else {
        return None;
    };
    // A register that has been saved and not yet overwritten is in both places.
    let agree =
        |ours: Register, theirs| inferred.slot_of(ours).zip(described.slot_of(theirs)).is_none_or(|(a, b)| a == b);
    let frame_pointer = Roles::of(arch).frame_pointer;
    let is_same = size == inferred_size
        && agree(inferred.return_register, described.return_register)
        && agree(frame_pointer, frame_pointer);
    (base == inferred_base).then_some(if is_same { Verdict::Same } else { Verdict::Different })
}

#[track_caller]
fn assert_inference_agrees(tools: &str, file: &str, folder: &Path, calling: Position, every: usize) {
    let mut tables = Tables::new(std::fs::read(folder.join(file)).unwrap().into());
    let mut context = Context::new();
    let mut verdicts: BTreeMap<Verdict, Vec<u64>> = BTreeMap::new();
    for (address, follows_call) in instructions(tools, file, folder).into_iter().step_by(every) {
        let (address, position) = if follows_call { (address - 1, calling) } else { (address, Position::Interrupted) };
        let Rule::Step(described) =
            tables.rule(&mut context, Query { address, position, basis: Basis::Anything }).clone()
        else {
            continue;
        };
        let image = tables.image().unwrap();
        if described.kind == crate::rule::StepKind::Described
            && let Some(verdict) = compare(&described, undescribed(image, address, position), image.arch)
        {
            verdicts.entry(verdict).or_default().push(address);
        }
    }
    let count = |verdict| verdicts.get(&verdict).map_or(0, Vec::len);
    let (same, different, not_inferred) =
        (count(Verdict::Same), count(Verdict::Different), count(Verdict::NotInferred));
    println!("{tools} {file}: {same} same, {different} different, {not_inferred} not inferred");
    let examples =
        |verdict| verdicts.get(&verdict).into_iter().flatten().step_by(count(verdict) / 12 + 1).collect::<Vec<_>>();
    assert!(same > 2000);
    // What differs is mostly the way to a failed assertion, whose call is followed by unrelated code.
    assert!(different * 100 < same, "different at {:x?}", examples(Verdict::Different));
    assert!(not_inferred * 50 < same, "not inferred at {:x?}", examples(Verdict::NotInferred));
}

#[test]
fn inference_agrees_with_the_c_library_of_x86_64() {
    assert_inference_agrees("", "libc.so.6", Path::new("/lib/x86_64-linux-gnu"), Position::Calling, 17);
}

#[test]
fn inference_agrees_with_the_c_library_of_aarch64() {
    assert_inference_agrees(
        "aarch64-linux-gnu-",
        "libc.so.6",
        Path::new("/usr/aarch64-linux-gnu/lib"),
        Position::Calling,
        17,
    );
}

/// Debian's sanitizer runtime is the one large library for 32-bit ARM that keeps its `.debug_frame`.
#[test]
fn inference_agrees_with_the_compiler_on_thumb() {
    assert_inference_agrees(
        "arm-linux-gnueabihf-",
        "libasan.so.8",
        Path::new("/usr/arm-linux-gnueabihf/lib"),
        Position::CallingFromThumb,
        11,
    );
}

#[test]
fn a_blocked_32_bit_thread_has_registers_on_any_kernel() {
    for kernel in [Arch::X86_64, Arch::Aarch64, Arch::Arm] {
        let registers = Registers::from_pc_and_sp(kernel, 0x1_0400, 0xfffe_f000).unwrap();
        assert_eq!((registers.arch(), registers.pc(), registers.sp()), (kernel.narrow(), 0x1_0400, 0xfffe_f000));
    }
}

struct OneModule(Tables);

impl Code for OneModule {
    fn locate(&mut self, pc: u64) -> Option<Placed<'_>> {
        Some(Placed { location: Location { module: ModuleId(0), address: pc }, tables: Some(&mut self.0) })
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    #[test]
    fn damaged_files_and_random_stacks_do_no_harm(
        (arch, path) in prop::sample::select(vec![
            (Arch::X86_64, "/lib64/ld-linux-x86-64.so.2"),
            (Arch::Aarch64, "/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1"),
            (Arch::Arm, "/usr/arm-linux-gnueabihf/lib/ld-linux-armhf.so.3"),
        ]),
        header_damage in prop::collection::vec((20..600usize, any::<u8>()), 0..3),
        (stride, noise) in (3..400usize, any::<u8>()),
        words in prop::collection::vec(prop_oneof![9 => 0..0x2_0000u64, 1 => any::<u64>()], 200),
    ) {
        let mut file = std::fs::read(path).unwrap();
        file.iter_mut().skip(600).step_by(stride).for_each(|byte| *byte = byte.wrapping_mul(31) ^ noise);
        header_damage.into_iter().for_each(|(offset, byte)| file[offset] = byte);
        let mut code = OneModule(Tables::new(file.into()));
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        for values in words.windows(33).step_by(8) {
            let registers = Registers::from_dwarf_order(arch, values).unwrap();
            let mut frames = Vec::new();
            Unwinder::default().unwind(&registers, &mut StackCopy { start: registers.sp(), bytes: &bytes }, &mut code, &mut frames);
            prop_assert!((1..=MAX_STACK_DEPTH).contains(&frames.len()));
            prop_assert!(code.0.function_at(registers.pc()).is_none_or(|function| function.start <= registers.pc()));
        }
    }
}
