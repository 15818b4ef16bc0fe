//! Translates each stream's own ids into those of one profile.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use prof_protocol::raw::{
    self, Definitions, Ending, LocationId, MAX_STACK_DEPTH, ModuleId, Node, NodeId, Sample, ThreadId,
};
use prof_protocol::{Arch, Module, ModuleKind};
use rustc_hash::FxHashMap;

use super::spill::{Row, Spill};
use super::tree::Tree;
use crate::numbering::Numbering;
use crate::profile::NONE;

/// Names what damage took the definition of.
const DAMAGED: &str = "[damaged]";
/// More than an encoder keeps before it starts afresh.
const RECENT_NODES: usize = 1 << 19;

/// What a node of the tree stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Site {
    Code {
        module: u32,
        address: u64,
    },
    /// Processes of one name share a root. This is the first thread that had the name.
    Process {
        thread: u32,
    },
    Truncated(Ending),
}

/// One event of one thread. The event is numbered as in the thread's stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RawTrack {
    pub stream: u32,
    pub thread: u32,
    pub event: u32,
}

pub(super) struct Merger {
    pub modules: Numbering<Module>,
    pub sites: Numbering<Site>,
    /// With their streams.
    pub threads: Numbering<(u32, raw::Thread)>,
    pub tracks: Numbering<RawTrack>,
    pub tree: Tree,
    pub spill: Spill,
    roots: FxHashMap<String, u32>,
}

impl Merger {
    pub fn new(spill_folder: &Path) -> Self {
        Merger {
            modules: Numbering::default(),
            sites: Numbering::default(),
            threads: Numbering::default(),
            tracks: Numbering::default(),
            tree: Tree::default(),
            spill: Spill::new(spill_folder),
            roots: FxHashMap::default(),
        }
    }

    pub fn translator(&mut self, stream: u32) -> Translator<'_> {
        Translator {
            merger: self,
            stream,
            modules: FxHashMap::default(),
            tracks: FxHashMap::default(),
            sites: Vec::new(),
            nodes: Vec::new(),
            pending: Vec::new(),
        }
    }
}

/// Remembers what each id of one stream became.
pub(super) struct Translator<'a> {
    merger: &'a mut Merger,
    stream: u32,
    modules: FxHashMap<ModuleId, u32>,
    /// The track and its process's root, by thread and event.
    tracks: FxHashMap<(ThreadId, u32), (u32, u32)>,
    sites: Vec<u32>,
    /// By id modulo [`RECENT_NODES`].
    nodes: Vec<Recent>,
    pending: Vec<(NodeId, LocationId)>,
}

/// A node of the stream, the root under which it was last used, and what it became there.
#[derive(Clone, Copy)]
struct Recent {
    id: NodeId,
    root: u32,
    node: u32,
    depth: u32,
}

impl Translator<'_> {
    pub fn add(&mut self, samples: &[Sample], definitions: &Definitions) -> Result<()> {
        self.sites.resize(definitions.location_count(), NONE);
        self.nodes.resize(
            definitions.node_count().min(RECENT_NODES),
            Recent { id: NodeId(NONE), root: NONE, node: NONE, depth: 0 },
        );
        for &Sample { tick, callers, leaf } in samples {
            let (track, root) = self.track(tick.thread, tick.event, definitions);
            let caller = self.node(callers, root, definitions)?;
            let site = self.site(leaf, definitions);
            let node = self.merger.tree.child(caller, site);
            let stack = self.merger.tree.sample(node, if tick.event == 0 { tick.weight } else { 0 });
            let row = Row { time_ns: tick.time_ns, weight: tick.weight, track, cpu: tick.cpu, stack: stack.into() };
            self.merger.spill.push(row).context("cannot keep the samples while finalizing; make room on the disk")?;
        }
        Ok(())
    }

    fn track(&mut self, id: ThreadId, event: u32, definitions: &Definitions) -> (u32, u32) {
        let Merger { threads, tracks, roots, sites, tree, .. } = &mut *self.merger;
        *self.tracks.entry((id, event)).or_insert_with(|| {
            let lost =
                || raw::Thread { pid: 0, tid: 0, process_name: DAMAGED.into(), name: DAMAGED.into(), rank: None };
            let defined = definitions.thread(id).cloned().unwrap_or_else(lost);
            let process = defined.process_name.to_string();
            let thread = threads.number((self.stream, defined));
            let root =
                *roots.entry(process).or_insert_with(|| tree.child(NONE, sites.number(Site::Process { thread })));
            (tracks.number(RawTrack { stream: self.stream, thread, event }), root)
        })
    }

    fn node(&mut self, mut id: NodeId, root: u32, definitions: &Definitions) -> Result<u32> {
        let (mut node, mut depth) = loop {
            let recent = self.nodes[id.0 as usize % RECENT_NODES];
            if (recent.id, recent.root) == (id, root) {
                break (recent.node, recent.depth);
            }
            match definitions.node(id) {
                Node::Root(Ending::Complete) => break (root, 0),
                Node::Root(ending) => {
                    break (self.merger.tree.child(root, self.merger.sites.number(Site::Truncated(ending))), 0);
                }
                Node::Call { parent, location } => {
                    self.pending.push((id, location));
                    id = parent;
                }
            }
        };
        ensure!(
            depth as usize + self.pending.len() < MAX_STACK_DEPTH,
            "it has a stack of more than the limit of {MAX_STACK_DEPTH} frames, which no prof writes; collect again"
        );
        while let Some((id, location)) = self.pending.pop() {
            let site = self.site(location, definitions);
            node = self.merger.tree.child(node, site);
            depth += 1;
            self.nodes[id.0 as usize % RECENT_NODES] = Recent { id, root, node, depth };
        }
        Ok(node)
    }

    fn site(&mut self, id: LocationId, definitions: &Definitions) -> u32 {
        let Merger { modules, sites, .. } = &mut *self.merger;
        let known = &mut self.sites[id.0 as usize];
        if *known == NONE {
            let defined = definitions.location(id).and_then(|it| Some((it, definitions.module(it.module)?)));
            let Some((location, module)) = defined else {
                return sites.number(Site::Code { module: modules.number(lost_module()), address: 0 });
            };
            let module = *self.modules.entry(location.module).or_insert_with(|| modules.number(module.clone()));
            *known = sites.number(Site::Code { module, address: location.address });
        }
        *known
    }
}

fn lost_module() -> Module {
    Module { kind: ModuleKind::Unknown, path: DAMAGED.into(), identity: None, arch: Arch::NATIVE, problem: None }
}
