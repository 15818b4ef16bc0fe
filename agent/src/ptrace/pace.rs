//! When to stop threads next.

/// Stops take at most this part of a thread's time, unless the user chose the interval.
const COST_DIVISOR: u64 = 28;
const MAX_COST_NS: u64 = 500_000;

/// An interval that stretches when stops are dear, and varies so as not to beat with the program's own periods.
pub struct Pace {
    interval_ns: u64,
    stretches: bool,
    /// A moving average, slow so that the interval does not follow what the program is doing.
    cost_ns: u64,
    random: u64,
}

impl Pace {
    pub fn new(interval_ns: u64, stretches: bool) -> Pace {
        Pace { interval_ns, stretches, cost_ns: 0, random: 1 }
    }

    /// A thread stood still for this long.
    pub fn spent(&mut self, cost_ns: u64) {
        // The first reading of a module's tables, or the agent's own preemption, is no guide.
        let cost_ns = cost_ns.min(MAX_COST_NS);
        self.cost_ns = (31 * self.cost_ns + cost_ns) / 32;
    }

    /// Within a quarter of the mean.
    pub fn next_ns(&mut self) -> u64 {
        let mean_ns = self.mean_ns();
        mean_ns - mean_ns / 4 + self.random() % (mean_ns / 2 + 1)
    }

    /// 40 bits of Knuth's MMIX generator.
    pub fn random(&mut self) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.random >> 24
    }

    fn mean_ns(&self) -> u64 {
        self.interval_ns.max(if self.stretches { self.cost_ns * COST_DIVISOR } else { 0 })
    }
}
