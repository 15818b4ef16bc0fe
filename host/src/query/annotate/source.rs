//! Cost by source line, with the lines' text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::{Authenticity, SourceFiles};
use crate::numbering::Numbering;
use crate::profile::{NONE, SourceFile};
use crate::query::search::membership;
use crate::query::walk::{Slots, Sums};
use crate::query::{Cost, Selection};

/// Lines shown around those with a cost.
const CONTEXT: u32 = 4;
/// Up to this many lines between two with a cost are shown too.
const MAX_GAP: u32 = 30;
const NO_LINES: &str = "Build with -g, if it is your code. `prof report symbols` says which file would give its lines.";
const GENERATED: &str = "This is generated code, whose map has no lines.";

/// The part of one file that holds a function.
#[derive(Debug, Serialize)]
pub struct Listing {
    /// As the compiler saw it. `None` for the code without line information.
    pub file: Option<String>,
    pub found_at: Option<String>,
    pub authenticity: Authenticity,
    pub warning: Option<&'static str>,
    /// In order, with gaps where long stretches cost nothing.
    pub lines: Vec<LineRow>,
}

#[derive(Debug, Serialize)]
pub struct LineRow {
    /// `None` for code that the compiler gave no line.
    pub line: Option<u32>,
    pub text: Option<String>,
    /// Of the samples in the line's own code.
    pub own: Cost,
    /// With what the line calls, inlined or not.
    pub total: Cost,
}

impl Selection {
    /// The lines of `functions` together, the hottest file first.
    pub fn source(&self, functions: &[u32], files: &SourceFiles) -> Vec<Listing> {
        let columns = self.profile().columns();
        let wanted = membership(&columns, functions);
        let mut lines = Numbering::default();
        let slot_of = |frame: &crate::profile::Frame| match wanted[frame.function as usize] {
            true => lines.number((frame.file, frame.line)),
            false => NONE,
        };
        let by_frame: Vec<u32> = columns.frames.iter().map(slot_of).collect();
        let slots = Slots::new(&columns, |location| self.frames_of(&columns, location).map(|it| by_frame[it as usize]));
        let lines = lines.into_values();
        let mut by_file: BTreeMap<u32, BTreeMap<u32, Sums>> = BTreeMap::new();
        for (slot, sums) in self.sum_slots(&slots) {
            let (file, line) = lines[slot as usize];
            by_file.entry(file).or_default().insert(line, sums);
        }
        let describe = |file: &SourceFile| (columns.str(file.path), Some(file.md5).filter(|md5| *md5 != [0; 16]));
        let listing = |(file, costs)| listing(columns.files.get(file as usize).map(describe), &costs, files);
        let mut listings: Vec<Listing> = by_file.into_iter().map(listing).collect();
        listings.sort_by_key(|listing| Reverse(listing.lines.iter().map(|line| line.total).sum::<Cost>().amount));
        if self.is_generated(functions) {
            listings.iter_mut().for_each(|listing| listing.warning = Some(GENERATED));
        }
        listings
    }

    /// Whether a JIT made all of `functions`.
    pub fn is_generated(&self, functions: &[u32]) -> bool {
        let (columns, generated) = (self.profile().columns(), self.profile().meta().generated_modules());
        functions.iter().all(|&it| generated.contains(columns.str(columns.functions[it as usize].module)))
    }
}

fn listing(file: Option<(&str, Option<[u8; 16]>)>, costs: &BTreeMap<u32, Sums>, files: &SourceFiles) -> Listing {
    let found = file.and_then(|(path, md5)| files.find(Path::new(path), md5));
    let text: Vec<&str> = found.iter().flat_map(|found| found.text.trim_start_matches('\u{feff}').lines()).collect();
    let mut shown: BTreeSet<u32> = costs.keys().copied().collect();
    let mut previous = None;
    for &line in costs.keys().filter(|&&line| line > 0) {
        let from = previous.replace(line).filter(|previous| line - previous <= MAX_GAP);
        shown.extend(
            from.unwrap_or(line.saturating_sub(CONTEXT)).max(1)..=line.saturating_add(CONTEXT).min(text.len() as u32),
        );
    }
    let row = |line: u32| {
        let Sums { own, total } = costs.get(&line).copied().unwrap_or_default();
        let text = line.checked_sub(1).and_then(|index| text.get(index as usize)).map(|&text| text.to_owned());
        LineRow { line: (line > 0).then_some(line), text, own, total }
    };
    let authenticity = match found.as_ref().map_or(Authenticity::Missing, |found| found.authenticity) {
        Authenticity::Unverified | Authenticity::Newer if previous > Some(text.len() as u32) => Authenticity::Different,
        other => other,
    };
    Listing {
        file: file.map(|(path, _)| path.to_owned()),
        found_at: found.as_ref().map(|found| found.path.display().to_string()),
        authenticity,
        warning: if file.is_some() { authenticity.warning() } else { Some(NO_LINES) },
        lines: shown.into_iter().map(row).collect(),
    }
}
