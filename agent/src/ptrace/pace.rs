//! When to stop threads next.

use crate::clock;

/// Stops take at most this part of a thread's time, unless the user chose the interval.
const COST_DIVISOR: u64 = 28;
const MAX_COST_NS: u64 = 500_000;

/// An interval that stretches when stops are dear.
pub struct Pace {
    interval_ns: u64,
    stretches: bool,
    /// A moving average, slow so that the interval does not follow what the program is doing.
    cost_ns: u64,
}

impl Pace {
    pub fn new(interval_ns: u64, stretches: bool) -> Pace {
        Pace { interval_ns, stretches, cost_ns: 0 }
    }

    /// A thread stood still for this long.
    pub fn spent(&mut self, cost_ns: u64) {
        // The first reading of a module's tables, or the agent's own preemption, is no guide.
        let cost_ns = cost_ns.min(MAX_COST_NS);
        self.cost_ns = (31 * self.cost_ns + cost_ns) / 32;
    }

    pub fn next_ns(&self) -> u64 {
        clock::varied(self.interval_ns.max(if self.stretches { self.cost_ns * COST_DIVISOR } else { 0 }))
    }
}
