//! A module with its symbols and DWARF, as finalizing reads it.

#![no_main]

use prof_fuzz::{name, samples, seed};
use prof_protocol::ModuleKind;
use prof_protocol::files::Role;

libfuzzer_sys::fuzz_target!(init: seed(samples(".so")), |file: &[u8]| {
    prof::symbolize::split_units(file, Some(file));
    // The samples are linked so that an address is about its offset in the file.
    name(ModuleKind::Elf, Role::Binary, file, (0..0x2000).step_by(61));
});
