//! A `perf-PID.map`.

#![no_main]

use prof_fuzz::{addresses_in, name, samples, seed};
use prof_protocol::ModuleKind;
use prof_protocol::files::Role;

libfuzzer_sys::fuzz_target!(init: seed(samples(".map")), |map: &[u8]| {
    name(ModuleKind::Jit, Role::JitMap, map, addresses_in(map));
});
