//! Reads frames back, and steps over damage.

use rustc_hash::FxHashMap;

use super::chunk::{self, Column, Columns, Head};
use super::{
    Ending, FORMAT_VERSION, Location, LocationId, ModuleId, Node, NodeId, Sample, TICK_NS, Thread, ThreadId, Tick,
    frame,
};
use crate::{Module, Note};

/// No real stream defines this many locations or nodes for each of its bytes. The limit keeps a
/// small file from claiming much memory.
const MAX_DEFINITIONS_A_BYTE: usize = 64;
const DEFINITIONS_ALWAYS_ALLOWED: usize = 1 << 20;
/// A stream unpacks to a few times its size. Raw stacks, which are mostly blank, can reach a thousand.
const MAX_RATIO: usize = 4000;
const BYTES_ALWAYS_ALLOWED: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the samples are in format {0}, and this prof reads up to format {FORMAT_VERSION}; use a newer prof")]
pub struct NewerFormat(pub u8);

/// What a stream has defined so far. A look-up fails only where several frames were damaged.
#[derive(Default)]
pub struct Definitions {
    modules: FxHashMap<u32, Module>,
    threads: FxHashMap<u32, Thread>,
    locations: Vec<Option<Location>>,
    /// Parent and location, by id less the number of roots.
    calls: Vec<Option<(NodeId, LocationId)>>,
}

impl Definitions {
    pub fn module(&self, id: ModuleId) -> Option<&Module> {
        self.modules.get(&id.0)
    }

    pub fn thread(&self, id: ThreadId) -> Option<&Thread> {
        self.threads.get(&id.0)
    }

    pub fn location(&self, id: LocationId) -> Option<Location> {
        *self.locations.get(id.0 as usize)?
    }

    /// A node that was lost is the root [`Ending::Damaged`].
    pub fn node(&self, id: NodeId) -> Node {
        let index = id.0 as usize;
        match index.checked_sub(Ending::ALL.len()).map(|call| self.calls.get(call)) {
            None => Node::Root(Ending::ALL[index]),
            Some(Some(&Some((parent, location)))) => Node::Call { parent, location },
            Some(_) => Node::Root(Ending::Damaged),
        }
    }

    /// Every [`LocationId`] in a sample or node is below this.
    pub fn location_count(&self) -> usize {
        self.locations.len()
    }

    /// Every [`NodeId`] in a sample is below this.
    pub fn node_count(&self) -> usize {
        Ending::ALL.len() + self.calls.len()
    }
}

/// What could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// Bytes before the last good frame.
    pub skipped_bytes: u64,
    /// Samples that those bytes held.
    pub lost_samples: u64,
    /// Bytes after the last good frame, as a cut-off write leaves.
    pub trailing_bytes: u64,
}

/// The content of one frame.
#[derive(Debug, Default)]
pub struct Batch {
    pub notes: Vec<Note>,
    pub samples: Vec<Sample>,
}

pub struct Decoder<'a> {
    rest: &'a [u8],
    patience: usize,
    /// The bytes that frames may still unpack to.
    allowance: usize,
    max_definitions: usize,
    buffer: Vec<u8>,
    samples: u64,
    definitions: Definitions,
    damage: Damage,
}

impl<'a> Decoder<'a> {
    pub fn new(stream: &'a [u8]) -> Self {
        let max_definitions = stream.len().saturating_mul(MAX_DEFINITIONS_A_BYTE);
        Decoder {
            rest: stream,
            patience: stream.len().saturating_mul(16),
            allowance: stream.len().saturating_mul(MAX_RATIO).max(BYTES_ALWAYS_ALLOWED),
            max_definitions: max_definitions.clamp(DEFINITIONS_ALWAYS_ALLOWED, i32::MAX as usize),
            buffer: Vec::new(),
            samples: 0,
            definitions: Definitions::default(),
            damage: Damage::default(),
        }
    }

    /// The next intact frame, or `None` at the end.
    pub fn next_batch(&mut self) -> Result<Option<Batch>, NewerFormat> {
        while let Some((skipped, frame)) = frame::find(self.rest, &mut self.patience) {
            if frame.version > FORMAT_VERSION {
                return Err(NewerFormat(frame.version));
            }
            self.rest = &self.rest[skipped + frame.size()..];
            self.damage.skipped_bytes += skipped as u64;
            let mut buffer = std::mem::take(&mut self.buffer);
            let chunk = chunk::unpack(frame.body, &mut buffer, &mut self.allowance);
            let batch = chunk.and_then(|(head, columns)| self.read(head, columns));
            self.buffer = buffer;
            if batch.is_some() {
                return Ok(batch);
            }
            self.damage.skipped_bytes += frame.size() as u64;
        }
        self.damage.trailing_bytes += std::mem::take(&mut self.rest).len() as u64;
        Ok(None)
    }

    pub fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    pub fn into_definitions(self) -> Definitions {
        self.definitions
    }

    pub fn damage(&self) -> Damage {
        self.damage
    }

    fn read(&mut self, head: Head, columns: Columns) -> Option<Batch> {
        let mut samples = Vec::new();
        if columns.has_more(Column::Time) {
            let definitions = &mut self.definitions;
            leave_gap(&mut definitions.locations, head.locations_before, self.max_definitions)?;
            leave_gap(&mut definitions.calls, head.nodes_before, self.max_definitions)?;
            definitions.modules.extend(head.modules);
            definitions.threads.extend(head.threads);
            let mut reader = ChunkReader {
                columns,
                definitions,
                max_definitions: self.max_definitions,
                last_time: 0,
                last_address: FxHashMap::default(),
            };
            reader.read_repeats()?;
            while reader.columns.has_more(Column::Time) {
                samples.push(reader.read_sample()?);
            }
        }
        let lost = head.samples_before.saturating_sub(self.samples);
        self.damage.lost_samples = self.damage.lost_samples.saturating_add(lost);
        self.samples = (self.samples + lost).saturating_add(samples.len() as u64);
        Some(Batch { notes: head.notes, samples })
    }
}

/// Leaves empty places for what damaged frames defined.
fn leave_gap<T: Clone>(table: &mut Vec<Option<T>>, length: u32, max: usize) -> Option<()> {
    let length = length as usize;
    (table.len()..=max).contains(&length).then(|| table.resize(length, None))
}

fn append<T>(table: &mut Vec<Option<T>>, value: T, max: usize) -> Option<u32> {
    let index = table.len();
    (index < max).then(|| {
        table.push(Some(value));
        index as u32
    })
}

struct ChunkReader<'a, 'b> {
    columns: Columns<'a>,
    definitions: &'b mut Definitions,
    max_definitions: usize,
    last_time: u64,
    last_address: FxHashMap<ModuleId, u64>,
}

impl ChunkReader<'_, '_> {
    fn read_repeats(&mut self) -> Option<()> {
        let mut id = 0;
        while self.columns.has_more(Column::RepeatedLocations) {
            let index = usize::try_from(self.columns.take_step(Column::RepeatedLocations, &mut id)?).ok()?;
            let module = ModuleId(self.columns.take_u32(Column::RepeatedLocations)?);
            let address = self.columns.take(Column::RepeatedLocations)?;
            self.definitions.locations.get_mut(index)?.get_or_insert(Location { module, address });
        }
        id = 0;
        while self.columns.has_more(Column::RepeatedNodes) {
            let node = u32::try_from(self.columns.take_step(Column::RepeatedNodes, &mut id)?).ok()?;
            let distance = self.columns.take_u32(Column::RepeatedNodes).filter(|&distance| distance > 0)?;
            let location = self.columns.take_u32(Column::RepeatedNodeLocations)?;
            let call = (NodeId(node.checked_sub(distance)?), self.known_location(location)?);
            let index = (node as usize).checked_sub(Ending::ALL.len())?;
            self.definitions.calls.get_mut(index)?.get_or_insert(call);
        }
        Some(())
    }

    fn read_sample(&mut self) -> Option<Sample> {
        let tick = Tick {
            time_ns: self.columns.take_step(Column::Time, &mut self.last_time)?.checked_mul(TICK_NS)?,
            thread: ThreadId(self.columns.take_u32(Column::Thread)?),
            cpu: self.columns.take_u32(Column::Cpu)?,
            event: self.columns.take_u32(Column::Event)?,
            weight: self.columns.take(Column::Weight)?,
        };
        let anchor = self.columns.take_u32(Column::Anchor)?;
        let mut callers = ((anchor as usize) < self.definitions.node_count()).then_some(NodeId(anchor))?;
        for _ in 0..self.columns.take(Column::Growth)? {
            let call = (callers, self.read_location(Column::Caller)?);
            let index = append(&mut self.definitions.calls, call, self.max_definitions)?;
            callers = NodeId(Ending::ALL.len() as u32 + index);
        }
        let leaf = self.read_location(Column::Leaf)?;
        Some(Sample { tick, callers, leaf })
    }

    fn known_location(&self, id: u32) -> Option<LocationId> {
        ((id as usize) < self.definitions.location_count()).then_some(LocationId(id))
    }

    fn read_location(&mut self, column: Column) -> Option<LocationId> {
        if let Some(id) = self.columns.take_u32(column)?.checked_sub(1) {
            return self.known_location(id);
        }
        let module = ModuleId(self.columns.take_u32(Column::Module)?);
        let address = self.columns.take_step(Column::Address, self.last_address.entry(module).or_default())?;
        append(&mut self.definitions.locations, Location { module, address }, self.max_definitions).map(LocationId)
    }
}
