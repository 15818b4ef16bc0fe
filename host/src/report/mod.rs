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

pub use analysis::sections;
pub use annotate::{assembly, source};
pub use diff::diff;
pub use events::hw_events;
pub use hotspots::{Order, hotspots};
pub use output::{Format, Output};
pub use summary::{TOP_FUNCTIONS, figures, findings, setting, summary};
pub use symbols::symbols;
pub use trees::{callstacks, top_down};

use crate::profile::Profile;
use crate::query::{Query, Selection};
use crate::summary::Summary;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn unavailable(reason: &str) -> String {
    format!("not available ({reason})")
}

/// The summary that ends a collection, a finalization or an import.
pub fn brief_summary(profile: &Profile) -> Summary {
    Summary::new(&Selection::new(profile, Query::default()), TOP_FUNCTIONS)
}
