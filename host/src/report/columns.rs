//! The columns that several reports have.

use super::table::{Cell, Table};
use crate::profile::Profile;
use crate::query::{Cost, GroupId, Key, Selection, Value, share};

/// What the columns of one cost are called. Pairs are the field and the title in text, which hides an untitled one.
pub(super) struct Headings {
    time: (&'static str, &'static str),
    count: (&'static str, &'static str),
    share: &'static str,
    pub samples: &'static str,
}

pub(super) const SELF: Headings =
    Headings { time: ("self_s", "Self (s)"), count: ("self_count", "Self"), share: "Self %", samples: "self_samples" };
pub(super) const TOTAL: Headings = Headings {
    time: ("total_s", "Total (s)"),
    count: ("total_count", "Total"),
    share: "Total %",
    samples: "total_samples",
};
const UNTITLED_TOTAL: Headings = Headings { time: (TOTAL.time.0, ""), count: (TOTAL.count.0, ""), share: "", ..TOTAL };

/// Self and total: as amounts, as shares of the whole, and in samples.
pub(super) fn cost_columns<'a, R>(
    table: &mut Table<'a, R>,
    selection: &Selection,
    text_shows_total: bool,
    costs: impl Fn(&R) -> (Cost, Cost) + Copy + 'a,
) {
    amount_columns(table, selection, &SELF, move |row| costs(row).0);
    amount_columns(table, selection, if text_shows_total { &TOTAL } else { &UNTITLED_TOTAL }, move |row| costs(row).1);
    table.column(SELF.samples, "", move |row| Cell::Integer(costs(row).0.samples));
    table.column(TOTAL.samples, "", move |row| Cell::Integer(costs(row).1.samples));
}

/// One cost, as an amount and as a share of the whole.
pub(super) fn amount_columns<'a, R>(
    table: &mut Table<'a, R>,
    selection: &Selection,
    headings: &Headings,
    cost: impl Fn(&R) -> Cost + Copy + 'a,
) {
    let (is_time, whole) = (selection.query().metric.is_time(selection.profile()), selection.whole());
    let (field, title) = if is_time { headings.time } else { headings.count };
    table.column(field, title, move |row| Cell::amount(cost(row).amount, is_time));
    table.column("", headings.share, move |row| Cell::Share(share(cost(row).amount, whole)));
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
