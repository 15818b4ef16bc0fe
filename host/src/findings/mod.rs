//! What the user should know about a result, each with its cause and remedy. A healthy run has none.
//!
//! The agent records the findings that need the target. The others are derived here, whenever they are shown.

mod completeness;
mod coverage;
mod stacks;
mod symbols;

use prof_protocol::Finding;
use rustc_hash::FxHashMap;

use crate::profile::{Profile, Run};
pub use symbols::lacking_symbols;

pub const INCOMPLETE: &str = "incomplete-result";
pub const IMPORTED: &str = "imported";
/// More than this many recorded findings of one kind, as the ranks of a job give them, become a count.
const MAX_OF_A_KIND: usize = 5;

/// Those that need no symbols, the gravest first.
pub fn of_run(run: &Run) -> Vec<Finding> {
    let mut findings = recorded(run);
    let causes: Vec<String> = findings.extract_if(.., |it| it.id == INCOMPLETE).map(|it| it.message).collect();
    findings.extend(completeness::incomplete(run, &causes));
    // Of a workload that died at once, nothing else is worth saying.
    let failed = has_failed(&findings);
    let short = coverage::short_run(run);
    // Nor is more work the remedy for a launcher whose ranks or children ran out of sight.
    let is_elsewhere = findings.iter().any(|finding| ["work-elsewhere", "work-in-children"].contains(&&*finding.id));
    if !(is_elsewhere || failed && short.is_some()) {
        findings.extend(short);
        findings.extend(coverage::mostly_waited(run));
    }
    findings.extend(coverage::lost_samples(run));
    findings.extend(coverage::unsampled_time(run));
    findings.extend(coverage::switch_overhead(run));
    findings.extend(coverage::kernel_time_hidden(run));
    let opens = ["work-elsewhere", "missing-library", "workload-failed", INCOMPLETE];
    findings.sort_by_key(|finding| opens.iter().position(|id| *id == finding.id).unwrap_or(opens.len()));
    findings
}

pub fn has_failed(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| ["workload-failed", "missing-library"].contains(&&*finding.id))
}

pub fn of_profile(profile: &Profile) -> Vec<Finding> {
    let mut findings = of_run(profile.run());
    findings.extend(symbols::missing(profile.meta()));
    findings.extend(symbols::interpreted(profile.meta()));
    findings.extend(stacks::truncated(profile.meta()));
    findings
}

/// The streams' own findings. One that several streams share is given once, and one that not all share
/// names its ranks.
fn recorded(run: &Run) -> Vec<Finding> {
    let mut distinct: Vec<(&Finding, Vec<u32>)> = Vec::new();
    let mut index_of = FxHashMap::default();
    for stream in &run.streams {
        for finding in &stream.findings {
            let index = *index_of.entry((&finding.id, &finding.message)).or_insert(distinct.len());
            if index == distinct.len() {
                distinct.push((finding, Vec::new()));
            }
            distinct[index].1.extend(stream.rank());
        }
    }
    let mut findings = Vec::new();
    let mut counts = std::collections::BTreeMap::new();
    for (finding, ranks) in distinct {
        let count = counts.entry(&finding.id).or_insert(0);
        *count += 1;
        if *count <= MAX_OF_A_KIND {
            let whose =
                if (1..run.streams.len()).contains(&ranks.len()) { name_ranks(ranks) + ": " } else { String::new() };
            findings.push(Finding::new(&finding.id, whose + &finding.message));
        }
    }
    let beyond = counts.into_iter().filter(|(_, count)| *count > MAX_OF_A_KIND);
    findings.extend(beyond.map(|(id, count)| Finding::new(id, format!("And {} more like it.", count - MAX_OF_A_KIND))));
    findings
}

/// Such as `Rank 3` or `Ranks 0-2, 7`.
fn name_ranks(mut ranks: Vec<u32>) -> String {
    const MAX_RUNS: usize = 12;
    ranks.sort_unstable();
    ranks.dedup();
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        single => single[0].to_string(),
    });
    let mut runs: Vec<String> = runs.take(MAX_RUNS + 1).collect();
    if let Some(one_too_many) = runs.get_mut(MAX_RUNS) {
        *one_too_many = format!("and more ({} in all)", ranks.len());
    }
    format!("{} {}", if ranks.len() == 1 { "Rank" } else { "Ranks" }, runs.join(", "))
}
