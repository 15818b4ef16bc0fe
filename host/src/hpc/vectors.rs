//! The floating-point mix, estimated from the machine code in which samples fell.

use std::collections::BTreeMap;

use serde::Serialize;

use super::activity::Activities;
use super::occupancy::processor;
use super::roles::is_in_system_library;
use crate::profile::{Block, Width};
use crate::query::seconds;

const TOP_FUNCTIONS: usize = 8;
/// A block in which one instruction in this many is arithmetic counts in full, and a thinner one in proportion.
const FULL_DENSITY: f64 = 8.0;

/// Shares that sum to 1.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Mix {
    pub scalar: f64,
    pub packed_128: f64,
    pub packed_256: f64,
    /// And wider.
    pub packed_512: f64,
}

#[derive(Debug, Serialize)]
pub struct Vectorization {
    #[serde(flatten)]
    pub mix: Mix,
    /// The part of the mix that is SVE, which is counted at the target's vector length.
    pub sve: f64,
    /// CPU time in floating-point code.
    pub seconds: f64,
    /// CPU time in user code that could not be disassembled.
    pub unexamined_s: f64,
    pub vector_bits: Option<u32>,
    /// The bits that the arithmetic uses, against the widest registers.
    pub capacity_usage: Option<f64>,
    pub functions: Vec<FunctionMix>,
}

#[derive(Debug, Serialize)]
pub struct FunctionMix {
    pub function: String,
    #[serde(skip)]
    pub(super) is_in_system_library: bool,
    pub seconds: f64,
    #[serde(flatten)]
    pub mix: Mix,
    pub capacity_usage: Option<f64>,
}

/// Seconds by [`Width`].
#[derive(Clone, Copy, Default)]
struct Times([f64; Width::ALL.len()]);

impl Times {
    fn add(&mut self, block: &Block, seconds: f64) {
        let arithmetic: f64 = block.arithmetic.iter().copied().map(f64::from).sum();
        let each = seconds / arithmetic.max(f64::from(block.instructions) / FULL_DENSITY).max(1.0);
        self.0.iter_mut().zip(block.arithmetic).for_each(|(time, count)| *time += each * f64::from(count));
    }

    fn sum(self) -> f64 {
        self.0.iter().sum()
    }

    /// The mean of `value` over the arithmetic, given its bits.
    fn mean(self, sve_bits: u32, value: impl Fn(u32) -> f64) -> f64 {
        Width::ALL.iter().zip(self.0).map(|(width, time)| time * value(width.bits(sve_bits))).sum::<f64>() / self.sum()
    }

    fn mix(self, sve_bits: u32) -> Mix {
        let share = |bits: std::ops::Range<u32>| self.mean(sve_bits, |it| f64::from(bits.contains(&it)));
        Mix {
            scalar: share(0..128),
            packed_128: share(128..256),
            packed_256: share(256..512),
            packed_512: share(512..u32::MAX),
        }
    }
}

impl Vectorization {
    pub(super) fn new(activities: &Activities) -> Result<Self, &'static str> {
        let (columns, meta) = (activities.profile.columns(), activities.profile.meta());
        let (mut all, mut by_function, mut unexamined_ns) = (Times::default(), BTreeMap::<u32, Times>::new(), 0);
        for (id, cost) in activities.selection.sampled_locations() {
            let location = &columns.locations[id as usize];
            if let Some(block) = meta.arithmetic.block_at(location.module, location.address) {
                // The loop belongs to the function that was compiled, whatever was inlined into it.
                let function = columns.frames[columns.frames_of(id).start as usize].function;
                by_function.entry(function).or_default().add(block, cost.seconds());
                all.add(block, cost.seconds());
            } else if meta.arithmetic.unexamined.binary_search(&id).is_ok() {
                unexamined_ns += cost.amount;
            }
        }
        let work_s = activities.selection.sampled().seconds();
        if all.sum() <= 0.0 {
            return Err(match seconds(unexamined_ns) > work_s / 2.0 {
                true => "the sampled code could not be disassembled; `prof report symbols` says what is missing",
                false => "the sampled code has no floating-point arithmetic",
            });
        }
        let processors = || meta.run.streams.iter().filter_map(processor);
        let vector_bits = processors().filter_map(|it| it.vector_bits).max().filter(|&bits| bits > 0);
        let sve_bits = processors().filter_map(|it| it.scalable_bits).max().unwrap_or(0).clamp(128, 2048);
        let usage = |times: Times| {
            vector_bits.map(|widest| times.mean(sve_bits, |bits| f64::from(bits.min(widest)) / f64::from(widest)))
        };
        let mut functions: Vec<_> = by_function.into_iter().filter(|(_, times)| times.sum() > 0.0).collect();
        functions.sort_by(|a, b| b.1.sum().total_cmp(&a.1.sum()));
        let row = |&(function, times): &(u32, Times)| FunctionMix {
            function: activities.describe(function),
            is_in_system_library: is_in_system_library(&columns, &columns.functions[function as usize]),
            seconds: times.sum(),
            mix: times.mix(sve_bits),
            capacity_usage: usage(times),
        };
        Ok(Vectorization {
            mix: all.mix(sve_bits),
            sve: all.0[Width::Scalable as usize] / all.sum(),
            seconds: all.sum(),
            unexamined_s: seconds(unexamined_ns),
            vector_bits,
            capacity_usage: usage(all),
            functions: functions.iter().take(TOP_FUNCTIONS).map(row).collect(),
        })
    }
}
