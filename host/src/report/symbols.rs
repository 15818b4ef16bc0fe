//! `report symbols`, and the short table of missing symbols.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io;
use std::path::Path;

use prof_protocol::{Finding, Identity, Module, ModuleKind};
use serde::Serialize;

use super::table::{Cell, Table};
use super::{Format, Output};
use crate::locate::Rejected;
use crate::symbolize::{ModuleStatus, Status};
use crate::ui;

/// A module with a smaller share of the samples is not worth the user's attention.
const MIN_SHARE: f64 = 0.01;
/// Nor is one with fewer samples, as every very short run has them.
const MIN_SAMPLES: u64 = 3;
const MAX_MISSING_ROWS: usize = 6;
const MAX_NAME_WIDTH: usize = 28;

pub struct ModuleRow<'a> {
    pub module: &'a Module,
    pub status: &'a ModuleStatus,
    pub self_samples: u64,
    /// Those of `self_samples` whose function has no name.
    pub unnamed_samples: u64,
    /// Samples with a nameless function of this module anywhere in their stack.
    pub affected_samples: u64,
}

impl ModuleRow<'_> {
    /// The samples that better symbols would tell more about. Callers do not count: one nameless
    /// start-up function in libc is in every stack, and harms nobody.
    fn cost(&self) -> u64 {
        let is_stripped = self.status.status == Status::Exports && self.module.kind != ModuleKind::Vdso;
        if is_stripped { self.self_samples } else { self.unnamed_samples }
    }

    fn build_id(&self) -> Option<String> {
        self.module.identity.as_ref().filter(|id| matches!(id, Identity::BuildId(_))).map(Identity::to_string)
    }
}

fn share(samples: u64, total: u64) -> f64 {
    samples as f64 / total.max(1) as f64
}

/// The costliest first.
fn missing<'r, 'a>(rows: &'r [ModuleRow<'a>], total: u64) -> Vec<&'r ModuleRow<'a>> {
    let matters = |row: &&ModuleRow| row.cost() >= MIN_SAMPLES && share(row.cost(), total) >= MIN_SHARE;
    let mut missing: Vec<_> = rows.iter().filter(|row| row.status.remedy.is_some()).filter(matters).collect();
    missing.sort_by_key(|row| Reverse(row.cost()));
    missing
}

pub fn finding(rows: &[ModuleRow], total: u64) -> Option<Finding> {
    let missing = missing(rows, total);
    let worst = missing.first()?;
    let others = match missing.len() {
        1 => String::new(),
        2 => " and 1 other module".to_owned(),
        count => format!(" and {} other modules", count - 1),
    };
    let percent = 100.0 * share(missing.iter().map(|row| row.cost()).sum(), total);
    let (name, cause) = (worst.module.name(), worst.status.cause.as_deref()?);
    let message = format!(
        "Symbols are missing for {percent:.0}% of the samples, in {name} ({cause}){others}; {}.",
        worst.status.remedy.as_deref()?
    );
    Some(Finding::new("missing-symbols", message))
}

/// Writes nothing where nothing is missing.
pub fn write_missing(rows: &[ModuleRow], total: u64, result: &Path, output: &mut Output) -> io::Result<()> {
    let missing = missing(rows, total);
    let (shown, hidden) = missing.split_at(missing.len().min(MAX_MISSING_ROWS));
    let names: Vec<String> = shown.iter().map(|row| ui::printable_name(&row.module.name()).into_owned()).collect();
    let Some(widest) = names.iter().map(|name| console::measure_text_width(name)).max() else { return Ok(()) };
    let width = widest.clamp("Module".len(), MAX_NAME_WIDTH);
    writeln!(output.out, "\nMissing symbols\nSamples  {:width$}  Cause and remedy", "Module")?;
    for (row, name) in shown.iter().zip(&names) {
        let name = console::pad_str(name, width, console::Alignment::Left, Some("…"));
        let lead = format!("{:6.1}%  {name}  ", 100.0 * share(row.cost(), total));
        let advice = [&row.status.cause, &row.status.remedy].map(|text| text.as_deref().unwrap_or_default()).join("; ");
        output.paragraph(&lead, &ui::printable_name(&advice))?;
    }
    let more = if hidden.is_empty() { String::new() } else { format!("{} more, and ", hidden.len()) };
    output.paragraph("", &format!("For {more}every place searched: prof report symbols -r {}", ui::shell_word(result)))
}

/// `report symbols`.
pub fn write(mut rows: Vec<ModuleRow>, total: u64, limit: usize, output: &mut Output) -> io::Result<()> {
    rows.sort_by_key(|row| (Reverse(row.self_samples), &row.module.path));
    rows.truncate(limit);
    if output.format == Format::Json {
        output.json(&rows.iter().map(JsonRow::from).collect::<Vec<_>>())?;
        return writeln!(output.out);
    }
    let optional = |text: Option<String>| text.map_or(Cell::Empty, Cell::text);
    let mut table = Table::new(output.format);
    table
        .column("", "Self %", move |row: &&ModuleRow| Cell::Share(share(row.self_samples, total)))
        .column("", "Unnamed %", move |row| Cell::Share(share(row.unnamed_samples, total)))
        .column("", "Status", |row| Cell::text(row.status.status.name()))
        .column("module", "Module", |&row| Cell::text(row.module.name()))
        .column("path", "", |&row| Cell::text(row.module.path.lossy()))
        .column("build_id", "Build ID", move |row| optional(row.build_id()))
        .column("status", "", |row| Cell::text(row.status.status.name()))
        .column("self_samples", "", |row| Cell::Integer(row.self_samples))
        .column("unnamed_samples", "", |row| Cell::Integer(row.unnamed_samples))
        .column("affected_samples", "", |row| Cell::Integer(row.affected_samples))
        .column("cause", "", move |row| optional(row.status.cause.clone()))
        .column("remedy", "", move |row| optional(row.status.remedy.clone()))
        .column("used", "", |row| Cell::text(row.status.used.join("; ")))
        .column("rejected", "", |row| Cell::text(rejections(row.status).join("; ")))
        .column("searched", "", |row| Cell::text(row.status.searched.join("; ")));
    table.write(&rows.iter().collect::<Vec<_>>(), output)?;
    if output.format == Format::Text {
        rows.iter().try_for_each(|row| write_detail(row, output))?;
    }
    Ok(())
}

fn rejections(status: &ModuleStatus) -> Vec<String> {
    status.rejected.iter().map(|file| format!("{} {}", file.path, file.reason)).collect()
}

fn write_detail(row: &ModuleRow, output: &mut Output) -> io::Result<()> {
    let status = row.status;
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

impl<'a> From<&ModuleRow<'a>> for JsonRow<'a> {
    fn from(row: &ModuleRow<'a>) -> Self {
        JsonRow {
            module: row.module.name(),
            path: row.module.path.lossy(),
            build_id: row.build_id(),
            status: row.status.status,
            self_samples: row.self_samples,
            unnamed_samples: row.unnamed_samples,
            affected_samples: row.affected_samples,
            cause: row.status.cause.as_deref(),
            remedy: row.status.remedy.as_deref(),
            used: &row.status.used,
            rejected: &row.status.rejected,
            searched: &row.status.searched,
        }
    }
}
