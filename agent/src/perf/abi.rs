//! The kernel's perf interface, as `include/uapi/linux/perf_event.h` defines it.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, FdFlags, Result};

pub const TYPE_HARDWARE: u32 = 0;
pub const TYPE_SOFTWARE: u32 = 1;
pub const TYPE_TRACEPOINT: u32 = 2;
pub const TYPE_CACHE: u32 = 3;
pub const TYPE_RAW: u32 = 4;
pub const HARDWARE_CYCLES: u64 = 0;
pub const SOFTWARE_CPU_CLOCK: u64 = 0;
pub const SOFTWARE_TASK_CLOCK: u64 = 1;
pub const SOFTWARE_SWITCHES: u64 = 3;
pub const SOFTWARE_MAJOR_FAULTS: u64 = 6;
pub const SOFTWARE_DUMMY: u64 = 9;

/// The times for which an event was enabled, and for which it ran.
pub const FORMAT_TIMES: u64 = 1 << 0 | 1 << 1;
pub const FORMAT_LOST: u64 = 1 << 4;

pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const BUILD_ID: u64 = 1 << 34;
    pub const INHERIT_THREAD: u64 = 1 << 35;
}

pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const USER_REGISTERS: u64 = 1 << 12;
    pub const USER_STACK: u64 = 1 << 13;
}

/// `struct perf_event_attr` up to Linux 4.1. An older kernel accepts it if the excess is zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Attr {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_watermark: u32,
    pub breakpoint_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub user_stack_bytes: u32,
    pub clock: i32,
}

pub struct Event(OwnedFd);

impl Event {
    /// `None` stands for any thread, or any CPU.
    pub fn open(attr: &Attr, tid: Option<u32>, cpu: Option<u32>) -> Result<Event> {
        let mut attr = Attr { size: size_of::<Attr>() as u32, ..*attr };
        let or_any = |number: Option<u32>| number.map_or(-1, |number| number as libc::c_int);
        let (no_group, no_flags): (libc::c_int, libc::c_ulong) = (-1, 0);
        // SAFETY: the kernel keeps within the size that `attr` states, and the descriptor is new.
        let fd = unsafe {
            match libc::syscall(libc::SYS_perf_event_open, &raw mut attr, or_any(tid), or_any(cpu), no_group, no_flags)
            {
                -1 => return Err(last_error()),
                fd => OwnedFd::from_raw_fd(fd as i32),
            }
        };
        rustix::io::fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
        Ok(Event(fd))
    }

    /// Applies to all threads that have inherited the event, too.
    pub fn set_enabled(&self, enabled: bool) {
        let _ = self.control(if enabled { 0x2400 } else { 0x2401 }, 0);
    }

    /// Sends its records to the ring of `owner`.
    pub fn share_ring_of(&self, owner: &Event) -> Result<()> {
        self.control(0x2405, owner.0.as_raw_fd())
    }

    /// What [`field::ID`] holds in the samples of this event and its heirs.
    pub fn id(&self) -> Result<u64> {
        const REQUEST: u32 = 0x8000_2407 | (size_of::<usize>() as u32) << 16;
        let mut id = 0u64;
        // SAFETY: the kernel writes eight bytes to `id`, which outlives the call.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), REQUEST as _, &raw mut id) } {
            -1 => Err(last_error()),
            _ => Ok(id),
        }
    }

    /// The count, then what `read_format` asked for: [`FORMAT_TIMES`], [`FORMAT_LOST`]. All include heirs.
    pub fn read(&self) -> [u64; 4] {
        let mut values = [[0; 8]; 4];
        let _ = rustix::io::read(self, values.as_flattened_mut());
        values.map(u64::from_ne_bytes)
    }

    fn control(&self, request: u32, argument: libc::c_int) -> Result<()> {
        // SAFETY: these requests take a number, not a pointer.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, argument as libc::c_long) } {
            -1 => Err(last_error()),
            _ => Ok(()),
        }
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
