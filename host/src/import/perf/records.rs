//! The records of a `perf.data`, unpacked and in order of time.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use zstd::stream::raw::{Decoder, Operation};

use super::file::{Attr, Fields, PerfData};
use super::sample;

pub const MMAP: u32 = 1;
pub const LOST: u32 = 2;
pub const COMM: u32 = 3;
pub const EXIT: u32 = 4;
pub const THROTTLE: u32 = 5;
pub const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
pub const MMAP2: u32 = 10;
pub const HEADER_ATTR: u32 = 64;
const HEADER_TRACING_DATA: u32 = 66;
pub const HEADER_BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
pub const HEADER_FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

/// The most that waits to be sorted. A round of perf's holds each CPU's ring once.
const MAX_QUEUED_BYTES: usize = 512 << 20;
/// Stack copies shrink a few hundredfold.
const MAX_RATIO: u64 = 4000;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the first record off `bytes`, unless it is incomplete.
    pub fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
        let body = fields.bytes(u64::from(size).checked_sub(8)?)?;
        let payload = match kind {
            HEADER_TRACING_DATA => Fields(body).u32()?.into(),
            AUXTRACE => Fields(body).u64()?,
            _ => 0,
        };
        fields.bytes(payload)?;
        *bytes = fields.0;
        Some(Record { kind, misc, body })
    }
}

/// A record with the index of its event, and its time or 0.
pub struct Stamped<'a> {
    pub record: Record<'a>,
    pub attr: usize,
    pub time_ns: u64,
}

struct Queued<'a> {
    kind: u32,
    misc: u16,
    body: Cow<'a, [u8]>,
    attr: usize,
    time_ns: u64,
}

/// perf writes one CPU's ring after another. Only what is older than the end of the last round but
/// one is sure to have nothing older behind it.
struct Sorter<'a, 'v> {
    data: &'a PerfData<'a>,
    queue: Vec<Queued<'a>>,
    queued_bytes: usize,
    newest_ns: u64,
    settled_ns: u64,
    visit: &'v mut dyn FnMut(Stamped<'_>) -> Result<()>,
}

/// `progress` is told how many bytes were read. False if the records end in damage.
pub fn for_each(
    data: &PerfData<'_>,
    progress: &dyn Fn(u64),
    visit: &mut dyn FnMut(Stamped<'_>) -> Result<()>,
) -> Result<bool> {
    let mut sorter = Sorter { data, queue: Vec::new(), queued_bytes: 0, newest_ns: 0, settled_ns: 0, visit };
    let mut unpacker = None;
    let mut rest = data.records;
    let mut is_whole = true;
    while is_whole && let Some(record) = Record::split_off(&mut rest) {
        let mut body = Fields(record.body);
        let packed = match record.kind {
            COMPRESSED => Some(record.body),
            COMPRESSED2 => body.u64().and_then(|size| body.bytes(size)),
            _ => {
                sorter.add(record, Cow::Borrowed(record.body))?;
                progress((data.records.len() - rest.len()) as u64);
                continue;
            }
        };
        let unpacker = match &mut unpacker {
            Some(unpacker) => unpacker,
            None => unpacker.insert(Unpacker::new(data.records.len() as u64)?),
        };
        is_whole = packed.is_some() && unpacker.feed(packed.unwrap_or_default(), &mut sorter)?;
    }
    sorter.release(u64::MAX)?;
    Ok(is_whole && rest.is_empty())
}

impl<'a> Sorter<'a, '_> {
    fn add(&mut self, record: Record<'_>, body: Cow<'a, [u8]>) -> Result<()> {
        if record.kind == FINISHED_ROUND {
            let settled_ns = std::mem::replace(&mut self.settled_ns, self.newest_ns);
            return self.release(settled_ns);
        }
        let (attr, time_ns) = stamp(self.data, record);
        self.newest_ns = self.newest_ns.max(time_ns);
        self.queued_bytes += size_of::<Queued>() + body.len();
        self.queue.push(Queued { kind: record.kind, misc: record.misc, body, attr, time_ns });
        if self.queued_bytes > MAX_QUEUED_BYTES { self.release(u64::MAX) } else { Ok(()) }
    }

    fn release(&mut self, until_ns: u64) -> Result<()> {
        self.queue.sort_by_key(|queued| queued.time_ns);
        let ready = self.queue.partition_point(|queued| queued.time_ns <= until_ns);
        for Queued { kind, misc, body, attr, time_ns } in self.queue.drain(..ready) {
            self.queued_bytes -= size_of::<Queued>() + body.len();
            (self.visit)(Stamped { record: Record { kind, misc, body: &body }, attr, time_ns })?;
        }
        Ok(())
    }
}

/// perf makes sure that the ID lies at the same place for all of a file's events.
fn stamp(data: &PerfData<'_>, record: Record<'_>) -> (usize, u64) {
    let field = |attr: &Attr, wanted| match record.kind {
        SAMPLE => sample::leading_field(attr, record.body, wanted),
        ..HEADER_ATTR if attr.stamps_all_records() => sample::trailing_field(attr, record.body, wanted),
        _ => None,
    };
    let id = || field(&data.attrs[0], sample::IDENTIFIER).or_else(|| field(&data.attrs[0], sample::ID));
    let attr = (data.attrs.len() > 1).then(id).flatten().and_then(|id| data.attr_of_id.get(&id).copied()).unwrap_or(0);
    (attr, field(&data.attrs[attr], sample::TIME).unwrap_or(0))
}

/// With `-z`, one zstd stream runs through all compressed records, and cuts through those inside.
struct Unpacker {
    decoder: Decoder<'static>,
    scratch: Vec<u8>,
    pending: Vec<u8>,
    bytes_left: u64,
}

impl Unpacker {
    fn new(file_size: u64) -> Result<Self> {
        let bytes_left = file_size.saturating_mul(MAX_RATIO);
        Ok(Unpacker { decoder: Decoder::new()?, scratch: vec![0; 1 << 17], pending: Vec::new(), bytes_left })
    }

    /// False at damage.
    fn feed(&mut self, mut packed: &[u8], sorter: &mut Sorter<'_, '_>) -> Result<bool> {
        loop {
            let Ok(step) = self.decoder.run_on_buffers(packed, &mut self.scratch) else { return Ok(false) };
            packed = &packed[step.bytes_read..];
            ensure!(step.bytes_written as u64 <= self.bytes_left, "it unpacks to over {MAX_RATIO} times its size");
            self.bytes_left -= step.bytes_written as u64;
            self.pending.extend_from_slice(&self.scratch[..step.bytes_written]);
            let mut rest = &self.pending[..];
            while let Some(record) = Record::split_off(&mut rest) {
                sorter.add(record, Cow::Owned(record.body.to_vec()))?;
            }
            if rest.len() > u16::MAX.into() {
                return Ok(false);
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if packed.is_empty() && step.bytes_written < self.scratch.len() {
                return Ok(true);
            }
        }
    }
}
