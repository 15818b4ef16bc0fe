//! The signal state that prof was started with, which a local workload is to get as well.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr};

use prof_protocol::Surroundings;

static IGNORED: AtomicU64 = AtomicU64::new(0);
static BLOCKED: AtomicU64 = AtomicU64::new(0);

/// Runs before `main`, where Rust starts to ignore `SIGPIPE`.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: both buffers are large enough, and with a null argument these calls change nothing.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        for signal in 1..=64 {
            // The kernel's `sigaction` starts with the handler. libc refuses its own signals.
            let mut action = [libc::SIG_DFL; 5];
            libc::syscall(libc::SYS_rt_sigaction, signal, ptr::null::<usize>(), action.as_mut_ptr(), size_of::<u64>());
            IGNORED.fetch_or(u64::from(action[0] == libc::SIG_IGN) << (signal - 1), Ordering::Relaxed);
            BLOCKED.fetch_or(u64::from(libc::sigismember(&blocked, signal) == 1) << (signal - 1), Ordering::Relaxed);
        }
    }
}

pub fn local_surroundings() -> Surroundings {
    Surroundings::Local {
        ignored_signals: IGNORED.load(Ordering::Relaxed),
        blocked_signals: BLOCKED.load(Ordering::Relaxed),
    }
}

pub(super) fn was_ignored(signal: i32) -> bool {
    IGNORED.load(Ordering::Relaxed) >> (signal - 1) & 1 == 1
}

/// For a program that is to take prof's place.
pub(super) fn restore(command: &mut Command) {
    let ignore_again = || {
        for signal in (1..=64).filter(|&signal| was_ignored(signal)) {
            // SAFETY: ignoring a signal touches no memory.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(ignore_again) };
}
