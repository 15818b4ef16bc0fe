//! The body of a frame: a postcard head and the columns, as one zstd frame.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use super::Thread;
use crate::{Module, Note};

/// Above the longest command line, which is the most that the encoder puts in a chunk.
const MAX_UNPACKED_BYTES: usize = 16 << 20;
/// About the memory that a note, module or thread takes, though it may unpack from one byte.
const ENTRY_BYTES: usize = 200;
const ZSTD_LEVEL: i32 = 3;
/// A column of this size repays a zstd block, and so an entropy table, of its own.
const OWN_BLOCK_BYTES: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub notes: Vec<Note>,
    pub modules: Vec<(u32, Module)>,
    pub threads: Vec<(u32, Thread)>,
    /// What the stream held before this chunk. New locations and nodes take the next ids.
    pub samples_before: u64,
    pub locations_before: u32,
    pub nodes_before: u32,
    pub column_bytes: [u32; COLUMNS],
}

#[derive(Clone, Copy)]
pub(super) enum Column {
    /// Second definitions: the id (a zigzag difference), the module and the address.
    RepeatedLocations,
    /// Second definitions: the id (a zigzag difference) and its distance to the parent.
    RepeatedNodes,
    RepeatedNodeLocations,
    /// A zigzag difference, in ticks.
    Time,
    Thread,
    Cpu,
    Event,
    Weight,
    /// The innermost caller that is already a node.
    Anchor,
    /// How many new nodes hang below the anchor.
    Growth,
    /// For each new node: its location plus one, or 0 for a new location.
    Caller,
    /// The same for the sampled instruction.
    Leaf,
    /// For each new location: its module, and its address as a zigzag difference from the
    /// chunk's last new location in that module.
    Module,
    Address,
}

pub(super) const COLUMNS: usize = Column::Address as usize + 1;

#[derive(Default)]
pub(super) struct Chunk {
    pub head: Head,
    columns: [Vec<u8>; COLUMNS],
}

impl Chunk {
    pub fn put(&mut self, column: Column, mut value: u64) {
        let bytes = &mut self.columns[column as usize];
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }

    /// Writes `value` as its difference from `last`, which it then becomes.
    pub fn put_step(&mut self, column: Column, last: &mut u64, value: u64) {
        let step = value.wrapping_sub(std::mem::replace(last, value)) as i64;
        self.put(column, ((step << 1) ^ (step >> 63)) as u64);
    }

    pub fn column_bytes(&self) -> usize {
        self.columns.iter().map(Vec::len).sum()
    }

    pub fn pack(mut self) -> io::Result<Vec<u8>> {
        self.head.column_bytes = self.columns.each_ref().map(|column| column.len() as u32);
        let head = postcard::to_vec(&self.head).map_err(io::Error::other)?;
        let mut zstd = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
        // Knowing the size, zstd allocates kilobytes and not megabytes.
        zstd.set_pledged_src_size(Some((head.len() + self.column_bytes()) as u64))?;
        for part in [&head].into_iter().chain(&self.columns) {
            if part.len() >= OWN_BLOCK_BYTES {
                zstd.flush()?;
                zstd.write_all(part)?;
                zstd.flush()?;
            } else {
                zstd.write_all(part)?;
            }
        }
        zstd.finish()
    }
}

/// The unread rest of each column.
pub(super) struct Columns<'a>([&'a [u8]; COLUMNS]);

impl Columns<'_> {
    pub fn has_more(&self, column: Column) -> bool {
        !self.0[column as usize].is_empty()
    }

    pub fn take(&mut self, column: Column) -> Option<u64> {
        let bytes = &mut self.0[column as usize];
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *bytes.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn take_u32(&mut self, column: Column) -> Option<u32> {
        self.take(column)?.try_into().ok()
    }

    pub fn take_step(&mut self, column: Column, last: &mut u64) -> Option<u64> {
        let zigzag = self.take(column)?;
        *last = last.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Some(*last)
    }
}

/// Takes the bytes that the chunk unpacks to out of `allowance`, and fails where that or a chunk's limit is reached.
pub(super) fn unpack<'a>(body: &[u8], buffer: &'a mut Vec<u8>, allowance: &mut usize) -> Option<(Head, Columns<'a>)> {
    buffer.clear();
    let limit = MAX_UNPACKED_BYTES.min(*allowance);
    let unpacked = zstd::Decoder::with_buffer(body).ok()?.take(limit as u64).read_to_end(buffer);
    *allowance -= buffer.len();
    unpacked.ok().filter(|&size| size < limit)?;
    // A head starts with the number of its notes.
    let (notes, _) = postcard::take_from_bytes::<usize>(buffer).ok()?;
    *allowance = allowance.checked_sub(notes.checked_mul(ENTRY_BYTES).filter(|&bytes| bytes < limit)?)?;
    let (head, mut rest) = postcard::take_from_bytes::<Head>(buffer).ok()?;
    *allowance = allowance.saturating_sub((head.modules.len() + head.threads.len()) * ENTRY_BYTES);
    (*allowance > 0).then_some(())?;
    let mut columns = [&[][..]; COLUMNS];
    for (column, &length) in columns.iter_mut().zip(&head.column_bytes) {
        *column = rest.split_off(..length as usize)?;
    }
    Some((head, Columns(columns)))
}
