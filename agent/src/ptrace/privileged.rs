//! A program that starts while its thread is traced loses its setuid bit and its capabilities.
//!
//! A thread is only traced for the moment of a sample, but may reach its exec just then. It is
//! then made to repeat the exec, untraced, before it has run any of the program.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use prof_protocol::Arch;
use prof_unwind::Memory;

use super::calls::Kind;
use super::context::Context;
use super::memory::RemoteMemory;
use super::process::program_of;
use super::sys;
use crate::procfs;

/// Whether the program that the thread has just started under the tracer was denied privileges.
pub fn was_demoted(tid: u32) -> bool {
    let program = format!("/proc/{tid}/exe");
    let has_capabilities = || rustix::fs::getxattr(&program, "security.capability", &mut [0u8; 64]).is_ok();
    let is_privileged = fs::metadata(&program).map_or(true, |file| file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    !rustix::process::geteuid().is_root() && (is_privileged || has_capabilities())
}

/// For a thread that is stopped at the end of an exec.
pub fn repeat_exec(tid: u32) -> Option<()> {
    let mut context = Context::read(tid)?;
    let mut memory = RemoteMemory::open(tid).ok()?;
    let (arch, sp) = (context.arch, context.registers()?.sp());
    // The stack has the count of arguments, the arguments, the environment and the auxiliary vector.
    let address_of = |index: u64| sp + index * u64::from(arch.pointer_size());
    let mut word = |index| memory.word(arch, sp, index);
    let environment = word(0)?.checked_add(2)?;
    let auxiliary = (environment..).find(|&index| word(index).is_none_or(|pointer| pointer == 0))? + 1;
    let mut entries =
        (auxiliary..).step_by(2).map_while(|index| Some((word(index).filter(|&key| key != 0)?, word(index + 1)?)));
    let path = entries.find_map(|(key, value)| (key == u64::from(libc::AT_EXECFN as u32)).then_some(value))?;
    names_same_program(tid, path, &mut memory).then_some(())?;

    // The exec that is ending will still overwrite the register for results, so the code sets that.
    let number = Kind::Exec.number(arch);
    let code = match arch {
        // mov $number, %eax; syscall or int $0x80; hlt
        Arch::X86_64 => [0xb8, number as u8, 0, 0, 0, 0x0f, 0x05, 0xf4],
        Arch::X86 => [0xb8, number as u8, 0, 0, 0, 0xcd, 0x80, 0xf4],
        // mov the fourth argument to the first; svc #0
        Arch::Aarch64 => [0xe0, 0x03, 0x03, 0xaa, 0x01, 0, 0, 0xd4],
        Arch::Arm if context.is_thumb() => [0x18, 0x46, 0, 0xdf, 0, 0xde, 0, 0xde],
        Arch::Arm => [0x03, 0, 0xa0, 0xe1, 0, 0, 0, 0xef],
    };
    context.set_call(number, [path, address_of(1), address_of(environment), path, 0, 0]);
    sys::write_code(tid, context.pc(), &code).and_then(|()| context.write(tid)).ok()
}

/// It need not: the program may have been started through a descriptor that is closed by now.
fn names_same_program(tid: u32, address: u64, memory: &mut RemoteMemory) -> bool {
    let bytes = (address..).take(libc::PATH_MAX as usize).map_while(|address| {
        let mut byte = [0];
        (memory.read(address, &mut byte) && byte != [0]).then_some(byte[0])
    });
    let bytes: Vec<u8> = bytes.collect();
    let path = Path::new(OsStr::from_bytes(&bytes));
    let process = Path::new("/proc").join(tid.to_string());
    let resolved =
        path.strip_prefix("/").map_or_else(|_| process.join("cwd").join(path), |rest| process.join("root").join(rest));
    procfs::inode(resolved).is_some_and(|named| Some(named) == program_of(tid))
}
