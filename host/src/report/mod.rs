//! Reports for the terminal, spreadsheets and scripts. Each turns a query's answer into a [`Table`](table::Table).

pub mod analysis;
mod annotate;
mod diff;
mod hotspots;
mod output;
mod summary;
pub mod symbols;
pub mod table;
mod trees;

use std::io::Write;

use anyhow::Result;

pub use annotate::{assembly, source};
pub use diff::diff;
pub use hotspots::{hotspots, hw_events};
pub use output::{Format, Output};
pub use summary::{TOP_FUNCTIONS, figures, setting, summary};
pub use trees::{callstacks, top_down};

use crate::finalize;
use crate::profile::Profile;
use crate::query::{Query, Selection, Summary};
use crate::result::ResultDir;

/// The text summary, as wide as the terminal on stderr.
pub fn write_summary(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let brief = Summary::new(&Selection::new(profile, Query::default()), TOP_FUNCTIONS);
    summary(&brief, Some(profile), &mut Output::text(out, Some(console::Term::stderr())))
}

/// As much of the summary as needs no symbols.
pub fn write_unfinalized_summary(result: &ResultDir, out: &mut dyn Write) -> Result<()> {
    summary(&Summary::of_run(&finalize::survey(result)?), None, &mut Output::text(out, Some(console::Term::stderr())))
}
