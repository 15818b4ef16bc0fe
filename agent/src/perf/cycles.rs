//! Finds out whether the CPU's cycle counter can drive the sampling.

use super::abi::{self, Attr, Event, field, flag};
use super::plan::Trigger;
use super::pmu::Pmus;
use super::ring::Ring;
use crate::clock::{MILLISECOND_NS, own_cpu_ns};

const TRIAL_NS: u64 = 4 * MILLISECOND_NS;
const TRIAL_PERIOD: u64 = 500_000;

/// A trigger that fires about every `interval_ns` of CPU time. Virtual machines and some boards
/// have a counter that opens, and then does not count or does not interrupt, so it is tried out.
pub fn trigger(interval_ns: u64) -> Option<Trigger> {
    // A cycle is not the same time on each kind of core.
    if Pmus::of_machine().cores().count() > 1 {
        return None;
    }
    let (kind, config) = (abi::TYPE_HARDWARE, abi::HARDWARE_CYCLES);
    let attr = Attr {
        kind,
        config,
        period: TRIAL_PERIOD,
        sample_type: field::IP,
        flags: flag::EXCLUDE_KERNEL,
        ..Attr::default()
    };
    let event = Event::open(&attr, Some(0), None).ok()?;
    let mut ring = Ring::map(&event, rustix::param::page_size()).ok()?;
    let start_ns = own_cpu_ns();
    while own_cpu_ns() - start_ns < TRIAL_NS {
        (0..20_000).for_each(|step| _ = std::hint::black_box(step));
    }
    let ([cycles, ..], spent_ns) = (event.read(), own_cpu_ns() - start_ns);
    let mut interrupts = 0;
    ring.mark();
    ring.drain(|_| interrupts += 1);
    let period = (cycles as f64 / spent_ns as f64 * interval_ns as f64) as u64;
    (interrupts > 0 && period > 0).then_some(Trigger { kind, config, period })
}
