//! Groups, filters and trees, on results whose every figure is known.

use std::collections::{BTreeMap, BTreeSet};

use prof_protocol::{Analysis, Event, Rank, Unit};
use serde_json::json;

use super::{expected, milliseconds, sum};
use crate::support::recording::{MS, Recording};
use crate::support::{Run, Sandbox};

/// 1 s in all: the main thread first, and from 0.6 s a worker of another process on another CPU.
fn two_processes() -> Sandbox {
    let mut recording = Recording::of(&[("main;solve;step", 400), ("main;solve;solve;solve", 150), ("main", 50)]);
    (recording.thread.pid, recording.thread.tid, recording.cpu) = (20, 21, 3);
    (recording.thread.process_name, recording.thread.name) = ("helper".into(), "worker".into());
    recording.add("start;step", 300).add("start;copy", 100);
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");
    sandbox
}

#[test]
fn recursion_counts_once_in_a_total() {
    let rows = two_processes().report("hotspots");
    assert_eq!(
        rows[0],
        json!({"function": "step", "module": "libapp.so", "self_s": 0.7, "total_s": 0.7, "self_samples": 700, "total_samples": 700})
    );
    let totals = [("step", 700), ("solve", 550), ("copy", 100), ("main", 600), ("start", 400)];
    assert_eq!(milliseconds(&rows, "function", "total_s"), expected(&totals));
}

#[test]
fn groups_by_each_key() {
    let sandbox = two_processes();
    let by = |keys: &str, fields, figure| {
        milliseconds(&sandbox.report(&format!("hotspots --group-by {keys}")), fields, figure)
    };
    assert_eq!(by("module", "module", "total_s"), expected(&[("libapp.so", 1000)]));
    assert_eq!(by("process", "process/pid", "self_s"), expected(&[("app/10", 600), ("helper/20", 400)]));
    assert_eq!(by("thread,cpu", "thread/tid/cpu", "self_s"), expected(&[("app/10/0", 600), ("worker/21/3", 400)]));
    assert_eq!(
        by("host,rank,source-line", "host/rank/file/line", "self_s"),
        expected(&[("node1/null/null/null", 1000)])
    );
    let totals = [
        ("app/main", 600),
        ("app/solve", 550),
        ("app/step", 400),
        ("worker/start", 400),
        ("worker/step", 300),
        ("worker/copy", 100),
    ];
    assert_eq!(by("thread,function", "thread/function", "total_s"), expected(&totals));
    assert_eq!(sandbox.report("hotspots --limit 2").as_array().unwrap().len(), 2);
}

#[test]
fn filters_pick_the_same_samples_in_reports_and_exports() {
    let sandbox = two_processes();
    let (first, second) = ([("step", 400), ("solve", 150), ("main", 50)], [("step", 300), ("copy", 100)]);
    for (filters, functions) in [
        ("--filter process=app", &first[..]),
        ("--filter process!=10", &second),
        ("--filter thread=21", &second),
        ("--filter cpu!=3", &first),
        ("--filter cpu=3 --filter cpu=0 --filter cpu!=0", &second),
        ("--filter function=copy --filter function=main", &[("copy", 100), ("main", 50)]),
        ("--filter function!=step --filter thread=worker", &[("copy", 100)]),
        ("--filter stack=solve", &first[..2]),
        ("--filter stack!=main --filter module=libapp.so", &second),
        ("--time-filter 0.6:", &second),
        ("--time-filter 0.35:0.5", &[("step", 50), ("solve", 100)]),
    ] {
        let rows = sandbox.report(&format!("hotspots {filters}"));
        assert_eq!(milliseconds(&rows, "function", "self_s"), expected(functions), "{filters}");
        let folded = crate::support::Stacks::parse(
            &sandbox.prof(&format!("export --format folded {filters}")).succeeds().stdout,
        );
        assert_eq!(folded.total(), functions.iter().map(|(_, ms)| ms).sum::<u64>(), "{filters}");
    }
    sandbox.prof("report hotspots --filter function=start").succeeds().says("--filter stack=start");
}

#[test]
fn bad_options_name_the_remedy() {
    let sandbox = two_processes();
    sandbox.prof("report hotspots --filter colour=red").exits(2).says("source-line");
    sandbox.prof("report hotspots --filter function").exits(2).says("KEY=VALUE");
    sandbox.prof("report hotspots --filter cpu=first").exits(2).says("takes a number");
    sandbox.prof("report hotspots --time-filter 3:1").exits(2).says("FROM must be less");
    sandbox.prof("report hotspots --metric wait").exits(125).says("-a threading");
    sandbox.prof("report source --function sol").exits(125).says("such as solve");
    sandbox.prof("report -o missing/out.txt").exits(125).says("cannot write missing/out.txt");
}

#[test]
fn trees_go_down_and_up() {
    let sandbox = two_processes();
    let down = sandbox.report("top-down --filter process=app");
    let totals =
        [("0/app", 600), ("1/main", 600), ("2/solve", 550), ("3/step", 400), ("3/solve", 150), ("4/solve", 150)];
    assert_eq!(milliseconds(&down, "depth/function", "total_s"), expected(&totals));
    assert_eq!(
        milliseconds(&down, "depth/function", "self_s"),
        expected(&[("1/main", 50), ("3/step", 400), ("4/solve", 150)])
    );

    let text = sandbox.prof("report callstacks --limit 1").succeeds().stdout;
    let rows = [
        "Self (s)  Self %  Function  Module",
        "   0.700   70.0%  step      libapp.so",
        "   0.400   40.0%  ├ solve   libapp.so",
        "   0.400   40.0%  │ main    libapp.so",
        "   0.300   30.0%  └ start   libapp.so",
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), rows);
    assert!(!sandbox.prof("report top-down --min-percent 12").succeeds().stdout.contains("copy"));
}

#[test]
fn a_chosen_function_shows_its_callers_by_total_time() {
    let sandbox = two_processes();
    let callers = |name: &str| {
        milliseconds(&sandbox.report(&format!("callstacks --function {name}")), "depth/function", "total_s")
    };
    assert_eq!(callers("solve"), expected(&[("0/solve", 550), ("1/main", 550)]));
    assert_eq!(callers("start"), expected(&[("0/start", 400)]));
    assert_eq!(callers("step"), expected(&[("0/step", 700), ("1/solve", 400), ("2/main", 400), ("1/start", 300)]));
    assert_eq!(callers("step --filter stack=start"), expected(&[("0/step", 300), ("1/start", 300)]));
    assert_eq!(callers("solve --time-filter 0.35:0.5"), expected(&[("0/solve", 150), ("1/main", 150)]));
}

#[test]
fn hotspots_are_sorted_by_the_chosen_column() {
    let sandbox = two_processes();
    let order = |line: &str| -> Vec<String> {
        let rows: serde_json::Value = serde_json::from_str(&sandbox.prof(line).succeeds().stdout).unwrap();
        rows.as_array().unwrap().iter().map(|row| row["function"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(order("report hotspots --format json --sort self"), ["step", "solve", "copy", "main", "start"]);
    assert_eq!(order("report hotspots --format json --sort total"), ["step", "main", "solve", "start", "copy"]);
    assert_eq!(order("-report hotspots -format json -sort-desc 'CPU Time:Total' -limit 2"), ["step", "main"]);
}

/// Checks the engine against plain counting, on stacks full of recursion and shared parts.
#[test]
fn all_views_agree_with_counting() {
    let mut seed = 1_u64;
    let mut random = |limit: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % limit
    };
    let mut recording = Recording::new();
    let (mut own, mut total, mut folded) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for _ in 0..400 {
        let frames: Vec<_> =
            (0..=random(7)).map(|_| (["a", "b", "c", "d", "e"][random(5) as usize], random(2))).collect();
        let (count, tid) = (1 + random(3), 10 + random(3) as u32);
        (recording.thread.tid, recording.weight) = (tid, 1 + random(4));
        recording.add_frames(&frames, count);
        let (names, ms): (Vec<&str>, _) = (frames.iter().map(|frame| frame.0).collect(), count * recording.weight);
        *own.entry(format!("{tid}/{}", names.last().unwrap())).or_default() += ms;
        BTreeSet::from_iter(&names).iter().for_each(|name| *total.entry(format!("{tid}/{name}")).or_default() += ms);
        *folded.entry(format!("app;{}", names.join(";"))).or_default() += ms;
    }
    let sampled_ms = recording.totals.cpu_time_ns / MS;
    recording.totals.cpu_time_ns += 70 * MS;
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");

    let rows = sandbox.report("hotspots --group-by thread,function --time-filter :");
    assert_eq!(
        (milliseconds(&rows, "tid/function", "self_s"), milliseconds(&rows, "tid/function", "total_s")),
        (own, total)
    );
    let stacks = sandbox.stacks();
    assert_eq!(stacks.0.len(), folded.len());
    assert_eq!(stacks.0.iter().map(|(stack, ms)| (stack.join(";"), *ms)).collect::<BTreeMap<_, u64>>(), folded);

    let summary = sandbox.summary();
    assert_eq!(summary["unsampled_s"], 0.07);
    let ms = |seconds: f64| (seconds * 1e3).round() as u64;
    assert_eq!(ms(summary["cpu_time_s"].as_f64().unwrap()), sampled_ms + 70);
    let keys =
        ["function", "module", "source-file", "source-line", "process", "thread", "cpu", "rank", "host", "cpu,module"];
    for report in keys.map(|key| format!("hotspots --group-by {key}")).into_iter().chain(["top-down".to_owned()]) {
        let rows = sandbox.report(&report);
        assert_eq!(ms(sum(&rows, "self_s")), sampled_ms + 70, "{report}");
        assert_eq!(summary["samples"], sum(&rows, "self_samples") as u64, "{report}");
    }
    let functions = sandbox.report("hotspots");
    let mut own = milliseconds(&functions, "function", "self_s");
    assert_eq!(own.remove("[unsampled]"), Some(70));
    let mut callstacks = sandbox.report("callstacks");
    callstacks.as_array_mut().unwrap().retain(|row| row["depth"] == 0);
    assert_eq!(milliseconds(&callstacks, "function", "self_s"), own);
    assert_eq!(
        milliseconds(&summary["top_functions"], "function", "self_s"),
        milliseconds(&functions, "function", "self_s")
    );
    for report in ["source", "asm"] {
        assert_eq!(ms(sum(&sandbox.report(&format!("{report} --function c")), "self_s")), own["c"], "{report}");
    }
}

/// A limit spares the engine the stacks of the threads and CPUs that cannot reach it.
#[test]
fn limited_rows_are_the_first_of_all() {
    let mut recording = Recording::new();
    for index in 0..6 {
        (recording.thread.tid, recording.cpu) = (10 + index, index % 2);
        // Threads tie in `a` by pairs, and then the later one wins by its total.
        let count = u64::from(index);
        recording.add("main;a", 9 + count / 2).add("main;a;b", 1 + count).add("main;c", 2);
    }
    recording.totals.cpu_time_ns += 10 * MS;
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");
    for keys in ["thread,function", "function,cpu"] {
        let rows = |limit: usize| sandbox.report(&format!("hotspots --group-by {keys} --limit {limit}"));
        let all = rows(0);
        let all = all.as_array().unwrap();
        for limit in [1, 2, 3, 5, 6, 8, 18, 20, 99] {
            assert_eq!(rows(limit), json!(all[..limit.min(all.len())]), "{keys}, {limit}");
        }
    }
    let text = |limit| sandbox.prof(&format!("report hotspots --group-by thread,function --limit {limit}")).succeeds();
    assert!(text(2).stdout.ends_with("(and more; --limit 0 shows all)\n"));
    assert!(text(20).stdout.ends_with("(5 more; --limit 0 shows all)\n"));
    assert!(!text(25).stdout.contains("more"));
}

#[test]
fn ranks_merge_and_can_be_told_apart() {
    let rank = |index: u32| {
        let mut recording = Recording::of(&[("main;work", 10 + u64::from(index % 2)), ("main;wait", 5)]);
        recording.start.rank = Some(Rank { index, job_size: Some(64) });
        recording.start.target.hostname = format!("node{}", index / 32);
        recording.start.unix_time_ns += u64::from(index / 32) * 1000 * MS;
        recording.totals.cpu_time_ns += MS;
        recording
    };
    let sandbox = Sandbox::new();
    Recording::save_all(&(0..64).map(rank).collect::<Vec<_>>(), &sandbox, "job");
    let functions = |options: &str| milliseconds(&sandbox.report(&format!("hotspots {options}")), "function", "self_s");
    assert_eq!(functions(""), expected(&[("work", 672), ("wait", 320), ("[unsampled]", 64)]));
    assert_eq!(functions("--filter rank=33"), expected(&[("work", 11), ("wait", 5), ("[unsampled]", 1)]));
    assert_eq!(functions("--time-filter 1: --filter host=node1"), expected(&[("work", 336), ("wait", 160)]));
    assert_eq!(functions("--time-filter 1: --filter host=node0"), expected(&[]));
    let hosts = sandbox.report("hotspots --group-by host");
    assert_eq!(milliseconds(&hosts, "host", "self_s"), expected(&[("node0", 528), ("node1", 528)]));
    assert_eq!(milliseconds(&sandbox.report("hotspots --group-by rank"), "rank", "self_s")["63"], 17);
    let summary = sandbox.summary();
    assert_eq!((&summary["ranks"], &summary["elapsed_s"]), (&json!(64), &json!(1.016)));
}

#[test]
fn waits_and_counts_stay_apart_from_cpu_time() {
    let mut recording = Recording::of(&[("main;compute", 300)]);
    recording.start.analysis = Analysis::Threading;
    let events =
        [("blocked", Unit::Blocked, 1000), ("preempted", Unit::Preempted, 1000), ("page-faults", Unit::Count, 50)];
    recording.start.events.extend(events.map(|(name, unit, period)| Event { name: name.into(), unit, period }));
    for (event, weight, stack) in [(1, 300_000, "main;nap"), (2, 10_000, "main;compute"), (3, 1, "main;compute")] {
        (recording.event, recording.weight) = (event, weight);
        recording.add(stack, 2);
    }
    recording.totals.event_counts = vec![None, None, None, Some(123)];
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");

    let rows = sandbox.report("hotspots");
    assert_eq!(milliseconds(&rows, "function", "self_s"), expected(&[("compute", 300)]));
    assert_eq!(milliseconds(&rows, "function", "self_wait_s"), expected(&[("nap", 600), ("compute", 20)]));
    assert_eq!(sandbox.summary()["events"], json!({"page-faults": 123}));
    for (order, first) in [("self", "compute"), ("wait", "nap")] {
        assert_eq!(sandbox.report(&format!("hotspots --sort {order}"))[0]["function"], first);
    }
    assert_eq!(milliseconds(&rows, "function", "total_wait_s")["main"], 620);
    assert_eq!(
        milliseconds(&sandbox.report("hotspots --metric preempted"), "function", "self_s"),
        expected(&[("compute", 20)])
    );
    // The two naps end at 0.300 and 0.301 s.
    for (span, naps) in [("0.1:0.15", &[("nap", 100)][..]), ("0.29:", &[("nap", 21)]), ("0.4:0.45", &[])] {
        let rows =
            sandbox.report(&format!("hotspots --metric blocked --time-filter {span} --group-by thread,function"));
        assert_eq!(milliseconds(&rows, "function", "self_s"), expected(naps), "{span}");
    }
    assert_eq!(sandbox.summary()["wait_time_s"], 0.62);
    assert_eq!(sandbox.stacks().total(), 300);
    assert_eq!(sandbox.report("hotspots --metric page-faults")[0]["self_count"], 100);
    let events = sandbox.report("hw-events");
    assert_eq!(
        events[0],
        json!({"function": null, "module": null, "event": "page-faults", "count": 123, "samples": 2, "events_per_sample": 50})
    );
    assert_eq!((&events[1]["function"], &events[1]["count"]), (&json!("compute"), &json!(100)));
}

#[test]
fn samples_of_cycles_share_out_the_cpu_time() {
    let mut recording = Recording::of(&[("main;a", 300), ("main;b", 100)]);
    let event = |name: &str| Event { name: name.into(), unit: Unit::Count, period: 2_000_000 };
    recording.start.events = vec![event("cycles"), event("instructions")];
    recording.totals.cpu_time_ns = 200 * MS;
    recording.totals.event_counts = vec![Some(800_000_000), Some(1_600_000_000)];
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");
    assert_eq!(milliseconds(&sandbox.report("hotspots"), "function", "self_s"), expected(&[("a", 150), ("b", 50)]));
    assert_eq!(sandbox.stacks().total(), 400);
    assert!(sandbox.prof("report").succeeds().stdout.contains("CPI Rate:       0.500\n"));
}
