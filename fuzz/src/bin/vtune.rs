//! A command line, one word a line, in VTune's spelling or prof's. It is parsed and never run.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use prof_fuzz::{samples, seed};

libfuzzer_sys::fuzz_target!(init: seed(seeds()), |line: &[u8]| {
    // No argument can hold a NUL.
    let words = line.split(|byte| b"\n\0".contains(byte)).map(|word| OsStr::from_bytes(word).to_owned());
    if let Err(usage) = prof::cli::parse(["prof".into()].into_iter().chain(words).collect()) {
        assert!(!usage.to_string().is_empty());
    }
});

/// The code spans and blocks of the manual, alone and after each action.
fn seeds() -> Vec<Vec<u8>> {
    let manual = String::from_utf8(samples("vtune.md").concat()).unwrap();
    let code = manual.split('`').skip(1).step_by(2).flat_map(str::lines);
    let options = code.filter_map(|line| Some(&line[line.find('-')?..]));
    let lines = options.flat_map(|it| ["", "-collect hotspots ", "-R hotspots ", "-I "].map(|to| to.to_owned() + it));
    lines.map(|line| line.replace(' ', "\n").into()).collect()
}
