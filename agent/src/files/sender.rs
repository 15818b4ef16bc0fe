//! Writes wanted files to `Stream::Fetch`, one piece at a time, the most useful first.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use prof_protocol::files::{FileId, MAX_PIECE_BYTES, Piece, PieceKind, Role};
use prof_protocol::link::{AgentLink, Stream, StreamWriter};

use super::source::{Candidate, Source, Stamp};
use crate::kernel::Symbols;

/// While the workload runs, samples wait behind at most this much.
const GENTLE_WINDOW: usize = 64 << 10;
const GENTLE_PIECE_BYTES: usize = 256 << 10;
const GENTLE_NICENESS: i32 = 10;
const FULL_WINDOW: usize = 4 << 20;
const SMALL_FILE_BYTES: u64 = 16 << 20;
const TAR_BLOCK: usize = 512;
/// zstd levels, from hardly more than a copy to what a slow link has time for.
const LEVELS: [i32; 5] = [-100, -3, 1, 3, 7];
const USUAL_LEVEL: usize = 2;

/// Names come before lines, and what is quick before what is slow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    SmallModule,
    LargeModule,
    SmallDebugFile,
    LargeDebugFile,
}

struct Transfer {
    source: Source,
    sent: u64,
}

pub struct Sender {
    stream: StreamWriter,
    queue: BTreeMap<(Urgency, FileId), Transfer>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
    level: usize,
    hurried: bool,
    nearby: bool,
    symbols: Symbols,
    entry: Vec<u8>,
}

impl Sender {
    pub fn new(link: &AgentLink) -> Sender {
        Sender {
            stream: link.writer(Stream::Fetch, GENTLE_WINDOW),
            queue: BTreeMap::new(),
            compressor: None,
            level: USUAL_LEVEL,
            hurried: false,
            nearby: false,
            symbols: Symbols::default(),
            entry: Vec::new(),
        }
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
        self.stream.set_window(FULL_WINDOW);
    }

    pub fn add(&mut self, id: FileId, file: Candidate, nearby: bool) {
        let is_small = file.source.size().is_none_or(|size| size <= SMALL_FILE_BYTES);
        let urgency = match (file.role, is_small) {
            (Role::KernelSymbols | Role::JitMap, _) | (Role::Binary, true) => Urgency::SmallModule,
            (Role::Binary, false) => Urgency::LargeModule,
            (Role::Debug | Role::Dwp | Role::Dwo(_), true) => Urgency::SmallDebugFile,
            (Role::Debug | Role::Dwp | Role::Dwo(_), false) => Urgency::LargeDebugFile,
        };
        self.queue.insert((urgency, id), Transfer { source: file.source, sent: 0 });
        self.nearby = nearby;
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.queue.values().map(|transfer| &transfer.source)
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Waits until the link has taken the piece.
    pub fn send_piece(&mut self) {
        let is_bulk = |next: &Transfer| next.source.size() > Some(GENTLE_PIECE_BYTES as u64);
        // A thread cannot regain the priority that it gave up, so a gentle piece gets its own.
        let was_sent = !self.hurried
            && self.queue.values().next().is_some_and(is_bulk)
            && thread::scope(|scope| {
                let gently = || {
                    let _ = rustix::process::nice(GENTLE_NICENESS);
                    self.send_next();
                };
                thread::Builder::new().name("files-gentle".into()).spawn_scoped(scope, gently).is_ok()
            });
        if !was_sent {
            self.send_next();
        }
    }

    fn send_next(&mut self) {
        let Some((key @ (_, file), mut transfer)) = self.queue.pop_first() else { return };
        let kind = self.read_piece(&mut transfer).unwrap_or_else(|error| {
            self.entry.truncate(TAR_BLOCK);
            self.entry.extend(error.to_string().bytes());
            PieceKind::Void
        });
        match self.write_entry(Piece { file, kind }) {
            Ok(()) if kind == PieceKind::More => drop(self.queue.insert(key, transfer)),
            Ok(()) => {}
            // The host wants no more, or is gone.
            Err(_) => self.queue.clear(),
        }
    }

    /// Fills `entry`, behind the room for its header.
    fn read_piece(&mut self, transfer: &mut Transfer) -> io::Result<PieceKind> {
        self.entry.resize(self.entry.len().max(TAR_BLOCK), 0);
        let most = if self.hurried { MAX_PIECE_BYTES } else { GENTLE_PIECE_BYTES };
        let unsent = transfer.source.size().unwrap_or(0) - transfer.sent;
        let length = unsent.min(most as u64) as usize;
        self.entry.resize(TAR_BLOCK + length, 0);
        let content = &mut self.entry[TAR_BLOCK..];
        match &transfer.source {
            Source::Open(file, stamp) => {
                let outcome = file.read_exact_at(content, transfer.sent);
                if Stamp::of(&file.metadata()?) != *stamp {
                    return Err(io::Error::other("it changed on the target while it was read"));
                }
                outcome?;
            }
            Source::Memory(bytes) => content.copy_from_slice(&bytes[transfer.sent as usize..][..length]),
            Source::Closed(root, path, stamp) => {
                transfer.source = Source::Open(Arc::new(root.open(path)?), *stamp);
                return self.read_piece(transfer);
            }
            Source::KernelSymbols(module) => {
                transfer.source = Source::Memory(self.symbols.list(module)?.into());
                return self.read_piece(transfer);
            }
        }
        transfer.sent += length as u64;
        Ok(if length as u64 == unsent { PieceKind::Last } else { PieceKind::More })
    }

    /// Each entry is a zstd frame of its own, so the host can use it at once.
    fn write_entry(&mut self, piece: Piece) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_path(piece.to_string())?;
        header.set_size((self.entry.len() - TAR_BLOCK) as u64);
        header.set_cksum();
        self.entry[..TAR_BLOCK].copy_from_slice(header.as_bytes());
        self.entry.resize(self.entry.len().next_multiple_of(TAR_BLOCK), 0);

        let started = Instant::now();
        let compressor = self.compressor.get_or_insert_default();
        compressor.set_compression_level(LEVELS[if self.nearby { 0 } else { self.level }])?;
        let frame = compressor.compress(&self.entry)?;
        let compressing = started.elapsed();
        self.stream.write_all(&frame)?;
        let waiting = started.elapsed() - compressing;

        // Compress as well as the link leaves time for, but not at the workload's expense.
        if self.hurried && self.entry.len() > MAX_PIECE_BYTES {
            if waiting > compressing * 4 {
                self.level = (self.level + 1).min(LEVELS.len() - 1);
            } else if waiting < compressing / 4 {
                self.level = self.level.saturating_sub(1).max(1);
            }
        }
        Ok(())
    }
}
