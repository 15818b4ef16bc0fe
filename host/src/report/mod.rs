//! Reports for the terminal, spreadsheets and scripts. Each turns a query's answer into a [`Table`](table::Table).

mod analysis;
mod annotate;
mod columns;
mod diff;
mod events;
mod hotspots;
mod output;
mod summary;
mod symbols;
mod table;
mod trees;

use std::io::Write;

use anyhow::Result;

pub use analysis::sections;
pub use annotate::{assembly, source};
pub use diff::diff;
pub use events::hw_events;
pub use hotspots::hotspots;
pub use output::{Format, Output};
pub use summary::{TOP_FUNCTIONS, figures, setting, summary};
pub use symbols::symbols;
pub use trees::{callstacks, top_down};

use crate::profile::{Profile, Run};
use crate::query::{Query, Selection};
use crate::summary::Summary;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn unavailable(reason: &str) -> String {
    format!("not available ({reason})")
}

/// The text summary, as wide as the terminal on stderr.
pub fn write_summary(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let brief = Summary::new(&Selection::new(profile, Query::default()), TOP_FUNCTIONS);
    summary(&brief, Some(profile), &mut Output::text(out, Some(console::Term::stderr())))
}

/// As much of the summary as needs no symbols.
pub fn write_unfinalized_summary(run: &Run, out: &mut dyn Write) -> Result<()> {
    summary(&Summary::of_run(run), None, &mut Output::text(out, Some(console::Term::stderr())))
}
