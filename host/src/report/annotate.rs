//! `report source` and `report asm`.

use std::io;
use std::path::Path;

use super::columns::cost_columns;
use super::table::{Cell, Table};
use super::{Format, Output};
use crate::query::annotate::{Assembly, InstructionRow, LineRow, Listing};
use crate::query::{Field, Selection, Value, name};

fn text_or_unknown(text: &Option<String>) -> Value<'_> {
    text.as_deref().map_or(Value::Unknown, Value::Text)
}

pub fn source(
    selection: &Selection,
    functions: &[u32],
    listings: &[Listing],
    limit: usize,
    output: &mut Output,
) -> io::Result<()> {
    let is_text = output.format == Format::Text;
    if is_text && let [first, others @ ..] = functions {
        let columns = selection.profile().columns();
        let first = &columns.functions[*first as usize];
        let mut title = title(columns.str(first.name), columns.str(first.module), output);
        if !others.is_empty() {
            title += &format!(", and {} of that name", crate::ui::count(others.len() as u64, "more function"));
        }
        heading(&title, None, output)?;
    }
    let mut table = Table::<(&Listing, &LineRow)>::new(output.format);
    cost_columns(&mut table, selection, true, |(_, line)| (line.own, line.total));
    if is_text {
        table.blank_where(|(_, line)| line.total.is_empty());
    } else {
        table.key(Field::File, |(listing, _)| text_or_unknown(&listing.file));
    }
    let code = move |text: &String| Cell::text(if is_text { text.replace('\t', "    ") } else { text.clone() });
    table
        .key(Field::Line, |(_, line)| line.line.map_or(Value::Unknown, Value::Number))
        .column("source", "Source", move |(_, line)| line.text.as_ref().map_or(Cell::Empty, code))
        .column("source_status", "", |(listing, _)| Cell::text(listing.authenticity.name()));
    let heading = |listing: &Listing, output: &mut Output| {
        let path = listing.found_at.as_deref().or(listing.file.as_deref());
        heading(path.unwrap_or("[no line information]"), listing.warning, output)
    };
    sections(&table, listings, |listing| &listing.lines, heading, limit, output)
}

pub fn assembly(selection: &Selection, runs: &[Assembly], limit: usize, output: &mut Output) -> io::Result<()> {
    let mut table = Table::<(&Assembly, &InstructionRow)>::new(output.format);
    cost_columns(&mut table, selection, true, |(_, row)| (row.own, row.total));
    if output.format == Format::Text {
        table.blank_where(|(_, row)| row.total.is_empty());
    } else {
        table
            .key(Field::Function, |(run, _)| Value::Text(&run.function))
            .key(Field::Module, |(run, _)| Value::Text(&run.module))
            .key(Field::File, |(_, row)| text_or_unknown(&row.file))
            .key(Field::Line, |(_, row)| row.line.map_or(Value::Unknown, Value::Number));
    }
    table
        .column("address", "Address", |(_, row)| Cell::Figure(format!("{:#x}", row.address)))
        .column("instruction", "Instruction", |(_, row)| row.text.as_ref().map_or(Cell::Empty, Cell::text))
        .column("", "Line", |(_, row)| match (row.file.as_ref().and_then(|it| Path::new(it).file_name()), row.line) {
            (Some(file), Some(line)) => Cell::text(format!("{}:{line}", file.display())),
            _ => Cell::Empty,
        });
    let heading =
        |run: &Assembly, output: &mut Output| heading(&title(&run.function, &run.module, output), run.problem, output);
    sections(&table, runs, |run| &run.instructions, heading, limit, output)
}

fn title(function: &str, module: &str, output: &Output) -> String {
    format!("{} in {module}", name::shorten(function, output.width.saturating_sub(module.len() + 4).max(20)))
}

fn heading(title: &str, warning: Option<&str>, output: &mut Output) -> io::Result<()> {
    output.paragraph("", &crate::ui::printable_name(title))?;
    warning.map_or(Ok(()), |warning| output.paragraph("Warning: ", warning))
}

/// Text has a heading and a table for each section. CSV and JSON have one table for all.
fn sections<'a, S, R: 'a>(
    table: &Table<(&'a S, &'a R)>,
    sections: &'a [S],
    rows_of: impl Fn(&'a S) -> &'a Vec<R>,
    heading: impl Fn(&S, &mut Output) -> io::Result<()>,
    limit: usize,
    output: &mut Output,
) -> io::Result<()> {
    let rows = |section: &'a S| rows_of(section).iter().map(move |row| (section, row));
    if output.format != Format::Text {
        return table.write_limited(&sections.iter().flat_map(rows).collect::<Vec<_>>(), limit, output);
    }
    for (index, section) in sections.iter().enumerate() {
        if index > 0 {
            writeln!(output.out)?;
        }
        heading(section, output)?;
        table.write_limited(&rows(section).collect::<Vec<_>>(), limit, output)?;
    }
    Ok(())
}
