//! Matches the functions of scripts across runs. Their names hold a tier, a line and a folder, and those change.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::UNNAMED;
use crate::profile::Profile;
use crate::query::name;

/// Of a path, no more parts than these are compared, unless all are equal.
const MAX_PARTS: usize = 16;

/// For each side, the row that each script's function is compared in. That is its bare name or, where several files
/// have one of that name, its name up to the end of the file's. A line would be that of only one function
/// in the row.
pub fn rows(sides: [&Profile; 2]) -> [FxHashMap<&str, &str>; 2] {
    let functions = sides.map(|profile| {
        let (columns, generated) = (profile.columns(), profile.meta().generated_modules());
        let functions = columns.functions.iter().filter(|it| generated.contains(columns.str(it.module)));
        let names = functions.map(|it| columns.str(it.name));
        names.filter_map(|whole| Some((whole, name::scripted(whole)?, name::script(whole)?))).collect::<Vec<_>>()
    });
    let moved = pair(functions.each_ref().map(|side| side.iter().map(|&(.., file)| file).collect()));
    let later = |side, file| moved.get(file).copied().filter(|_| side == 0).unwrap_or(file);
    let mut namesakes: FxHashMap<&str, FxHashMap<&str, &str>> = FxHashMap::default();
    for (side, functions) in functions.iter().enumerate() {
        for &(whole, bare, file) in functions {
            let end = whole.substr_range(file).map_or(whole.len(), |file| file.end);
            namesakes.entry(bare).or_default().insert(later(side, file), &whole[..end]);
        }
    }
    [0, 1].map(|side| {
        let rows = functions[side].iter().map(|&(whole, bare, file)| match &namesakes[bare] {
            files if files.len() > 1 => (whole, files[later(side, file)]),
            _ => (whole, if bare.is_empty() { UNNAMED } else { bare }),
        });
        rows.collect()
    })
}

/// The later path of each file that has moved. Paths that end most alike are paired first.
fn pair([before, after]: [BTreeSet<&str>; 2]) -> FxHashMap<&str, &str> {
    let mut unpaired = [&before - &after, &after - &before];
    let mut moved = FxHashMap::default();
    for parts in (1..=MAX_PARTS).rev() {
        let mut by_end: BTreeMap<&str, [Vec<&str>; 2]> = BTreeMap::new();
        for (side, paths) in unpaired.iter().enumerate() {
            for &path in paths {
                let start = path.rmatch_indices('/').nth(parts - 1).map_or(0, |(at, _)| at + 1);
                by_end.entry(&path[start..]).or_default()[side].push(path);
            }
        }
        for [before, after] in by_end.into_values() {
            if let (&[from], &[to]) = (&before[..], &after[..]) {
                unpaired[0].remove(from);
                unpaired[1].remove(to);
                moved.insert(from, to);
            }
        }
    }
    moved
}
