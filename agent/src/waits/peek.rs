//! Reads a blocked thread's stack from `/proc`. The thread is not stopped or woken, so no call of its fails.

use std::fs;

use prof_protocol::Arch;
use prof_unwind::Registers;

use super::{Account, Stack};
use crate::clock;
use crate::procfs::{self, Stat};
use crate::ptrace::RemoteMemory;
use crate::stream::Stream;

#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    /// On a CPU, or waiting for one.
    Runnable,
    Blocked,
    /// It moved while it was read, was held by prof, or is gone.
    Unsure,
}

/// Leaves a blocked thread's stack in `stack`, which is empty where the stack may not be read.
pub fn peek(account: &mut Account, stack: &mut Stack, stream: &mut Stream) -> Seen {
    let Account { pid, tid, .. } = *account;
    let read = |file| fs::read(format!("/proc/{pid}/task/{tid}/{file}")).unwrap_or_default();
    let Some(Stat { state, cpu, .. }) = Stat::read_thread(pid, tid) else { return Seen::Unsure };
    account.cpu = cpu;
    match state {
        b'R' => return Seen::Runnable,
        b't' | b'Z' | b'X' => return Seen::Unsure,
        _ => {}
    }
    stack.frames.clear();
    let position = || (read("schedstat"), read("syscall"));
    let before = position();
    if before.1.starts_with(b"running") {
        return Seen::Runnable;
    }
    if let (Some(registers), Ok(mut memory)) = (registers(&before.1), RemoteMemory::open(tid)) {
        stack.ending = stream.recorder.unwind(pid, clock::now_ns(), &registers, &mut memory, &mut stack.frames);
    }
    // The stack of a thread that ran meanwhile may never have existed.
    if position() == before { Seen::Blocked } else { Seen::Unsure }
}

/// The file ends with the stack pointer and the program counter; see proc_pid_syscall(5).
fn registers(syscall: &[u8]) -> Option<Registers> {
    let mut words = str::from_utf8(syscall).ok()?.split_ascii_whitespace().rev();
    let mut address = || procfs::hex(words.next()?.strip_prefix("0x")?).filter(|&it| it != 0);
    let (pc, sp) = (address()?, address()?);
    Registers::from_pc_and_sp(Arch::NATIVE, pc, sp)
}
