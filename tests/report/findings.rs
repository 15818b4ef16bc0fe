//! Each derived finding, with its cause and remedy, and none that does not apply.

use prof_protocol::raw::Ending;
use prof_protocol::{Finding, Note, Rank};

use crate::support::recording::{MS, Recording};
use crate::support::{Run, Sandbox};

/// Asserts that a run of `samples` with `change` made to it has only the finding `id`, which says all of `parts`.
#[track_caller]
fn only_finding(samples: u64, change: impl FnOnce(&mut Recording), id: &str, parts: &[&str]) -> Sandbox {
    let mut recording = Recording::of(&[("main;work", samples)]);
    change(&mut recording);
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");
    let findings = &sandbox.summary()["findings"];
    assert!(findings.as_array().unwrap().len() == 1 && findings[0]["id"] == id, "{findings}");
    assert!(parts.iter().all(|part| findings[0]["message"].as_str().unwrap().contains(part)), "{findings}");
    sandbox
}

#[test]
fn a_healthy_run_has_none() {
    let mut recording = Recording::of(&[("main;work", 2000)]);
    recording.ending = Ending::NoUnwindInfo;
    recording.add("work", 8);
    recording.totals.cpu_time_ns += 30 * MS;
    recording.totals.lost_samples = 1;
    recording.totals.system_time_ns = Some(12 * MS);
    recording.start.kernel_sampled = false;
    let sandbox = Sandbox::new();
    recording.save(&sandbox, "r");
    assert_eq!(sandbox.summary()["findings"], serde_json::json!([]));
}

#[test]
fn a_short_run_opens_the_summary_unless_findings_are_hidden() {
    let sandbox = only_finding(40, |_| {}, "short-run", &["only 40 samples", "--sampling-interval 0.1"]);
    assert!(sandbox.prof("report summary").succeeds().stdout.starts_with("Findings\n  * The run was short"));
    assert!(sandbox.prof("report summary --no-findings").succeeds().stdout.starts_with("Result:"));
}

#[test]
fn a_workload_that_died_at_once_has_only_that_finding() {
    let died = |it: &mut Recording| it.notes.push(Note::Finding(Finding::new("workload-failed", "It died.")));
    only_finding(0, died, "workload-failed", &["It died."]);
}

#[test]
fn mostly_waiting() {
    only_finding(200, |it| it.totals.elapsed_ns = 2000 * MS, "mostly-waited", &["10%", "-a threading"]);
}

#[test]
fn lost_and_throttled_samples() {
    let lose = |it: &mut Recording| (it.totals.lost_samples, it.totals.cpu_time_ns) = (100, 1000 * MS);
    only_finding(900, lose, "lost-samples", &["100 of 1000", "--sampling-interval 4"]);
    only_finding(900, |it| it.totals.throttles = 3, "lost-samples", &["throttled sampling 3 times"]);
}

#[test]
fn short_threads_get_the_interval_that_sees_them() {
    let short = |it: &mut Recording| (it.totals.threads, it.totals.cpu_time_ns) = (2000, 600 * MS);
    let sandbox =
        only_finding(0, short, "unsampled-time", &["no sample came", "2000 threads", "--sampling-interval 0.05"]);
    assert_eq!(sandbox.report("hotspots")[0]["function"], "[unsampled]");
    assert!(sandbox.summary()["complete_stacks"].is_null());
}

#[test]
fn short_processes_hide_their_system_time_from_an_ordinary_user() {
    let short = |it: &mut Recording| {
        it.start.kernel_sampled = false;
        (it.totals.threads, it.totals.cpu_time_ns, it.totals.system_time_ns) = (200, 1000 * MS, Some(0));
    };
    only_finding(200, short, "unsampled-time", &["start and end 200 threads", "collect as root"]);
}

#[test]
fn cpu_time_without_a_sample() {
    only_finding(
        0,
        |it| it.totals.cpu_time_ns = 900 * MS,
        "unsampled-time",
        &["0.900 s", "no sample came", "prof doctor"],
    );
}

#[test]
fn hidden_kernel_time() {
    let hide = |it: &mut Recording| {
        it.start.kernel_sampled = false;
        (it.totals.system_time_ns, it.totals.cpu_time_ns) = (Some(400 * MS), 1000 * MS);
    };
    only_finding(600, hide, "kernel-time-hidden", &["0.400 s of system time (40%", "perf_event_paranoid"]);
    let by_ptrace = |it: &mut Recording| {
        hide(it);
        it.start.sampler = prof_protocol::Sampler::Ptrace;
    };
    only_finding(600, by_ptrace, "kernel-time-hidden", &["Use --sampler perf"]);
}

#[test]
fn samples_beyond_the_cpu_time() {
    let switch_often = |it: &mut Recording| {
        (it.start.analysis, it.totals.cpu_time_ns) = (prof_protocol::Analysis::Threading, 500 * MS);
    };
    only_finding(600, switch_often, "switch-overhead", &["0.600 s, 20% more", "-a hotspots"]);
}

#[test]
fn a_busy_interpreter() {
    let python = |it: &mut Recording| it.module_name = "libpython3.13.so.1.0";
    only_finding(600, python, "interpreted-code", &["PYTHONPERFSUPPORT=1"]);
}

#[test]
fn truncated_stacks_by_cause() {
    let cut = |it: &mut Recording| {
        it.ending = Ending::NoUnwindInfo;
        it.add("work", 300).ending = Ending::StackCut;
        it.add("deep;work", 100);
    };
    let parts = ["40.0% of the stacks", "30.0% end in libapp.so", "--search-dir", "--raw-stacks", "10.0% end in"];
    let sandbox = only_finding(600, cut, "truncated-stacks", &parts);
    assert_eq!(sandbox.summary()["complete_stacks"], 0.6);
    assert_eq!(sandbox.stacks().through("app;[truncated]").total(), 400);
}

#[test]
fn a_stream_without_its_end() {
    let sandbox = only_finding(500, |it| it.end = None, "incomplete-result", &["breaks off after 0.5 s"]);
    let summary = sandbox.summary();
    assert!(summary["exit_code"].is_null() && summary["stop_reason"] == "incomplete", "{summary}");
}

#[test]
fn a_job_names_the_ranks_concerned() {
    let rank = |index: u32| {
        let mut recording = Recording::of(&[("main;work", 100)]);
        recording.start.rank = Some(Rank { index, job_size: Some(6) });
        recording.notes.extend((index >= 1).then(|| Note::Finding(Finding::new("workload-failed", "It died."))));
        recording
    };
    let sandbox = Sandbox::new();
    Recording::save_all(&[0, 1, 2, 3, 5].map(rank), &sandbox, "job");
    assert_eq!(sandbox.finding("workload-failed").unwrap(), "Ranks 1-3, 5: It died.");
    assert!(sandbox.finding("incomplete-result").unwrap().contains("Rank 4 of 6 left no data"));
}
