//! A `perf.data`, up to the raw stream that it becomes.

#![no_main]

use std::fs;
use std::path::Path;

use prof_fuzz::{no_search_dirs, samples, seed};

libfuzzer_sys::fuzz_target!(init: seed(samples(".data")), |file: &[u8]| {
    fs::write("perf.data", file).unwrap();
    let _ = fs::remove_dir_all("result");
    let _ = prof::import::perf::import(Path::new("perf.data"), Some(Path::new("result")), no_search_dirs());
});
