//! Which module a kernel address belongs to, and where in it, whatever KASLR did on this boot.

mod loaded;
mod symbols;

use std::fs;
use std::time::{Duration, Instant};

use prof_protocol::{Arch, Identity, Module, ModuleKind};

use loaded::{Loaded, Placement};
pub use symbols::Symbols;

use crate::procfs::hex;

const KERNEL: usize = 0;
const GENERATED: usize = 1;
/// Stands in for the length of the kernel's code, which only root is told.
const MOST_TEXT_BYTES: u64 = 128 << 20;
/// Modules come and go. The list is read again when a sample outside vmlinux finds it this old.
const MODULE_LIST_LIFE: Duration = Duration::from_millis(100);

pub struct Layout {
    /// `_stext`, unless the kernel hides its addresses.
    text: Option<u64>,
    text_size: u64,
    modules: Vec<Module>,
    /// By address. A module gets its placement and index with its first sample.
    loaded: Vec<(Loaded, Option<(Placement, usize)>)>,
    listed_at: Option<Instant>,
}

impl Layout {
    pub fn read() -> Layout {
        let text = symbols::text_start();
        let hidden = "the target hides kernel addresses from this user; run as root, or set \
                      kernel.kptr_restrict=0 and kernel.perf_event_paranoid=1 there";
        let kernel = Module {
            problem: text.is_none().then(|| hidden.to_owned()),
            ..module(ModuleKind::Kernel, "[kernel]", text.map(|_| identity()))
        };
        Layout {
            text,
            text_size: text_size().unwrap_or(MOST_TEXT_BYTES),
            modules: vec![kernel, module(ModuleKind::KernelModule, "[kernel-generated]", None)],
            loaded: Vec::new(),
            listed_at: None,
        }
    }

    /// The index of the module that holds `ip`, and the address within it.
    pub fn resolve(&mut self, ip: u64) -> (usize, u64) {
        let Some(text) = self.text else { return (KERNEL, 0) };
        match ip.checked_sub(text) {
            Some(address) if address < self.text_size => {
                // Where the length is a guess, a module may lie within it.
                let guessed = self.text_size == MOST_TEXT_BYTES;
                guessed.then(|| self.in_loaded_module(ip)).flatten().unwrap_or((KERNEL, address))
            }
            // BPF programs and trampolines have no file, and no address that means anything later.
            _ => self.in_loaded_module(ip).unwrap_or((GENERATED, 0)),
        }
    }

    pub fn module(&self, index: usize) -> Module {
        self.modules[index].clone()
    }

    fn in_loaded_module(&mut self, ip: u64) -> Option<(usize, u64)> {
        if self.listed_at.is_none_or(|then| then.elapsed() > MODULE_LIST_LIFE) {
            self.list_modules();
        }
        let nearest = self.loaded.partition_point(|(loaded, _)| loaded.base <= ip).checked_sub(1)?;
        let (loaded, known) = self.loaded.get_mut(nearest).filter(|(loaded, _)| ip - loaded.base < loaded.size)?;
        let (placement, index) = known.get_or_insert_with(|| {
            let placement = loaded.placement();
            let name = format!("{}.ko", loaded.name);
            self.modules.push(module(ModuleKind::KernelModule, &name, Some(placement.identity.clone())));
            (placement, self.modules.len() - 1)
        });
        placement.text.contains(&ip).then(|| (*index, ip - placement.text.start))
    }

    fn list_modules(&mut self) {
        let before = std::mem::take(&mut self.loaded);
        for loaded in Loaded::list() {
            let earlier = before.binary_search_by_key(&loaded.base, |(earlier, _)| earlier.base).ok();
            let known = earlier.and_then(|at| before[at].1.clone().filter(|_| before[at].0 == loaded));
            // A rebuilt module is often loaded at the address of the last build.
            let known = known.filter(|(placement, _)| placement.identity == loaded.placement().identity);
            self.loaded.push((loaded, known));
        }
        self.listed_at = Some(Instant::now());
    }
}

fn module(kind: ModuleKind, path: &str, identity: Option<Identity>) -> Module {
    Module { kind, path: path.into(), identity, arch: arch(), problem: None }
}

/// The kernel's, which a 32-bit agent need not share.
fn arch() -> Arch {
    match rustix::system::uname().machine().to_bytes() {
        b"aarch64" | b"armv8l" => Arch::Aarch64,
        b"x86_64" => Arch::X86_64,
        _ => Arch::NATIVE,
    }
}

/// As `uname -r` prints it.
pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn is_at_least(version: [u32; 2]) -> bool {
    release().split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(version)
}

fn identity() -> Identity {
    build_id_in("/sys/kernel/notes").unwrap_or_else(|| {
        // Two builds can have one version string, so without a build ID nothing outlives this boot.
        let sources = ["/proc/version", "/proc/sys/kernel/random/boot_id"];
        prof_elf::identity_of_text(&sources.map(|path| fs::read(path).unwrap_or_default()).concat())
    })
}

fn build_id_in(notes: &str) -> Option<Identity> {
    prof_elf::build_id_in_notes(&fs::read(notes).ok()?).map(Identity::BuildId)
}

/// From a line such as `01000000-023fbb1f : Kernel code`. It never reaches past the kernel's image.
fn text_size() -> Option<u64> {
    let memory = fs::read_to_string("/proc/iomem").ok()?;
    let (first, last) = memory.lines().find_map(|line| line.strip_suffix(" : Kernel code"))?.trim().split_once('-')?;
    hex(last)?.checked_sub(hex(first)?).filter(|&span| span > 0)?.checked_add(1)
}
