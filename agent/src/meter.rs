//! The clocks of a collection that its sampler does not keep: elapsed, paused, user and system time.

use prof_protocol::Totals;

/// User and system nanoseconds.
type Times = (u64, u64);

pub struct Meter {
    pub start_ns: u64,
    paused_ns: u64,
    /// What was used in the stretches of sampling that are over.
    used: Times,
    stretch: Stretch,
    toggles: u64,
}

enum Stretch {
    Sampling { from: Times },
    Paused { since_ns: u64 },
}

impl Meter {
    pub fn new(start_ns: u64, paused: bool, times: Times) -> Self {
        let stretch = if paused { Stretch::Paused { since_ns: start_ns } } else { Stretch::Sampling { from: times } };
        Meter { start_ns, paused_ns: 0, used: (0, 0), stretch, toggles: 0 }
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.stretch, Stretch::Paused { .. })
    }

    pub fn toggle(&mut self, now_ns: u64, times: Times) {
        (self.paused_ns, self.used) = (self.paused_until(now_ns), self.used_until(times));
        self.toggles += 1;
        self.stretch =
            if self.is_paused() { Stretch::Sampling { from: times } } else { Stretch::Paused { since_ns: now_ns } };
    }

    pub fn totals(&self, now_ns: u64) -> Totals {
        Totals { elapsed_ns: now_ns - self.start_ns, paused_ns: self.paused_until(now_ns), ..Totals::default() }
    }

    /// What was used while sampling was on.
    pub fn used_until(&self, (user_ns, system_ns): Times) -> Times {
        match self.stretch {
            Stretch::Sampling { from } => {
                (self.used.0 + user_ns.saturating_sub(from.0), self.used.1 + system_ns.saturating_sub(from.1))
            }
            Stretch::Paused { .. } => self.used,
        }
    }

    /// How often [`used_until`](Self::used_until) rests on times that were read at a pause or a resume.
    pub fn toggles(&self) -> u64 {
        self.toggles
    }

    fn paused_until(&self, now_ns: u64) -> u64 {
        self.paused_ns + if let Stretch::Paused { since_ns } = self.stretch { now_ns - since_ns } else { 0 }
    }
}
