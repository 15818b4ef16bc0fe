//! A profile, through reports, exports and the viewer. The input's parts are the index's facts, and the columns.

#![no_main]

use std::fs::File;

use prof::profile::{Meta, Profile, Writer};
use prof_fuzz::{RESULT, join, samples, seed, split};

const COMMANDS: [&str; 18] = [
    "report summary",
    "report summary --format json --time-filter 0.01:0.02",
    "report hotspots --fold-inlines --filter stack=main",
    "report hotspots --group-by process,thread,cpu,rank,host --format csv",
    "report hotspots --group-by module,source-line --metric wait",
    "report top-down",
    "report callstacks",
    "report callstacks --function main",
    "report hotspots --group-by thread,function --limit 2",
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

const TOPICS: [&str; 9] =
    ["overview", "timeline", "flame", "search", "table", "hot-path", "function", "source", "symbols"];
/// Each topic takes the fields that it knows.
const QUESTION: &str = r#"{"scope": {}, "key": "thread", "window": "", "buckets": 9, "inverted": true, "zoom": [],
    "width": 90, "cells": 9, "text": "a", "limit": 9, "sort": "own", "path": [], "function": 1}"#;

libfuzzer_sys::fuzz_target!(init: seed(samples("/profile").iter().flat_map(|file| seeds(file))), |input: &[u8]| {
    let parts = split(input);
    let Ok(meta) = serde_json::from_slice::<Meta>(parts[0]) else { return };
    let file = File::options().read(true).write(true).create(true).truncate(true).open(RESULT.profile_path()).unwrap();
    let mut writer = Writer::new(&file).unwrap();
    parts[1..].iter().for_each(|column| writer.column(column).unwrap());
    writer.finish(&meta).unwrap();
    if let Ok(profile) = Profile::read(&file, RESULT.path()) {
        let viewer = prof::view::Api::new(RESULT.clone(), profile, &[]);
        TOPICS.iter().for_each(|topic| _ = viewer.answer(topic, QUESTION.as_bytes()));
        for command in COMMANDS {
            let words = ["prof"].into_iter().chain(command.split(' ')).map(Into::into);
            let _ = prof::cli::run(prof::cli::parse(words.collect()).unwrap());
        }
    }
});

fn seeds(file: &[u8]) -> Vec<Vec<u8>> {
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
    let columns = join(&columns.collect::<Vec<_>>());
    with_extremes(&meta).iter().chain([&meta]).map(|meta| join(&[meta.as_bytes(), &columns])).collect()
}

/// Each number in turn at the ends of its range, which changing bytes seldom makes of digits.
fn with_extremes(json: &str) -> Vec<String> {
    let starts = json.match_indices("\":").map(|(at, key_end)| json.split_at(at + key_end.len()));
    let numbers = starts.filter(|(_, rest)| rest.starts_with(|first: char| first.is_ascii_digit()));
    let around = numbers.map(|(before, rest)| (before, rest.trim_start_matches(|c: char| c.is_ascii_digit())));
    around.flat_map(|(before, after)| [0, u32::MAX.into(), u64::MAX].map(|it| format!("{before}{it}{after}"))).collect()
}
