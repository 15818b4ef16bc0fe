//! `report top-down` and `report callstacks`.

use std::io;

use super::columns::{SELF, TOTAL, amount_columns, cost_columns};
use super::table::{Cell, Table};
use super::{Format, Output};
use crate::profile::{Columns, NONE};
use crate::query::{Cost, Direction, Field, Pruning, Selection, TreeRow, UNSAMPLED, Value};

struct Row {
    tree: TreeRow,
    /// The lines that text draws before the name.
    guide: String,
}

/// From each process down to the sampled functions, without rows below `min_share` of the whole.
pub fn top_down(selection: &Selection, min_share: f64, limit: usize, output: &mut Output) -> io::Result<()> {
    let mut rows = selection.tree(Direction::TopDown, &[], pruning(selection, min_share));
    let unsampled = Cost { amount: selection.unsampled_ns(), samples: 0 };
    if !unsampled.is_empty() {
        let place = rows.iter().position(|row| row.depth == 0 && row.total.amount < unsampled.amount);
        let row = TreeRow { depth: 0, function: NONE, own: unsampled, total: unsampled, inlined: false };
        rows.insert(place.unwrap_or(rows.len()), row);
    }
    let mut table = Table::new(output.format);
    cost_columns(&mut table, selection, true, |row: &Row| (row.tree.own, row.tree.total));
    name_columns(&mut table, selection.profile().columns(), output.format);
    table.write_limited(&with_guides(rows, output), limit, output)
}

/// The `limit` hottest functions, each with the callers that account for at least `min_share` of the whole. Their
/// self time is split among those callers, or where some functions are `chosen`, the total time of these.
pub fn callstacks(
    selection: &Selection,
    chosen: Option<&[u32]>,
    min_share: f64,
    limit: usize,
    output: &mut Output,
) -> io::Result<()> {
    let pruning = Pruning { first_level_rows: limit, ..pruning(selection, min_share) };
    let (rows, headings) = match chosen {
        Some(functions) => (selection.callers(functions, pruning), &TOTAL),
        None => (selection.tree(Direction::BottomUp, &[], pruning), &SELF),
    };
    let mut table = Table::new(output.format);
    amount_columns(&mut table, selection, headings, |row: &Row| row.tree.total);
    table.column(headings.samples, "", |row| Cell::Integer(row.tree.total.samples));
    name_columns(&mut table, selection.profile().columns(), output.format);
    table.write(&with_guides(rows, output), output)
}

fn pruning(selection: &Selection, min_share: f64) -> Pruning {
    Pruning { min_amount: selection.amount_of(min_share), ..Pruning::NONE }
}

fn name_columns<'a>(table: &mut Table<'a, Row>, columns: Columns<'a>, format: Format) {
    let function = move |row: &Row| columns.functions.get(row.tree.function as usize);
    let name = move |row: &Row| function(row).map_or(UNSAMPLED, |function| columns.str(function.name));
    if format == Format::Text {
        let note = |row: &Row| if row.tree.inlined { " (inlined)" } else { "" };
        table.column("", "Function", move |row| Cell::Function(row.guide.clone(), name(row), note(row)));
    } else {
        table.key(Field::Function, move |row| Value::Text(name(row)));
    }
    let module = move |row: &Row| function(row).filter(|it| it.is_code()).map(|it| columns.str(it.module));
    table
        .key(Field::Module, move |row| module(row).map_or(Value::Unknown, Value::Text))
        .column("depth", "", |row| Cell::Integer(row.tree.depth as u64))
        .column("inlined", "", |row| Cell::Flag(row.tree.inlined));
}

/// An only child stands right below its parent, so that deep stacks indent only where they branch.
fn with_guides(rows: Vec<TreeRow>, output: &Output) -> Vec<Row> {
    if output.format != Format::Text {
        return rows.into_iter().map(|tree| Row { tree, guide: String::new() }).collect();
    }
    let mut has_later_sibling = vec![false; rows.len()];
    let mut seen_at_depth: Vec<bool> = Vec::new();
    for (index, row) in rows.iter().enumerate().rev() {
        seen_at_depth.resize(row.depth + 1, false);
        has_later_sibling[index] = std::mem::replace(&mut seen_at_depth[row.depth], true);
    }
    let max_levels = output.width / 8;
    // By depth: what a row of that depth adds to the guides of those below it.
    let mut levels: Vec<Option<&str>> = Vec::new();
    let guide = |(tree, later): (TreeRow, bool)| {
        let is_first = levels.len() <= tree.depth;
        levels.truncate(tree.depth);
        let (own, below) = match (tree.depth, is_first, later) {
            (0, ..) | (2.., true, false) => (None, None),
            (_, _, true) => (Some("├ "), Some("│ ")),
            (_, _, false) => (Some("└ "), Some("  ")),
        };
        let mut parts: Vec<&str> = levels.iter().flatten().copied().chain(own).collect();
        if let Some(excess @ 1..) = parts.len().checked_sub(max_levels) {
            parts.splice(..=excess, ["… "]);
        }
        levels.push(below);
        Row { tree, guide: parts.concat() }
    };
    rows.into_iter().zip(has_later_sibling).map(guide).collect()
}
