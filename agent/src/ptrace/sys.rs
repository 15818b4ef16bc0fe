//! The `ptrace` system call.
#![allow(unsafe_code)]

use std::{io, mem};

use libc::c_long;

// The C libraries disagree on these constants' types, and some lack some.
const DETACH: c_long = 17;
const GET_REGISTERS: c_long = 12;
const SET_REGISTERS: c_long = 13;
const ATTACH: c_long = 16;
const RUN_TO_CALL: c_long = 24;
const POKE_TEXT: c_long = 4;
const SET_OPTIONS: c_long = 0x4200;
const GET_REGISTER_SET: c_long = 0x4204;
const SET_REGISTER_SET: c_long = 0x4205;
const SEIZE: c_long = 0x4206;
const INTERRUPT: c_long = 0x4207;

const GET_SIGNAL_INFO: c_long = 0x4202;
const SET_SIGNAL_INFO: c_long = 0x4203;
const GET_CALL_INFO: c_long = 0x420e;

const OPTIONS: usize = (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC) as usize;
const GENERAL_REGISTERS: usize = 1;
const ARM64_SYSTEM_CALL: usize = 0x404;
/// Room for any architecture's general registers.
const MAX_REGISTER_BYTES: usize = 272;

/// For the requests that take no address in the agent.
fn request(request: c_long, tid: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the callers' requests neither read nor write the agent's memory.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, tid as usize, address, data) })
}

fn checked(result: c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Fails where a seccomp filter denies the call itself. No thread has the id 0.
pub fn probe() -> io::Result<()> {
    match request(ATTACH, 0, 0, 0) {
        Err(error) if error.raw_os_error() != Some(libc::ESRCH) => Err(error),
        _ => Ok(()),
    }
}

/// How a thread was asked to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    Seized,
    /// By a `SIGSTOP`, which must not be delivered. Linux before 3.4 has no other way.
    Signalled,
}

/// Starts tracing a thread, and asks it to stop.
pub fn attach(tid: u32) -> io::Result<Attachment> {
    match request(SEIZE, tid, 0, OPTIONS) {
        Ok(()) => {
            interrupt(tid);
            Ok(Attachment::Seized)
        }
        Err(error) if error.raw_os_error() == Some(libc::EIO) => {
            request(ATTACH, tid, 0, 0).map(|()| Attachment::Signalled)
        }
        Err(error) => Err(error),
    }
}

/// This and the next two fail only if the thread was killed, which `waitpid` then reports.
pub fn interrupt(tid: u32) {
    let _ = request(INTERRUPT, tid, 0, 0);
}

pub fn detach(tid: u32, signal: i32) {
    let _ = request(DETACH, tid, 0, signal as usize);
}

/// Resumes the thread until it enters or leaves a system call.
pub fn run_to_call(tid: u32, signal: i32) {
    let _ = request(SET_OPTIONS, tid, 0, OPTIONS);
    let _ = request(RUN_TO_CALL, tid, 0, signal as usize);
}

pub fn write_code(tid: u32, address: u64, code: &[u8; 8]) -> io::Result<()> {
    let mut words = (address as usize..).step_by(size_of::<usize>()).zip(code.as_chunks().0);
    words.try_for_each(|(address, word)| request(POKE_TEXT, tid, address, usize::from_ne_bytes(*word)))
}

/// Returns how many bytes the set has.
fn transfer_set(request: c_long, tid: u32, set: usize, bytes: &mut [u8]) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel stays within `vector`, which covers `bytes` and no more.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, tid as usize, set, &raw mut vector) })?;
    Ok(vector.iov_len)
}

/// Reads or writes the general registers, with the request of Linux before 2.6.34 if need be.
fn transfer_registers([new, old]: [c_long; 2], tid: u32, bytes: &mut Vec<u8>) -> io::Result<()> {
    let length = match transfer_set(new, tid, GENERAL_REGISTERS, bytes) {
        Err(error) if error.raw_os_error() == Some(libc::EIO) => {
            bytes.resize(MAX_REGISTER_BYTES, 0);
            // SAFETY: `bytes` has room for the registers of any architecture.
            checked(unsafe { libc::syscall(libc::SYS_ptrace, old, tid as usize, 0usize, bytes.as_mut_ptr()) })?;
            if cfg!(target_arch = "arm") { 72 } else { 216 }
        }
        length => length?,
    };
    bytes.truncate(length);
    Ok(())
}

/// The layout, and so the length, is that of the thread's own architecture.
pub fn registers(tid: u32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; MAX_REGISTER_BYTES];
    transfer_registers([GET_REGISTER_SET, GET_REGISTERS], tid, &mut bytes).map(|()| bytes)
}

pub fn set_registers(tid: u32, mut bytes: Vec<u8>) -> io::Result<()> {
    transfer_registers([SET_REGISTER_SET, SET_REGISTERS], tid, &mut bytes)
}

/// The first argument of the thread's latest system call, from Linux 5.3. The kernel tells it at a seccomp stop,
/// and knows the kind of a stop by its signal information, which is therefore changed for a moment.
pub fn first_argument(tid: u32) -> io::Result<u64> {
    const SECCOMP_STOP: i32 = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
    let transfer = |request: c_long, size: usize, words: &mut [u64; 16]| {
        // SAFETY: `words` has the 128 bytes of a `siginfo_t`, and a `ptrace_syscall_info` is cut to `size`.
        checked(unsafe { libc::syscall(libc::SYS_ptrace, request, tid as usize, size, words.as_mut_ptr()) })
    };
    let (mut real, mut staged, mut call) = ([0; 16], [0; 16], [0; 16]);
    // `si_signo` and `si_code`.
    (staged[0], staged[1]) = (libc::SIGTRAP as u64, SECCOMP_STOP as u64);
    transfer(GET_SIGNAL_INFO, 0, &mut real)?;
    transfer(SET_SIGNAL_INFO, 0, &mut staged)?;
    let outcome = transfer(GET_CALL_INFO, size_of_val(&call), &mut call);
    transfer(SET_SIGNAL_INFO, 0, &mut real)?;
    // It follows the kind, two pointers and the call's number.
    outcome.map(|()| call[4])
}

/// Tells an arm64 kernel which system call the thread is in, or -1 for none.
pub fn set_arm64_call(tid: u32, number: i32) -> io::Result<()> {
    transfer_set(SET_REGISTER_SET, tid, ARM64_SYSTEM_CALL, &mut number.to_ne_bytes()).map(drop)
}

/// The wait status of a thread that has stopped. Exits are left for the session to reap.
pub fn take_stop(tid: u32) -> io::Result<Option<i32>> {
    // SAFETY: zeros are a valid `siginfo_t`, which outlives the call. `waitid` fills in the
    // fields that are read, or leaves them 0.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        checked(libc::waitid(libc::P_PID, tid, &mut info, libc::WSTOPPED | libc::WNOHANG | libc::__WALL).into())?;
        Ok((info.si_pid() != 0).then(|| info.si_status() << 8 | 0x7f))
    }
}
