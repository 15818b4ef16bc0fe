//! Feeds a recording's records to the recorder that the agent's samplers feed.

use prof_protocol::raw::{Ending, Location, MAX_STACK_DEPTH, ModuleId};
use prof_protocol::{OsBytes, Totals};
use prof_record::{Change, Mapping, Recorder, Taken};
use prof_unwind::{Registers, StackCopy};
use rustc_hash::FxHashMap;

use super::events::Events;
use super::file::{Attr, Fields, PerfData};
use super::kernel::Kernel;
use super::modules::{Code, Mapped, Origin, Sources, What};
use super::records::{self, Record, Stamped};
use super::sample::Sample;

const MISC_MODE: u16 = 7;
const MODE_KERNEL: u16 = 1;
const MODE_USER: u16 = 2;
/// In `COMM` it marks an exec; in `FORK`, a process that perf found running.
const MISC_EXEC: u16 = 1 << 13;
const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const FIRST_CONTEXT: u64 = -4095i64 as u64;
/// How long a thread is remembered after its exit record, which its last samples follow.
const AFTERLIFE_NS: u64 = 1_000_000_000;

pub struct Replay<'a> {
    pub recorder: Recorder<Code<'a>>,
    pub events: Events,
    pub totals: Totals,
    /// Records that made no sense.
    pub damaged: u64,
    /// The first process that was started or sampled.
    pub first_pid: Option<u32>,
    data: &'a PerfData<'a>,
    origin: &'a Origin,
    sources: Sources<'a>,
    kernel: Kernel<'a>,
    /// By the start of their mapping.
    kernel_parts: FxHashMap<Option<u64>, (ModuleId, Option<u64>)>,
    start_ns: Option<u64>,
    forgotten_ns: u64,
    frames: Vec<Location>,
}

impl<'a> Replay<'a> {
    pub fn new(data: &'a PerfData<'a>, origin: &'a Origin, events: Events) -> Self {
        let mut recorder = Recorder::new(0);
        recorder.apply(0, Change::Rename { pid: 0, tid: 0, name: "swapper".into() });
        Replay {
            recorder,
            events,
            totals: Totals::default(),
            damaged: 0,
            first_pid: None,
            data,
            origin,
            sources: Sources::new(origin),
            kernel: Kernel::new(origin),
            kernel_parts: FxHashMap::default(),
            start_ns: None,
            forgotten_ns: 0,
            frames: Vec::new(),
        }
    }

    pub fn feed(&mut self, Stamped { record, attr, time_ns }: Stamped<'_>) {
        let time_ns = if time_ns == 0 { 0 } else { time_ns.saturating_sub(*self.start_ns.get_or_insert(time_ns)) };
        let understood = match record.kind {
            records::SAMPLE => self.sample(record, attr, time_ns),
            _ => self.change(record, time_ns),
        };
        self.damaged += u64::from(understood.is_none());
        if [records::SAMPLE, records::EXIT].contains(&record.kind) {
            self.totals.elapsed_ns = self.totals.elapsed_ns.max(time_ns);
        }
        if time_ns.saturating_sub(self.forgotten_ns) > AFTERLIFE_NS {
            self.recorder.forget_before(std::mem::replace(&mut self.forgotten_ns, time_ns));
        }
    }

    fn change(&mut self, record: Record<'_>, time_ns: u64) -> Option<()> {
        let mut fields = Fields(record.body);
        let is_exec = record.misc & MISC_EXEC != 0;
        let mut change = None;
        match record.kind {
            records::MMAP | records::MMAP2 => match (Mapped::parse(record), record.misc & MISC_MODE) {
                (Some(mapped), MODE_KERNEL) => self.kernel.add(mapped),
                (Some(mapped @ Mapped { pid, start, end, offset, .. }), MODE_USER) => {
                    let mapping = Mapping { start, end, file_offset: offset, source: self.sources.of(mapped) };
                    change = Some(Change::Map { pid, mapping });
                }
                _ => {}
            },
            records::COMM => {
                let (pid, tid, name) = (fields.u32()?, fields.u32()?, OsBytes(fields.text().to_vec()));
                self.first_pid = self.first_pid.or(is_exec.then_some(pid));
                change = Some(if is_exec { Change::Exec { pid, name } } else { Change::Rename { pid, tid, name } });
            }
            records::FORK | records::EXIT => {
                let (pid, parent_pid, tid, parent_tid) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
                change = match record.kind {
                    records::EXIT => Some(Change::Exit { pid, tid }),
                    _ => (!is_exec).then_some(Change::Fork { parent_pid, parent_tid, pid, tid }),
                };
            }
            records::LOST => {
                let (_id, count) = (fields.u64()?, fields.u64()?);
                self.totals.lost_samples = self.totals.lost_samples.saturating_add(count);
            }
            records::THROTTLE => self.totals.throttles += 1,
            records::HEADER_BUILD_ID => drop(self.origin.add_build_id(record)),
            _ => {}
        }
        change.into_iter().for_each(|change| self.recorder.apply(time_ns, change));
        Some(())
    }

    fn sample(&mut self, record: Record<'_>, index: usize, time_ns: u64) -> Option<()> {
        let attr = &self.data.attrs[index];
        let sample = Sample::parse(attr, record.body)?;
        let (event, weight) = self.events.weigh(index, attr, sample.period)?;
        let Sample { pid, tid, cpu, .. } = sample;
        self.first_pid.get_or_insert(pid);
        let ending = self.stack(&sample, attr, record.misc & MISC_MODE, time_ns);
        self.frames.truncate(MAX_STACK_DEPTH);
        self.recorder.record(Taken { time_ns, pid, tid, cpu: cpu.unwrap_or(0), event, weight }, &self.frames, ending);
        Some(())
    }

    /// Fills `frames`.
    fn stack(&mut self, sample: &Sample<'_>, attr: &Attr, mode: u16, time_ns: u64) -> Ending {
        self.frames.clear();
        // With precise events the chain starts a little after the instruction that was sampled.
        let chain = |context, leaf| {
            let all = sample.callchain.iter().map(|word| u64::from_le_bytes(*word));
            let mut chain =
                all.skip_while(move |&word| word != context).skip(1).take_while(|&word| word < FIRST_CONTEXT);
            let first = chain.next();
            let first = if mode == leaf { Some(sample.ip) } else { first };
            first.into_iter().chain(chain.map(|address| address.saturating_sub(1)))
        };
        if ![MODE_KERNEL, MODE_USER].contains(&mode) {
            self.frames.push(self.recorder.unknown(sample.ip));
            return Ending::UnknownCode;
        }
        for ip in chain(CONTEXT_KERNEL, MODE_KERNEL) {
            let location = self.in_kernel(ip);
            self.frames.push(location);
        }
        let values: Vec<u64> = sample.registers.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let registers = Registers::from_perf(self.origin.arch, sample.is_32_bit, attr.user_registers, &values);
        let Some(registers) = registers else {
            let has_no_user_side = mode == MODE_KERNEL && !sample.callchain.is_empty();
            let ending = self.follow(sample, chain(CONTEXT_USER, MODE_USER), time_ns);
            return ending.unwrap_or(if has_no_user_side { Ending::Complete } else { Ending::StackCut });
        };
        let mut stack = StackCopy { start: registers.sp(), bytes: sample.stack };
        let ending = self.recorder.unwind(sample.pid, time_ns, &registers, &mut stack, &mut self.frames);
        if mode == MODE_USER && registers.pc() != sample.ip {
            // The registers are from some instructions later, and perhaps from another function.
            let sampled = self.recorder.locate(sample.pid, time_ns, sample.ip);
            self.frames[0] = sampled.unwrap_or(self.frames[0]);
        }
        ending
    }

    /// Takes over the frames that the kernel found by frame pointers. `None` if there are none.
    fn follow(&mut self, sample: &Sample<'_>, chain: impl Iterator<Item = u64>, time_ns: u64) -> Option<Ending> {
        let mut outermost = None;
        for address in chain {
            match (self.recorder.locate(sample.pid, time_ns, address), outermost) {
                (Some(location), _) => self.frames.push(location),
                (None, Some(_)) => break,
                (None, None) => {
                    self.frames.push(self.recorder.unknown(address));
                    return Some(Ending::UnknownCode);
                }
            }
            outermost = Some(address);
        }
        Some(if self.is_entry(sample.pid, time_ns, outermost?) { Ending::Complete } else { Ending::StackCut })
    }

    /// A chain does not say why it ended, but the unwind tables know a thread's entry.
    fn is_entry(&mut self, pid: u32, time_ns: u64, address: u64) -> bool {
        let arch = self.origin.arch;
        let mask = Registers::perf_mask(arch);
        let values = [address; 64];
        let registers = Registers::from_perf(arch, false, mask, &values[..mask.count_ones() as usize]);
        let (mut nothing, mut frames) = (StackCopy { start: 0, bytes: &[] }, Vec::new());
        registers
            .is_some_and(|it| self.recorder.unwind(pid, time_ns, &it, &mut nothing, &mut frames) == Ending::Complete)
    }

    fn in_kernel(&mut self, ip: u64) -> Location {
        let (module, base) = *self.kernel_parts.entry(self.kernel.part_at(ip)).or_insert_with(|| {
            let (module, base) = self.kernel.load(ip);
            (self.recorder.module_id(&self.sources.get(What::Known(module))), base)
        });
        Location { module, address: base.map_or(0, |base| ip.wrapping_sub(base)) }
    }
}
