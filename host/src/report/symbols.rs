//! `report symbols`, and the short table of missing symbols.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::table::{Cell, Table};
use super::{Format, Output};
use crate::findings::lacking_symbols;
use crate::locate::Rejected;
use crate::profile::{ModuleInfo, Profile};
use crate::query::share;
use crate::symbolize::{ModuleStatus, Status};
use crate::ui;

const MAX_MISSING_ROWS: usize = 6;
const MAX_NAME_WIDTH: usize = 28;

/// Writes nothing where nothing is missing.
pub(super) fn write_missing(profile: &Profile, output: &mut Output) -> io::Result<()> {
    let missing = lacking_symbols(profile.meta());
    let (shown, hidden) = missing.split_at(missing.len().min(MAX_MISSING_ROWS));
    let names: Vec<String> = shown.iter().map(|(row, _)| ui::printable_name(&row.module.name()).into_owned()).collect();
    let Some(widest) = names.iter().map(|name| console::measure_text_width(name)).max() else { return Ok(()) };
    let width = widest.clamp("Module".len(), MAX_NAME_WIDTH);
    writeln!(output.out, "\nMissing symbols\nSamples  {:width$}  Cause and remedy", "Module")?;
    for ((row, share), name) in shown.iter().zip(&names) {
        let name = console::pad_str(name, width, console::Alignment::Left, Some("…"));
        let lead = format!("{:6.1}%  {name}  ", 100.0 * share);
        let advice = [&row.status.cause, &row.status.remedy].map(|text| text.as_deref().unwrap_or_default()).join("; ");
        output.paragraph(&lead, &ui::printable_name(&advice))?;
    }
    let more = if hidden.is_empty() { String::new() } else { format!("{} more, and ", hidden.len()) };
    let folder = ui::shell_word(profile.result_path());
    output.paragraph("", &format!("For {more}every place searched: prof report symbols -r {folder}"))
}

/// `report symbols`.
pub fn symbols(profile: &Profile, limit: usize, output: &mut Output) -> io::Result<()> {
    let (mut rows, total) = (Vec::from_iter(&profile.meta().modules), profile.run().weight());
    rows.sort_by_key(|row| (Reverse(row.self_weight), &row.module.path));
    rows.truncate(limit);
    if output.format == Format::Json {
        output.json(&rows.into_iter().map(JsonRow::from).collect::<Vec<_>>())?;
        return writeln!(output.out);
    }
    let optional = |text: Option<String>| text.map_or(Cell::Empty, Cell::text);
    let mut table = Table::new(output.format);
    table
        .column("", "Self %", move |row: &&ModuleInfo| Cell::Share(share(row.self_weight, total)))
        .column("", "Unnamed %", move |row| Cell::Share(share(row.unnamed_weight, total)))
        .column("", "Status", |row| Cell::text(row.status.status.name()))
        .column("module", "Module", |&row| Cell::text(row.module.name()))
        .column("path", "", |&row| Cell::text(row.module.path.lossy()))
        .column("build_id", "Build ID", move |row| optional(row.build_id()))
        .column("status", "", |row| Cell::text(row.status.status.name()))
        .column("self_samples", "", |row| Cell::Integer(row.self_weight))
        .column("unnamed_samples", "", |row| Cell::Integer(row.unnamed_weight))
        .column("affected_samples", "", |row| Cell::Integer(row.affected_weight))
        .column("cause", "", move |row| optional(row.status.cause.clone()))
        .column("remedy", "", move |row| optional(row.status.remedy.clone()))
        .column("used", "", |row| Cell::text(row.status.used.join("; ")))
        .column("rejected", "", |row| Cell::text(rejections(&row.status).join("; ")))
        .column("searched", "", |row| Cell::text(row.status.searched.join("; ")));
    table.write(&rows, output)?;
    if output.format == Format::Text {
        rows.iter().try_for_each(|row| write_detail(row, output))?;
    }
    Ok(())
}

fn rejections(status: &ModuleStatus) -> Vec<String> {
    status.rejected.iter().map(|file| format!("{} {}", file.path, file.reason)).collect()
}

fn write_detail(row: &ModuleInfo, output: &mut Output) -> io::Result<()> {
    let status = &row.status;
    writeln!(output.out, "\n{}: {}", ui::printable_name(&row.module.path.lossy()), status.status.name())?;
    // Where nothing is missing, the way there is of no interest.
    let searched = if status.cause.is_some() { &status.searched[..] } else { &[] };
    for (label, lines) in [
        ("Cause:", status.cause.as_slice()),
        ("Remedy:", status.remedy.as_slice()),
        ("Used:", &status.used),
        ("Rejected:", &rejections(status)),
        ("Searched:", searched),
    ] {
        for (index, line) in lines.iter().enumerate() {
            output.paragraph(&format!("  {:10}", if index == 0 { label } else { "" }), &ui::printable_name(line))?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct JsonRow<'a> {
    module: Cow<'a, str>,
    path: Cow<'a, str>,
    build_id: Option<String>,
    status: Status,
    self_samples: u64,
    unnamed_samples: u64,
    affected_samples: u64,
    cause: Option<&'a str>,
    remedy: Option<&'a str>,
    used: &'a [String],
    rejected: &'a [Rejected],
    searched: &'a [String],
}

impl<'a> From<&'a ModuleInfo> for JsonRow<'a> {
    fn from(row: &'a ModuleInfo) -> Self {
        JsonRow {
            module: row.module.name(),
            path: row.module.path.lossy(),
            build_id: row.build_id(),
            status: row.status.status,
            self_samples: row.self_weight,
            unnamed_samples: row.unnamed_weight,
            affected_samples: row.affected_weight,
            cause: row.status.cause.as_deref(),
            remedy: row.status.remedy.as_deref(),
            used: &row.status.used,
            rejected: &row.status.rejected,
            searched: &row.status.searched,
        }
    }
}
