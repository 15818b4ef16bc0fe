//! Samples for which a ring had no room.

use prof_protocol::Finding;

use super::abi::Event;
use super::events::Events;
use super::plan::Plan;

/// 0 before Linux 6.0.
pub fn of(events: &[Event]) -> u64 {
    events.iter().map(|event| event.read()[3]).sum()
}

/// Tells of the losses of the events after the first, if they are above one in a hundred.
pub fn further(plan: &Plan, events: &Events, dropped: u64) -> Option<Finding> {
    let (mut lost, mut all) = (dropped, 0);
    for (source, events) in plan.further_sources().iter().zip(&events.further) {
        lost += of(events);
        all += events.iter().map(|event| event.read()[0] / source.period).sum::<u64>();
    }
    let (what, remedy) = match plan.sources.is_empty() {
        true => ("context switches", "Their waits count, but under [truncated]"),
        false => {
            ("samples of --event", "Whole counts are right, but those by function are low; use --event NAME:period=N")
        }
    };
    let message = format!("{lost} of {all} {what} came faster than the agent could take their stacks. {remedy}.");
    (lost > all / 100).then(|| Finding::new("lost-events", message))
}
