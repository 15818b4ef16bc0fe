//! Unwinds the stack bytes of `collect --raw-stacks`, with the debug files that are at hand now.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use prof_elf::{Bytes, Segments};
use prof_protocol::raw::{Decoder, Definitions, Encoder, Ending, Location, ModuleId, Node, Sample, ThreadId, Tick};
use prof_protocol::{MappedCode, Module, ModuleKind, Note, RawStack};
use prof_unwind::{Code, Placed, Registers, StackCopy, Tables, Unwinder};
use rustc_hash::FxHashMap;

use crate::locate::Finder;

/// The stream's samples as a new stream, in which raw stacks are unwound. `None` if it has none.
pub(super) fn unwind(path: &Path, finder: &Finder) -> Result<Option<Vec<u8>>> {
    let bytes = Bytes::map(&File::open(path)?)?;
    let mut decoder = Decoder::new(&bytes);
    let mut next = decoder.next_batch()?;
    if !next.as_ref().is_some_and(|first| first.notes.contains(&Note::WithRawStacks)) {
        return Ok(None);
    }
    let mut rewriter = Rewriter::new(finder);
    let mut rewritten = Vec::new();
    let mut samples_read = 0u64;
    while let Some(batch) = next {
        let raw = batch
            .notes
            .iter()
            .filter_map(|note| if let Note::RawStack(raw) = note { Some((raw.sample, &**raw)) } else { None });
        let raw: FxHashMap<u64, &RawStack> = raw.collect();
        for sample in &batch.samples {
            let number = samples_read.saturating_add(decoder.damage().lost_samples);
            rewriter.add(sample, raw.get(&number).copied(), decoder.definitions());
            samples_read += 1;
        }
        rewritten.extend(rewriter.encoder.flush()?);
        next = decoder.next_batch()?;
    }
    Ok(Some(rewritten))
}

struct Rewriter<'a> {
    finder: &'a Finder,
    encoder: Encoder,
    unwinder: Unwinder,
    threads: FxHashMap<ThreadId, ThreadId>,
    modules: FxHashMap<Module, ModuleId>,
    /// By the id in the old stream.
    renumbered: FxHashMap<ModuleId, ModuleId>,
    /// `None` where there is no binary.
    files: FxHashMap<ModuleId, Option<(Segments, Tables)>>,
}

impl<'a> Rewriter<'a> {
    fn new(finder: &'a Finder) -> Self {
        let (encoder, unwinder, threads, modules, renumbered, files) = Default::default();
        Rewriter { finder, encoder, unwinder, threads, modules, renumbered, files }
    }

    /// A sample whose thread or leaf was defined in a damaged frame is left out.
    fn add(&mut self, sample: &Sample, raw: Option<&RawStack>, definitions: &Definitions) -> Option<()> {
        let thread = definitions.thread(sample.tick.thread)?;
        let thread = *self.threads.entry(sample.tick.thread).or_insert_with(|| self.encoder.add_thread(thread.clone()));
        let recorded = self.recorded_stack(sample, definitions);
        let unwound = raw.and_then(|raw| self.unwound_stack(raw, &recorded.0));
        let is_better =
            |(frames, ending): &(Vec<Location>, Ending)| *ending == Ending::Complete || frames.len() > recorded.0.len();
        let (frames, ending) = unwound.filter(is_better).unwrap_or(recorded);
        self.encoder.sample(Tick { thread, ..sample.tick }, &frames, ending);
        Some(())
    }

    fn recorded_stack(&mut self, sample: &Sample, definitions: &Definitions) -> (Vec<Location>, Ending) {
        let mut frames = Vec::new();
        let mut node = Node::Call { parent: sample.callers, location: sample.leaf };
        loop {
            let (parent, location) = match node {
                Node::Root(ending) => return (frames, ending),
                Node::Call { parent, location } => (parent, definitions.location(location)),
            };
            match location.and_then(|location| self.renumber(location, definitions)) {
                Some(frame) if frames.len() < prof_protocol::raw::MAX_STACK_DEPTH => frames.push(frame),
                _ => return (frames, Ending::Damaged),
            }
            node = definitions.node(parent);
        }
    }

    fn renumber(&mut self, location: Location, definitions: &Definitions) -> Option<Location> {
        if !self.renumbered.contains_key(&location.module) {
            let id = self.module_id(definitions.module(location.module)?);
            self.renumbered.insert(location.module, id);
        }
        Some(Location { module: self.renumbered[&location.module], ..location })
    }

    fn module_id(&mut self, module: &Module) -> ModuleId {
        *self.modules.entry(module.clone()).or_insert_with(|| self.encoder.add_module(module.clone()))
    }

    fn unwound_stack(&mut self, raw: &RawStack, recorded: &[Location]) -> Option<(Vec<Location>, Ending)> {
        let registers = Registers::from_dwarf_order(raw.arch, &raw.registers)?;
        let mut frames = recorded.get(..raw.kernel_frames as usize)?.to_vec();
        let mappings = raw.code.iter().map(|code| (code, self.module_id(&code.module))).collect();
        let mut code = ProcessCode { mappings, files: &mut self.files, finder: self.finder };
        let mut stack = StackCopy { start: registers.sp(), bytes: &raw.bytes };
        let ending = self.unwinder.unwind(&registers, &mut stack, &mut code, &mut frames);
        Some((frames, ending))
    }
}

struct ProcessCode<'a> {
    mappings: Vec<(&'a MappedCode, ModuleId)>,
    files: &'a mut FxHashMap<ModuleId, Option<(Segments, Tables)>>,
    finder: &'a Finder,
}

impl Code for ProcessCode<'_> {
    fn locate(&mut self, pc: u64) -> Option<Placed<'_>> {
        let &(code, id) = self.mappings.iter().find(|(code, _)| (code.start..code.end).contains(&pc))?;
        let file_offset = (pc - code.start).wrapping_add(code.file_offset);
        let is_file = matches!(code.module.kind, ModuleKind::Elf | ModuleKind::Vdso);
        let file = self.files.entry(id).or_insert_with(|| is_file.then(|| load(self.finder, &code.module)).flatten());
        prof_record::place(id, code.module.kind, file.as_mut(), pc, file_offset)
    }
}

fn load(finder: &Finder, module: &Module) -> Option<(Segments, Tables)> {
    let located = finder.module(module)?;
    let binary = &located.binary.as_ref()?.bytes;
    let mut tables = Tables::new(binary.clone());
    if let Some(debug_frame) = located.debug_frame() {
        tables.use_debug_frame(debug_frame.into());
    }
    Some((Segments::parse(binary)?, tables))
}
