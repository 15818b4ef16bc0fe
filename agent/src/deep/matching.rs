//! Chooses, for each of a thread's cut samples, an exact sample to stand in for it.

use std::collections::VecDeque;

use prof_protocol::raw::Location;
use prof_record::Taken;

use crate::clock::{MILLISECOND_NS, SECOND_NS};

/// An exact sample stands in only for cut ones this near in time.
const MAX_DISTANCE_NS: u64 = 5 * SECOND_NS;
/// Each use makes an exact sample count as this much further away, so that all get a like weight.
const USE_NS: u64 = 20 * MILLISECOND_NS;
const MAX_EXACT_SAMPLES: usize = 1024;
const MAX_EXACT_FRAMES: usize = 1 << 16;

/// A sample whose copy of the stack ended too soon.
pub struct Cut {
    pub taken: Taken,
    /// Kernel frames, then the user frames that are known.
    pub frames: Vec<Location>,
    pub kernel_frames: usize,
    /// The address that could not be read.
    pub missing_slot: u64,
    pub copied_bytes: u64,
    /// Whether the copy ended at its size limit, and not at a page that was never touched.
    pub is_full: bool,
}

/// The whole stack of a stopped thread.
pub struct Exact {
    pub time_ns: u64,
    pub frames: Vec<Location>,
    /// The addresses that unwinding read, sorted.
    pub slots: Vec<u64>,
    /// How long a copy would have had to be.
    pub needed_bytes: u64,
    pub uses: u64,
}

impl Cut {
    pub fn user_frames(&self) -> &[Location] {
        &self.frames[self.kernel_frames..]
    }

    /// Whether `exact` would have been cut in the same way. A shallow stack in the place of a
    /// deep one would shift time to shallow code.
    fn is_of_kind(&self, exact: &Exact) -> bool {
        exact.needed_bytes > self.copied_bytes
            && (self.is_full || exact.slots.binary_search(&self.missing_slot).is_ok())
    }

    /// Whether `exact` has all the frames that are known of this sample.
    pub fn agrees_with(&self, exact: &Exact) -> bool {
        exact.frames.starts_with(self.user_frames())
    }
}

/// One thread's recent exact samples, oldest first.
#[derive(Default)]
pub struct Pool {
    samples: VecDeque<Exact>,
    frames: usize,
}

impl Pool {
    pub fn add(&mut self, exact: Exact) {
        self.frames += exact.frames.len();
        self.samples.push_back(exact);
        while self.samples.len() > MAX_EXACT_SAMPLES || self.frames > MAX_EXACT_FRAMES {
            self.frames -= self.samples.pop_front().map_or(0, |oldest| oldest.frames.len());
        }
    }

    pub fn is_stale(&self, now_ns: u64) -> bool {
        self.samples.back().is_none_or(|newest| newest.time_ns + MAX_DISTANCE_NS < now_ns)
    }

    /// The stand-in for each of `cuts`. Those that some exact sample agrees with choose first, and
    /// the others then prefer what is left, so that hot spots do not gain.
    pub fn assign(&mut self, cuts: &[Cut]) -> Vec<Option<&Exact>> {
        let agreeing: Vec<_> = cuts.iter().map(|cut| self.choose(cut, |exact| cut.agrees_with(exact))).collect();
        let chosen: Vec<_> =
            cuts.iter().zip(agreeing).map(|(cut, index)| index.or_else(|| self.choose(cut, |_| true))).collect();
        chosen.into_iter().map(|index| self.samples.get(index?)).collect()
    }

    fn choose(&mut self, cut: &Cut, fits: impl Fn(&Exact) -> bool) -> Option<usize> {
        let mut best = None;
        let mut best_cost = u64::MAX;
        let middle = self.samples.partition_point(|exact| exact.time_ns < cut.taken.time_ns);
        let directions: [&mut dyn Iterator<Item = usize>; 2] =
            [&mut (middle..self.samples.len()), &mut (0..middle).rev()];
        for indices in directions {
            for index in indices {
                let exact = &self.samples[index];
                let distance_ns = exact.time_ns.abs_diff(cut.taken.time_ns);
                if distance_ns > MAX_DISTANCE_NS.min(best_cost) {
                    break;
                }
                let cost = distance_ns + exact.uses * USE_NS;
                if cost < best_cost && cut.is_of_kind(exact) && fits(exact) {
                    (best, best_cost) = (Some(index), cost);
                }
            }
        }
        self.samples[best?].uses += 1;
        best
    }
}
