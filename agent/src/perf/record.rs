//! Reads the kernel's records, as perf_event_open(2) lays them out.

use std::ops::Range;

use prof_protocol::{Arch, OsBytes};
use prof_unwind::Registers;
use rustc_hash::FxHashMap;

use super::stack_tops::StackTops;
use crate::observer::Change;
use crate::procfs::{FileId, Region};
use crate::waits::Cause;

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const SWITCH: u32 = 14;
const SWITCH_CPU_WIDE: u32 = 15;

const MISC_MODE: u16 = 7;
const MISC_USER: u16 = 2;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;

const KEPT_STACK_BYTES: usize = 1 << 20;

const REGISTERS_32_BIT: u64 = 1;
/// Entries of a call chain from here up are markers, not addresses.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;

/// Bytes of a ring, in two parts where they wrap. No field straddles the parts, for all are aligned.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8], pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn next_record(&mut self) -> Option<Bytes<'a>> {
        let size = (self.clone().word()? >> 48) as usize;
        self.split_off(size).filter(|_| size > 0)
    }

    fn len(&self) -> usize {
        self.0.len() + self.1.len()
    }

    fn split_off(&mut self, length: usize) -> Option<Bytes<'a>> {
        let from_first = length.min(self.0.len());
        Some(Bytes(self.0.split_off(..from_first)?, self.1.split_off(..length - from_first)?))
    }

    fn word(&mut self) -> Option<u64> {
        let part = if self.0.is_empty() { &mut self.1 } else { &mut self.0 };
        Some(u64::from_ne_bytes(*part.split_off(..8)?.first_chunk()?))
    }

    fn pair(&mut self) -> Option<(u32, u32)> {
        self.word().map(|word| (word as u32, (word >> 32) as u32))
    }

    fn text(self) -> OsBytes {
        OsBytes(self.0.iter().chain(self.1).copied().take_while(|&byte| byte != 0).collect())
    }

    /// The record's type and its `misc` bits.
    fn header(&mut self) -> Option<(u32, u16)> {
        self.pair().map(|(kind, rest)| (kind, rest as u16))
    }
}

/// Which fields samples have, and how much of their stacks is of use.
#[derive(Default)]
pub struct Layout {
    /// 0 where stacks are not copied.
    pub register_mask: u64,
    /// The event of each of the kernel's ids. Empty where there is one event, and samples have no id.
    pub events: FxHashMap<u64, u32>,
    pub stack_tops: StackTops,
}

/// A thread comes onto a CPU, or leaves it.
#[derive(Clone, Copy)]
pub struct Switch {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub leaves: Option<Cause>,
}

/// A sample whose parts of variable length lie in a [`Samples`].
pub struct Sample {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub event: u32,
    /// The kernel's frames, innermost first.
    pub kernel: Range<usize>,
    /// User frames that the kernel found by frame pointers, where it cannot copy stacks.
    pub user: Range<usize>,
    pub registers: Option<Registers>,
    pub stack: Range<usize>,
}

#[derive(Default)]
pub struct Samples {
    pub list: Vec<Sample>,
    pub switches: Vec<Switch>,
    pub addresses: Vec<u64>,
    pub stack_bytes: Vec<u8>,
    pub lost: u64,
    pub throttles: u64,
}

impl Samples {
    pub fn clear(&mut self) {
        self.list.clear();
        self.switches.clear();
        self.addresses.clear();
        // One backlog would else hold its memory for the rest of the run.
        if self.stack_bytes.len() < self.stack_bytes.capacity() / 16 {
            self.stack_bytes.shrink_to(KEPT_STACK_BYTES);
        }
        self.stack_bytes.clear();
        (self.lost, self.throttles) = (0, 0);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.list[..]) + size_of_val(&self.addresses[..]) + self.stack_bytes.len()
    }

    /// Drops the samples after the first `count`, and says how many they were.
    pub fn truncate(&mut self, count: usize) -> u64 {
        if let Some(first_dropped) = self.list.get(count) {
            self.addresses.truncate(first_dropped.kernel.start);
            self.stack_bytes.truncate(first_dropped.stack.start);
        }
        self.list.drain(count..).count() as u64
    }

    /// Takes in a record of a sampling ring.
    pub fn read(&mut self, mut record: Bytes, cpu: u32, layout: &mut Layout) -> Option<()> {
        match record.header()? {
            (SAMPLE, misc) => self.read_sample(record, misc & MISC_MODE == MISC_USER, cpu, layout)?,
            (kind @ (SWITCH | SWITCH_CPU_WIDE), misc) => {
                if kind == SWITCH_CPU_WIDE {
                    let _other_thread = record.pair()?;
                }
                let ((pid, tid), time_ns) = (record.pair()?, record.word()?);
                let cause = if misc & MISC_PREEMPTED == 0 { Cause::Blocked } else { Cause::Preempted };
                let leaves = (misc & MISC_SWITCH_OUT != 0).then_some(cause);
                self.switches.push(Switch { time_ns, pid, tid, cpu, leaves });
            }
            (LOST, _) => self.lost = self.lost.saturating_add(record.word().and(record.word())?),
            (THROTTLE, _) => self.throttles += 1,
            _ => {}
        }
        Some(())
    }

    fn read_sample(&mut self, mut record: Bytes, in_user: bool, cpu: u32, layout: &mut Layout) -> Option<()> {
        let (ip, (pid, tid), time_ns) = (record.word()?, record.pair()?, record.word()?);
        let event = if layout.events.is_empty() { 0 } else { *layout.events.get(&record.word()?)? };
        let (first, register_mask) = (self.addresses.len(), layout.register_mask);
        let mut first_user = None;
        for _ in 0..record.word()? {
            match record.word()? {
                CONTEXT_USER => first_user = Some(self.addresses.len()),
                FIRST_CONTEXT.. => {}
                address => self.addresses.push(address),
            }
        }
        if self.addresses.len() == first && (!in_user || register_mask == 0) {
            first_user = in_user.then_some(first);
            self.addresses.push(ip);
        }
        let end = self.addresses.len();
        let (kernel, user) = (first..first_user.unwrap_or(end), first_user.unwrap_or(end)..end);

        let stack_start = self.stack_bytes.len();
        let registers = if register_mask == 0 { None } else { self.read_user_state(record, (pid, time_ns), layout)? };
        let stack = stack_start..self.stack_bytes.len();
        self.list.push(Sample { time_ns, pid, tid, cpu, event, kernel, user, registers, stack });
        Some(())
    }

    fn read_user_state(
        &mut self,
        mut record: Bytes,
        (pid, time_ns): (u32, u64),
        layout: &mut Layout,
    ) -> Option<Option<Registers>> {
        let mask = layout.register_mask;
        let abi = record.word()?;
        if abi == 0 {
            return Some(None);
        }
        let mut values = [0; 64];
        let values = &mut values[..mask.count_ones() as usize];
        for value in values.iter_mut() {
            *value = record.word()?;
        }
        let Some(registers) = Registers::from_perf(Arch::NATIVE, abi == REGISTERS_32_BIT, mask, values) else {
            return Some(None);
        };
        let reserved = usize::try_from(record.word()?).ok()?;
        if reserved > 0 {
            // The copy stops at the first page that is not in memory; the rest is stale.
            let mut stack = record.split_off(reserved)?;
            let copied = usize::try_from(record.word()?).ok()?;
            let useful = stack.split_off(copied.min(layout.stack_tops.useful_bytes(pid, time_ns, registers.sp())))?;
            self.stack_bytes.extend_from_slice(useful.0);
            self.stack_bytes.extend_from_slice(useful.1);
        }
        Some(Some(registers))
    }
}

/// A record of the ring that reports on processes.
pub enum Report {
    Change(Change),
    Mapped { pid: u32, tid: u32, region: Region },
}

impl Report {
    /// Also gives the record's time, which kernels before 2.6.38 leave out of most.
    pub fn read(mut record: Bytes, has_time: bool) -> Option<(Option<u64>, Report)> {
        let (kind, misc) = record.header()?;
        let mut time_ns = None;
        if has_time {
            let body = record.split_off(record.len().checked_sub(16)?)?;
            time_ns = record.pair().and(record.word());
            record = body;
        }
        let report = match kind {
            FORK | EXIT => {
                let ((pid, parent_pid), (tid, parent_tid)) = (record.pair()?, record.pair()?);
                time_ns = time_ns.or(record.word());
                let fork = Change::Fork { parent_pid, parent_tid, pid, tid };
                Report::Change(if kind == FORK { fork } else { Change::Exit { pid, tid } })
            }
            COMM => {
                let ((pid, tid), name) = (record.pair()?, record.text());
                let is_exec = misc & MISC_COMM_EXEC != 0;
                Report::Change(if is_exec { Change::Exec { pid, name } } else { Change::Rename { pid, tid, name } })
            }
            MMAP | MMAP2 => {
                let ((pid, tid), start, length, file_offset) =
                    (record.pair()?, record.word()?, record.word()?, record.word()?);
                let file = if kind == MMAP { FileId::Unstated } else { file_id(&mut record, misc)? };
                let region = Region { start, end: start.checked_add(length)?, file_offset, file, path: record.text() };
                Report::Mapped { pid, tid, region }
            }
            _ => return None,
        };
        Some((time_ns, report))
    }
}

fn file_id(record: &mut Bytes, misc: u16) -> Option<FileId> {
    let words = [record.word()?, record.word()?, record.word()?];
    let _protection_and_flags = record.word()?;
    if misc & MISC_BUILD_ID == 0 {
        return Some(FileId::Inode { major: words[0] as u32, minor: (words[0] >> 32) as u32, inode: words[1] });
    }
    let bytes = words.map(u64::to_ne_bytes);
    let (&[length, ..], id) = bytes.as_flattened().split_first_chunk::<4>()?;
    Some(FileId::BuildId(id.get(..length.into())?.to_vec()))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn record(kind: u32, misc: u16, words: &[u64]) -> Vec<u8> {
        let header = u64::from(kind) | u64::from(misc) << 32 | (8 + 8 * words.len() as u64) << 48;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    proptest! {
        #[test]
        fn a_sample_reads_the_same_wherever_the_ring_wraps(
            chain in vec(0u64..1 << 60, 1..5),
            stack in vec(any::<u64>(), 1..6),
            copied: prop::sample::Index,
            wrap: prop::sample::Index,
        ) {
            let mask = Registers::perf_mask(Arch::NATIVE);
            let copied = copied.index(8 * stack.len());
            let words = [
                &[0xffff, 7 | 8 << 32, 99, chain.len() as u64 + 1, -128i64 as u64], &chain[..],
                &[2], &vec![0x1000; mask.count_ones() as usize],
                &[8 * stack.len() as u64], &stack, &[copied as u64],
            ];
            let bytes = record(SAMPLE, 1, &words.concat());
            let (first, second) = bytes.split_at(8 * wrap.index(bytes.len() / 8));
            let mut samples = Samples::default();
            samples.read(Bytes(first, second).next_record().unwrap(), 0, &mut Layout { register_mask: mask, ..Layout::default() }).unwrap();
            let sample = &samples.list[0];
            prop_assert_eq!((sample.pid, sample.tid, sample.time_ns), (7, 8, 99));
            prop_assert_eq!(sample.registers.as_ref().unwrap().pc(), 0x1000);
            prop_assert_eq!(&samples.addresses[sample.kernel.clone()], &chain[..]);
            prop_assert_eq!(&samples.stack_bytes[sample.stack.clone()], &record(0, 0, &stack)[8..8 + copied]);
        }

        #[test]
        fn noise_gives_no_range_out_of_bounds(
            kind in 0u32..16,
            misc: u16,
            words in vec(prop_oneof![0u64..4, any::<u64>(), Just(CONTEXT_USER)], 0..12),
            mask in 0u64..4,
        ) {
            let bytes = record(kind, misc, &words);
            Report::read(Bytes(&bytes, &[]), mask % 2 == 0);
            let mut samples = Samples::default();
            samples.read(Bytes(&bytes, &[]), 0, &mut Layout { register_mask: mask, ..Layout::default() });
            for sample in samples.list {
                prop_assert!(samples.addresses.get(sample.kernel).is_some());
                prop_assert!(samples.addresses.get(sample.user).is_some());
                prop_assert!(samples.stack_bytes.get(sample.stack).is_some());
            }
        }
    }
}
