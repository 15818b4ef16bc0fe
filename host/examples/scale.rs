//! Scales a real result up, for benchmarks: more samples, threads and ranks, and more distinct stacks.
//!
//! Replaying the real stacks would keep their number fixed, where a longer run keeps finding new ones. So half
//! of the samples join the outer part of one real stack to the inner part of another, at a call that both make.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use prof::result::ResultDir;
use prof_protocol::raw::{Decoder, Definitions, Encoder, Ending, Location, Node, Sample, Thread, Tick};
use prof_protocol::{End, Exit, Note, Rank, Start, StopReason, Totals};
use rustc_hash::FxHashMap;

/// Stacks are joined within this many frames of the leaf.
const JOIN_DEPTH: usize = 12;

#[derive(Parser)]
struct Args {
    /// A finalized result of one stream, such as a compiler's
    source: PathBuf,
    /// The result to make
    output: PathBuf,
    #[arg(long, default_value_t = 10_000_000)]
    samples: u64,
    /// In each rank
    #[arg(long, default_value_t = 228)]
    threads: u32,
    #[arg(long, default_value_t = 1)]
    ranks: u32,
}

struct Real {
    start: Start,
    definitions: Definitions,
    /// Innermost frame first.
    stacks: Vec<(Vec<Location>, Ending)>,
    /// The stacks that make each call near their leaf, and how far from it.
    by_call: FxHashMap<Location, Vec<(usize, usize)>>,
}

/// A fixed sequence, so that every run makes the same result.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 += 1;
        (twox_hash::XxHash3_128::oneshot(&self.0.to_le_bytes()) as u64 % limit as u64) as usize
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.threads > 0 && args.ranks > 0, "there must be a thread and a rank");
    let source = ResultDir::open(Some(&args.source))?;
    let real = Real::read(&source)?;
    let output = ResultDir::create(Some(&args.output), real.start.analysis, &source.manifest().target)?;
    for entry in walkdir::WalkDir::new(source.modules_dir()) {
        let entry = entry?;
        let copy = output.modules_dir().join(entry.path().strip_prefix(source.modules_dir())?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else if fs::hard_link(entry.path(), &copy).is_err() {
            fs::copy(entry.path(), copy)?;
        }
    }
    let mut dice = Dice(0);
    (0..args.ranks).try_for_each(|rank| write_rank(&real, &args, rank, &mut dice, &output))
}

impl Real {
    fn read(result: &ResultDir) -> Result<Real> {
        let bytes = fs::read(result.streams()?.first().context("the source has no stream")?)?;
        let mut decoder = Decoder::new(&bytes);
        let (mut start, mut stacks) = (None, Vec::new());
        while let Some(batch) = decoder.next_batch()? {
            for note in batch.notes {
                if let Note::Start(found) = note {
                    start = Some(*found);
                }
            }
            stacks.extend(batch.samples.iter().filter_map(|sample| stack(sample, decoder.definitions())));
        }
        ensure!(!stacks.is_empty(), "the source has no sample");
        let mut by_call: FxHashMap<Location, Vec<_>> = FxHashMap::default();
        for (index, (frames, _)) in stacks.iter().enumerate() {
            for (depth, &call) in frames.iter().enumerate().take(JOIN_DEPTH).skip(1) {
                by_call.entry(call).or_default().push((index, depth));
            }
        }
        Ok(Real {
            start: start.context("the source has no start")?,
            definitions: decoder.into_definitions(),
            stacks,
            by_call,
        })
    }

    fn draw(&self, dice: &mut Dice, frames: &mut Vec<Location>) -> Ending {
        let (outer, ending) = &self.stacks[dice.below(self.stacks.len())];
        let depth = dice.below(2 * JOIN_DEPTH);
        frames.clear();
        match outer.get(depth).filter(|_| depth < JOIN_DEPTH).and_then(|call| self.by_call.get(call)) {
            Some(others) => {
                let (inner, inner_depth) = others[dice.below(others.len())];
                frames.extend(self.stacks[inner].0[..inner_depth].iter().chain(&outer[depth..]));
            }
            None => frames.extend(outer),
        }
        *ending
    }
}

fn stack(sample: &Sample, definitions: &Definitions) -> Option<(Vec<Location>, Ending)> {
    let (mut frames, mut node) = (vec![definitions.location(sample.leaf)?], sample.callers);
    loop {
        match definitions.node(node) {
            Node::Root(ending) => return Some((frames, ending)),
            Node::Call { parent, location } => {
                frames.push(definitions.location(location)?);
                node = parent;
            }
        }
    }
}

fn write_rank(real: &Real, args: &Args, rank: u32, dice: &mut Dice, output: &ResultDir) -> Result<()> {
    let mut file = output.create_stream(&format!("rank-{rank}"))?;
    let mut encoder = Encoder::default();
    let place = (args.ranks > 1).then_some(Rank { index: rank, job_size: Some(args.ranks) });
    encoder.note(Note::Start(Box::new(Start { rank: place, ..real.start.clone() })));
    let pid = 1000 + rank * args.threads;
    let thread = |tid| Thread {
        pid,
        tid,
        process_name: "scaled".into(),
        name: format!("worker-{}", tid - pid).into(),
        rank: None,
    };
    let threads: Vec<_> = (pid..pid + args.threads).map(|tid| encoder.add_thread(thread(tid))).collect();
    let interval = real.start.events.first().context("the source has no event")?.period;
    let (samples, mut frames, mut modules) = (args.samples / u64::from(args.ranks), Vec::new(), FxHashMap::default());
    for sample in 0..samples {
        let ending = real.draw(dice, &mut frames);
        for frame in &mut frames {
            let module = real.definitions.module(frame.module).context("the source is damaged")?;
            frame.module = *modules.entry(frame.module).or_insert_with(|| encoder.add_module(module.clone()));
        }
        let (round, cpu) = (sample / u64::from(args.threads), (sample % u64::from(args.threads)) as u32);
        encoder.sample(
            Tick { time_ns: round * interval, thread: threads[cpu as usize], cpu, event: 0, weight: 1 },
            &frames,
            ending,
        );
        if encoder.is_full() {
            file.write_all(&encoder.flush()?)?;
        }
    }
    let elapsed_ns = samples.div_ceil(args.threads.into()) * interval;
    let totals =
        Totals { elapsed_ns, cpu_time_ns: samples * interval, threads: args.threads.into(), ..Totals::default() };
    encoder.note(Note::Totals(totals));
    encoder.note(Note::End(End { reason: StopReason::WorkloadExited, exit: Some(Exit::Code(0)) }));
    Ok(file.write_all(&encoder.flush()?)?)
}
