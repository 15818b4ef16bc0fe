//! The kernel of a recording, and its modules.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol};
use prof_elf::kallsyms;
use prof_protocol::files::Role;
use prof_protocol::{Arch, Identity, Module, ModuleKind};

use super::machine;
use super::modules::{Mapped, Origin};
use crate::regular::open_regular;

/// perf appends the name of a symbol, and puts that symbol's address where the file offset goes.
const KERNEL_PATH: &[u8] = b"[kernel.kallsyms]";

pub struct Kernel<'o> {
    origin: &'o Origin,
    identity: Option<Identity>,
    anchor: Option<(String, u64)>,
    parts: Vec<Part>,
    symbols: OnceCell<Option<Symbols>>,
}

struct Part {
    range: Range<u64>,
    /// `None` for the kernel itself.
    module: Option<(PathBuf, Option<Identity>)>,
}

/// The kallsyms of the same build.
struct Symbols {
    text: String,
    identity: Identity,
    /// How much higher the recording's kernel lay. With 0, the modules' addresses hold too.
    shift: u64,
}

impl<'o> Kernel<'o> {
    pub fn new(origin: &'o Origin) -> Self {
        Kernel { origin, identity: None, anchor: None, parts: Vec::new(), symbols: OnceCell::new() }
    }

    pub fn add(&mut self, mapped: Mapped<'_>) {
        let module = match mapped.path.strip_prefix(KERNEL_PATH) {
            Some(anchor) => {
                self.anchor =
                    Some((String::from_utf8_lossy(anchor).into_owned(), mapped.offset)).filter(|it| it.1 != 0);
                self.identity = mapped.build_id.or_else(|| self.origin.build_id_of(KERNEL_PATH));
                None
            }
            None => {
                let identity = mapped.build_id.or_else(|| self.origin.build_id_of(mapped.path));
                Some((OsStr::from_bytes(mapped.path).into(), identity))
            }
        };
        let at = self.parts.partition_point(|part| part.range.start <= mapped.start);
        self.parts.insert(at, Part { range: mapped.start..mapped.end, module });
    }

    /// The start of the part that holds `ip`.
    pub fn part_at(&self, ip: u64) -> Option<u64> {
        self.part(ip).map(|part| part.range.start)
    }

    fn part(&self, ip: u64) -> Option<&Part> {
        let before = &self.parts[..self.parts.partition_point(|part| part.range.start <= ip)];
        before.last().filter(|part| part.range.contains(&ip))
    }

    /// The module that holds `ip`, and what its addresses count from if they mean anything.
    /// Its names go into the result.
    pub fn load(&self, ip: u64) -> (Module, Option<u64>) {
        match self.part(ip) {
            Some(Part { module: Some((path, identity)), range }) => {
                (self.load_module(path, identity.clone(), range), Some(range.start))
            }
            None if self.anchor.is_some() => {
                (self.origin.module(ModuleKind::KernelModule, "[kernel-generated]", None), None)
            }
            _ => self.load_kernel(),
        }
    }

    fn load_kernel(&self) -> (Module, Option<u64>) {
        let identity = self.symbols().map(|symbols| symbols.identity.clone()).or_else(|| self.identity.clone());
        let mut module = self.origin.module(ModuleKind::Kernel, "[kernel]", identity);
        let base = match self.symbols() {
            Some(symbols) => {
                self.origin.keep(&module, Role::KernelSymbols, &kallsyms::kernel_functions(&symbols.text));
                kallsyms::address_of(&symbols.text, "_stext").map(|start| start.wrapping_add(symbols.shift))
            }
            None => self.text_start_without_kallsyms(&module),
        };
        if base.is_none() || module.identity.is_none() {
            module.identity = None;
            module.problem = Some("this host has neither the kallsyms nor the vmlinux that perf recorded".to_owned());
            return (module, None);
        }
        (module, base)
    }

    fn text_start_without_kallsyms(&self, module: &Module) -> Option<u64> {
        let (anchor, address) = self.anchor.as_ref()?;
        // On x86 the two are the same, so a vmlinux may still come later.
        if anchor == "_stext" || (anchor == "_text" && matches!(module.arch, Arch::X86_64 | Arch::X86)) {
            return Some(*address);
        }
        let vmlinux = self.origin.adopt(module, Path::new(""))?;
        let vmlinux = object::File::parse(&*vmlinux).ok()?;
        let linked = |name| Some(vmlinux.symbol_by_name(name)?.address());
        Some(address.wrapping_add(linked("_stext")?.wrapping_sub(linked(anchor)?)))
    }

    fn load_module(&self, path: &Path, identity: Option<Identity>, range: &Range<u64>) -> Module {
        // perf writes `[ext4]` where it did not find the module's file.
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = file_name.trim_matches(['[', ']']).split(".ko").next().unwrap_or_default().replace('-', "_");
        let symbols = self.symbols().filter(|symbols| symbols.shift == 0);
        let page_size = rustix::param::page_size() as u64;
        let functions = symbols.map(|it| kallsyms::module_functions(&it.text, &name, range.clone(), page_size));
        let functions = functions.filter(|functions| !functions.is_empty());
        let identity = identity.or_else(|| functions.as_deref().map(prof_elf::identity_of_text));
        let module = self.origin.module(ModuleKind::KernelModule, format!("{name}.ko"), identity);
        functions.inspect(|functions| self.origin.keep(&module, Role::KernelSymbols, functions));
        self.origin.adopt(&module, path);
        module
    }

    fn symbols(&self) -> Option<&Symbols> {
        self.symbols.get_or_init(|| self.running().or_else(|| self.cached())).as_ref()
    }

    fn running(&self) -> Option<Symbols> {
        let identity = Identity::BuildId(prof_elf::build_id_in_notes(&fs::read("/sys/kernel/notes").ok()?)?);
        let may_be = self.identity.as_ref().map_or(self.origin.machine.is_origin, |recorded| *recorded == identity);
        let symbols = may_be.then(|| self.read(Path::new("/proc/kallsyms"), identity))??;
        // Without a build ID, only the very same boot is known to be the same build.
        (self.identity.is_some() || symbols.shift == 0).then_some(symbols)
    }

    fn cached(&self) -> Option<Symbols> {
        let identity = self.identity.clone()?;
        self.read(&machine::in_perf_cache(&identity, "kallsyms")?, identity)
    }

    fn read(&self, path: &Path, identity: Identity) -> Option<Symbols> {
        let (anchor, recorded) = self.anchor.as_ref()?;
        let text = std::io::read_to_string(open_regular(path).ok()?).ok()?;
        let shift = recorded.wrapping_sub(kallsyms::address_of(&text, anchor).filter(|&address| address != 0)?);
        Some(Symbols { text, identity, shift })
    }
}
