//! `prof import` of what the real `perf record` writes.

use std::collections::BTreeMap;

use crate::support::{Run, Sandbox};
use crate::symbols::row;

const RECORD: &str = "perf record -q --no-bpf-event -o perf.data -e cpu-clock -F 997";

fn build(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!(
        "gcc -O2 -g {flags} -shared -fPIC $SRC/shares_lib.c -o libshares.so
         gcc -O2 -g {flags} $SRC/shares_main.c -L. -lshares -Wl,-rpath,$PWD -o shares"
    ));
    sandbox
}

/// Every sample is there, and in the function that `perf script` puts it in. Among aliases in libc and
/// the kernel perf chooses otherwise, so those are compared by module.
#[track_caller]
fn assert_counts_equal_perfs(sandbox: &Sandbox, event: &str, options: &str) {
    let key = |function: &str, module: &str| match module {
        // perf stretches `_init` over the PLT.
        "libshares.so" | "shares" if !function.contains(['[', '+', '@']) && function != "_init" => function.to_owned(),
        _ if module.starts_with("[kernel") => "[kernel]".to_owned(),
        _ => module.to_owned(),
    };
    let mut expected = BTreeMap::new();
    for line in sandbox.sh("perf script -G -F event,ip,sym,dso").lines().filter(|line| line.contains(event)) {
        let (function, module) = line.trim_end_matches(')').rsplit_once(" (").unwrap();
        *expected.entry(key(function.rsplit(' ').next().unwrap(), module.rsplit('/').next().unwrap())).or_insert(0) +=
            1;
    }
    let mut actual = BTreeMap::new();
    for row in sandbox.report(&format!("hotspots --fold-inlines {options}")).as_array().unwrap() {
        let key = key(row["function"].as_str().unwrap(), row["module"].as_str().unwrap());
        *actual.entry(key).or_insert(0) += row["self_samples"].as_u64().unwrap();
    }
    actual.retain(|_, count| *count > 0);
    assert!(!expected.is_empty());
    assert_eq!(actual, expected);
}

#[test]
fn dwarf_stacks_plain_and_compressed() {
    for options in ["", "-z"] {
        let sandbox = build("");
        sandbox.sh(&format!("{RECORD} {options} --call-graph dwarf -- sh -c './shares 0.5; :'"));
        sandbox.prof("import perf.data").succeeds().says("sixty");
        assert_counts_equal_perfs(&sandbox, "cpu-clock", "");
        let stacks = sandbox.stacks().through("shares");
        stacks.assert_60_30_10();
        assert!(stacks.percent("_start") > 97.0, "{stacks}");

        sandbox.sh("rm -r shares libshares.so perf.data; rm -rf home/.debug home/.cache");
        sandbox.prof("finalize").succeeds();
        assert_eq!(row(&sandbox, "libshares.so")["status"], "full");
    }
}

#[test]
fn frame_pointer_stacks_with_the_kernels_frames() {
    let sandbox = build("-fno-omit-frame-pointer");
    sandbox.sh(&format!("{RECORD} -g -- sh -c './shares 0.5; dd if=/dev/urandom of=/dev/null bs=64k count=500'"));
    sandbox.prof("import perf.data").succeeds();
    assert_counts_equal_perfs(&sandbox, "cpu-clock", "");
    sandbox.stacks().through("shares").assert_60_30_10();
    assert!(sandbox.stacks().through("dd").percent("vfs_read") > 50.0, "{}", sandbox.stacks());

    let hottest = sandbox.sh("perf script -G -F ip,sym --comm dd | awk '{ print $2 }' | sort | uniq -c | sort -rn");
    let (count, function) = hottest.lines().next().unwrap().trim().split_once(' ').unwrap();
    let rows = sandbox.report("hotspots --fold-inlines --filter process=dd");
    let same = rows.as_array().unwrap().iter().find(|row| row["function"] == function).unwrap();
    assert_eq!(same["self_samples"].to_string(), count);
}

#[test]
fn several_events_a_group_and_a_pipe() {
    let sandbox = build("");
    for record in [
        "-e page-faults,cpu-clock -F 997 --call-graph dwarf,1024 -- ./shares 0.2",
        "-e page-faults/period=1/,task-clock/name=cpu-clock,period=1000000/ -o - -- ./shares 0.2 > perf.data",
    ] {
        sandbox.sh(&format!("rm -f perf.data; perf record -q --no-bpf-event -o perf.data {record}"));
        sandbox.prof("import perf.data").succeeds();
        assert_counts_equal_perfs(&sandbox, "cpu-clock", "");
        let faults = sandbox.sh("perf script -G -F event | grep -c page-faults");
        let events = sandbox.report("hw-events").to_string();
        assert!(
            events.contains("page-faults") && events.contains(&format!("\"samples\":{}", faults.trim())),
            "{events}"
        );
    }
    sandbox
        .sh("perf record -q --no-bpf-event -o perf.data -e '{cpu-clock,page-faults}:S' -c 1000000 -g -- ./shares 0.2");
    sandbox.prof("import perf.data").succeeds();
    sandbox.stacks().assert_share("sixty", 60.0, 5.0);
}

#[test]
fn a_rebuilt_library_never_lends_its_names() {
    for options in ["--no-buildid-cache", "-z"] {
        let sandbox = build("");
        sandbox.sh(&format!(
            "{RECORD} {options} -- ./shares 0.1; mkdir kept; cp libshares.so kept/old
             gcc -O2 -g -Dsixty=decoy -shared -fPIC $SRC/shares_lib.c -o libshares.so"
        ));
        sandbox.prof("import perf.data").succeeds().says("Missing symbols");
        assert_eq!(sandbox.stacks().through("decoy").total(), 0);
        // With -z, perf records no build IDs.
        if options != "-z" {
            sandbox.prof("finalize --search-dir kept").succeeds();
            sandbox.stacks().assert_share("sixty", 60.0, 8.0);
        }
    }
}

#[test]
fn a_file_that_is_cut_short_gives_its_first_samples() {
    let sandbox = build("");
    // With a ring for each CPU, the first part of the file need not be the start of the run.
    sandbox.sh(&format!("{RECORD} --per-thread --call-graph dwarf,512 -- ./shares 0.2"));
    sandbox.sh("head -c 50000 perf.data > cut.data; echo hello > text");
    sandbox.prof("import text").exits(125).says("neither a perf.data nor an archive");
    sandbox.prof("import cut.data").succeeds();
    assert!(sandbox.finding("incomplete-result").is_some() && sandbox.stacks().through("main;sixty").total() > 0);
}

#[test]
fn clocks_that_complement_each_other_merge_and_others_are_counted() {
    let sandbox = Sandbox::new();
    let record = |events: &str| {
        sandbox.sh(&format!(
            "perf record -q --no-bpf-event -o perf.data {events} -- \
             sh -c 'dd if=/dev/zero of=/dev/null bs=1 count=200000 2> /dev/null'"
        ));
        sandbox.prof("import perf.data").succeeds();
    };
    let samples = |name: &str| -> u64 {
        sandbox.sh(&format!("perf script -G -F event | grep -c {name}")).trim().parse().unwrap()
    };
    record("-e cpu-clock/name=user,period=300000/u -e cpu-clock/name=system,period=200000/k");
    let (user, system, summary) = (samples("user"), samples("system"), sandbox.summary());
    assert_eq!(summary["samples"], user + system);
    assert!(sandbox.stacks().total().abs_diff(user * 3 / 2 + system) <= 1);

    record("-F 4000 -e cpu-clock:u -e task-clock");
    assert_eq!(sandbox.summary()["samples"], samples("task-clock"));
    let events = sandbox.report("hw-events");
    let counted = events.as_array().unwrap().iter().find(|row| row["event"] == "cpu-clock:u").unwrap();
    assert_eq!(counted["samples"], samples("cpu-clock"));
}

#[test]
fn what_perf_left_out_comes_with_perfs_remedy() {
    let sandbox = build("");
    for options in ["-g", "--per-thread"] {
        sandbox.sh(&format!("{RECORD} {options} -- ./shares 0.1"));
        sandbox.prof("import perf.data").succeeds();
        let advice = sandbox.finding("truncated-stacks").unwrap();
        assert!(advice.contains("--call-graph dwarf") && !advice.contains("ptrace"), "{advice}");
        assert_eq!(sandbox.summary()["elapsed_s"].is_null(), options == "--per-thread");
    }
    assert!(sandbox.prof("report").succeeds().stdout.contains("not available (the samples have no times"));
}
