//! A profile, through the reports and exports. The input's parts are the index's facts in JSON, and the columns.

#![no_main]

use std::fs::File;

use prof::profile::{Meta, Profile, Writer};
use prof_fuzz::{RESULT, join, prof, samples, seed, split};

const COMMANDS: [&str; 16] = [
    "report summary",
    "report summary --format json --time-filter 0.01:0.02",
    "report hotspots --fold-inlines --filter stack=main",
    "report hotspots --group-by process,thread,cpu,rank,host --format csv",
    "report hotspots --group-by module,source-line --metric wait",
    "report top-down",
    "report callstacks",
    "report symbols",
    "report source",
    "report asm",
    "report hw-events",
    "export --format folded",
    "export --format flamegraph",
    "export --format pprof",
    "export --format firefox",
    "diff result result --fail-above 1",
];

libfuzzer_sys::fuzz_target!(init: seed(samples("/profile").iter().map(|file| parts(file))), |input: &[u8]| {
    let parts = split(input);
    let Ok(meta) = serde_json::from_slice::<Meta>(parts[0]) else { return };
    let file = File::options().read(true).write(true).create(true).truncate(true).open(RESULT.profile_path()).unwrap();
    let mut writer = Writer::new(&file).unwrap();
    parts[1..].iter().for_each(|column| writer.column(column).unwrap());
    writer.finish(&meta).unwrap();
    if Profile::read(&file, RESULT.path()).is_ok() {
        COMMANDS.iter().for_each(|command| prof(&format!("prof {command}")));
    }
});

fn parts(file: &[u8]) -> Vec<u8> {
    let offset = u64::from_ne_bytes(file[16..24].try_into().unwrap());
    let mut index: serde_json::Value = serde_json::from_slice(&file[offset as usize..]).unwrap();
    // These lists would be most of the input, and are only ever printed.
    for module in index["meta"]["modules"].as_array_mut().unwrap() {
        module["status"]["searched"].as_array_mut().unwrap().truncate(1);
    }
    let meta = index["meta"].to_string();
    let number = |value: &serde_json::Value| value.as_u64().unwrap() as usize;
    let columns =
        index["sections"].as_array().unwrap().iter().map(|it| &file[number(&it["offset"])..][..number(&it["bytes"])]);
    join(&[meta.as_bytes()].into_iter().chain(columns).collect::<Vec<_>>())
}
