//! Results written by hand, whose every figure is known. prof finalizes them as it does real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol};
use prof::result::ResultDir;
use prof_protocol::raw::{Encoder, Ending, Location, Thread, Tick};
use prof_protocol::{
    Analysis, End, Event, Exit, Module, ModuleKind, Note, Sampler, Scope, Start, StopReason, Target, Totals, Unit,
};

use super::{Run, Sandbox};

pub const MS: u64 = 1_000_000;

/// One raw stream. Its public fields say how the next samples are taken, and what is noted at the end.
#[derive(Clone)]
pub struct Recording {
    pub start: Start,
    pub totals: Totals,
    pub notes: Vec<Note>,
    pub end: Option<End>,
    pub thread: Thread,
    pub cpu: u32,
    pub event: u32,
    pub weight: u64,
    pub ending: Ending,
    /// The ELF file whose symbols the stacks name. By default one is built that has them all.
    pub binary: Option<PathBuf>,
    pub module_name: &'static str,
    batches: Vec<Batch>,
}

/// Samples of one stack, in a frame of their own.
#[derive(Clone)]
struct Batch {
    frames: Vec<(String, u64)>,
    ending: Ending,
    thread: Thread,
    first: Tick,
    count: u64,
}

impl Recording {
    pub fn new() -> Self {
        let start = Start {
            target: Target {
                hostname: "node1".into(),
                arch: "x86_64".into(),
                kernel: "6.1.0".into(),
                cpu: "Test CPU".into(),
                logical_cpus: 8,
                physical_cores: 4,
            },
            unix_time_ns: 1_700_000_000_000_000_000,
            analysis: Analysis::Hotspots,
            sampler: Sampler::Perf,
            events: vec![Event { name: "cpu-clock".into(), unit: Unit::CpuTime, period: MS }],
            scope: Scope::Launched {
                pid: 10,
                program: "/opt/app".into(),
                arguments: Vec::new(),
                working_dir: "/".into(),
            },
            kernel_sampled: true,
            usable_cpus: 8,
            rank: None,
        };
        Recording {
            start,
            totals: Totals { threads: 1, ..Totals::default() },
            notes: Vec::new(),
            end: Some(End { reason: StopReason::WorkloadExited, exit: Some(Exit::Code(0)) }),
            thread: Thread { pid: 10, tid: 10, process_name: "app".into(), name: "app".into(), rank: None },
            cpu: 0,
            event: 0,
            weight: 1,
            ending: Ending::Complete,
            binary: None,
            module_name: "libapp.so",
            batches: Vec::new(),
        }
    }

    /// A recording of these `;`-separated stacks, each with its number of samples.
    pub fn of(stacks: &[(&str, u64)]) -> Self {
        let mut recording = Recording::new();
        for (stack, count) in stacks {
            recording.add(stack, *count);
        }
        recording
    }

    /// Adds samples a millisecond apart, and their time to the totals.
    pub fn add(&mut self, stack: &str, count: u64) -> &mut Self {
        self.add_frames(&stack.split(';').map(|name| (name, 4)).collect::<Vec<_>>(), count)
    }

    /// Each frame is a symbol and an offset in it, the outermost first.
    pub fn add_frames(&mut self, frames: &[(&str, u64)], count: u64) -> &mut Self {
        let thread = prof_protocol::raw::ThreadId(0);
        let first =
            Tick { time_ns: self.totals.elapsed_ns, thread, cpu: self.cpu, event: self.event, weight: self.weight };
        let frames = frames.iter().rev().map(|&(name, offset)| (name.to_owned(), offset)).collect();
        self.batches.push(Batch { frames, ending: self.ending, thread: self.thread.clone(), first, count });
        self.totals.elapsed_ns += count * MS;
        self.totals.cpu_time_ns += if self.event == 0 { count * self.weight * MS } else { 0 };
        self
    }

    /// Makes the result `name` and finalizes it.
    pub fn save(&self, sandbox: &Sandbox, name: &str) {
        Recording::save_all(std::slice::from_ref(self), sandbox, name);
    }

    /// As [`save`](Self::save), with the streams `0.raw`, `1.raw` and so on.
    pub fn save_all(recordings: &[Recording], sandbox: &Sandbox, name: &str) {
        let result = ResultDir::create(Some(&sandbox.path(name)), Analysis::Hotspots, "local").unwrap();
        let mut search = BTreeSet::new();
        for (index, recording) in recordings.iter().enumerate() {
            let binary = recording.binary.clone().unwrap_or_else(|| recording.build_library(sandbox));
            result.create_stream(&index.to_string()).unwrap().write_all(&recording.encode(&binary)).unwrap();
            search.insert(format!("--search-dir={}", binary.parent().unwrap().display()));
        }
        sandbox.prof(&format!("finalize -r {name}")).args(search).succeeds();
    }

    fn build_library(&self, sandbox: &Sandbox) -> PathBuf {
        let names: BTreeSet<&str> = self.batches.iter().flat_map(|it| &it.frames).map(|(name, _)| &**name).collect();
        let id = twox_hash::XxHash3_128::oneshot(format!("{names:?}").as_bytes());
        let library = sandbox.path(format!("libraries/{id:x}.so"));
        if !library.exists() {
            let function = |i| format!(".globl f{i}\n.type f{i},@function\nf{i}: .fill 16,1,0x90\n.size f{i},16\n");
            let source = sandbox.write("libraries/code.s", (0..=names.len()).map(function).collect::<String>());
            let (object, build_id) = (source.with_extension("o"), format!("--build-id=0x{id:032x}"));
            sandbox.command("as").arg(&source).arg("-o").arg(&object).succeeds();
            let renames = names.iter().enumerate().map(|(i, name)| format!("--redefine-sym=f{i}={name}"));
            sandbox.command("objcopy").args(renames).arg(&object).succeeds();
            sandbox.command("ld").args(["-shared", &build_id]).arg(&object).arg("-o").arg(&library).succeeds();
        }
        library
    }

    fn encode(&self, binary: &Path) -> Vec<u8> {
        let bytes = fs::read(binary).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        // The low bit of a Thumb function's symbol is no part of its address.
        let mask = !u64::from(elf.architecture() == object::Architecture::Arm);
        let symbols: BTreeMap<_, _> = elf.symbols().map(|it| (it.name().unwrap(), it.address() & mask)).collect();
        let mut encoder = Encoder::default();
        let module = encoder.add_module(Module {
            kind: ModuleKind::Elf,
            path: format!("/opt/{}", self.module_name).into(),
            identity: prof_elf::identity(&bytes),
            arch: prof_elf::arch(&bytes).unwrap(),
            problem: None,
        });
        encoder.note(Note::Start(Box::new(self.start.clone())));
        let mut stream = encoder.flush().unwrap();
        for Batch { frames, ending, thread, first, count } in &self.batches {
            let stack: Vec<_> =
                frames.iter().map(|(name, offset)| Location { module, address: symbols[&**name] + offset }).collect();
            let thread = encoder.add_thread(thread.clone());
            (0..*count).for_each(|i| {
                encoder.sample(Tick { time_ns: first.time_ns + i * MS, thread, ..*first }, &stack, *ending)
            });
            stream.extend(encoder.flush().unwrap());
        }
        let last = self.notes.iter().cloned().chain([Note::Totals(self.totals.clone())]).chain(self.end.map(Note::End));
        [stream, Encoder::frame_of(last).unwrap()].concat()
    }
}
