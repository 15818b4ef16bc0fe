//! System calls that have no safe wrapper in our libraries.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem, ptr};

use prof_protocol::Exit;
use rustix::pipe::PipeFlags;

/// Signals that would end the agent, and `SIGCHLD`, read from a descriptor instead.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    pub fn take_over() -> io::Result<Self> {
        use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
        // SAFETY: the set is initialized before use, and `signalfd` returns a descriptor that
        // nothing else owns.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&mut set);
            for signal in [SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU] {
                libc::sigaddset(&mut set, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            // Were it inherited as ignored, the kernel would discard the workload's exit code.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(SignalQueue(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = i32> {
        const INFO_BYTES: usize = size_of::<libc::signalfd_siginfo>();
        let mut buffer = [0; 8 * INFO_BYTES];
        let count = rustix::io::read(self, &mut buffer).unwrap_or(0) / INFO_BYTES;
        // The number is the first field, and below 256.
        (0..count).map(move |index| buffer[index * INFO_BYTES].into())
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes over a descriptor that the host left open for the agent.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` proves that the descriptor is open, and it is adopted once, at start-up.
    unsafe {
        if libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Closes a descriptor that the agent only held for the workload to inherit.
pub fn close_inherited(fd: RawFd) {
    // SAFETY: all that the agent opens itself is close-on-exec, so nothing here owns one that is not.
    unsafe {
        if libc::fcntl(fd, libc::F_GETFD) == 0 {
            libc::close(fd);
        }
    }
}

pub fn kill(pid: i32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

pub enum Waited {
    Changed { tid: u32, status: i32 },
    NothingNew,
    NoChildren,
}

pub fn wait_any() -> Waited {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) } {
        -1 => Waited::NoChildren,
        0 => Waited::NothingNew,
        tid => Waited::Changed { tid: tid as u32, status },
    }
}

/// How a process ended, if this wait status says that it did.
pub fn exit_of(status: i32) -> Option<Exit> {
    if libc::WIFEXITED(status) {
        Some(Exit::Code(libc::WEXITSTATUS(status) as u8))
    } else {
        libc::WIFSIGNALED(status).then(|| Exit::Signal(libc::WTERMSIG(status) as u8))
    }
}

/// The user and system time of the children that were waited for, in nanoseconds.
pub fn reaped_children_times() -> (u64, u64) {
    // SAFETY: zeros are a valid `rusage`, which outlives the call.
    let usage = unsafe {
        let mut usage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let nanoseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    (nanoseconds(usage.ru_utime), nanoseconds(usage.ru_stime))
}

/// Lets the calling thread run soon after it wakes, however many threads the workload has: by
/// priority where that is allowed, and by a short time slice (Linux 6.12) for anyone.
pub fn wake_promptly() {
    const KEEP_POLICY: u64 = 0x08;
    let _ = rustix::process::setpriority_process(None, -20);
    let attr = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: KEEP_POLICY,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 200_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attr`, for the size that it states.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
}

/// Gives the calling thread the lowest real-time priority, where that is allowed. Among hundreds of
/// busy threads, even the highest ordinary one waits too long for a ring.
pub fn preempt_others() {
    let priority: libc::c_int = 1;
    // SAFETY: the kernel only reads its `sched_param`, which is this one integer.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &raw const priority) };
}

/// The first `length` bytes of the agent's own vDSO.
pub fn own_vdso(length: usize) -> Option<Vec<u8>> {
    // SAFETY: takes no pointer.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // SAFETY: the kernel does the reading, so a bad address is an error and not a crash.
    unsafe { libc::write(writer.as_raw_fd(), start as *const _, length) };
    let mut image = vec![0; length];
    (rustix::io::read(&reader, &mut image) == Ok(length)).then_some(image)
}

/// The wait status of a process that someone else has reaped. It needs Linux 6.15.
pub fn status_after_reaping(pidfd: BorrowedFd) -> Option<i32> {
    // `struct pidfd_info`, first version: the mask is its first field, and `exit_code` its last.
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    let mut info = [0; 8];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request states a size of 64 bytes, which is that of `info`.
    let answered = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) } == 0;
    (answered && info[0] & PIDFD_INFO_EXIT != 0).then_some((info[7] >> 32) as i32)
}
