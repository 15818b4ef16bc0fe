//! Turns samples into frames.

use std::collections::hash_map::Entry;
use std::{io, mem};

use rustc_hash::FxHashMap;

use super::chunk::{Chunk, Column};
use super::{Ending, Location, MAX_STACK_DEPTH, ModuleId, TICK_NS, Thread, ThreadId, Tick, frame};
use crate::{Module, Note};

/// At these sizes the tables start afresh, which bounds the agent's memory. Ids are not reused.
const MAX_NODES: usize = 400_000;
const MAX_LOCATIONS: usize = 95_000;
/// Older tables start afresh at an eighth of those sizes, so that a long run needs no more than its first minute did.
const YOUNG_NS: u64 = 60_000_000_000;
const FULL_CHUNK_BYTES: usize = 256 << 10;

/// How far a definition has come in being sent twice.
#[derive(Clone, Copy)]
struct Defined {
    id: u32,
    in_chunk: u32,
}

impl Defined {
    const TWICE: u32 = u32::MAX;

    /// True once: at the first use in another chunk than the defining one.
    fn needs_repeat(&mut self, chunk: u32) -> bool {
        let needed = self.in_chunk != chunk && self.in_chunk != Self::TWICE;
        if needed {
            self.in_chunk = Self::TWICE;
        }
        needed
    }
}

/// Definitions that go into a chunk's head, each kept only until it has been sent twice.
struct Unsent<T> {
    next_id: u32,
    waiting: FxHashMap<u32, (T, Option<u32>)>,
}

impl<T> Default for Unsent<T> {
    fn default() -> Self {
        Unsent { next_id: 0, waiting: FxHashMap::default() }
    }
}

impl<T: Clone> Unsent<T> {
    fn add(&mut self, value: T) -> u32 {
        let id = self.next_id;
        self.next_id += 1;
        self.waiting.insert(id, (value, None));
        id
    }

    fn send_if_due(&mut self, id: u32, chunk: u32, head: &mut Vec<(u32, T)>) {
        let Some((value, sent_in)) = self.waiting.get_mut(&id) else {
            return;
        };
        match sent_in.replace(chunk) {
            None => head.push((id, value.clone())),
            Some(earlier) if earlier == chunk => {}
            Some(_) => head.extend(self.waiting.remove(&id).map(|(value, _)| (id, value))),
        }
    }
}

/// What differences count from. It starts afresh in each chunk.
#[derive(Default)]
struct Last {
    time: u64,
    repeated_location: u64,
    repeated_node: u64,
    address: FxHashMap<ModuleId, u64>,
    /// The callers of the last sample with their nodes: neighbours share most of their stack.
    callers: Vec<(Location, u32)>,
    ending: Option<Ending>,
}

#[derive(Default)]
pub struct Encoder {
    chunk: Chunk,
    chunk_number: u32,
    last: Last,
    samples: u64,
    raw_stack_bytes: usize,
    modules: Unsent<Module>,
    threads: Unsent<Thread>,
    locations: FxHashMap<Location, Defined>,
    location_count: u32,
    /// By parent and location.
    nodes: FxHashMap<(u32, u32), Defined>,
    node_count: u32,
    tables_since_ns: u64,
}

impl Encoder {
    /// Nothing is written until a sample uses the module.
    pub fn add_module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.add(module))
    }

    /// Nothing is written until a sample uses the thread.
    pub fn add_thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(self.threads.add(thread))
    }

    /// Frees what is held for a thread that no further sample will use.
    pub fn forget_thread(&mut self, thread: ThreadId) {
        self.threads.waiting.remove(&thread.0);
    }

    pub fn note(&mut self, note: Note) {
        if let Note::RawStack(raw) = &note {
            self.raw_stack_bytes += raw.bytes.len() + size_of_val(&raw.registers[..]);
        }
        self.chunk.head.notes.push(note);
    }

    /// `stack` has the innermost frame first. An empty stack records nothing.
    pub fn sample(&mut self, tick: Tick, stack: &[Location], ending: Ending) {
        let (stack, ending) = match stack.split_at_checked(MAX_STACK_DEPTH) {
            Some((kept, [_, ..])) => (kept, Ending::TooDeep),
            _ => (stack, ending),
        };
        let Some((&leaf, callers)) = stack.split_first() else {
            return;
        };
        self.limit_tables(tick.time_ns);
        self.samples += 1;
        let chunk = &mut self.chunk;
        self.threads.send_if_due(tick.thread.0, self.chunk_number, &mut chunk.head.threads);
        chunk.put_step(Column::Time, &mut self.last.time, tick.time_ns / TICK_NS);
        chunk.put(Column::Thread, tick.thread.0.into());
        chunk.put(Column::Cpu, tick.cpu.into());
        chunk.put(Column::Event, tick.event.into());
        chunk.put(Column::Weight, tick.weight);
        self.put_callers(callers, ending);
        self.put_location(Column::Leaf, leaf);
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The size of the samples since the last flush, before compression.
    pub fn unflushed_bytes(&self) -> usize {
        self.chunk.column_bytes() + self.raw_stack_bytes
    }

    /// Whether to flush now: a reader holds a whole frame in memory.
    pub fn is_full(&self) -> bool {
        self.unflushed_bytes() >= FULL_CHUNK_BYTES
    }

    /// Returns all since the last flush as one frame.
    pub fn flush(&mut self) -> io::Result<Vec<u8>> {
        let chunk = mem::take(&mut self.chunk);
        self.chunk.head.samples_before = self.samples;
        self.chunk.head.locations_before = self.location_count;
        self.chunk.head.nodes_before = self.node_count;
        self.chunk_number += 1;
        self.raw_stack_bytes = 0;
        self.last = Last::default();
        Ok(frame::wrap(&chunk.pack()?))
    }

    /// A frame of notes alone, which may go between any two frames of a stream.
    pub fn frame_of(notes: impl IntoIterator<Item = Note>) -> io::Result<Vec<u8>> {
        let mut encoder = Encoder::default();
        encoder.chunk.head.notes.extend(notes);
        encoder.flush()
    }

    fn limit_tables(&mut self, time_ns: u64) {
        let share = if time_ns.saturating_sub(self.tables_since_ns) < YOUNG_NS { 1 } else { 8 };
        if self.nodes.len() > MAX_NODES / share || self.locations.len() > MAX_LOCATIONS / share {
            self.nodes.clear();
            self.locations.clear();
            self.tables_since_ns = time_ns;
        }
    }

    fn put_callers(&mut self, callers: &[Location], ending: Ending) {
        let mut path = mem::take(&mut self.last.callers);
        if self.last.ending.replace(ending) != Some(ending) {
            path.clear();
        }
        let outermost_first = || callers.iter().rev().copied();
        let shared = path.iter().zip(outermost_first()).take_while(|(old, new)| old.0 == *new);
        path.truncate(shared.count());

        let mut node = path.last().map_or(ending.root().0, |&(_, node)| node);
        for location in outermost_first().skip(path.len()) {
            let Some(child) = self.known_child(node, location) else {
                break;
            };
            node = child;
            path.push((location, node));
        }
        self.chunk.put(Column::Anchor, node.into());
        self.chunk.put(Column::Growth, (callers.len() - path.len()) as u64);
        for location in outermost_first().skip(path.len()) {
            let edge = (node, self.put_location(Column::Caller, location));
            node = Ending::ALL.len() as u32 + self.node_count;
            self.node_count += 1;
            let defined = Defined { id: node, in_chunk: self.chunk_number };
            self.nodes.insert(edge, defined);
            path.push((location, node));
        }
        self.last.callers = path;
    }

    fn known_child(&mut self, parent: u32, location: Location) -> Option<u32> {
        let location = self.known_location(location)?;
        let node = self.nodes.get_mut(&(parent, location))?;
        if node.needs_repeat(self.chunk_number) {
            self.chunk.put_step(Column::RepeatedNodes, &mut self.last.repeated_node, node.id.into());
            self.chunk.put(Column::RepeatedNodes, (node.id - parent).into());
            self.chunk.put(Column::RepeatedNodeLocations, location.into());
        }
        Some(node.id)
    }

    fn known_location(&mut self, location: Location) -> Option<u32> {
        let known = self.locations.get_mut(&location)?;
        if known.needs_repeat(self.chunk_number) {
            let chunk = &mut self.chunk;
            self.modules.send_if_due(location.module.0, self.chunk_number, &mut chunk.head.modules);
            chunk.put_step(Column::RepeatedLocations, &mut self.last.repeated_location, known.id.into());
            chunk.put(Column::RepeatedLocations, location.module.0.into());
            chunk.put(Column::RepeatedLocations, location.address);
        }
        Some(known.id)
    }

    fn put_location(&mut self, column: Column, location: Location) -> u32 {
        if let Some(id) = self.known_location(location) {
            self.chunk.put(column, u64::from(id) + 1);
            return id;
        }
        let id = self.location_count;
        self.location_count += 1;
        self.locations.insert(location, Defined { id, in_chunk: self.chunk_number });
        let chunk = &mut self.chunk;
        let last_address = match self.last.address.entry(location.module) {
            Entry::Occupied(last) => last.into_mut(),
            Entry::Vacant(first) => {
                self.modules.send_if_due(location.module.0, self.chunk_number, &mut chunk.head.modules);
                first.insert(0)
            }
        };
        chunk.put(column, 0);
        chunk.put(Column::Module, location.module.0.into());
        chunk.put_step(Column::Address, last_address, location.address);
        id
    }
}
