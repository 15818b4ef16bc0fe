//! `report hw-events`.

use std::io;

use super::columns::key_columns;
use super::table::{Cell, Table};
use super::{Format, Output};
use crate::query::{Cost, Group, Key, Metric, Selection};

/// An event that counts, in a group or in the whole run.
struct EventRow<'a> {
    group: Option<Group>,
    name: &'a str,
    /// The kernel's own count for the whole run, else the samples' estimate.
    count: u64,
    samples: u64,
    period: u64,
}

/// The counted events: first overall, where the keys are empty, and then by `keys`.
pub fn hw_events(selection: &Selection, keys: &[Key], limit: usize, output: &mut Output) -> io::Result<()> {
    let profile = selection.profile();
    let unfiltered = selection.query().filters.is_empty() && selection.query().time.is_none();
    let (mut overall, mut grouped) = (Vec::new(), Vec::new());
    for (index, event) in (0..).zip(&profile.meta().events) {
        let Some(period) = event.count_period else { continue };
        let samples = selection.with_metric(Metric::Event(index));
        let row = |group, cost: Cost| {
            let count = (cost.amount / event.interval.max(1)).saturating_mul(period);
            EventRow { group, name: &event.name, count, samples: cost.samples, period }
        };
        let estimate = row(None, samples.sampled());
        overall.push(EventRow { count: event.count.filter(|_| unfiltered).unwrap_or(estimate.count), ..estimate });
        let groups = samples.own_groups(keys).into_iter().take(limit);
        grouped.extend(groups.map(|group| row(Some(group), group.own)));
    }
    if overall.is_empty() && output.format == Format::Text {
        return output.paragraph(
            "",
            "Event counts are not available: this result sampled a clock only. Collect with --event NAME; `prof doctor` \
             says whether the target has hardware counters.",
        );
    }
    let format = output.format;
    let table = |keys: &[Key]| {
        let mut table = Table::new(format);
        table
            .column("event", "Event", |row: &EventRow| Cell::text(row.name.to_owned()))
            .column("count", "Count", |row| Cell::Integer(row.count))
            .column("samples", "Samples", |row| Cell::Integer(row.samples))
            .column("events_per_sample", "Events a sample", |row| Cell::Integer(row.period));
        key_columns(&mut table, profile, keys, |row| row.group.map(|group| group.id));
        table
    };
    if format == Format::Text {
        table(&[]).write(&overall, output)?;
        writeln!(output.out)?;
    } else {
        grouped.splice(..0, overall);
    }
    table(keys).write(&grouped, output)
}
