//! A sample record, whose fields depend on its event's `sample_type`. See `perf_event_open(2)`.

use super::file::{Attr, Fields};

const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
pub const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
pub const ID: u64 = 1 << 6;
pub const CPU: u64 = 1 << 7;
pub const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
pub const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
pub const IDENTIFIER: u64 = 1 << 16;

/// The words that a sample starts with, in their order.
const LEADING: [u64; 9] = [IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD];
/// The words that other records end with, the last first.
const TRAILING: [u64; 6] = [IDENTIFIER, CPU, STREAM_ID, ID, TIME, TID];

const READ_TIMES: u64 = 0b11;
const READ_GROUP: u64 = 1 << 3;
const READ_ID_AND_LOST: u64 = 1 << 2 | 1 << 4;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;
const ABI_32: u64 = 1;

fn position(attr: &Attr, order: &[u64], wanted: u64) -> Option<usize> {
    order.iter().filter(|&field| attr.sample_type & field != 0).position(|&field| field == wanted)
}

pub fn leading_field(attr: &Attr, body: &[u8], wanted: u64) -> Option<u64> {
    body.as_chunks().0.get(position(attr, &LEADING, wanted)?).copied().map(u64::from_le_bytes)
}

pub fn trailing_field(attr: &Attr, body: &[u8], wanted: u64) -> Option<u64> {
    body.as_rchunks().1.iter().nth_back(position(attr, &TRAILING, wanted)?).copied().map(u64::from_le_bytes)
}

pub fn has_stacks(attr: &Attr) -> bool {
    attr.sample_type & (CALLCHAIN | STACK_USER) != 0
}

#[derive(Default)]
pub struct Sample<'a> {
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub period: Option<u64>,
    pub callchain: &'a [[u8; 8]],
    /// Empty for a thread of the kernel's own.
    pub registers: &'a [[u8; 8]],
    pub is_32_bit: bool,
    pub stack: &'a [u8],
}

impl<'a> Sample<'a> {
    pub fn parse(attr: &Attr, body: &'a [u8]) -> Option<Self> {
        let has = |field| attr.sample_type & field != 0;
        let (mut sample, mut fields) = (Sample::default(), Fields(body));
        for field in LEADING.into_iter().filter(|&field| has(field)) {
            match (field, fields.u64()?) {
                (IP, ip) => sample.ip = ip,
                (TID, ids) => (sample.pid, sample.tid) = (ids as u32, (ids >> 32) as u32),
                (CPU, cpu) => sample.cpu = Some(cpu as u32),
                (PERIOD, period) => sample.period = Some(period),
                _ => {}
            }
        }
        if has(READ) {
            let values = if attr.read_format & READ_GROUP != 0 { fields.u64()? } else { 1 };
            fields.words((attr.read_format & READ_TIMES).count_ones().into())?;
            fields.words(values.checked_mul(1 + u64::from((attr.read_format & READ_ID_AND_LOST).count_ones()))?)?;
        }
        if has(CALLCHAIN) {
            let depth = fields.u64()?;
            sample.callchain = fields.words(depth)?;
        }
        if has(RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        if has(BRANCH_STACK) {
            let branches = fields.u64()?;
            fields.words((attr.branch_sample_type & BRANCH_HW_INDEX != 0).into())?;
            fields.words(branches.checked_mul(3 + u64::from(attr.branch_sample_type & BRANCH_COUNTERS != 0))?)?;
        }
        if has(REGS_USER)
            && let abi @ 1.. = fields.u64()?
        {
            sample.is_32_bit = abi == ABI_32;
            sample.registers = fields.words(attr.user_registers.count_ones().into())?;
        }
        if has(STACK_USER)
            && let size @ 1.. = fields.u64()?
        {
            let (stack, filled) = (fields.bytes(size)?, fields.u64()?);
            sample.stack = Fields(stack).bytes(filled)?;
        }
        Some(sample)
    }
}
