//! A raw stream, through finalizing to the summary. Each part of the input is the unpacked body of a frame.

#![no_main]

use std::fs;

use prof::report::{Output, brief_summary, summary};
use prof_fuzz::{RESULT, join, no_search_dirs, samples, seed, split};
use prof_protocol::raw::{Decoder, FORMAT_VERSION};

libfuzzer_sys::fuzz_target!(init: seed(samples(".raw").iter().map(|stream| unpack(stream))), |input: &[u8]| {
    let mut unwrapped = Decoder::new(input);
    while let Ok(Some(_)) = unwrapped.next_batch() {}

    fs::write(RESULT.path().join("raw/fuzz.raw"), split(input).into_iter().flat_map(frame).collect::<Vec<_>>()).unwrap();
    match prof::finalize::run(&RESULT, &prof::finalize::Options { search: no_search_dirs(), source_dirs: Vec::new() }) {
        Ok(profile) => summary(&brief_summary(&profile), Some(&profile), &mut Output::text(&mut Vec::new(), None)).unwrap(),
        // Any other stream, whatever it holds, must give a sound profile.
        Err(error) => assert!(format!("{error:#}").contains("the limit of"), "{error:#}"),
    }
});

/// As `docs/result-format.md` describes it.
fn frame(content: &[u8]) -> Vec<u8> {
    let body = zstd::bulk::compress(content, 1).unwrap();
    let head = [&[FORMAT_VERSION][..], &(body.len() as u32).to_le_bytes()].concat();
    let crc = crc32fast::hash(&[&head[..], &body].concat());
    [b"PRF", &head[..], &crc.to_le_bytes(), &body].concat()
}

fn unpack(mut stream: &[u8]) -> Vec<u8> {
    let mut contents = Vec::new();
    while let Some(header) = stream.split_off(..12) {
        let length = u32::from_le_bytes(header[4..8].try_into().unwrap());
        contents.push(zstd::decode_all(stream.split_off(..length as usize).unwrap()).unwrap());
    }
    join(&contents)
}
