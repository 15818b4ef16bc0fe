//! From perf's events to a result's, of which the first stands for CPU time.

use anyhow::{Result, ensure};
use prof_protocol::{Event, Unit};

use super::file::{Attr, PerfData};
use super::{records, sample};

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CPU_CLOCK: u64 = 0;
const TASK_CLOCK: u64 = 1;
const DUMMY: u64 = 9;
/// Where perf varies the period, weights count in this fraction of the mean one.
const WEIGHT_STEPS: u64 = 16;
const NANOSECONDS: u64 = 1_000_000_000;

pub struct Events {
    pub list: Vec<Event>,
    /// For each of perf's, the index in `list`.
    of_attr: Vec<Option<u32>>,
    counts: Vec<u64>,
    /// For each of perf's clocks, the time that its weights have rounded off.
    remainders: Vec<u64>,
    /// The time that the first event's samples stand for, if they tell.
    cpu_time_ns: Option<u64>,
}

fn is_clock(attr: &Attr) -> bool {
    attr.kind == SOFTWARE && [CPU_CLOCK, TASK_CLOCK].contains(&attr.config)
}

/// A hybrid CPU has one such event for each kind of core, told apart by the upper half.
fn is_cycles(attr: &Attr) -> bool {
    attr.kind == HARDWARE && attr.config as u32 == 0
}

/// Whether both measure CPU time in the same way and never the same moment, as `cpu-clock:u` and `cpu-clock:k` do.
fn complement(a: &Attr, b: &Attr) -> bool {
    let modes_differ = (a.excludes_user() || b.excludes_user()) && (a.excludes_kernel() || b.excludes_kernel());
    is_clock(a) && is_clock(b) && modes_differ || is_cycles(a) && is_cycles(b) && (modes_differ || a.config != b.config)
}

fn clock_period(attr: &Attr) -> u64 {
    if attr.has_frequency() { NANOSECONDS / attr.period_or_frequency } else { attr.period_or_frequency }
}

impl Events {
    pub fn new(data: &PerfData<'_>) -> Result<Events> {
        let samples = |attr: &Attr| attr.period_or_frequency > 0 && (attr.kind, attr.config) != (SOFTWARE, DUMMY);
        let mut order: Vec<usize> = (0..data.attrs.len()).filter(|&index| samples(&data.attrs[index])).collect();
        ensure!(!order.is_empty(), "it has no sampled event; make it with `perf record`, not `perf stat record`");
        order.sort_by_key(|&index| {
            let attr = &data.attrs[index];
            let is_partial = attr.excludes_user() || attr.excludes_kernel();
            (!is_clock(attr), !is_cycles(attr), is_partial && (is_clock(attr) || is_cycles(attr)))
        });
        let varies = |attr: &Attr| attr.has_frequency() && !is_clock(attr);
        let means =
            if order.iter().any(|&index| varies(&data.attrs[index])) { mean_periods(data)? } else { Vec::new() };

        let first = &data.attrs[order[0]];
        let (mut list, mut of_attr) = (Vec::<Event>::new(), vec![None; data.attrs.len()]);
        let mut merged = vec![first];
        for index in order {
            let attr = &data.attrs[index];
            if !list.is_empty() && merged.iter().all(|other| complement(other, attr)) {
                merged.push(attr);
                if is_clock(attr) {
                    list[0].period = list[0].period.min(clock_period(attr)).max(1);
                    list[0].name = list[0].name.split([':', '/']).next().unwrap_or_default().to_owned();
                }
                of_attr[index] = Some(0);
                continue;
            }
            let period = match (attr.has_frequency(), is_clock(attr)) {
                (false, _) => attr.period_or_frequency,
                (true, true) => clock_period(attr),
                (true, false) => means[index] / WEIGHT_STEPS,
            };
            let name = attr.name.clone().unwrap_or_else(|| format!("event {}:{:#x}", attr.kind, attr.config));
            of_attr[index] = Some(list.len() as u32);
            list.push(Event {
                name,
                unit: if is_clock(attr) && list.is_empty() { Unit::CpuTime } else { Unit::Count },
                period: period.max(1),
            });
        }
        let tells_time = is_clock(first) || (is_cycles(first) && first.has_frequency());
        Ok(Events {
            counts: vec![0; list.len()],
            remainders: vec![0; of_attr.len()],
            list,
            of_attr,
            cpu_time_ns: tells_time.then_some(0),
        })
    }

    /// The event and the weight of a sample, which is added to the totals.
    pub fn weigh(&mut self, index: usize, attr: &Attr, period: Option<u64>) -> Option<(u32, u64)> {
        let event = self.of_attr[index]?;
        let unit = self.list[event as usize].period;
        let period = period.unwrap_or_else(|| if is_clock(attr) { clock_period(attr) } else { unit });
        let count = &mut self.counts[event as usize];
        *count = count.saturating_add(period);
        if let Some(total) = self.cpu_time_ns.as_mut().filter(|_| event == 0) {
            // The kernel tunes a frequency to samples a second on the CPU.
            *total = total.saturating_add(if is_clock(attr) { period } else { NANOSECONDS / attr.period_or_frequency });
        }
        let weight = if is_clock(attr) {
            // Merged clocks may tick at different rates, and rounding would always favour the same one.
            let time = period.saturating_add(self.remainders[index]);
            self.remainders[index] = time % unit;
            time / unit
        } else {
            period.saturating_add(unit / 2) / unit
        };
        Some((event, weight.clamp(1, u32::MAX.into())))
    }

    pub fn cpu_time_ns(&self) -> Option<u64> {
        self.cpu_time_ns
    }

    pub fn counts(&self) -> Vec<Option<u64>> {
        self.counts.iter().copied().map(Some).collect()
    }
}

fn mean_periods(data: &PerfData<'_>) -> Result<Vec<u64>> {
    let mut sums = vec![(0u64, 0u64); data.attrs.len()];
    records::for_each(data, &|_| {}, &mut |stamped| {
        if stamped.record.kind == records::SAMPLE {
            let period = sample::leading_field(&data.attrs[stamped.attr], stamped.record.body, sample::PERIOD);
            let (total, count) = &mut sums[stamped.attr];
            (*total, *count) = (total.saturating_add(period.unwrap_or(1)), *count + 1);
        }
        Ok(())
    })?;
    Ok(sums.into_iter().map(|(total, count)| total / count.max(1)).collect())
}
