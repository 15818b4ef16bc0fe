//! Input at and past the limits of `docs/limits.md`.

use std::fs;

use prof_protocol::raw::MAX_STACK_DEPTH;
use prof_protocol::{AgentMessage, MAGIC, PROTOCOL};

use super::capped;
use crate::support::recording::Recording;
use crate::support::*;
use crate::symbols::row;

#[test]
fn the_deepest_stack_is_reported_in_every_way() {
    let sandbox = Sandbox::new();
    let deepest = ["ping", "pong"].repeat(MAX_STACK_DEPTH / 2).join(";");
    Recording::of(&[(&deepest, 2), (&format!("{deepest};more"), 1)]).save(&sandbox, "r");
    let stacks = sandbox.stacks();
    assert_eq!((stacks.through(&deepest).total(), stacks.through("[truncated]").total()), (2, 1));
    for format in ["text", "csv", "json"] {
        for report in ["summary", "hotspots", "top-down", "callstacks"] {
            assert_eq!(capped(&sandbox, &format!("report {report} --format {format} > /dev/null")).code, Some(0));
        }
    }
    for format in ["flamegraph", "pprof", "firefox"] {
        assert_eq!(capped(&sandbox, &format!("export --format {format} > /dev/null")).code, Some(0));
    }
}

#[test]
fn a_deeper_stack_is_refused() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main", 1)]).save(&sandbox, "r");
    // The encoder writes no such stack. Its one sample has a million new callers, all at one location.
    let callers = [&[0][..], &[1; 999_999]].concat();
    let columns: [&[u8]; 14] =
        [&[], &[], &[], &[0], &[0], &[0], &[0], &[1], &[0], &[0xc0, 0x84, 0x3d], &callers, &[1], &[0], &[0]];
    let head = postcard::to_vec(&([0u8; 6], columns.map(<[u8]>::len))).unwrap();
    let body = zstd::encode_all(&[head, columns.concat()].concat()[..], 1).unwrap();
    let header = [&[1][..], &(body.len() as u32).to_le_bytes()].concat();
    let crc = crc32fast::hash(&[&header[..], &body].concat()).to_le_bytes();
    sandbox.write("r/raw/deep.raw", [b"PRF", &header[..], &crc, &body].concat());
    capped(&sandbox, "finalize").says("deep.raw").says("limit of 16384 frames");
}

#[test]
fn a_debug_section_that_unpacks_too_far_is_named() {
    let sandbox = Sandbox::new();
    sandbox.sh("gcc -O2 -g $SRC/nested.c -o full; objcopy --dump-section .debug_str=strings full");
    for (padding, cause) in [("1M", None), ("65M", Some("its .debug_str is damaged, or unpacks past the limit"))] {
        sandbox.sh(&format!(
            "truncate -s {padding} strings; objcopy --update-section .debug_str=strings full padded
             objcopy --compress-debug-sections padded app; rm -rf home/.cache"
        ));
        sandbox.prof("collect -- ./app").succeeds();
        assert_eq!(row(&sandbox, "app")["cause"].as_str(), cause);
    }
}

#[test]
fn a_perf_data_that_unpacks_too_far_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.sh("perf record -q --no-bpf-event -e cpu-clock:u -o - true > perf.data");
    let record = |kind: u32, body: &[u8]| {
        [&kind.to_le_bytes()[..], &[0; 2], &(body.len() as u16 + 8).to_le_bytes(), body].concat()
    };
    let (finished_round, compressed) = (68, 81);
    let packed = zstd::encode_all(&record(finished_round, &[0; 65_000]).repeat(100)[..], 1).unwrap();
    let real = fs::read(sandbox.path("perf.data")).unwrap();
    sandbox.write("perf.data", [real, record(compressed, &packed).repeat(200)].concat());
    capped(&sandbox, "import perf.data").says("unpacks to over 4000 times its size");
}

#[test]
fn a_source_file_without_an_end_is_not_read_to_it() {
    let sandbox = Sandbox::new();
    sandbox.sh("(echo '#line 1 \"/proc/self/pagemap\"'; cat $SRC/nested.c) > app.c; gcc -O2 -g -I$SRC app.c -o app");
    sandbox.prof("collect -- ./app").succeeds();
    let run = capped(&sandbox, "report source --function inner");
    assert!(
        run.stdout.contains("/proc/self/pagemap") && run.stdout.contains("not the one that was compiled"),
        "{run:?}"
    );
}

#[test]
fn an_agent_that_announces_a_huge_message_is_dropped_at_once() {
    let sandbox = Sandbox::new();
    let hello = postcard::to_vec(&(0u8, AgentMessage::Hello { protocol: PROTOCOL, pid: 1 })).unwrap();
    let length = (hello.len() as u32).to_le_bytes();
    sandbox.write("answer", [&b"prof-bootstrap run agent\n"[..], MAGIC, &length, &hello, &[0xff; 4]].concat());
    sandbox.script("target", "cat answer; exec cat > /dev/null");
    capped(&sandbox, "collect --target-system exec:./target -- true").says("over the limit of 33554432");
}
