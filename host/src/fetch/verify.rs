//! Whether a file is what its name or its sender says.

use anyhow::{Result, ensure};
use prof_protocol::Identity;
use prof_protocol::files::Role;

use crate::cache::Store;
use crate::symbolize;

pub fn check(store: &Store, identity: &Identity, role: Role, file: &[u8]) -> Result<()> {
    let is_right = match role {
        Role::Binary => prof_elf::has_identity(file, identity) && prof_elf::has_code(file),
        Role::Debug => prof_elf::has_identity(file, identity) || is_linked_from_module(store, identity, file),
        // Each unit in it has an ID of its own, which is checked when the unit is used.
        Role::Dwp => prof_elf::has_section(file, ".debug_cu_index"),
        Role::Dwo(id) => symbolize::holds_split_unit(file, id),
        Role::KernelSymbols => file.first().is_some_and(u8::is_ascii_hexdigit) && file.ends_with(b"\n"),
        Role::JitMap => file.ends_with(b"\n"),
    };
    ensure!(is_right, "it does not belong to the build that was sampled");
    Ok(())
}

fn is_linked_from_module(store: &Store, identity: &Identity, debug_file: &[u8]) -> bool {
    let mut links = store.find(identity, Role::Binary).into_iter().filter_map(|held| prof_elf::debug_link(&held.bytes));
    links.any(|link| link.matches(debug_file))
}
