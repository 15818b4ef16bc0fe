//! One unit's line table.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::UnitRef;
use crate::symbolize::SourceFile;
use crate::symbolize::image::Image;

/// A line, and the unit's own number for its file.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub file: Option<u64>,
    pub line: Option<u32>,
}

/// Runs the line program once for all of the sorted `addresses`.
pub fn positions(unit: UnitRef<'_, '_>, image: &Image<'_>, addresses: &[u64]) -> Vec<Position> {
    let mut positions = vec![Position::default(); addresses.len()];
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return positions };
    let mut left = addresses.len();
    // Within a sequence: the first address that is still ahead, and the position up to there.
    let mut current: Option<(usize, Position)> = None;
    while left > 0
        && let Ok(Some((_, row))) = rows.next_row()
    {
        let next = match current {
            None if image.is_live(row.address()) => addresses.partition_point(|&address| address < row.address()),
            None => addresses.len(),
            Some((mut next, position)) => {
                while addresses.get(next).is_some_and(|&address| address < row.address()) {
                    if positions[next].file.is_none() {
                        positions[next] = position;
                        left -= 1;
                    }
                    next += 1;
                }
                next
            }
        };
        let line = row.line().and_then(|line| line.get().try_into().ok());
        current = (!row.end_sequence()).then_some((next, Position { file: Some(row.file_index()), line }));
    }
    positions
}

pub struct Files<'u, 'd> {
    unit: UnitRef<'u, 'd>,
    known: FxHashMap<u64, Option<Arc<SourceFile>>>,
}

impl<'u, 'd> Files<'u, 'd> {
    pub fn new(unit: UnitRef<'u, 'd>) -> Self {
        Files { unit, known: FxHashMap::default() }
    }

    pub fn get(&mut self, index: u64) -> Option<Arc<SourceFile>> {
        self.known.entry(index).or_insert_with(|| read_file(self.unit, index).map(Arc::new)).clone()
    }
}

fn read_file(unit: UnitRef<'_, '_>, index: u64) -> Option<SourceFile> {
    let header = unit.line_program.as_ref()?.header();
    // Before DWARF 5, file 0 is no file.
    let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
    // Folder 0 is the one that the compiler ran in.
    let compile_dir = header.directory(0).and_then(|folder| unit.attr_string(folder).ok()).or(unit.comp_dir);
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [compile_dir, folder.and_then(|folder| unit.attr_string(folder).ok())];
    let parts = parts.into_iter().flatten().chain([unit.attr_string(file.path_name()).ok()?]);
    let joined: PathBuf = parts.map(|part| part.to_string_lossy().into_owned()).collect();
    // Units reach one header by different ways, and it should be one row.
    let mut path = PathBuf::new();
    for component in joined.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            component => path.push(component),
        }
    }
    let md5 = Some(*file.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]);
    Some(SourceFile { path: path.to_string_lossy().into_owned(), md5 })
}
