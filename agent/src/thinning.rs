//! Keeps fewer samples, each with more weight, as the data limit nears or the link falls behind.

use prof_protocol::Finding;

use crate::clock;

/// Kept free for the findings and totals at the end.
const RESERVE_BYTES: u64 = 16 << 10;
const EMPTY_FRAME_BYTES: u64 = 200;
const MAX_FACTOR: u64 = 1 << 32;
/// How much of the past counts in the size of a sample, at each frame.
const MEMORY: f64 = 0.75;
/// Each such amount waiting for the link doubles the thinning, which bounds the agent's memory.
const BACKLOG_STEP_BYTES: usize = 1 << 20;
/// Streams may have this much on its way by design.
const NORMAL_BACKLOG_BYTES: usize = prof_protocol::link::MAX_WINDOW + (1 << 20);

/// Keeps one sample, chosen at random, out of each block. So weights add up to what was taken,
/// and no period of the workload can beat against the choice.
#[derive(Clone, Copy, Default)]
struct Block {
    length: u64,
    seen: u64,
    chosen: u64,
}

#[derive(Default)]
pub struct Thinning {
    limit: Option<u64>,
    written: u64,
    written_ns: u64,
    factor: u64,
    offered: u64,
    unwritten_samples: u64,
    recent_bytes: f64,
    recent_samples: f64,
    /// By event.
    blocks: Vec<Block>,
    /// When it began, the highest factor, and whether the limit was ever the cause.
    history: Option<(u64, u64, bool)>,
}

impl Thinning {
    pub fn new(limit: Option<u64>) -> Self {
        let written = limit.map_or(0, |limit| RESERVE_BYTES.min(limit / 4));
        Thinning { limit, written, factor: 1, ..Thinning::default() }
    }

    /// What to multiply the sample's weight by, or `None` to drop it.
    pub fn admit(&mut self, event: u32) -> Option<u64> {
        if self.blocks.len() <= event as usize {
            self.blocks.resize(event as usize + 1, Block::default());
        }
        let block = &mut self.blocks[event as usize];
        if block.seen == block.length {
            *block = Block { length: self.factor, seen: 0, chosen: fastrand::u64(..self.factor) };
        }
        let is_kept = block.seen == block.chosen;
        block.seen += 1;
        self.offered += 1;
        self.unwritten_samples += u64::from(is_kept);
        is_kept.then_some(block.length)
    }

    /// How many bytes may gather before the next look at the limit.
    pub fn chunk_bytes(&self) -> u64 {
        self.room() / 2
    }

    /// A frame has a size of its own. Where those of a run as long again would take much of what
    /// is left, frames come less often.
    pub fn can_afford_frame(&self, elapsed_ns: u64) -> bool {
        let wait_ns = elapsed_ns.saturating_mul(4 * EMPTY_FRAME_BYTES) / self.room();
        elapsed_ns.saturating_sub(self.written_ns) >= wait_ns
    }

    fn is_near_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.written > limit / 2)
    }

    /// Past half of the limit, thins so that a run as long again would take half of what is left.
    /// So the limit is never reached, and every phase keeps samples however long the run.
    pub fn wrote(&mut self, bytes: usize, backlog: usize, elapsed_ns: u64) {
        (self.written, self.written_ns) = (self.written + bytes as u64, elapsed_ns);
        self.recent_bytes = self.recent_bytes * MEMORY + bytes as f64;
        self.recent_samples = self.recent_samples * MEMORY + std::mem::take(&mut self.unwritten_samples) as f64;
        let unthinned_bytes = self.offered as f64 * self.recent_bytes / self.recent_samples.max(1.0);
        let for_limit = if self.is_near_limit() { (2.0 * unthinned_bytes / self.room() as f64) as u64 } else { 1 };
        let for_link = 1 << backlog.saturating_sub(NORMAL_BACKLOG_BYTES).div_ceil(BACKLOG_STEP_BYTES).min(32);
        self.factor = for_limit.max(for_link).min(MAX_FACTOR).next_power_of_two();
        if self.factor > 1 {
            let (_, highest, by_limit) = self.history.get_or_insert((elapsed_ns, 1, false));
            *highest = self.factor.max(*highest);
            *by_limit |= for_limit > 1;
        }
    }

    /// Never quite none: at a limit that the notes alone exceed, a few samples are still kept.
    fn room(&self) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.written).max(limit / 64).max(512))
    }

    pub fn finding(&self) -> Option<Finding> {
        let (since_ns, highest, by_limit) = self.history?;
        let (cause, remedy) = match self.limit.filter(|_| by_limit) {
            Some(limit) => (format!("to stay under the data limit of {} MB", limit as f64 / 1e6), "raise --data-limit"),
            None => ("because the link could not carry them".to_owned(), "use a faster link"),
        };
        let message = format!(
            "From {:.1} s on, samples were thinned, down to 1 in {highest}, {cause}. They are weighted, so shares \
             stay true, but later phases have less detail. For more, {remedy} or lengthen --sampling-interval.",
            clock::seconds(since_ns),
        );
        Some(Finding::new("thinned-samples", message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_twenty_times_too_long_stays_under_the_limit_and_keeps_its_weight() {
        fastrand::seed(1);
        let (limit, sample_bytes, samples) = (100_000, 10, 200_000);
        let mut thinning = Thinning::new(Some(limit));
        let mut weights = [0; 2];
        for sample in 0..samples {
            if let Some(weight) = thinning.admit(0) {
                weights[usize::from(sample >= samples * 9 / 10)] += weight;
                thinning.wrote(sample_bytes, 0, sample);
            }
        }
        assert!(thinning.written < limit);
        assert!(weights[0].abs_diff(180_000) < 1000 && weights[1].abs_diff(20_000) < 1000, "{weights:?}");
    }

    #[test]
    fn a_backlog_thins_only_while_it_lasts() {
        let mut thinning = Thinning::new(None);
        thinning.wrote(1, NORMAL_BACKLOG_BYTES + 3 * BACKLOG_STEP_BYTES, 0);
        assert_eq!((0..80).filter_map(|_| thinning.admit(0)).collect::<Vec<_>>(), [8; 10]);
        thinning.wrote(1, 0, 0);
        assert_eq!(thinning.admit(0), Some(1));
        assert!(thinning.finding().unwrap().message.contains("link"));
    }
}
