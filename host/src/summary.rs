//! The whole run in brief. It serializes as `report summary --format json`.

use std::collections::{BTreeMap, BTreeSet};

use prof_protocol::{Exit, Finding, Scope, StopReason, Target, Unit};
use serde::Serialize;

use crate::findings;
use crate::hpc::{self, Metrics};
use crate::profile::{EventInfo, Meta, NONE, Run, Stream};
use crate::query::{Group, Key, Mark, Metric, Query, Selection, UNSAMPLED, seconds, share};
use crate::ui;

/// What was not measured is `None`.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub findings: Vec<Finding>,
    pub analysis: Option<&'static str>,
    pub sampler: Option<&'static str>,
    pub sampling_interval_ms: Option<f64>,
    pub target: Option<Target>,
    pub hosts: Vec<String>,
    /// How many ranks gave data, in a parallel job.
    pub ranks: Option<usize>,
    /// What was sampled: a command as a shell would take it, a process, or the system.
    pub command: Option<String>,
    pub working_dir: Option<String>,
    /// In RFC 3339, by the target's clock.
    pub started: Option<String>,
    pub elapsed_s: Option<f64>,
    pub paused_s: Option<f64>,
    pub cpu_time_s: Option<f64>,
    pub system_time_s: Option<f64>,
    pub unsampled_s: Option<f64>,
    pub wait_time_s: Option<f64>,
    /// Cycles an instruction.
    pub cpi: Option<f64>,
    /// The whole count of each event that `--event` named.
    pub events: BTreeMap<String, u64>,
    pub samples: u64,
    pub lost_samples: Option<u64>,
    pub threads: Option<u64>,
    /// From 0 to 1.
    pub complete_stacks: Option<f64>,
    pub exit_code: Option<u8>,
    #[serde(skip)]
    pub exit: Option<Exit>,
    pub stop_reason: &'static str,
    #[serde(skip)]
    pub stop_explanation: &'static str,
    pub marks: Vec<Mark>,
    pub top_functions: Vec<HotFunction>,
    #[serde(flatten)]
    pub metrics: Metrics,
}

#[derive(Debug, Serialize)]
pub struct HotFunction {
    pub function: String,
    pub module: String,
    pub self_s: f64,
    pub self_samples: u64,
    /// From 0 to 1.
    pub share: f64,
}

impl Summary {
    /// The figures describe the whole run, and the `top` functions are those of `selection`.
    pub fn new(selection: &Selection, top: usize) -> Summary {
        let profile = selection.profile();
        let meta = profile.meta();
        let waits = || Selection::new(profile, Query { metric: Metric::Wait, ..Query::default() });
        let mut findings = findings::of_profile(profile);
        let mut metrics = Metrics::new(profile, &mut findings);
        let cpi = cycles_an_instruction(meta).map_or_else(|| hpc::counters::cpi(&meta.run), Ok);
        metrics.unavailable.extend(cpi.clone().err().map(|reason| ("cpi", reason)));
        let known = Summary::without_findings(&meta.run);
        let launched: BTreeSet<u32> =
            profile.columns().threads.iter().map(|it| it.rank).filter(|&it| it != NONE).collect();
        Summary {
            findings,
            metrics,
            ranks: known.ranks.or((!launched.is_empty()).then_some(launched.len())),
            complete_stacks: (meta.run.weight() > 0).then(|| 1.0 - share(meta.truncated_weight(), meta.run.weight())),
            wait_time_s: Metric::Wait.is_measured(profile).then(|| waits().sampled().seconds()),
            cpi: cpi.ok(),
            events: meta
                .events
                .iter()
                .skip(1)
                .filter_map(|it| Some((it.name.clone(), it.count_period.and(it.count)?)))
                .collect(),
            top_functions: top_functions(selection, top),
            ..known
        }
    }

    /// What can be said before finalizing.
    pub fn of_run(run: &Run) -> Summary {
        Summary { findings: findings::of_run(run), ..Summary::without_findings(run) }
    }

    fn without_findings(run: &Run) -> Summary {
        let start = run.start();
        let exit = run.exit();
        let (stop_reason, stop_explanation) = stop(run);
        let ranks: BTreeSet<u32> = run.streams.iter().filter_map(Stream::rank).collect();
        let hosts: BTreeSet<&str> = run.streams.iter().filter_map(Stream::host).collect();
        let started = run.started_ns().map(|ns| ns / 1_000_000_000);
        let interval = run.streams.iter().filter(|stream| stream.start.is_some()).map(Stream::interval_ns).min();
        Summary {
            findings: Vec::new(),
            analysis: start.map(|start| start.analysis.name()),
            sampler: start.map(|start| start.sampler.name()),
            sampling_interval_ms: interval.map(|ns| ns as f64 / 1e6),
            target: start.map(|start| start.target.clone()),
            hosts: hosts.into_iter().map(str::to_owned).collect(),
            ranks: (!ranks.is_empty()).then_some(ranks.len()),
            command: start.map(|start| command(&start.scope)),
            working_dir: start.and_then(|start| match &start.scope {
                Scope::Launched { working_dir, .. } => Some(working_dir.to_string()),
                _ => None,
            }),
            started: started
                .and_then(|time| jiff::Timestamp::from_second(time as i64).ok())
                .map(|time| time.to_string()),
            elapsed_s: run.elapsed_ns().map(seconds),
            paused_s: run.paused_ns().map(seconds),
            cpu_time_s: run.cpu_time_ns().map(seconds),
            system_time_s: run.sum(|stream| stream.totals.as_ref()?.system_time_ns).map(seconds),
            unsampled_s: run.sum(Stream::unsampled_ns).map(seconds),
            wait_time_s: None,
            cpi: None,
            events: BTreeMap::new(),
            samples: run.samples(),
            lost_samples: run.sum(Stream::lost_samples),
            threads: run.total(|totals| totals.threads),
            complete_stacks: None,
            exit_code: exit.map(Exit::code),
            exit,
            stop_reason,
            stop_explanation,
            marks: Mark::all(run),
            top_functions: Vec::new(),
            metrics: Metrics::default(),
        }
    }
}

fn top_functions(selection: &Selection, top: usize) -> Vec<HotFunction> {
    let (columns, whole) = (selection.profile().columns(), selection.whole());
    let row = |Group { id, own, .. }| {
        let function = id.function(&columns).map(|function| &columns.functions[function as usize]);
        HotFunction {
            function: function.map_or(UNSAMPLED, |it| columns.str(it.name)).to_owned(),
            module: function.map_or(UNSAMPLED, |it| columns.str(it.module)).to_owned(),
            self_s: own.seconds(),
            self_samples: own.samples,
            share: share(own.amount, whole),
        }
    };
    selection.own_groups(&[Key::Function]).into_iter().take(top).map(row).collect()
}

fn cycles_an_instruction(meta: &Meta) -> Option<f64> {
    let counted = |event: &&EventInfo| event.unit == Unit::Count || event.count_period.is_some();
    let count = |names: &[&str]| meta.events.iter().filter(counted).find(|it| names.contains(&&*it.name))?.count;
    let instructions = count(&["instructions"]).filter(|&count| count > 0)?;
    Some(count(&["cycles", "cpu-cycles"])? as f64 / instructions as f64)
}

fn command(scope: &Scope) -> String {
    match scope {
        Scope::Launched { program, arguments, .. } => {
            let words = [program].into_iter().chain(arguments).map(|word| ui::shell_word(word.as_os_str()));
            words.collect::<Vec<_>>().join(" ")
        }
        Scope::Attached { pid, name } => format!("{name} (attached to pid {pid})"),
        Scope::System => "(the whole system)".to_owned(),
    }
}

/// In a job, the most unusual reason of any rank.
fn stop(run: &Run) -> (&'static str, &'static str) {
    let reasons = run.streams.iter().map(|stream| stream.end.map(|end| end.reason));
    match reasons.min_by_key(|&reason| (reason.is_some(), reason == Some(StopReason::WorkloadExited))).flatten() {
        Some(StopReason::WorkloadExited) => ("workload-exited", "the workload exited"),
        Some(StopReason::Interrupted) => ("interrupted", "prof was interrupted"),
        Some(StopReason::Duration) => ("duration", "the duration was over"),
        Some(StopReason::Stopped) => ("stopped", "the stop command was given"),
        Some(StopReason::Detached) => ("detached", "prof detached and left the workload running"),
        Some(StopReason::DescendantsIdle) => ("descendants-idle", "the workload exited and its descendants were idle"),
        None => ("incomplete", "the collection was cut off, or is still running"),
    }
}
