//! The code behind a mapping, held open so that it outlives its process and its path.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use prof_elf::Bytes;
use prof_protocol::{Arch, Identity, Module, ModuleKind, OsBytes};
use prof_record::{Image, Source};
use rustc_hash::FxHashMap;

use super::mapped_file::{MappedFile, Unopened};
use crate::files::{Content, JitProcess};
use crate::procfs::{FileId, Region};
use crate::sys;

/// Files that nothing maps are kept open up to this number: a build runs the same ones again.
const IDLE_FILES: usize = 100;
/// Memory for private copies of files, see [`MappedFile::protect`].
const COPY_BUDGET_BYTES: u64 = 12 << 20;
const MAX_VDSO_BYTES: u64 = 1 << 20;

pub enum Code {
    File(MappedFile),
    Vdso(Bytes),
    Jit(Arc<JitProcess>),
    /// The kernel, an unreadable file, or a page that the kernel provides.
    Described(Module),
}

impl Code {
    pub fn is_file(&self) -> bool {
        matches!(self, Code::File(_) | Code::Described(Module { kind: ModuleKind::Unread, .. }))
    }

    /// What the file service needs to offer it to the host.
    pub fn content(&self, module: &Module) -> Option<Content> {
        Some(match (self, module.kind) {
            (_, ModuleKind::Unknown) => return None,
            (_, ModuleKind::Unread) => Content::Missing,
            (Code::File(mapped), _) => Content::Elf { file: Arc::clone(&mapped.file), root: mapped.root.clone() },
            (Code::Vdso(bytes), _) => Content::Memory(bytes.clone()),
            (Code::Jit(process), _) => Content::Jit(Arc::clone(process)),
            (Code::Described(_), _) => Content::Kernel,
        })
    }
}

impl Source for Code {
    fn load(&self) -> Image {
        let elf = |kind, path: &OsBytes, bytes: Bytes| {
            let (identity, arch) = (prof_elf::identity(&bytes), prof_elf::arch(&bytes).unwrap_or(Arch::NATIVE));
            Image { module: Module { kind, path: path.clone(), identity, arch, problem: None }, elf: Some(bytes) }
        };
        let bare = |module| Image { module, elf: None };
        match self {
            Code::File(mapped) => match mapped.bytes() {
                Ok(bytes) => elf(ModuleKind::Elf, &mapped.path, bytes),
                Err(problem) => bare(unread(mapped.path.clone(), &mapped.id, problem)),
            },
            Code::Vdso(bytes) => elf(ModuleKind::Vdso, &"[vdso]".into(), bytes.clone()),
            Code::Jit(process) => bare(process.module(Arch::NATIVE)),
            Code::Described(module) => bare(module.clone()),
        }
    }
}

fn unread(path: OsBytes, id: &FileId, problem: String) -> Module {
    let identity = if let FileId::BuildId(id) = id { Some(Identity::BuildId(id.clone())) } else { None };
    Module { kind: ModuleKind::Unread, path, identity, arch: Arch::NATIVE, problem: Some(problem) }
}

fn nameless(path: &OsBytes) -> Arc<Code> {
    let module =
        Module { kind: ModuleKind::Unknown, path: path.clone(), identity: None, arch: Arch::NATIVE, problem: None };
    Arc::new(Code::Described(module))
}

/// Gives all mappings of one file the same [`Code`].
#[derive(Default)]
pub(super) struct Library {
    files: FxHashMap<(FileId, OsBytes), Arc<Code>>,
    files_after_sweep: usize,
    /// By length and by whether it lies above 4 GB, which tell the 32-bit one from the 64-bit one.
    vdsos: FxHashMap<(u64, bool), Arc<Code>>,
    jits: FxHashMap<u32, Arc<Code>>,
}

impl Library {
    pub fn code_of(&mut self, time_ns: u64, pid: u32, tid: u32, region: &Region) -> Arc<Code> {
        match &region.path.0[..] {
            b"[vdso]" => self.vdso(tid, region),
            b"[vsyscall]" | b"[vectors]" | b"[sigpage]" | b"[uprobes]" => nameless(&region.path),
            [] | [b'[', ..] | b"//anon" | b"/dev/zero" | b"/dev/zero (deleted)" => self.jit(pid),
            _ => self.file(time_ns, tid, region).unwrap_or_else(|| self.jit(pid)),
        }
    }

    /// The pid has a new process, or a new program.
    pub fn forget_process(&mut self, pid: u32) {
        self.jits.remove(&pid);
    }

    /// `None` where the file holds generated code and is no ELF file.
    fn file(&mut self, time_ns: u64, tid: u32, region: &Region) -> Option<Arc<Code>> {
        let key = (region.file.clone(), region.path.clone());
        if let Some(known) = self.files.get(&key)
            && matches!(&**known, Code::File(mapped) if mapped.is_current())
        {
            return Some(Arc::clone(known));
        }
        let mut mapped = match MappedFile::open(time_ns, tid, region) {
            Ok(mapped) => mapped,
            Err(Unopened::NotElf) => return None,
            Err(Unopened::Failed { path, problem }) => {
                let generated = path.0.starts_with(b"/memfd:") && !matches!(region.file, FileId::BuildId(_));
                return (!generated).then(|| Arc::new(Code::Described(unread(path, &region.file, problem))));
            }
        };
        if self.files.len() >= 2 * self.files_after_sweep + IDLE_FILES {
            self.files.retain(|_, code| Arc::strong_count(code) > 1);
            self.files_after_sweep = self.files.len();
        }
        let copied = |code: &Arc<Code>| if let Code::File(mapped) = &**code { mapped.copied_bytes() } else { 0 };
        mapped.protect(COPY_BUDGET_BYTES.saturating_sub(self.files.values().map(copied).sum()));
        let code = Arc::new(Code::File(mapped));
        self.files.insert(key, Arc::clone(&code));
        Some(code)
    }

    fn jit(&mut self, pid: u32) -> Arc<Code> {
        if !self.jits.contains_key(&pid) {
            self.jits.retain(|_, code| Arc::strong_count(code) > 1);
        }
        Arc::clone(self.jits.entry(pid).or_insert_with(|| Arc::new(Code::Jit(Arc::new(JitProcess::capture(pid))))))
    }

    fn vdso(&mut self, tid: u32, region: &Region) -> Arc<Code> {
        let key @ (length, is_wide) = (region.end.saturating_sub(region.start), region.start > u32::MAX.into());
        if let Some(known) = self.vdsos.get(&key) {
            return Arc::clone(known);
        }
        let length = length.min(MAX_VDSO_BYTES) as usize;
        let own = || sys::own_vdso(length).filter(|_| is_wide == (Arch::NATIVE.pointer_size() == 8));
        let theirs = || {
            let mut image = vec![0; length];
            File::open(format!("/proc/{tid}/mem")).ok()?.read_exact_at(&mut image, region.start).ok()?;
            Some(image)
        };
        match own().or_else(theirs).filter(|image| prof_elf::arch(image).is_some()) {
            Some(image) => Arc::clone(self.vdsos.entry(key).or_insert(Arc::new(Code::Vdso(image.into())))),
            None => nameless(&region.path),
        }
    }
}
