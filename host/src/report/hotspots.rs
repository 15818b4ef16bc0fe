//! `report hotspots` and `report hw-events`: flat groups, with one or more metrics side by side.

use std::io;

use rustc_hash::FxHashMap;

use super::table::{Cell, Table};
use super::{Format, Output};
use crate::profile::Profile;
use crate::query::{Cost, Group, GroupId, Key, Metric, Selection, Value, share};

/// The groups of the first selection, then those that only the others have.
struct Joined {
    rows: Vec<Group>,
    others: Vec<FxHashMap<GroupId, Group>>,
}

impl Joined {
    fn new(first: &Selection, others: &[Metric], keys: &[Key]) -> Self {
        let mut rows = first.groups(keys);
        let others: Vec<_> = others.iter().map(|&metric| first.with_metric(metric).groups(keys)).collect();
        if !others.is_empty() {
            let mut seen: rustc_hash::FxHashSet<_> = rows.iter().map(|group| group.id).collect();
            let unseen = others.iter().flatten().filter(|group| seen.insert(group.id));
            rows.extend(unseen.map(|group| Group { id: group.id, own: Cost::default(), total: Cost::default() }));
        }
        let by_id = |groups: Vec<Group>| groups.into_iter().map(|group| (group.id, group)).collect();
        Joined { rows, others: others.into_iter().map(by_id).collect() }
    }

    fn other(&self, index: usize, row: &Group) -> (Cost, Cost) {
        self.others[index].get(&row.id).map(|group| (group.own, group.total)).unwrap_or_default()
    }
}

pub fn hotspots(selection: &Selection, keys: &[Key], limit: usize, output: &mut Output) -> io::Result<()> {
    let profile = selection.profile();
    let with_waits = selection.query().metric == Metric::CpuTime && Metric::Wait.is_measured(profile);
    let mut joined = Joined::new(selection, if with_waits { &[Metric::Wait] } else { &[] }, keys);
    if with_waits {
        let mut rows = std::mem::take(&mut joined.rows);
        rows.sort_by_cached_key(|row| std::cmp::Reverse(row.own.amount.saturating_add(joined.other(0, row).0.amount)));
        joined.rows = rows;
    }
    let joined = &joined;
    let has_callers = keys.iter().any(|key| key.is_code());
    let mut table = Table::new(output.format);
    cost_columns(&mut table, selection, has_callers, |group: &Group| (group.own, group.total));
    if with_waits {
        let total_title = if has_callers { "Total wait" } else { "" };
        table.column("self_wait_s", "Wait (s)", |row| Cell::amount(joined.other(0, row).0.amount, true));
        table.column("total_wait_s", total_title, |row| Cell::amount(joined.other(0, row).1.amount, true));
    }
    table.column("", if has_callers { "" } else { "Samples" }, |row| Cell::Integer(row.own.samples));
    key_columns(&mut table, profile, keys, |group| Some(group.id));
    write_limited(&table, &joined.rows, limit, output)
}

/// Self and total: as amounts, as shares of the whole, and in samples.
pub(super) fn cost_columns<'a, R>(
    table: &mut Table<'a, R>,
    selection: &Selection,
    text_shows_total: bool,
    costs: impl Fn(&R) -> (Cost, Cost) + Copy + 'a,
) {
    let (is_time, whole) = (selection.query().metric.is_time(selection.profile()), selection.whole());
    let [own, total, own_title, total_title] = match is_time {
        true => ["self_s", "total_s", "Self (s)", "Total (s)"],
        false => ["self_count", "total_count", "Self", "Total"],
    };
    let [total_title, total_share] = if text_shows_total { [total_title, "Total %"] } else { ["", ""] };
    table
        .column(own, own_title, move |row| Cell::amount(costs(row).0.amount, is_time))
        .column("", "Self %", move |row| Cell::Share(share(costs(row).0.amount, whole)))
        .column(total, total_title, move |row| Cell::amount(costs(row).1.amount, is_time))
        .column("", total_share, move |row| Cell::Share(share(costs(row).1.amount, whole)))
        .column("self_samples", "", move |row| Cell::Integer(costs(row).0.samples))
        .column("total_samples", "", move |row| Cell::Integer(costs(row).1.samples));
}

/// The fields of `keys`. A row without a group has them empty.
pub(super) fn key_columns<'a, R>(
    table: &mut Table<'a, R>,
    profile: &'a Profile,
    keys: &[Key],
    group: impl Fn(&R) -> Option<GroupId> + Copy + 'a,
) {
    let (columns, run) = (profile.columns(), profile.run());
    for field in Key::fields(keys) {
        table.key(field, move |row| group(row).map_or(Value::Unknown, |id| field.value(&columns, run, id)));
    }
}

pub(super) fn write_limited<R>(table: &Table<R>, rows: &[R], limit: usize, output: &mut Output) -> io::Result<()> {
    let (shown, rest) = rows.split_at(limit.min(rows.len()));
    table.write(shown, output)?;
    if output.format == Format::Text && !rest.is_empty() {
        writeln!(output.out, "({} more; --limit 0 shows all)", rest.len())?;
    }
    Ok(())
}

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
        let groups = samples.groups(keys).into_iter().filter(|group| group.own.samples > 0).take(limit);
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
