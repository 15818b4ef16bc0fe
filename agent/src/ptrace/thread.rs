//! A thread's CPU time, and how much of it samples stand for.

use std::fs::File;

use prof_protocol::OsBytes;

use crate::clock::MILLISECOND_NS;
use crate::procfs::{Stat, Sums};

/// Descriptors are limited, so only this many threads keep their [`Sums`] open.
pub const MAX_OPEN_CLOCKS: usize = 512;
/// Two ticks of the slowest timer, and some more.
const MAX_LAG_NS: u64 = 30 * MILLISECOND_NS;

pub struct Thread {
    pub pid: u32,
    pub name: OsBytes,
    /// As last read.
    pub usage: Sums,
    /// The CPU time up to which samples have been taken, or were not wanted.
    charged_ns: u64,
    read_ns: u64,
    /// When it was last sampled or seen asleep, and its usage then.
    looked: (u64, Sums),
    /// Charged, but less than a sample's weight. It starts at a random phase, so that short threads get their due.
    remainder_ns: Option<u64>,
    schedstat: Option<File>,
}

impl Thread {
    pub fn new(pid: u32, tid: u32, name: OsBytes, keep_open: bool) -> Thread {
        let schedstat = keep_open.then(|| Sums::open(pid, tid)).flatten();
        Thread {
            pid,
            name,
            usage: Sums::default(),
            charged_ns: 0,
            read_ns: 0,
            looked: Default::default(),
            remainder_ns: None,
            schedstat,
        }
    }

    /// Reads the usage anew, and returns the one before. `None` once the thread is gone.
    pub fn update(&mut self, tid: u32, now_ns: u64) -> Option<Sums> {
        let precise = match &self.schedstat {
            Some(file) => Some(Sums::read(file)?),
            None => Sums::open(self.pid, tid).as_ref().and_then(Sums::read),
        };
        // A kernel without scheduler statistics has no such file, or zeros in it.
        let coarse =
            || Stat::read_thread(self.pid, tid).map(|stat| Sums { running_ns: stat.own_ns, ..Sums::default() });
        let usage = precise.filter(|usage| usage.turns != 0).or_else(coarse)?;
        let possible_ns = now_ns.saturating_sub(std::mem::replace(&mut self.read_ns, now_ns)) + MAX_LAG_NS;
        // Another thread's exec has given it this id, and its time so far is counted already.
        if usage.running_ns.checked_sub(self.usage.running_ns).is_none_or(|used_ns| used_ns > possible_ns) {
            (self.usage, self.charged_ns) = (usage, usage.running_ns);
        }
        Some(std::mem::replace(&mut self.usage, usage))
    }

    /// No sample is to stand for the time used so far.
    pub fn write_off(&mut self) {
        self.charged_ns = self.usage.running_ns;
    }

    /// The time since the last look, less what it spent waiting for a CPU.
    pub fn look(&mut self, now_ns: u64) -> u64 {
        let (then_ns, then) = std::mem::replace(&mut self.looked, (now_ns, self.usage));
        let Sums { running_ns, runnable_ns, .. } = self.usage.since(then);
        // The wait may have begun before that look.
        now_ns.saturating_sub(then_ns).saturating_sub(runnable_ns).max(running_ns)
    }

    /// The weight of a sample taken now. It stands for no more than the time since the last look: what ran
    /// in bursts between earlier looks is not this code's, and waits for a look that finds a burst.
    pub fn charge(&mut self, now_ns: u64, period_ns: u64) -> u64 {
        let due_ns = self.usage.running_ns.saturating_sub(self.charged_ns).min(self.look(now_ns));
        self.charged_ns += due_ns;
        let sum_ns = due_ns + self.remainder_ns.unwrap_or_else(|| fastrand::u64(..period_ns));
        self.remainder_ns = Some(sum_ns % period_ns);
        sum_ns / period_ns
    }
}
