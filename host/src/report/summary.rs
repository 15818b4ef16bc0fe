//! `report summary`.

use std::io;

use anyhow::Result;
use prof_protocol::Exit;
use serde_json::Value;

use super::table::{Cell, Table};
use super::{Format, Output, analysis, percent, symbols, unavailable};
use crate::profile::Profile;
use crate::summary::{HotFunction, Summary};
use crate::ui;

pub const TOP_FUNCTIONS: usize = 10;
const MAX_MARKS: usize = 10;
const MAX_HOSTS: usize = 4;
const NO_TIMESTAMPS: &str = "the samples have no times; `perf record -T` records them";
const CUT_OFF: &str = "the collection was cut off before this was recorded";

/// Text ends with the missing symbols of `profile`, where there is one.
pub fn summary(summary: &Summary, profile: Option<&Profile>, output: &mut Output) -> Result<()> {
    match output.format {
        Format::Text => text(summary, profile, output)?,
        Format::Json => {
            output.json(summary)?;
            writeln!(output.out)?;
        }
        Format::Csv => {
            let mut records = vec![["name".to_owned(), "value".to_owned()]];
            flatten(String::new(), serde_json::to_value(summary)?, &mut records);
            output.csv(records.into_iter())?;
        }
    }
    Ok(())
}

/// Gives each value its dotted path, such as `findings.0.id`.
fn flatten(path: String, value: Value, records: &mut Vec<[String; 2]>) {
    let join = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match value {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| flatten(join(&key), value, records)),
        Value::Array(items) => {
            (0..).zip(items).for_each(|(i, item): (u32, _)| flatten(join(&i.to_string()), item, records))
        }
        Value::String(text) => records.push([path, text]),
        Value::Null => records.push([path, String::new()]),
        other => records.push([path, other.to_string()]),
    }
}

pub fn findings(summary: &Summary, output: &mut Output) -> io::Result<()> {
    if !summary.findings.is_empty() {
        writeln!(output.out, "Findings")?;
        for finding in &summary.findings {
            output.paragraph("  * ", &format!("{} [{}]", finding.message, finding.id))?;
        }
        writeln!(output.out)?;
    }
    Ok(())
}

fn text(summary: &Summary, profile: Option<&Profile>, output: &mut Output) -> io::Result<()> {
    findings(summary, output)?;
    let result = profile.map(|profile| ("Result:", profile.result_path().display().to_string()));
    for (label, value) in result.into_iter().chain(setting(summary)).chain(figures(summary)) {
        output.paragraph(&format!("{label:16}"), &ui::printable_name(&value))?;
    }
    analysis::write(&summary.metrics, output)?;
    if !summary.top_functions.is_empty() {
        writeln!(output.out, "\nTop functions")?;
        let mut table = Table::new(Format::Text);
        table
            .column("", "Self (s)", |row: &&HotFunction| Cell::Number(row.self_s))
            .column("", "Self %", |row| Cell::Share(row.share))
            .column("", "Function", |&row| Cell::function(&row.function))
            .column("", "Module", |&row| Cell::text(&row.module));
        table.write(&summary.top_functions.iter().collect::<Vec<_>>(), output)?;
        if let Some(folder) = profile.filter(|_| summary.samples > 0).map(|it| ui::shell_word(it.result_path())) {
            output.paragraph("", &format!("For their callers: prof report callstacks -r {folder}"))?;
        }
    }
    if let Some(profile) = profile {
        symbols::write_missing(profile, output)?;
    }
    Ok(())
}

fn or_unavailable(value: Option<String>, reason: &str) -> String {
    value.unwrap_or_else(|| unavailable(reason))
}

/// What ran where.
pub fn setting(summary: &Summary) -> Vec<(&'static str, String)> {
    let mut lines = vec![("Command:", or_unavailable(summary.command.clone(), CUT_OFF))];
    let target = summary.target.as_ref();
    let system = target.map(|it| format!("{} ({}, Linux {})", it.hostname, it.arch, it.kernel));
    lines.push(("Target:", or_unavailable(system, CUT_OFF)));
    if let Some(target) = target {
        let model = or_unavailable(Some(target.cpu.clone()).filter(|cpu| !cpu.is_empty()), "the target names no model");
        lines.push(("CPU:", format!("{model}, {}", ui::count(target.logical_cpus.into(), "logical CPU"))));
    }
    if let Some(ranks) = summary.ranks {
        let mut hosts = summary.hosts.iter().take(MAX_HOSTS).cloned().collect::<Vec<_>>().join(", ");
        if let Some(more @ 1..) = summary.hosts.len().checked_sub(MAX_HOSTS) {
            hosts += &format!(" and {}", ui::count(more as u64, "more host"));
        }
        lines.push(("Ranks:", format!("{ranks}, on {hosts}")));
    }
    if let (Some(analysis), Some(sampler), Some(interval)) =
        (summary.analysis, summary.sampler, summary.sampling_interval_ms)
    {
        let interval = (interval * 1e3).round() / 1e3;
        lines.push(("Analysis:", format!("{analysis}, with the {sampler} sampler every {interval} ms")));
    }
    let ending = match summary.exit {
        Some(Exit::Code(code)) => format!(" (exit code {code})"),
        Some(Exit::Signal(signal)) => {
            let name = signal_hook::low_level::signal_name(signal.into());
            format!(" (ended by {})", name.map_or_else(|| format!("signal {signal}"), str::to_owned))
        }
        None => String::new(),
    };
    lines.push(("Stopped:", format!("{}{ending}", summary.stop_explanation)));
    lines
}

/// What was measured. A line's first number is the figure that its label names.
pub fn figures(summary: &Summary) -> Vec<(&'static str, String)> {
    let time = |seconds: f64| format!("{seconds:.3} s");
    let no_elapsed = if summary.cpu_time_s.is_some() { NO_TIMESTAMPS } else { CUT_OFF };
    let mut lines = vec![("Elapsed Time:", or_unavailable(summary.elapsed_s.map(time), no_elapsed))];
    lines.extend(summary.paused_s.filter(|&paused| paused > 0.0).map(|paused| ("Paused Time:", time(paused))));
    lines.push(("CPU Time:", or_unavailable(summary.cpu_time_s.map(time), CUT_OFF)));
    let noticeable = |seconds: &f64| *seconds >= 0.0005;
    lines.extend(summary.system_time_s.filter(noticeable).map(|system| ("  System:", time(system))));
    lines.extend(summary.unsampled_s.filter(noticeable).map(|unsampled| ("  Unsampled:", time(unsampled))));
    lines.extend(summary.wait_time_s.map(|wait| ("Wait Time:", time(wait))));
    let cpi = summary.cpi.map(|cpi| format!("{cpi:.3}"));
    let no_cpi = summary.metrics.unavailable.get("cpi").map_or("the result is not finalized", |reason| reason);
    lines.push(("CPI Rate:", or_unavailable(cpi, no_cpi)));
    let events =
        summary.events.iter().map(|(name, count)| format!("{count} {name}")).reduce(|all, next| all + ", " + &next);
    lines.extend(events.map(|events| ("Events:", format!("{events}; by function: prof report hw-events"))));

    let mut samples = summary.samples.to_string();
    if let Some(lost @ 1..) = summary.lost_samples {
        samples += &format!(", and {lost} lost");
    }
    if let Some(complete) = summary.complete_stacks {
        samples += &format!(" ({} with a complete stack)", percent(complete));
    }
    lines.push(("Samples:", samples));
    lines.extend(summary.threads.map(|threads| ("Threads:", threads.to_string())));
    for mark in summary.marks.iter().take(MAX_MARKS) {
        lines.push(("Mark:", format!("{} {}", time(crate::query::seconds(mark.time_ns)), mark.label)));
    }
    if let Some(more @ 1..) = summary.marks.len().checked_sub(MAX_MARKS) {
        lines.push(("", format!("and {}, which --format json lists", ui::count(more as u64, "more mark"))));
    }
    lines
}
