//! What holds for the whole run, whatever is selected.

use std::cmp::Reverse;

use anyhow::Result;
use prof_protocol::Finding;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::Api;
use super::scope::Scope;
use crate::profile::{ANY_JIT_MAP, ModuleInfo};
use crate::query::{Field, GroupId, Mark, Metric};
use crate::report::{self, Format, Output};
use crate::summary::Summary;
use crate::ui::printable_name;

const TABLE_WIDTH: usize = 88;

#[derive(Serialize)]
pub struct Overview {
    result: String,
    command: Option<String>,
    findings: Vec<Finding>,
    sections: Vec<Section>,
    elapsed_ns: u64,
    marks: Vec<Mark>,
    /// When any stream was paused.
    pauses: Vec<(u64, u64)>,
    metrics: Vec<MetricInfo>,
    /// Those of `process`, `rank` and `host` that have several values.
    varying: Vec<&'static str>,
    /// The modules in user space, hottest first.
    modules: Vec<String>,
    /// The most CPUs that can have been busy. Samples only estimate that, and in short spans may overshoot it.
    most_busy_cpus: u64,
}

/// Labelled lines, as `report summary` prints them.
#[derive(Serialize)]
struct Section {
    title: String,
    lines: Vec<(&'static str, String)>,
    /// Aligned text, or nothing.
    table: String,
}

impl Section {
    fn new(title: &str, lines: Vec<(&'static str, String)>) -> Self {
        let lines = lines.into_iter().map(|(label, value)| (label, printable_name(&value).into_owned()));
        Section { title: printable_name(title).into_owned(), lines: lines.collect(), table: String::new() }
    }
}

#[derive(Serialize)]
struct MetricInfo {
    name: String,
    is_time: bool,
}

impl Api {
    pub(super) fn overview(&self) -> Result<Overview> {
        let (profile, run) = (&self.profile, self.profile.run());
        let summary = Summary::new(&self.pick(&Scope::default())?.selection, 0);
        let metric =
            |(name, metric): (&str, Metric)| MetricInfo { name: name.into(), is_time: metric.is_time(profile) };
        let elapsed_ns = run.elapsed_ns().unwrap_or(0);
        let pauses = run.streams.iter().flat_map(|stream| {
            let on_axis = |ns: u64| ns.saturating_add(stream.offset_ns);
            stream.pauses.iter().map(move |&(from, to)| (on_axis(from), to.map_or(elapsed_ns, on_axis)))
        });
        let mut modules: Vec<_> = profile.meta().modules.iter().collect();
        modules.retain(|info| !info.module.kind.is_kernel());
        modules.sort_by_key(|info| Reverse(info.self_weight));
        let modules = modules.iter().flat_map(|ModuleInfo { module, status, .. }| {
            [module.name()].into_iter().chain(status.is_read_map(module).then_some(ANY_JIT_MAP.into()))
        });
        let cpus = run.starts().map(|start| u64::from(start.target.logical_cpus)).sum::<u64>();
        let threads = profile.columns().threads.len() as u64;
        let most_busy_cpus = if cpus > 0 { cpus.min(threads) } else { threads };
        let keys = [("process", Field::Pid), ("rank", Field::Rank), ("host", Field::Host)];
        let mut sections = vec![Section::new("Whole run", report::figures(&summary))];
        for section in report::sections(&summary.metrics) {
            let mut table = Vec::new();
            section.write_table(&mut Output { width: TABLE_WIDTH, ..Output::text(&mut table, None) })?;
            sections.push(Section { table: String::from_utf8(table)?, ..Section::new(&section.title, section.lines) });
        }
        sections.push(Section::new("Collection", report::setting(&summary)));
        Ok(Overview {
            result: printable_name(&profile.result_path().to_string_lossy()).into_owned(),
            sections,
            command: summary.command.map(|command| printable_name(&command).into_owned()),
            findings: summary.findings,
            elapsed_ns,
            marks: summary.marks,
            pauses: pauses.collect(),
            metrics: Metric::available(profile).into_iter().map(metric).collect(),
            varying: keys.into_iter().filter(|&(_, field)| self.varies(field)).map(|(key, _)| key).collect(),
            modules: modules.map(|name| printable_name(&name).into_owned()).collect(),
            most_busy_cpus,
        })
    }

    fn varies(&self, field: Field) -> bool {
        let (columns, run) = (self.profile.columns(), self.profile.run());
        let value = |thread| field.value(&columns, run, GroupId::of_thread(thread));
        (0..columns.threads.len() as u32).map(value).collect::<FxHashSet<_>>().len() > 1
    }

    /// `report symbols --format json`, with the number of samples that its counts are parts of.
    pub(super) fn symbols(&self) -> Result<Vec<u8>> {
        let total = self.profile.run().weight();
        let mut json = format!(r#"{{"samples":{total},"modules":"#).into_bytes();
        let mut output = Output { format: Format::Json, ..Output::text(&mut json, None) };
        report::symbols(&self.profile, usize::MAX, &mut output)?;
        json.push(b'}');
        Ok(json)
    }
}
