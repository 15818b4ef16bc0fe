//! The columns that several reports have.

use super::table::{Cell, Table};
use crate::profile::Profile;
use crate::query::{Cost, GroupId, Key, Selection, Value, share};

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
