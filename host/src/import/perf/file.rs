//! The container of a `perf.data`: its events, its header features, and where its records lie.
//!
//! The layout is described in the kernel's `tools/perf/Documentation/perf.data-file-format.txt`.
//! `linux-perf-data` would allocate whatever size a damaged file states, and cannot read a file that
//! perf did not get to finish.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::records::{self, Record};

const PIPE_HEADER_BYTES: u64 = 16;
/// Far more than any machine has counters or tracepoints worth sampling.
const MAX_EVENTS: usize = 4096;

pub mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OS_RELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const NR_CPUS: u64 = 7;
    pub const CPU_DESCRIPTION: u64 = 8;
    pub const COMMAND_LINE: u64 = 11;
    pub const EVENT_DESCRIPTIONS: u64 = 12;
    pub const CPU_TOPOLOGY: u64 = 13;
    pub const DIRECTORY_FORMAT: u64 = 24;
}

/// Reads little-endian fields off the front of a slice.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(self.bytes(2)?.try_into().ok()?))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    pub fn words(&mut self, count: u64) -> Option<&'a [[u8; 8]]> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0)
    }

    /// The rest, up to its first zero.
    pub fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn sized_text(&mut self) -> Option<&'a [u8]> {
        let size = self.u32()?;
        Some(Fields(self.bytes(size.into())?).text())
    }

    /// The part of `file` that an offset and a size stand for.
    fn section(&mut self, file: &'a [u8]) -> Option<&'a [u8]> {
        let (offset, size) = (self.u64()?, self.u64()?);
        Fields(file.get(usize::try_from(offset).ok()?..)?).bytes(size)
    }
}

/// What matters of a `perf_event_attr`.
#[derive(Clone, Default)]
pub struct Attr {
    pub name: Option<String>,
    pub kind: u32,
    pub config: u64,
    pub period_or_frequency: u64,
    pub sample_type: u64,
    pub read_format: u64,
    flags: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
}

impl Attr {
    fn parse(bytes: &[u8]) -> Attr {
        let word = |offset| bytes.get(offset..).and_then(|bytes| Fields(bytes).u64()).unwrap_or(0);
        Attr {
            name: None,
            kind: word(0) as u32,
            config: word(8),
            period_or_frequency: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags: word(40),
            branch_sample_type: word(72),
            user_registers: word(80),
        }
    }

    pub fn excludes_user(&self) -> bool {
        self.flags >> 4 & 1 != 0
    }

    pub fn excludes_kernel(&self) -> bool {
        self.flags >> 5 & 1 != 0
    }

    pub fn has_frequency(&self) -> bool {
        self.flags >> 10 & 1 != 0
    }

    /// Whether other records than samples end with a time and an ID.
    pub fn stamps_all_records(&self) -> bool {
        self.flags >> 18 & 1 != 0
    }
}

#[derive(Default)]
pub struct PerfData<'a> {
    /// Never empty.
    pub attrs: Vec<Attr>,
    pub attr_of_id: FxHashMap<u64, usize>,
    pub records: &'a [u8],
    /// perf was killed, or the file lost its end, and with it the header features.
    pub unfinished: bool,
    features: FxHashMap<u64, &'a [u8]>,
}

pub fn is_perf_data(start: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE"].iter().any(|magic| start.starts_with(*magic))
}

impl<'a> PerfData<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let mut header = Fields(file);
        ensure!(header.bytes(8) == Some(b"PERFILE2"), "it is from a big-endian machine, or from before Linux 3.4");
        let mut data = PerfData::default();
        let read = match header.u64() {
            Some(PIPE_HEADER_BYTES) => data.read_piped(header.0),
            _ => data.read_header(header, file),
        };
        read.filter(|()| !data.attrs.is_empty()).context("its header is damaged; record it again")?;
        if data.features.contains_key(&feature::DIRECTORY_FORMAT) {
            bail!("it was recorded with --threads; join its parts with `perf inject -i DIR -o FILE`");
        }
        data.name_events();
        Ok(data)
    }

    fn read_header(&mut self, mut header: Fields<'a>, file: &'a [u8]) -> Option<()> {
        let attr_size = usize::try_from(header.u64()?).ok().filter(|&size| size > 16)?;
        for entry in header.section(file)?.chunks_exact(attr_size) {
            let (attr, ids) = entry.split_at(attr_size - 16);
            self.add_attr(attr, Fields(ids).section(file)?, file.len())?;
        }
        let (offset, size) = (header.u64()?, header.u64()?);
        let mut rest = Fields(file.get(usize::try_from(offset).ok()?..)?);
        let records = rest.bytes(size).filter(|_| size > 0);
        (self.records, self.unfinished) = (records.unwrap_or(rest.0), records.is_none());
        let present = header.bytes(16 + 32)?.get(16..).filter(|_| !self.unfinished).unwrap_or_default();
        for feature in (0..present.len() * 8).filter(|bit| present[bit / 8] >> (bit % 8) & 1 != 0) {
            match rest.section(file) {
                Some(content) => drop(self.features.insert(feature as u64, content)),
                None => self.unfinished = true,
            }
        }
        Some(())
    }

    /// What `perf record -o -` writes has records in place of a header.
    fn read_piped(&mut self, all: &'a [u8]) -> Option<()> {
        self.records = all;
        let mut rest = all;
        while let Some(record) = Record::split_off(&mut rest).filter(|record| record.kind != records::SAMPLE) {
            let mut body = Fields(record.body);
            match record.kind {
                records::HEADER_ATTR => {
                    let size = Fields(record.body.get(4..)?).u32()?;
                    self.add_attr(body.bytes(size.into())?, body.0, all.len())?;
                }
                records::HEADER_FEATURE => drop(self.features.insert(body.u64()?, body.0)),
                _ => {}
            }
        }
        Some(())
    }

    fn add_attr(&mut self, attr: &[u8], ids: &[u8], file_size: usize) -> Option<()> {
        // Lists of IDs that overlap could make a small file take hours.
        (self.attrs.len() < MAX_EVENTS && ids.len() <= file_size / (self.attrs.len() + 1)).then_some(())?;
        self.attr_of_id.extend(ids.as_chunks().0.iter().map(|id| (u64::from_le_bytes(*id), self.attrs.len())));
        self.attrs.push(Attr::parse(attr));
        Some(())
    }

    fn name_events(&mut self) -> Option<()> {
        let mut fields = self.feature(feature::EVENT_DESCRIPTIONS);
        let (_count, attr_size) = (fields.u32()?, fields.u32()?);
        for attr in &mut self.attrs {
            fields.bytes(attr_size.into())?;
            let ids = fields.u32()?;
            attr.name = Some(String::from_utf8_lossy(fields.sized_text()?).into_owned());
            fields.words(ids.into())?;
        }
        Some(())
    }

    /// Empty where the file lacks it.
    pub fn feature(&self, feature: u64) -> Fields<'a> {
        Fields(self.features.get(&feature).copied().unwrap_or_default())
    }

    pub fn text(&self, feature: u64) -> Option<String> {
        Some(String::from_utf8_lossy(self.feature(feature).sized_text()?).into_owned())
    }

    /// The lists of texts that a feature starts with.
    pub fn lists(&self, feature: u64) -> impl Iterator<Item = Vec<&'a [u8]>> {
        let mut fields = self.feature(feature);
        std::iter::from_fn(move || (0..fields.u32()?).map(|_| fields.sized_text()).collect())
    }
}
