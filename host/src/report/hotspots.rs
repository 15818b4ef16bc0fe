//! `report hotspots`: flat groups. After `-a threading`, their waits stand beside their CPU time.

use std::cmp::Reverse;
use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Output;
use super::columns::{cost_columns, key_columns};
use super::table::{Cell, Table};
use crate::query::{Cost, Group, GroupId, Key, Metric, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Order {
    /// The time in a row's own code
    #[value(name = "self")]
    Own,
    /// That with all that it calls
    Total,
    /// The time that its own code waited, after -a threading
    Wait,
}

pub fn hotspots(
    selection: &Selection,
    keys: &[Key],
    order: Option<Order>,
    limit: usize,
    output: &mut Output,
) -> io::Result<()> {
    let profile = selection.profile();
    let with_waits = selection.query().metric == Metric::CpuTime && Metric::Wait.is_measured(profile);
    let waits = if with_waits { selection.with_metric(Metric::Wait).groups(keys) } else { Vec::new() };
    let by_id: FxHashMap<GroupId, (Cost, Cost)> = waits.iter().map(|it| (it.id, (it.own, it.total))).collect();
    let wait_of = |row: &Group| by_id.get(&row.id).copied().unwrap_or_default();

    let has_callers = keys.iter().any(|key| key.is_code());
    let mut table = Table::new(output.format);
    cost_columns(&mut table, selection, has_callers, |group: &Group| (group.own, group.total));
    if with_waits {
        let total_title = if has_callers { "Total wait" } else { "" };
        table.column("self_wait_s", "Wait (s)", |row| Cell::amount(wait_of(row).0.amount, true));
        table.column("total_wait_s", total_title, |row| Cell::amount(wait_of(row).1.amount, true));
    }
    table.column("", if has_callers { "" } else { "Samples" }, |row| Cell::Integer(row.own.samples));
    key_columns(&mut table, profile, keys, |group| Some(group.id));

    if !with_waits && order != Some(Order::Total) {
        let (rows, rest) = selection.first_groups(keys, limit);
        return table.write_first(&rows, rest, output);
    }
    let mut rows = selection.groups(keys);
    let ran: FxHashSet<GroupId> = rows.iter().map(|row| row.id).filter(|id| by_id.contains_key(id)).collect();
    let only_waited = waits.iter().map(|group| group.id).filter(|id| !ran.contains(id));
    rows.extend(only_waited.map(|id| Group { id, own: Cost::default(), total: Cost::default() }));
    rows.sort_by_cached_key(|row| {
        Reverse(match order {
            None => row.own.amount.saturating_add(wait_of(row).0.amount),
            Some(Order::Own) => row.own.amount,
            Some(Order::Total) => row.total.amount,
            Some(Order::Wait) => wait_of(row).0.amount,
        })
    });
    table.write_limited(&rows, limit, output)
}
