//! Keeps the samples on disk until their stacks have their final ids.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

use super::events::Scale;
use super::tree::Sorted;
use crate::profile::{MAX_TOTAL, Writer};

/// Two megabytes. A result with fewer samples needs no file.
const BLOCK_ROWS: usize = 1 << 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Row {
    pub time_ns: u64,
    pub weight: u64,
    /// In order of arrival. It is this wide so that the row has no padding.
    pub stack: u64,
    pub track: u32,
    pub cpu: u32,
}

pub(super) struct Spill {
    folder: PathBuf,
    file: Option<File>,
    full_blocks: usize,
    last_block: Vec<Row>,
}

impl Spill {
    pub fn new(folder: &Path) -> Self {
        Spill { folder: folder.to_owned(), file: None, full_blocks: 0, last_block: Vec::new() }
    }

    pub fn push(&mut self, row: Row) -> io::Result<()> {
        if self.last_block.len() == BLOCK_ROWS {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(&self.folder)?),
            };
            file.write_all(bytemuck::cast_slice(&self.last_block))?;
            self.full_blocks += 1;
            self.last_block.clear();
        }
        self.last_block.push(row);
        Ok(())
    }

    /// Writes the sample columns. `scales` has an entry for each track.
    pub fn write(&self, writer: &mut Writer, tree: &Sorted, scales: &[Scale], tick_ns: u64) -> io::Result<()> {
        let scale = |row: &Row| &scales[row.track as usize];
        self.column(writer, |row| (row.time_ns.saturating_add(scale(row).offset_ns) / tick_ns) as u32)?;
        self.column(writer, |row| row.track)?;
        self.column(writer, |row| row.cpu)?;
        self.column(writer, |row| tree.stack_of(row.stack as u32))?;
        let mut room = MAX_TOTAL;
        self.column(writer, |row| {
            let amount = row.weight.saturating_mul(scale(row).interval).min(room);
            room -= amount;
            amount
        })
    }

    fn column<T: Pod>(&self, writer: &mut Writer, mut field: impl FnMut(&Row) -> T) -> io::Result<()> {
        let mut write = |rows: &[Row]| writer.part(&rows.iter().map(&mut field).collect::<Vec<_>>());
        if let Some(file) = &self.file {
            let mut block = vec![Row::zeroed(); BLOCK_ROWS];
            for index in 0..self.full_blocks {
                file.read_exact_at(
                    bytemuck::cast_slice_mut(&mut block),
                    (index * BLOCK_ROWS * size_of::<Row>()) as u64,
                )?;
                write(&block)?;
            }
        }
        write(&self.last_block)?;
        writer.end_column()
    }
}
