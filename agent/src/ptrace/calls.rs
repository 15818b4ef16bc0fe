//! The system call that a thread was stopped in.

use std::fs;

use prof_protocol::Arch;
use prof_unwind::Memory;

use super::context::Context;
use super::memory::RemoteMemory;
use super::sys;
use crate::procfs;

const INTERRUPTED: i64 = -(libc::EINTR as i64);
/// The kernel's own codes for a call that it will restart, from `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`.
pub const RESTARTING: std::ops::RangeInclusive<i64> = -516..=-512;
/// `ERESTARTNOHAND`: restart, unless a signal handler runs, and then fail with `EINTR`.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// How far below the stack pointer the kernel may have saved the registers for a signal handler.
const SIGNAL_FRAME_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    WriteVector,
    Send,
    SendMessage,
    Receive,
    Random,
    Close,
    Exec,
    /// One of the `epoll_wait`s.
    WaitForEvents,
    /// Sleeps, or waits for anything else.
    Wait,
}

/// Numbers on x86_64, aarch64, ARM and x86.
const NUMBERS: [(Kind, [&[i64]; 4]); 11] = [
    (Kind::Read, [&[0], &[63], &[3], &[3]]),
    (Kind::Write, [&[1], &[64], &[4], &[4]]),
    (Kind::WriteVector, [&[20], &[66], &[146], &[146]]),
    (Kind::Send, [&[44], &[206], &[290, 289], &[369]]),
    (Kind::SendMessage, [&[46], &[211], &[296], &[370]]),
    (Kind::Receive, [&[45], &[207], &[292, 291], &[371]]),
    (Kind::Random, [&[318], &[278], &[384], &[355]]),
    (Kind::Close, [&[3], &[57], &[6], &[6]]),
    (Kind::Exec, [&[59], &[221], &[11], &[11]]),
    (Kind::WaitForEvents, [&[232, 281, 441], &[22, 441], &[252, 346, 441], &[256, 319, 441]]),
    // The kinds of poll, select, nanosleep, futex, wait, pause, sigsuspend, sigtimedwait and accept.
    (
        Kind::Wait,
        [
            &[7, 23, 34, 35, 43, 61, 128, 130, 202, 230, 247, 270, 271, 288],
            &[72, 73, 95, 98, 101, 115, 133, 137, 202, 242, 260],
            &[29, 114, 142, 162, 168, 177, 179, 240, 265, 280, 285, 335, 336, 366, 407, 413, 414, 421, 422],
            &[7, 29, 114, 142, 162, 168, 177, 179, 240, 267, 284, 308, 309, 364, 407, 413, 414, 421, 422],
        ],
    ),
];

impl Kind {
    fn all(arch: Arch) -> impl Iterator<Item = (Kind, &'static [i64])> {
        let column = match arch {
            Arch::X86_64 => 0,
            Arch::Aarch64 => 1,
            Arch::Arm => 2,
            Arch::X86 => 3,
        };
        NUMBERS.into_iter().map(move |(kind, numbers)| (kind, numbers[column]))
    }

    pub fn number(self, arch: Arch) -> i64 {
        Kind::all(arch).find(|&(kind, _)| kind == self).map_or(-1, |(_, numbers)| numbers[0])
    }
}

/// A system call that has its result, and is about to return.
pub struct Call<'a> {
    pub tid: u32,
    pub context: &'a Context,
    pub kind: Option<Kind>,
}

impl<'a> Call<'a> {
    pub fn of(tid: u32, context: &'a Context, memory: &mut RemoteMemory) -> Option<Call<'a>> {
        let number = context.call_number();
        let kind = Kind::all(context.arch).find(|(_, numbers)| numbers.contains(&number)).map(|(kind, _)| kind);
        let is_of_interest = number >= 0 && (kind.is_some() || context.result() == INTERRUPTED);
        (is_of_interest && (context.is_x86() || follows_svc(context, memory))).then_some(Call { tid, context, kind })
    }

    pub fn is_finished_wait(&self) -> bool {
        let result = self.context.result();
        matches!(self.kind, Some(Kind::Wait | Kind::WaitForEvents))
            && result != INTERRUPTED
            && !RESTARTING.contains(&result)
    }

    /// `None` where the call returned earlier, and a signal handler has run since.
    pub fn arguments(&self, memory: &mut RemoteMemory) -> Option<[u64; 6]> {
        let mut arguments = self.context.arguments();
        if !self.context.is_x86() && self.may_follow_handler(memory) {
            return None;
        }
        if self.context.arch == Arch::Aarch64 {
            arguments[0] = sys::first_argument(self.tid).ok().or_else(|| self.first_argument_from_proc())?;
        }
        Some(arguments)
    }

    /// Makes the call again if the stop made it fail, as it does `epoll_wait`, `sigtimedwait` and
    /// socket calls with a timeout. `signal` is about to be delivered.
    pub fn undo_interruption(&self, signal: i32, memory: &mut RemoteMemory) -> Option<()> {
        // Linux closes the descriptor whatever the result.
        if self.context.result() != INTERRUPTED || self.kind == Some(Kind::Close) {
            return None;
        }
        let mut context = self.context.clone();
        if context.is_x86() {
            context.set_result(RESTART_UNLESS_HANDLED);
        } else {
            // These kernels decide on a restart before the thread stops, so it is done by hand.
            let arguments = self.arguments(memory).filter(|_| !handler_will_run(self.tid, signal))?;
            let is_epoll = || {
                fs::read_link(self.descriptor(arguments[0])).is_ok_and(|name| name.ends_with("anon_inode:[eventpoll]"))
            };
            if self.kind == Some(Kind::WaitForEvents) && !is_epoll() {
                return None;
            }
            context.set_call(context.call_number(), arguments);
            context.rewind();
        }
        context.write(self.tid).ok()
    }

    pub fn descriptor(&self, number: u64) -> String {
        format!("/proc/{}/fd/{}", self.tid, number as i32)
    }

    /// For old kernels, which show it for a thread that they believe to be in a system call. Newer ones
    /// overwrite it when they are told so.
    fn first_argument_from_proc(&self) -> Option<u64> {
        sys::set_arm64_call(self.tid, self.context.call_number() as i32).ok()?;
        let line = fs::read_to_string(format!("/proc/{}/syscall", self.tid));
        sys::set_arm64_call(self.tid, -1).ok()?;
        procfs::hex(line.ok()?.split(' ').nth(1)?.strip_prefix("0x")?)
    }

    /// On ARM, a thread that is leaving `sigreturn` looks like one that is leaving the call that
    /// the signal interrupted. Only the registers that were saved for the handler give it away.
    fn may_follow_handler(&self, memory: &mut RemoteMemory) -> bool {
        let Some(registers) = self.context.registers() else { return true };
        let size = registers.arch().pointer_size().into();
        let saved = registers.arch().bytes(registers.values().iter().copied());
        let below = memory.bytes_below(registers.sp(), SIGNAL_FRAME_BYTES);
        below.windows(saved.len()).rev().step_by(size).any(|candidate| candidate == saved)
    }
}

fn follows_svc(context: &Context, memory: &mut RemoteMemory) -> bool {
    let mut code = [0; 4];
    memory.read(context.pc().wrapping_sub(4), &mut code)
        && match context.arch {
            Arch::Aarch64 => code == [0x01, 0, 0, 0xd4],
            _ if context.is_thumb() => code.ends_with(&[0, 0xdf]),
            _ => code == [0, 0, 0, 0xef],
        }
}

/// Whether `signal`, or one that is pending and not blocked, has a handler.
pub fn handler_will_run(tid: u32, signal: i32) -> bool {
    let status = procfs::status(tid);
    let set = |label| procfs::labelled(&status, label).and_then(procfs::hex).unwrap_or(0);
    (procfs::signal_bit(signal) | (set("SigPnd") | set("ShdPnd")) & !set("SigBlk")) & set("SigCgt") != 0
}
