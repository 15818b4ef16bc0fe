//! Names each distinct address once, and builds the profile's tables from the answers.

use std::io;

use anyhow::{Result, ensure};
use prof_protocol::{Module, ModuleKind, raw};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::merge::Site;
use crate::numbering::Numbering;
use crate::profile::{ANY_JIT_MAP, Frame, Function, Location, ModuleInfo, NONE, SourceFile, Text, Thread, Writer};
use crate::query::name::is_address;
use crate::symbolize::{ModuleNames, Symbolizer, bounded_name};
use crate::ui;

pub(super) struct Tables {
    text: String,
    functions: Vec<Function>,
    files: Vec<SourceFile>,
    frames: Vec<Frame>,
    /// One for each site.
    pub locations: Vec<Location>,
    location_frames: Vec<u32>,
    threads: Vec<Thread>,
    pub modules: Vec<ModuleInfo>,
}

/// A module's answers, with the profile's ids for its functions and files.
struct Named {
    addresses: Vec<u64>,
    names: ModuleNames,
    functions: Vec<u32>,
    files: Vec<u32>,
}

#[derive(Default)]
struct Interner {
    text: String,
    spans: FxHashMap<String, Text>,
    functions: Numbering<Function>,
    files: Numbering<SourceFile>,
    /// Workers run the same script, so its functions get one row for all of them.
    has_several_maps: bool,
}

impl Interner {
    fn text(&mut self, text: impl Into<String>) -> Text {
        *self.spans.entry(text.into()).or_insert_with_key(|text| {
            let start = self.text.len() as u32;
            self.text.push_str(text);
            Text { start, len: text.len() as u32 }
        })
    }

    fn module(&mut self, module: &Module, addresses: Vec<u64>, mut names: ModuleNames) -> Named {
        let kind = if module.kind.is_kernel() { Function::KERNEL } else { Function::USER };
        let own_name = bounded_name(module.name().as_bytes()).to_string();
        let is_shared = self.has_several_maps && module.kind == ModuleKind::Jit;
        let (own, shared) = (self.text(&own_name), is_shared.then(|| self.text(ANY_JIT_MAP)));
        let functions = names.functions.drain(..).map(|name| {
            let module = shared.filter(|_| !is_address(&name, &own_name)).unwrap_or(own);
            let name = self.text(name);
            self.functions.number(Function { name, module, kind })
        });
        let functions = functions.collect();
        let files = names.files.drain(..).map(|file| {
            let path = self.text(bounded_name(file.path.as_bytes()));
            self.files.number(SourceFile { path, md5: file.md5.unwrap_or_default() })
        });
        let files = files.collect();
        Named { addresses, names, functions, files }
    }

    /// The frame of something that is not code.
    fn label(&mut self, name: Text, kind: u32) -> Frame {
        let module = self.text("");
        Frame { function: self.functions.number(Function { name, module, kind }), file: NONE, line: 0 }
    }

    fn thread(&mut self, stream: u32, thread: &raw::Thread) -> Thread {
        Thread {
            name: self.text(bounded_name(&thread.name.0)),
            process_name: self.text(bounded_name(&thread.process_name.0)),
            pid: thread.pid,
            tid: thread.tid,
            rank: thread.rank.unwrap_or(NONE),
            stream,
        }
    }
}

impl Tables {
    pub fn new(
        symbolizer: &Symbolizer,
        modules: Vec<Module>,
        sites: &[Site],
        threads: &[(u32, raw::Thread)],
    ) -> Result<Self> {
        let answers = resolve(symbolizer, &modules, sites);
        let maps = modules.iter().zip(&answers).filter(|(module, (_, names))| names.status.is_read_map(module));
        let has_several_maps = maps.count() > 1;
        let mut interner = Interner { has_several_maps, ..Interner::default() };
        let answers = modules.iter().zip(answers);
        let named: Vec<_> =
            answers.map(|(module, (addresses, names))| interner.module(module, addresses, names)).collect();
        let threads: Vec<_> = threads.iter().map(|(stream, thread)| interner.thread(*stream, thread)).collect();

        let not_code = Location { address: 0, code_start: 0, code_end: 0, module: NONE, named: 1 };
        let (mut frames, mut locations, mut location_frames) = (Vec::new(), Vec::new(), vec![0]);
        for &site in sites {
            locations.push(match site {
                Site::Code { module, address } => named[module as usize].locate(module, address, &mut frames),
                Site::Process { thread } => {
                    frames.push(interner.label(threads[thread as usize].process_name, Function::PROCESS));
                    not_code
                }
                Site::Truncated(_) => {
                    let name = interner.text("[truncated]");
                    frames.push(interner.label(name, Function::TRUNCATED));
                    not_code
                }
            });
            location_frames.push(frames.len() as u32);
        }
        let Interner { text, functions, files, .. } = interner;
        ensure!(text.len() < NONE as usize, "the names of this result exceed the limit of 4 GB; collect a shorter run");

        let info = |(module, named): (Module, Named)| ModuleInfo {
            module,
            status: named.names.status,
            self_weight: 0,
            unnamed_weight: 0,
            affected_weight: 0,
        };
        let modules = modules.into_iter().zip(named).map(info).collect();
        let (functions, files) = (functions.into_values(), files.into_values());
        Ok(Tables { text, functions, files, frames, locations, location_frames, threads, modules })
    }

    pub fn write(&self, writer: &mut Writer) -> io::Result<()> {
        writer.column(self.text.as_bytes())?;
        writer.column(&self.functions)?;
        writer.column(&self.files)?;
        writer.column(&self.frames)?;
        writer.column(&self.locations)?;
        writer.column(&self.location_frames)?;
        writer.column(&self.threads)
    }
}

impl Named {
    fn locate(&self, module: u32, address: u64, frames: &mut Vec<Frame>) -> Location {
        let place = &self.names.places[self.addresses.partition_point(|&other| other < address)];
        frames.extend(place.frames.iter().map(|frame| Frame {
            function: self.functions[frame.function as usize],
            file: frame.file.map_or(NONE, |file| self.files[file as usize]),
            line: frame.line.unwrap_or(0),
        }));
        let code = place.range.clone().unwrap_or_default();
        Location { address, code_start: code.start, code_end: code.end, module, named: place.named.into() }
    }
}

/// For each module, its sorted addresses and their names.
fn resolve(symbolizer: &Symbolizer, modules: &[Module], sites: &[Site]) -> Vec<(Vec<u64>, ModuleNames)> {
    let _phase = tracing::info_span!("name addresses").entered();
    if modules.is_empty() {
        return Vec::new();
    }
    let mut addresses = vec![Vec::new(); modules.len()];
    for site in sites {
        if let &Site::Code { module, address } = site {
            addresses[module as usize].push(address);
        }
    }
    let progress = ui::count_bar("Finalizing", modules.len() as u64);
    let resolve_one = |(module, mut addresses): (&Module, Vec<u64>)| {
        progress.set_message(ui::printable_name(&module.name()).into_owned());
        addresses.sort_unstable();
        let names = symbolizer.resolve(module, &addresses);
        progress.inc(1);
        (addresses, names)
    };
    // One module can take a thousand times as long as another, so each is a job of its own.
    modules.par_iter().zip(addresses).with_max_len(1).map(resolve_one).collect()
}
