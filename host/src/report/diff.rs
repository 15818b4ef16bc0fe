//! `prof diff`.

use std::io;

use super::table::{Cell, Table};
use super::{Format, Output};
use crate::query::{Change, Field, Metric, Selection, seconds, share};

pub fn diff(
    sides: [&Selection; 2],
    fields: &[Field],
    changes: &[Change],
    limit: usize,
    output: &mut Output,
) -> io::Result<()> {
    let is_time = sides[0].query().metric.is_time(sides[0].profile());
    let [before, after] = sides.map(Selection::whole);
    let growth = move |row: &Change| row.growth() as f64 / if is_time { 1e9 } else { 1.0 };
    let share_growth = move |row: &Change| share(row.after.amount, after) - share(row.before.amount, before);
    let decimals = if is_time { 3 } else { 0 };
    if output.format == Format::Text {
        totals(sides, output)?;
    }
    let name = |stem: &str| format!("{stem}_{}", if is_time { "s" } else { "count" });
    let title = |stem: &str| format!("{stem}{}", if is_time { " (s)" } else { "" });
    let mut table = Table::new(output.format);
    table
        .column("", &title("Change"), move |row: &Change| Cell::Figure(format!("{:+.decimals$}", growth(row))))
        .column(&name("before"), &title("Before"), move |row| Cell::amount(row.before.amount, is_time))
        .column(&name("after"), &title("After"), move |row| Cell::amount(row.after.amount, is_time))
        .column(&name("change"), "", move |row| Cell::Number(growth(row)))
        .column("before_share", "", move |row| Cell::Share(share(row.before.amount, before)))
        .column("after_share", "Share", move |row| Cell::Share(share(row.after.amount, after)))
        .column("change_share", "", move |row| Cell::Share(share_growth(row)))
        .column("", "Points", move |row| Cell::Figure(format!("{:+.1}", 100.0 * share_growth(row))))
        .column("verdict", "Verdict", |row| {
            Cell::text(match (row.within_noise, row.growth() > 0) {
                (true, _) => "noise",
                (false, true) => "slower",
                (false, false) => "faster",
            })
        });
    for (index, &field) in fields.iter().enumerate() {
        table.key(field, move |row| row.values[index]);
    }
    table.write_limited(changes, limit, output)
}

fn totals(sides: [&Selection; 2], output: &mut Output) -> io::Result<()> {
    let [from, to] = sides.map(|side| side.profile().result_path().display());
    let compare = |[before, after]: [u64; 2], is_time: bool| {
        let (unit, decimals, figure): (_, _, fn(u64) -> f64) =
            if is_time { (" s", 3, seconds) } else { ("", 0, |count| count as f64) };
        let relative =
            if before > 0 { format!(", {:+.1}%", 100.0 * (share(after, before) - 1.0)) } else { String::new() };
        let (before, after) = (figure(before), figure(after));
        let change = format!("{:+.decimals$}{unit}{relative}", after - before);
        format!("{before:.decimals$}{unit} in {from}, {after:.decimals$}{unit} in {to} ({change})")
    };
    let metric = sides[0].query().metric;
    output.paragraph("Total: ", &compare(sides.map(Selection::whole), metric.is_time(sides[0].profile())))?;
    if metric == Metric::CpuTime && sides.iter().all(|side| Metric::Wait.is_measured(side.profile())) {
        let waits = sides.map(|side| side.with_metric(Metric::Wait).whole());
        output.paragraph("Waits: ", &format!("{}; --metric wait shows where", compare(waits, true)))?;
    }
    if let [Some(before), Some(after)] = sides.map(|side| side.profile().run().elapsed_ns()) {
        output.paragraph("Elapsed: ", &compare([before, after], true))?;
    }
    writeln!(output.out)
}
