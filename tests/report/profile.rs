//! Finalizing and the profile file, when things go wrong.

use std::fs;
use std::process::{Output, Stdio};

use prof::profile::Profile;
use prof::query::{Direction, Key, Pruning, Query, Selection};
use prof::summary::Summary;
use serde_json::Value;

use super::{expected, milliseconds};
use crate::support::recording::Recording;
use crate::support::{Run, Sandbox};

fn saved() -> Sandbox {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;a", 600), ("main;b", 300), ("main;c", 100)]).save(&sandbox, "r");
    sandbox
}

#[track_caller]
fn assert_intact(rows: &Value) {
    assert_eq!(milliseconds(rows, "function", "self_s"), expected(&[("a", 600), ("b", 300), ("c", 100)]));
}

#[test]
fn a_profile_reports_without_binaries_or_raw_data() {
    let sandbox = saved();
    sandbox.sh("rm -rf libraries home/.cache r/modules r/raw");
    assert_intact(&sandbox.report("hotspots"));
}

#[test]
fn raw_data_that_grew_is_finalized_again() {
    let sandbox = saved();
    let whole = fs::read(sandbox.path("r/raw/0.raw")).unwrap();
    sandbox.write("r/raw/0.raw", &whole[..whole.len() * 2 / 3]);
    sandbox.prof("finalize").succeeds();
    let summary = sandbox.summary();
    assert!(summary["samples"].as_u64() < Some(1000) && summary["cpu_time_s"].is_null(), "{summary}");
    assert!(
        sandbox.prof("report").succeeds().stdout.contains("CPU Time:       not available (the collection was cut off")
    );

    sandbox.write("r/raw/0.raw", whole);
    assert_intact(&sandbox.report("hotspots"));
    assert_eq!(sandbox.prof("report").succeeds().stderr, "");
}

#[test]
fn a_damaged_frame_costs_its_own_samples_and_is_reported() {
    let sandbox = saved();
    let mut raw = fs::read(sandbox.path("r/raw/0.raw")).unwrap();
    let frames: Vec<_> = (0..raw.len()).filter(|&at| raw[at..].starts_with(b"PRF\x01")).collect();
    raw[frames[2] + 20] ^= 0xff;
    sandbox.write("r/raw/0.raw", raw);
    sandbox.prof("finalize").succeeds();
    let rows = sandbox.report("hotspots");
    assert_eq!(milliseconds(&rows, "function", "self_s"), expected(&[("a", 600), ("[unsampled]", 300), ("c", 100)]));
    assert!(sandbox.finding("incomplete-result").unwrap().contains("300 samples were lost"));
}

#[test]
fn a_damaged_profile_names_the_remedy() {
    let sandbox = saved();
    let good = fs::read(sandbox.path("r/profile")).unwrap();
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    for bad in
        [Vec::new(), good[..good.len() / 2].to_vec(), flipped(0), flipped(good.len() / 2), flipped(good.len() - 9)]
    {
        sandbox.write("r/profile", bad);
        sandbox.prof("report hotspots").exits(125).says("damaged").says("prof finalize -r r");
    }
    sandbox.prof("finalize").succeeds();
    assert_intact(&sandbox.report("hotspots"));

    // Another version's profile is only out of date.
    sandbox.write("r/profile", flipped(9));
    assert_intact(&sandbox.report("hotspots"));
}

/// Puts wrong ids into each column in turn, behind checksums that match.
#[test]
fn no_content_of_a_profile_causes_a_panic() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;a;b", 2), ("main;b", 1), ("main", 1)]).save(&sandbox, "r");
    let good = fs::read(sandbox.path("r/profile")).unwrap();
    let index_at = u64::from_le_bytes(good[16..24].try_into().unwrap()) as usize;
    let mut index: Value = serde_json::from_slice(&good[index_at..]).unwrap();
    let (mut refused, mut queried) = (0, 0);
    for (at, value) in (24..index_at).step_by(4).flat_map(|at| [0, 1, 3, u32::MAX].map(|value| (at, value))) {
        let mut bytes = good[..index_at].to_vec();
        bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        for section in index["sections"].as_array_mut().unwrap() {
            let [offset, length] = ["offset", "bytes"].map(|field| section[field].as_u64().unwrap() as usize);
            section["crc"] = crc32fast::hash(&bytes[offset..offset + length]).into();
        }
        let index = serde_json::to_vec(&index).unwrap();
        bytes[12..16].copy_from_slice(&crc32fast::hash(&index).to_le_bytes());
        let path = sandbox.write("crafted", [bytes, index].concat());
        match Profile::read(&fs::File::open(path).unwrap(), &sandbox.path("r")) {
            Err(_) => refused += 1,
            Ok(profile) => {
                ask_everything(&profile);
                queried += 1;
            }
        }
    }
    assert!(refused > 100 && queried > 100, "{refused} refused, {queried} queried");
}

fn ask_everything(profile: &Profile) {
    for filters in [Vec::new(), vec!["stack=a".parse().unwrap(), "function!=main".parse().unwrap()]] {
        let selection = Selection::new(profile, Query { filters, ..Query::default() });
        Summary::new(&selection, 5);
        for keys in [&[Key::Function][..], &[Key::SourceLine, Key::Thread], &[Key::Cpu, Key::Rank]] {
            selection.groups(keys);
            selection.first_groups(keys, 1);
        }
        selection.tree(Direction::BottomUp, &[], Pruning::NONE);
        selection.timeline(Key::Thread, None, 10, &[]);
        for format in <prof::export::Format as clap::ValueEnum>::value_variants() {
            let _ = prof::export::write(&selection, *format, &mut std::io::sink());
        }
    }
}

#[test]
fn finalizing_at_once_and_being_killed_leave_a_usable_profile() {
    let sandbox = saved();
    let start = || sandbox.prof("finalize").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let running: Vec<_> = (0..6).map(|_| start()).collect();
    assert_intact(&sandbox.report("hotspots"));
    assert!(
        running
            .into_iter()
            .all(|child| matches!(child.wait_with_output(), Ok(Output { status, .. }) if status.success()))
    );

    // The limit on file size kills prof while it writes the profile.
    let before = fs::read(sandbox.path("r/profile")).unwrap();
    sandbox.sh(r#"ulimit -c 0; ulimit -f 16; ! "$PROF" finalize 2>/dev/null"#);
    assert_eq!(fs::read(sandbox.path("r/profile")).unwrap(), before);
    sandbox.sh(r#"touch -c -d '1 hour ago' r/.profile-draft-*; "$PROF" finalize 2>/dev/null"#);
    assert_eq!(sandbox.sh("ls -A r"), "modules\nprofile\nraw\nresult.json\n");
}

#[test]
fn a_read_only_result_still_reports() {
    let sandbox = saved();
    sandbox.sh("rm r/profile; chmod -R a+rX,a-w r");
    let report = sandbox.prof_unprivileged("report hotspots --format json").succeeds();
    assert_intact(&serde_json::from_str(&report.says("read-only").stdout).unwrap());
    assert!(!sandbox.path("r/profile").exists());
}

#[test]
fn more_samples_than_fit_in_one_block_keep_their_stacks_and_times() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;a", 70_000), ("main;b", 70_000), ("other;a", 5)]).save(&sandbox, "r");
    let rows = sandbox.report("hotspots --time-filter 69:");
    let totals = [("main", 71_000), ("a", 1005), ("b", 70_000), ("other", 5)];
    assert_eq!(milliseconds(&rows, "function", "total_s"), expected(&totals));
}
