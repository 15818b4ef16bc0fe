//! The code behind mappings, loaded when a sample first needs it.

use std::sync::{Arc, Weak};

use prof_elf::{Bytes, Segments};
use prof_protocol::raw::{Encoder, Location, ModuleId};
use prof_protocol::{Arch, Module, ModuleKind};
use prof_unwind::{Placed, Tables};
use rustc_hash::FxHashMap;

/// Where a mapping's code comes from. Mappings of one file should share one `Arc`, and with it
/// the compiled unwind rules.
pub trait Source {
    fn load(&self) -> Image;
}

pub struct Image {
    pub module: Module,
    /// For the kinds `Elf` and `Vdso`.
    pub elf: Option<Bytes>,
}

pub(crate) struct Loaded<S> {
    pub id: ModuleId,
    kind: ModuleKind,
    elf: Option<(Segments, Tables)>,
    /// Also keeps the address, which is this entry's key, from being reused.
    source: Weak<S>,
}

impl<S> Loaded<S> {
    pub fn place(&mut self, pc: u64, file_offset: u64) -> Option<Placed<'_>> {
        place(self.id, self.kind, self.elf.as_mut(), pc, file_offset)
    }
}

/// Where `pc`, which maps `file_offset` of a module, lies in that module's own addresses.
#[inline]
pub fn place(
    module: ModuleId,
    kind: ModuleKind,
    elf: Option<&mut (Segments, Tables)>,
    pc: u64,
    file_offset: u64,
) -> Option<Placed<'_>> {
    let (address, tables) = match (elf, kind) {
        (Some((segments, tables)), _) => (segments.address_of(file_offset)?, Some(tables)),
        (None, ModuleKind::Unread) => (file_offset, None),
        (None, ModuleKind::Elf | ModuleKind::Vdso) => return None,
        (None, _) => (pc, None),
    };
    Some(Placed { location: Location { module, address }, tables })
}

pub(crate) struct Images<S> {
    /// By the address of their source.
    loaded: FxHashMap<usize, Loaded<S>>,
    ids: FxHashMap<Module, ModuleId>,
    /// Loaded, but in no recorded stack yet.
    unsampled: FxHashMap<ModuleId, (Module, Arc<S>)>,
    first_sampled: Vec<(Module, Arc<S>)>,
    /// Tables that came from the host.
    debug_frames: FxHashMap<ModuleId, Bytes>,
    unknown: ModuleId,
}

impl<S: Source> Images<S> {
    pub fn new(encoder: &mut Encoder) -> Self {
        let path = "[unknown]".into();
        let unknown = Module { kind: ModuleKind::Unknown, path, identity: None, arch: Arch::NATIVE, problem: None };
        Images {
            loaded: FxHashMap::default(),
            ids: FxHashMap::default(),
            unsampled: FxHashMap::default(),
            first_sampled: Vec::new(),
            debug_frames: FxHashMap::default(),
            unknown: encoder.add_module(unknown),
        }
    }

    pub fn unknown(&self, address: u64) -> Location {
        Location { module: self.unknown, address }
    }

    pub fn get(&mut self, source: &Arc<S>, encoder: &mut Encoder) -> &mut Loaded<S> {
        self.loaded.entry(Arc::as_ptr(source).addr()).or_insert_with(|| {
            let Image { module, elf } = source.load();
            let kind = module.kind;
            let id = *self.ids.entry(module).or_insert_with_key(|module| {
                let id = encoder.add_module(module.clone());
                self.unsampled.insert(id, (module.clone(), Arc::clone(source)));
                id
            });
            let mut elf = elf.and_then(|bytes| Some((Segments::parse(&bytes)?, Tables::new(bytes))));
            if let Some(((_, tables), debug_frame)) = elf.as_mut().zip(self.debug_frames.get(&id)) {
                tables.use_debug_frame(debug_frame.clone());
            }
            Loaded { id, kind, elf, source: Arc::downgrade(source) }
        })
    }

    pub fn module(&self, id: ModuleId) -> Option<&Module> {
        self.ids.iter().find(|(_, known)| **known == id).map(|(module, _)| module)
    }

    pub fn add_debug_frame(&mut self, id: ModuleId, debug_frame: Bytes) {
        let copies = self.loaded.values_mut().filter(|loaded| loaded.id == id).filter_map(|loaded| loaded.elf.as_mut());
        copies.for_each(|(_, tables)| tables.use_debug_frame(debug_frame.clone()));
        self.debug_frames.insert(id, debug_frame);
    }

    pub fn note_sampled(&mut self, frames: &[Location]) {
        if !self.unsampled.is_empty() {
            self.first_sampled.extend(frames.iter().filter_map(|frame| self.unsampled.remove(&frame.module)));
        }
    }

    pub fn take_first_sampled(&mut self) -> Vec<(Module, Arc<S>)> {
        std::mem::take(&mut self.first_sampled)
    }

    pub fn forget_unused(&mut self) {
        self.loaded.retain(|_, loaded| loaded.source.strong_count() > 0);
    }
}
