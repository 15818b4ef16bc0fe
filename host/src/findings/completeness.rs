//! Data that should be in the result and is not.

use std::collections::BTreeSet;

use prof_protocol::{Finding, Scope};

use super::{INCOMPLETE, name_ranks};
use crate::profile::{Run, Stream};
use crate::query::seconds;
use crate::ui::count;

/// A job size above this comes from a damaged or mistaken environment.
const MAX_JOB_SIZE: u32 = 1 << 22;

/// `causes` is what the host saw of the break, if it lived to record that.
pub(super) fn incomplete(run: &Run, causes: &[String]) -> Option<Finding> {
    let parts = [cut_off(run, causes), damaged(run), without_start(run), missing_ranks(run)];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| Finding::new(INCOMPLETE, format!("The result is incomplete. {}", parts.join(" "))))
}

fn cut_off(run: &Run, causes: &[String]) -> Option<String> {
    let unended: Vec<&Stream> = run.streams.iter().filter(|stream| stream.end.is_none()).collect();
    let after = unended.iter().map(|stream| stream.elapsed_ns().unwrap_or(0)).min()?;
    let ranks: Vec<u32> = unended.iter().filter_map(|stream| stream.rank()).collect();
    let is_job = !ranks.is_empty();
    let whose = if is_job { format!("{}: the data", name_ranks(ranks)) } else { "The data".to_owned() };
    let cause = match causes {
        [] if is_job => ", since the job is still running, was killed, or ran out of disk space.".to_owned(),
        [] => ", since the collection is still running, prof or its agent was killed, the connection was lost or the \
               disk filled up."
            .to_owned(),
        known => format!(". {}", known.join(" ")),
    };
    let workload = match &unended[..] {
        [Stream { start: Some(start), .. }] if !is_job && let Scope::Launched { pid, .. } = start.scope => {
            format!(" prof did not end the workload, which was pid {pid} on {}.", start.target.hostname)
        }
        _ => String::new(),
    };
    Some(format!(
        "{whose} breaks off after {:.1} s{cause}{workload} Everything before that is valid; collect again for the rest.",
        seconds(after)
    ))
}

fn damaged(run: &Run) -> Option<String> {
    // Without an end, trailing bytes are only the write that was cut off.
    let bytes = run.sum(|it| Some(it.damaged_bytes.saturating_add(it.end.map_or(0, |_| it.trailing_bytes))))?;
    let samples = run.sum(|stream| Some(stream.damaged_samples))?;
    (bytes > 0 || samples > 0).then(|| {
        format!(
            "Part of the raw data is damaged or missing: {} could not be read, and {} lost. The rest is intact; if \
             the result was copied, copy it again.",
            count(bytes, "byte"),
            count(samples, "sample") + if samples == 1 { " was" } else { " were" },
        )
    })
}

fn without_start(run: &Run) -> Option<String> {
    run.streams.iter().find(|stream| stream.start.is_none() && stream.samples > 0).map(|stream| {
        let interval_ms = stream.interval_ns() as f64 / 1e6;
        format!("The record of the sampling interval is lost, so times assume {interval_ms} ms; shares are unaffected.")
    })
}

fn missing_ranks(run: &Run) -> Option<String> {
    let size = run.starts().filter_map(|start| start.rank?.job_size).max().filter(|&size| size <= MAX_JOB_SIZE)?;
    let present: BTreeSet<u32> = run.streams.iter().filter_map(Stream::rank).collect();
    let missing: Vec<u32> = (0..size).filter(|rank| !present.contains(rank)).collect();
    (!missing.is_empty()).then(|| {
        format!(
            "{} of {size} left no data: see the job's output for why, and check that all nodes share the result folder.",
            name_ranks(missing)
        )
    })
}
