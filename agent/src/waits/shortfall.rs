//! Where only user space is sampled, a tick that falls into a context switch gives no sample. On a busy machine
//! that is up to a tenth of a thread's time. It is the preempted code's, so it is made good there. Time in
//! system calls is not, and stays unsampled.

/// The most CPU time that a preemption is taken to cost. In a virtual machine it was measured at 40 µs.
const PREEMPTION_COST_NS: i64 = 100_000;

#[derive(Default)]
pub struct Shortfall {
    /// CPU time that no sample stands for. The scheduler's sum lags, so this can be negative.
    missed_ns: i64,
    /// How much of that preemptions can explain.
    explained_ns: i64,
}

impl Shortfall {
    /// Takes what a thread did since the last call, and returns the weight that it is owed.
    pub fn settle(&mut self, running_ns: u64, sampled: u64, preemptions: u64, interval_ns: u64) -> u64 {
        let interval_ns = interval_ns as i64;
        self.missed_ns += running_ns as i64 - sampled as i64 * interval_ns;
        self.explained_ns += preemptions as i64 * PREEMPTION_COST_NS;
        // Up to one interval is simply not due yet.
        let owed = ((self.missed_ns - interval_ns).min(self.explained_ns) / interval_ns).max(0);
        // Little is carried over, so that one phase's system calls never go to the next.
        self.missed_ns = (self.missed_ns - owed * interval_ns).min(3 * interval_ns);
        self.explained_ns = (self.explained_ns - owed * interval_ns).min(3 * interval_ns);
        owed as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missed_ticks_are_made_good_only_as_far_as_preemptions_explain_them() {
        let owed = |sampled, preemptions| {
            let mut shortfall = Shortfall::default();
            (0..100).map(|_| shortfall.settle(10_000_000, sampled, preemptions, 1_000_000)).sum::<u64>()
        };
        assert_eq!([owed(9, 20), owed(10, 20), owed(9, 0), owed(2, 1)], [99, 0, 0, 10]);
    }
}
