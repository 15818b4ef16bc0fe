//! The agent's two forks: the suspended workload, and the keeper of its output pipes.
//!
//! The agent has threads, so between fork and exec a child only makes system calls.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::{mem, ptr};

use rustix::event::{PollFd, PollFlags, poll};

use crate::clock::{self, SECOND_NS};
use crate::procfs;

/// An exec that takes longer, as from a slow network file system, is taken to succeed.
const EXEC_PATIENCE_NS: u64 = 5 * SECOND_NS;
const NOT_STARTED: i32 = 127;

pub struct Program<'a> {
    pub path: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub working_dir: CString,
    pub ignored_signals: u64,
    pub blocked_signals: u64,
    /// With these for stdin, stdout and stderr, it also gets a session of its own.
    pub stdio: Option<&'a [OwnedFd; 3]>,
}

/// A child that waits before its exec. If this is dropped, it exits instead.
pub struct Suspended {
    pub pid: u32,
    go: PipeWriter,
    outcome: PipeReader,
}

impl Suspended {
    pub fn fork(program: &Program) -> io::Result<Self> {
        let pointers = |texts: &[CString]| -> Vec<*const c_char> {
            texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect()
        };
        let (arguments, environment) = (pointers(&program.arguments), pointers(&program.environment));
        let ((wait, go), (outcome, report)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child makes only async-signal-safe calls, on memory prepared above, and
        // leaves by `execve` or `_exit`.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    libc::close(go.as_raw_fd());
                    if let Some(stdio) = program.stdio {
                        libc::setsid();
                        (0..).zip(stdio).for_each(|(number, fd)| _ = libc::dup2(fd.as_raw_fd(), number));
                    }
                    let mut blocked = mem::zeroed();
                    libc::sigemptyset(&mut blocked);
                    for signal in 1..=64 {
                        let is_in = |set: u64| set & procfs::signal_bit(signal) != 0;
                        // The kernel's `sigaction` starts with the handler. libc refuses its own signals.
                        let action =
                            [if is_in(program.ignored_signals) { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0, 0];
                        libc::syscall(
                            libc::SYS_rt_sigaction,
                            signal,
                            action.as_ptr(),
                            ptr::null::<usize>(),
                            size_of::<u64>(),
                        );
                        if is_in(program.blocked_signals) {
                            libc::sigaddset(&mut blocked, signal);
                        }
                    }
                    if rustix::io::retry_on_intr(|| rustix::io::read(&wait, &mut [0])) != Ok(1) {
                        libc::_exit(NOT_STARTED);
                    }
                    if libc::chdir(program.working_dir.as_ptr()) == 0 {
                        libc::sigprocmask(libc::SIG_SETMASK, &blocked, ptr::null_mut());
                        libc::execve(program.path.as_ptr(), arguments.as_ptr(), environment.as_ptr());
                    }
                    let _ = rustix::io::write(&report, &(*libc::__errno_location()).to_ne_bytes());
                    libc::_exit(NOT_STARTED)
                }
                pid => Ok(Suspended { pid: pid as u32, go, outcome }),
            }
        }
    }

    /// Lets the child exec, and says whether that worked.
    pub fn release(mut self) -> io::Result<()> {
        self.go.write_all(&[1])?;
        let mut watched = [PollFd::new(&self.outcome, PollFlags::IN)];
        let mut error = [0; 4];
        if poll(&mut watched, Some(&clock::timespec(EXEC_PATIENCE_NS))) == Ok(1)
            && self.outcome.read_exact(&mut error).is_ok()
        {
            return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(error)));
        }
        Ok(())
    }
}

/// Forks a process that holds the read ends of the workload's output. Should the agent go, even
/// by `SIGKILL`, it discards what the workload writes, which would otherwise die of `SIGPIPE`.
///
/// Writing an index to the returned pipe makes it close that output.
pub fn fork_keeper(outputs: [RawFd; 2]) -> io::Result<(u32, PipeWriter)> {
    let (orders, commander) = io::pipe()?;
    let kept = [outputs[0], outputs[1], orders.as_raw_fd()];
    let mut others: Vec<RawFd> = procfs::descriptors(std::process::id()).into_iter().map(|fd| fd as RawFd).collect();
    others.extend(0..=commander.as_raw_fd());
    others.retain(|fd| !kept.contains(fd));
    // SAFETY: the child makes only async-signal-safe calls, on its own stack and on memory
    // prepared above, and leaves by `_exit`.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::setsid();
                libc::chdir(c"/".as_ptr());
                libc::prctl(libc::PR_SET_NAME, c"prof-keeper".as_ptr());
                others.iter().for_each(|&fd| _ = libc::close(fd));
                let mut watched = outputs.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
                let mut buffer = [0; 4096];
                let close = |output: &mut libc::pollfd| libc::close(mem::replace(&mut output.fd, -1));
                let any_open = |watched: &[libc::pollfd]| watched.iter().any(|output| output.fd >= 0);
                while any_open(&watched) && rustix::io::read(&orders, &mut buffer[..1]) == Ok(1) {
                    close(&mut watched[usize::from(buffer[0] & 1)]);
                }
                while any_open(&watched) && libc::poll(watched.as_mut_ptr(), 2, -1) > 0 {
                    for output in watched.iter_mut().filter(|output| output.revents != 0) {
                        if libc::read(output.fd, buffer.as_mut_ptr().cast(), buffer.len()) <= 0 {
                            close(output);
                        }
                    }
                }
                libc::_exit(0)
            }
            pid => Ok((pid as u32, commander)),
        }
    }
}
