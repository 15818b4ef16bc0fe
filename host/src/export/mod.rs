//! A selection in other tools' formats. Each holds the samples alone: unsampled time has no stack.

mod folded;

use std::io::Write;

use anyhow::Result;

use crate::query::{Pruning, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A line for each stack, for flame graph tools and speedscope
    Folded,
}

pub fn write(selection: &Selection, format: Format, out: &mut dyn Write) -> Result<()> {
    match format {
        Format::Folded => Ok(folded::write(selection, Pruning::NONE, out)?),
    }
}
