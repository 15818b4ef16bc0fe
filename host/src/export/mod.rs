//! A selection in other tools' formats. Each holds the samples alone: unsampled time has no stack.

mod firefox;
mod flamegraph;
mod folded;
mod pprof;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::query::{Pruning, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A line for each stack, for flame graph tools and speedscope
    Folded,
    /// An interactive SVG
    Flamegraph,
    /// A gzipped protocol buffer, for `go tool pprof`
    Pprof,
    /// JSON for the Firefox Profiler
    Firefox,
}

impl Format {
    pub fn of_file(path: &Path) -> Option<Self> {
        let endings = [
            (".folded", Format::Folded),
            (".svg", Format::Flamegraph),
            (".pb.gz", Format::Pprof),
            (".pprof", Format::Pprof),
            (".json", Format::Firefox),
        ];
        endings.into_iter().find(|(ending, _)| path.to_string_lossy().ends_with(ending)).map(|(_, format)| format)
    }
}

pub fn write(selection: &Selection, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Folded => folded::write(selection, Pruning::NONE, folded::frame, out)?,
        Format::Flamegraph => flamegraph::write(selection, out)?,
        Format::Pprof => pprof::write(selection, out)?,
        Format::Firefox => firefox::write(selection, out)?,
    }
    Ok(())
}

/// The sampling intervals in `amount`. What was sampled at all weighs at least one.
fn weight(amount: u64, interval: u64) -> u64 {
    (amount.saturating_add(interval / 2) / interval).max(1)
}
