//! Stops running threads for a moment, and lets them go on as if nothing had happened.
//!
//! A thread is traced only from the request to its release. So signals, job control, setuid
//! programs and debuggers work as they do without prof, and should the agent die, the kernel
//! releases whoever is stopped.

use std::io;
use std::time::Duration;

use prof_protocol::Finding;
use prof_unwind::Registers;
use rustc_hash::FxHashMap;

use super::calls::{self, Call};
use super::context::Context;
use super::memory::RemoteMemory;
use super::privileged;
use super::remainder::Remainder;
use super::sys::{self, Attachment};
use crate::clock::{self, SECOND_NS};
use crate::procfs;

const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// A thread, while it stands still.
pub struct Stopped {
    pub registers: Registers,
    pub memory: RemoteMemory,
    /// Whether it is returning from a sleep or a wait.
    pub has_waited: bool,
}

enum Traced {
    Stopping(Attachment),
    Transferring(Box<Remainder>),
}

enum Cause {
    Request,
    /// This signal is about to be delivered.
    Signal(i32),
    SystemCall,
    Exec,
}

#[derive(Default)]
pub struct Stopper {
    traced: FxHashMap<u32, Traced>,
    findings: Vec<Finding>,
}

impl Stopper {
    pub fn is_busy_with(&self, tid: u32) -> bool {
        self.traced.contains_key(&tid)
    }

    /// The stop is reported through `waitpid`. The thread must be running: the wait of one that
    /// sleeps would start afresh.
    pub fn request(&mut self, tid: u32) -> io::Result<()> {
        self.traced.insert(tid, Traced::Stopping(sys::attach(tid)?));
        Ok(())
    }

    /// Takes any status from `waitpid`. If it is the stop that was asked for, `look` sees the thread.
    pub fn child_changed(&mut self, tid: u32, status: i32, look: impl FnOnce(&mut Stopped)) {
        let traced = self.traced.remove(&tid);
        if !libc::WIFSTOPPED(status) {
            return;
        }
        let is_signalled = matches!(traced, Some(Traced::Stopping(Attachment::Signalled)));
        let cause = match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_EXEC, _) => Cause::Exec,
            (0, AT_SYSTEM_CALL) => Cause::SystemCall,
            (0, libc::SIGSTOP) if is_signalled => Cause::Request,
            (0, libc::SIGTRAP) if is_signalled => Cause::Exec,
            (0, signal) => Cause::Signal(signal),
            _ => Cause::Request,
        };
        let signal = if let Cause::Signal(signal) = cause { signal } else { 0 };
        let next = match (traced, cause) {
            (Some(Traced::Transferring(remainder)), cause) => go_on_transferring(tid, remainder, &cause),
            // The SIGSTOP is still to come, and would stop the process if it found it untraced.
            (Some(stopping), cause) if is_signalled && !matches!(cause, Cause::Request) => {
                if matches!(cause, Cause::Exec) {
                    self.keep_privileges(tid);
                }
                sys::run_to_call(tid, signal);
                Some(stopping)
            }
            (_, Cause::Exec) => {
                self.keep_privileges(tid);
                None
            }
            _ => visit(tid, signal, look),
        };
        match next {
            Some(next) => _ = self.traced.insert(tid, next),
            None => sys::detach(tid, signal),
        }
    }

    pub fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    /// Lets go of every thread. One that does not stop within a second is let go when it does, or
    /// when the agent exits.
    pub fn release_all(&mut self) {
        self.traced.keys().for_each(|&tid| sys::interrupt(tid));
        let deadline_ns = clock::now_ns() + SECOND_NS;
        while !self.traced.is_empty() && clock::now_ns() < deadline_ns {
            for tid in self.traced.keys().copied().collect::<Vec<_>>() {
                match sys::take_stop(tid) {
                    Ok(Some(status)) => self.child_changed(tid, status, |_| {}),
                    Ok(None) => sys::interrupt(tid),
                    Err(_) => _ = self.traced.remove(&tid),
                }
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn keep_privileges(&mut self, tid: u32) {
        if privileged::was_demoted(tid) && privileged::repeat_exec(tid).is_none() {
            let name = procfs::thread_name(tid, tid).unwrap_or_default();
            let message = format!(
                "{name} (pid {tid}) started at the instant of a sample and cannot be read, so it ran without any \
                 setuid privileges. Run the workload again."
            );
            self.findings.push(Finding::new("setuid", message));
        }
    }
}

/// Shows the thread to `look`, and mends the system call that the stop disturbed.
fn visit(tid: u32, signal: i32, look: impl FnOnce(&mut Stopped)) -> Option<Traced> {
    let context = Context::read(tid)?;
    let mut memory = RemoteMemory::open(tid).ok()?;
    let call = Call::of(tid, &context, &mut memory);
    let mut stopped = Stopped {
        registers: context.registers()?,
        memory,
        has_waited: call.as_ref().is_some_and(Call::is_finished_wait),
    };
    look(&mut stopped);
    let call = call?;
    call.undo_interruption(signal, &mut stopped.memory);
    let mut remainder = Remainder::of(&call, &mut stopped.memory).filter(|_| !calls::handler_will_run(tid, signal))?;
    remainder.resume(signal).then(|| Traced::Transferring(Box::new(remainder)))
}

fn go_on_transferring(tid: u32, mut remainder: Box<Remainder>, cause: &Cause) -> Option<Traced> {
    let goes_on = match *cause {
        Cause::SystemCall => remainder.passed_call(),
        // A traced thread is woken even by signals that it ignores.
        Cause::Signal(signal) if !calls::handler_will_run(tid, signal) => remainder.resume(signal),
        // Another thread's exec has taken over this one's id.
        Cause::Exec => return None,
        _ => false,
    };
    if goes_on {
        return Some(Traced::Transferring(remainder));
    }
    remainder.conclude();
    None
}
