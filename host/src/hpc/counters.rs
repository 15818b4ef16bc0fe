//! Metrics from the hardware counters that were read over the whole run.

use prof_protocol::{Counter, Quantity, Totals};
use serde::Serialize;

use super::occupancy::processor;
use super::{Measured, active_ns};
use crate::profile::{Run, Stream};
use crate::query::share;

type Figure = Result<f64, String>;

#[derive(Debug, Serialize)]
pub struct CounterMetrics {
    /// The row of prof's table of events.
    pub cpu_family: Option<String>,
    /// The least part of the time for which an event was counted. Counts are scaled up by it.
    pub counted_share: Option<f64>,
    pub cpi: Measured<f64>,
    pub frequency_ghz: Measured<f64>,
    pub gflops: Measured<f64>,
    pub sp_gflops: Measured<f64>,
    pub dp_gflops: Measured<f64>,
    pub fpu_utilization: Measured<f64>,
    pub memory_bound: Measured<f64>,
    pub cache_miss_rate: Measured<f64>,
    pub branch_miss_rate: Measured<f64>,
}

/// Cycles an instruction, or why that is not known.
pub fn cpi(run: &Run) -> Figure {
    ratio(total(run, Quantity::Cycles), total(run, Quantity::Instructions))
}

impl CounterMetrics {
    pub(super) fn new(run: &Run) -> Self {
        use Quantity::*;
        let total = |quantity| total(run, quantity);
        let cycles = || total(Cycles);
        // Without cycles, no counter works, and that is the better reason.
        let giga = |flops: Figure| Measured(cycles().and(ratio(flops, Ok(active_ns(run) as f64))));
        let by_precision =
            |single_weight: f64| -> Figure { Ok(total(DoubleFlops)? + single_weight * total(SingleFlops)?) };
        let flops = |single_weight| by_precision(single_weight).or_else(|reason| total(Flops).map_err(|_| reason));
        let first = run.streams.iter().find_map(processor);
        let peak = first.and_then(|it| it.peak_flops).ok_or("prof does not know this CPU's peak".to_owned());
        let capacity = cycles().and_then(|cycles| Ok(cycles * f64::from(peak?)));
        let counters =
            run.streams.iter().filter_map(|stream| stream.totals.as_ref()).flat_map(|it| &it.readings.counters);
        let shares = counters.filter(|it| it.enabled_ns > 0).map(|it| share(it.running_ns, it.enabled_ns));
        CounterMetrics {
            cpu_family: first.and_then(|it| it.family.clone()),
            counted_share: shares.reduce(f64::min),
            cpi: Measured(cpi(run)),
            frequency_ghz: Measured(ratio(cycles(), Ok(run.total(counted_cpu_ns).unwrap_or(0) as f64))),
            gflops: giga(flops(1.0)),
            sp_gflops: giga(total(SingleFlops)),
            dp_gflops: giga(total(DoubleFlops)),
            fpu_utilization: Measured(cycles().and(ratio(flops(0.5), capacity))),
            memory_bound: Measured(cycles().and(ratio(total(MemoryStalls), cycles())).map(|it| it.min(1.0))),
            cache_miss_rate: Measured(ratio(total(CacheMisses), total(CacheAccesses))),
            branch_miss_rate: Measured(ratio(total(BranchMisses), total(Branches))),
        }
    }

    pub fn by_name(&self) -> [(&'static str, &Measured<f64>); 9] {
        [
            ("cpi", &self.cpi),
            ("frequency_ghz", &self.frequency_ghz),
            ("gflops", &self.gflops),
            ("sp_gflops", &self.sp_gflops),
            ("dp_gflops", &self.dp_gflops),
            ("fpu_utilization", &self.fpu_utilization),
            ("memory_bound", &self.memory_bound),
            ("cache_miss_rate", &self.cache_miss_rate),
            ("branch_miss_rate", &self.branch_miss_rate),
        ]
    }
}

fn ratio(part: Figure, whole: Figure) -> Figure {
    match (part?, whole?) {
        (_, 0.0) => Err("the target's counters stayed at 0".to_owned()),
        (part, whole) => Ok(part / whole),
    }
}

/// The CPU time that the counters saw.
fn counted_cpu_ns(totals: &Totals) -> u64 {
    let unseen_ns = totals.system_time_ns.filter(|_| totals.readings.counters.iter().any(|it| !it.with_kernel));
    totals.cpu_time_ns.saturating_sub(unseen_ns.unwrap_or(0))
}

/// Over all streams. Each must have it, or the sum would be that of a part of the job.
fn total(run: &Run, quantity: Quantity) -> Figure {
    let sum = run.streams.iter().map(|stream| of_stream(stream, quantity)).sum::<Figure>()?;
    let cannot_be_0 = matches!(quantity, Quantity::Cycles | Quantity::Instructions);
    if cannot_be_0 { ratio(Ok(sum), Ok(sum)).map(|_| sum) } else { Ok(sum) }
}

fn of_stream(stream: &Stream, quantity: Quantity) -> Figure {
    let readings = &stream.totals.as_ref().ok_or("the collection was cut off before the counters were read")?.readings;
    let terms = readings.counters.iter().filter(|counter| counter.quantity == quantity);
    if terms.clone().next().is_some() {
        return terms.map(scaled).sum();
    }
    let is_flops = |it| matches!(it, Quantity::SingleFlops | Quantity::DoubleFlops | Quantity::Flops);
    let refusal = readings.refusals.iter().find(|(it, _)| *it == quantity || is_flops(*it) && is_flops(quantity));
    let has_sum_only = is_flops(quantity) && readings.counters.iter().any(|it| it.quantity == Quantity::Flops);
    Err(match (refusal, &readings.processor) {
        (Some((_, reason)), _) => reason.clone(),
        (None, None) => "counters are read by -a advanced-hotspots and -a hpc-performance".to_owned(),
        _ if has_sum_only => "this CPU counts both precisions together".to_owned(),
        (None, Some(processor)) => match &processor.family {
            Some(family) => format!("{family} has no event for it"),
            None => "this CPU is not in prof's table of events".to_owned(),
        },
    })
}

fn scaled(counter: &Counter) -> Figure {
    let &Counter { factor, count, enabled_ns, running_ns, .. } = counter;
    if running_ns == 0 && enabled_ns > 0 {
        return Err(format!("{} never got its turn on a counter", counter.name));
    }
    Ok(f64::from(factor) * count as f64 * share(enabled_ns, running_ns).max(1.0))
}
