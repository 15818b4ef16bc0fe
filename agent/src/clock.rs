//! The agent's one clock, which is also that of its samples.

use rustix::time::{ClockId, Timespec, clock_gettime};

pub const MILLISECOND_NS: u64 = 1_000_000;
pub const SECOND_NS: u64 = 1_000_000_000;

pub fn now_ns() -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic))
}

/// The wall clock's reading at a moment of [`now_ns`].
pub fn unix_ns(at_ns: u64) -> u64 {
    (nanoseconds(clock_gettime(ClockId::Realtime)) + at_ns).saturating_sub(now_ns())
}

pub fn timespec(duration_ns: u64) -> Timespec {
    Timespec { tv_sec: (duration_ns / SECOND_NS) as _, tv_nsec: (duration_ns % SECOND_NS) as _ }
}

pub fn seconds(duration_ns: u64) -> f64 {
    duration_ns as f64 / SECOND_NS as f64
}

/// Within a quarter of `mean_ns`, so that looks at a program do not beat with its own periods.
pub fn varied(mean_ns: u64) -> u64 {
    mean_ns - mean_ns / 4 + fastrand::u64(..=mean_ns / 2)
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// The calling thread's CPU time.
pub fn own_cpu_ns() -> u64 {
    nanoseconds(clock_gettime(ClockId::ThreadCPUTime))
}
