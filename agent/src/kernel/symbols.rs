//! Lists the functions of the running kernel and its modules.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};

use prof_elf::kallsyms::{address_of, kernel_functions, module_functions};
use prof_protocol::{Identity, Module, ModuleKind};

use super::loaded::Loaded;

const KALLSYMS: &str = "/proc/kallsyms";

/// The address of `_stext`, unless it is hidden. It is among the first lines, and the kernel
/// formats only those that are read.
pub fn text_start() -> Option<u64> {
    let mut lines = BufReader::with_capacity(2048, File::open(KALLSYMS).ok()?).lines().map_while(Result::ok);
    lines.find_map(|line| address_of(&line, "_stext")).filter(|&address| address != 0)
}

/// Reads kallsyms once for all the modules that were loaded at the time.
#[derive(Default)]
pub struct Symbols {
    module_lines: String,
    covered: Vec<(Loaded, Option<Identity>)>,
}

impl Symbols {
    /// Whether the running kernel is, or has loaded, this build.
    pub fn can_list(module: &Module) -> bool {
        match module.kind {
            ModuleKind::Kernel => module.identity == Some(super::identity()) && text_start().is_some(),
            _ => find_loaded(module).is_some(),
        }
    }

    pub fn list(&mut self, module: &Module) -> io::Result<Vec<u8>> {
        let list = if module.kind == ModuleKind::Kernel {
            kernel_functions(&self.read()?)
        } else {
            let loaded = find_loaded(module).ok_or_else(|| io::Error::other("the module was unloaded"))?;
            if !self.covered.contains(&(loaded.clone(), loaded.build_id())) {
                self.read()?;
            }
            module_functions(
                &self.module_lines,
                &loaded.name,
                loaded.placement().text,
                rustix::param::page_size() as u64,
            )
        };
        if list.is_empty() { Err(io::Error::other("kallsyms shows none of its functions")) } else { Ok(list) }
    }

    /// Keeps the modules' lines, and returns the kernel's own.
    fn read(&mut self) -> io::Result<String> {
        self.covered = Loaded::list().into_iter().map(|loaded| (loaded.clone(), loaded.build_id())).collect();
        let mut text = fs::read_to_string(KALLSYMS)?;
        let first_tab = text.find('\t').unwrap_or(text.len());
        self.module_lines = text.split_off(text[..first_tab].rfind('\n').map_or(0, |end| end + 1));
        Ok(text)
    }
}

fn find_loaded(module: &Module) -> Option<Loaded> {
    let name = module.name();
    let loaded = Loaded::list().into_iter().find(|loaded| name.strip_suffix(".ko") == Some(&loaded.name))?;
    (module.identity == Some(loaded.placement().identity)).then_some(loaded)
}
