//! The signal state that prof was started with, which a local workload is to get as well.
#![allow(unsafe_code)]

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
    // SAFETY: zeros are valid for both structures, and with a null argument these calls only read.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        for signal in 1..=64 {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            IGNORED.fetch_or(u64::from(action.sa_sigaction == libc::SIG_IGN) << (signal - 1), Ordering::Relaxed);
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
