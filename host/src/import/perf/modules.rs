//! The code behind a recording's mappings.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use prof_elf::Bytes;
use prof_protocol::files::Role;
use prof_protocol::{Arch, Identity, Module, ModuleKind, OsBytes};
use prof_record::{Image, Source};
use rustc_hash::FxHashMap;

use super::file::Fields;
use super::machine::{self, Inode, Machine};
use super::records::{self, Record};
use crate::cache::Store;
use crate::locate::Finder;

const MISC_DATA: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

/// An executable mapping, as `MMAP` and `MMAP2` describe it.
pub struct Mapped<'a> {
    pub pid: u32,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<Identity>,
    pub inode: Option<Inode>,
}

impl<'a> Mapped<'a> {
    pub fn parse(record: Record<'a>) -> Option<Self> {
        let mut fields = Fields(record.body);
        let (pid, _tid, start, size, offset) =
            (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?, fields.u64()?);
        let (mut build_id, mut inode) = (None, None);
        if record.kind == records::MMAP2 {
            let mut file = Fields(fields.bytes(24)?);
            if record.misc & MISC_BUILD_ID != 0 {
                let size = file.u32()? & 0xff;
                build_id = file.bytes(size.into()).filter(|id| !id.is_empty()).map(|id| Identity::BuildId(id.to_vec()));
            } else {
                let (_device, number, generation) = (file.u64()?, file.u64()?, file.u64()?);
                inode = Some(Inode { number, generation });
            }
            fields.u64()?;
        }
        let end = start.saturating_add(size);
        (record.misc & MISC_DATA == 0 && start < end).then(|| Mapped {
            pid,
            start,
            end,
            offset,
            path: fields.text(),
            build_id,
            inode,
        })
    }
}

/// What all sources of one recording share.
pub struct Origin {
    pub machine: Machine,
    pub arch: Arch,
    pub store: Store,
    finder: Finder,
    /// By path.
    build_ids: RefCell<FxHashMap<Vec<u8>, Identity>>,
}

impl Origin {
    pub fn new(machine: Machine, arch: Arch, store: Store, finder: Finder) -> Self {
        Origin { machine, arch, store, finder, build_ids: RefCell::default() }
    }

    pub fn add_build_id(&self, record: Record<'_>) -> Option<()> {
        let mut fields = Fields(record.body);
        let (_pid, padded) = (fields.u32()?, fields.bytes(24)?);
        // Old versions of perf fill a shorter ID up with zeros, and do not say so.
        let guessed = || [8, 16].into_iter().find(|&size| padded[size..20].iter().all(|&byte| byte == 0)).unwrap_or(20);
        let size = if record.misc & MISC_BUILD_ID_SIZE != 0 { padded[20].into() } else { guessed() };
        let id = padded.get(..size).filter(|id| id.iter().any(|&byte| byte != 0))?;
        self.build_ids.borrow_mut().insert(fields.text().to_vec(), Identity::BuildId(id.to_vec()));
        Some(())
    }

    pub fn build_id_of(&self, path: &[u8]) -> Option<Identity> {
        self.build_ids.borrow().get(path).cloned()
    }

    pub fn module(&self, kind: ModuleKind, path: impl Into<OsBytes>, identity: Option<Identity>) -> Module {
        Module { kind, path: path.into(), identity, arch: self.arch, problem: None }
    }

    /// Puts the module's files into the result, and returns the one with its code.
    pub fn adopt(&self, module: &Module, path: &Path) -> Option<Bytes> {
        let identity = module.identity.as_ref()?;
        let cached = ["elf", "vdso", "debug"].into_iter().filter_map(|name| machine::in_perf_cache(identity, name));
        let places: Vec<_> = [path.to_owned()].into_iter().filter(|path| path.is_absolute()).chain(cached).collect();
        let located = self.finder.module_at(module, &places)?;
        let richest = located.richest().filter(|file| prof_elf::has_code(&file.bytes));
        Some(richest.or(located.binary.as_ref())?.bytes.clone())
    }

    pub fn keep(&self, module: &Module, role: Role, content: &[u8]) {
        if let Some(Err(error)) =
            module.identity.as_ref().map(|identity| self.store.keep_bytes(identity, role, content))
        {
            crate::ui::say(format_args!("Cannot keep the symbols of {} in the result: {error}", module.name()));
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum What {
    File {
        path: OsBytes,
        build_id: Option<Identity>,
        inode: Option<Inode>,
    },
    Vdso {
        is_32_bit: bool,
    },
    Generated {
        pid: u32,
    },
    /// The kernel or one of its modules, whose names are already in the result.
    Known(Module),
}

pub struct Code<'o> {
    origin: &'o Origin,
    what: What,
}

/// Gives mappings of one file one source.
pub struct Sources<'o> {
    origin: &'o Origin,
    known: FxHashMap<What, Arc<Code<'o>>>,
}

impl<'o> Sources<'o> {
    pub fn new(origin: &'o Origin) -> Self {
        Sources { origin, known: FxHashMap::default() }
    }

    pub fn get(&mut self, what: What) -> Arc<Code<'o>> {
        #[expect(clippy::arc_with_non_send_sync, reason = "the recorder takes an Arc, for the agent's sake")]
        self.known.entry(what.clone()).or_insert_with(|| Arc::new(Code { origin: self.origin, what })).clone()
    }

    pub fn of(&mut self, mapped: Mapped<'_>) -> Arc<Code<'o>> {
        let anonymous: [&[u8]; 5] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/memfd:", b"/SYSV"];
        let is_file = mapped.path.starts_with(b"/") && !anonymous.iter().any(|start| mapped.path.starts_with(start));
        self.get(match mapped.path {
            b"[vdso]" => What::Vdso { is_32_bit: mapped.end <= 1 << 32 && self.origin.arch.pointer_size() == 8 },
            path if is_file => {
                What::File { path: OsBytes(path.to_vec()), build_id: mapped.build_id, inode: mapped.inode }
            }
            _ => What::Generated { pid: mapped.pid },
        })
    }
}

impl Source for Code<'_> {
    fn load(&self) -> Image {
        let origin = self.origin;
        match &self.what {
            What::File { path, build_id, inode } => {
                let identity = build_id.clone().or_else(|| origin.build_id_of(&path.0));
                let identity = identity.or_else(|| origin.machine.identity_of(path.as_path(), (*inode)?));
                origin.load(origin.module(ModuleKind::Elf, path.clone(), identity))
            }
            What::Vdso { is_32_bit } => {
                let recorded = origin.build_id_of(if *is_32_bit { b"[vdso32]" } else { b"[vdso]" });
                let own = machine::own_vdso().filter(|_| !is_32_bit).unwrap_or_default();
                let identity = recorded.or_else(|| prof_elf::identity(&own).filter(|_| origin.machine.is_origin));
                let module = origin.module(ModuleKind::Vdso, "[vdso]", identity);
                if module.identity.as_ref().is_some_and(|identity| prof_elf::has_identity(&own, identity)) {
                    origin.keep(&module, Role::Binary, &own);
                }
                origin.load(module)
            }
            What::Generated { pid } => {
                let path = format!("/tmp/perf-{pid}.map");
                let module = origin.module(ModuleKind::Jit, &path, Some(prof_elf::identity_of_text(path.as_bytes())));
                origin.machine.jit_map(Path::new(&path)).inspect(|map| origin.keep(&module, Role::JitMap, map));
                Image { module, elf: None }
            }
            What::Known(module) => Image { module: module.clone(), elf: None },
        }
    }
}

impl Origin {
    fn load(&self, mut module: Module) -> Image {
        let elf = self.adopt(&module, module.path.as_path());
        match &elf {
            Some(elf) => module.arch = prof_elf::arch(elf).unwrap_or(module.arch),
            None => {
                module.kind = ModuleKind::Unread;
                let problem = match module.identity {
                    Some(_) => "this host does not have the build that perf recorded",
                    None => "perf recorded no build ID, and the file is not here or has changed",
                };
                module.problem = Some(problem.to_owned());
            }
        }
        Image { module, elf }
    }
}
