//! The modules whose symbols are worth finding.

use std::cmp::Reverse;

use prof_protocol::{Finding, ModuleKind};

use crate::profile::{Meta, ModuleInfo};
use crate::query::share;
use crate::symbolize::Status;
use crate::ui::count;

/// A module with a smaller share of the samples is not worth the user's attention.
const MIN_SHARE: f64 = 0.01;
/// Nor is one with fewer samples, as every very short run has them.
const MIN_WEIGHT: u64 = 3;

/// Each module that lacks symbols, with the share of the samples that they would tell more about. The costliest
/// come first.
pub fn lacking_symbols(meta: &Meta) -> Vec<(&ModuleInfo, f64)> {
    let curable = meta.modules.iter().filter(|info| info.status.remedy.is_some() && cost(info) >= MIN_WEIGHT);
    let all = meta.run.weight();
    let mut lacking: Vec<_> = curable.map(|info| (info, share(cost(info), all))).collect();
    lacking.retain(|&(_, share)| share >= MIN_SHARE);
    lacking.sort_by_key(|(info, _)| Reverse(cost(info)));
    lacking
}

/// Callers do not count: one nameless start-up function in libc is in every stack, and harms nobody.
fn cost(info: &ModuleInfo) -> u64 {
    let is_stripped = info.status.status == Status::Exports && info.module.kind != ModuleKind::Vdso;
    if is_stripped { info.self_weight } else { info.unnamed_weight }
}

pub(super) fn missing(meta: &Meta) -> Option<Finding> {
    let lacking = lacking_symbols(meta);
    let ((worst, _), others) = lacking.split_first()?;
    let others = match others.len() {
        0 => String::new(),
        others => format!(" and {}", count(others as u64, "other module")),
    };
    let percent = 100.0 * lacking.iter().map(|(_, share)| share).sum::<f64>();
    // A stripped library still names what it exports, and the reports show those names.
    let unnamed = 100.0 * lacking.iter().map(|(info, _)| share(info.unnamed_weight, meta.run.weight())).sum::<f64>();
    let extent = match percent - unnamed {
        1.0.. if unnamed < 1.0 => format!("Source lines are missing for {percent:.0}% of the samples"),
        1.0.. => format!("Function names are missing for {unnamed:.0}% of the samples and lines for {percent:.0}%"),
        _ => format!("Symbols are missing for {percent:.0}% of the samples"),
    };
    let (name, cause) = (worst.module.name(), worst.status.cause.as_deref()?);
    let message = format!("{extent}, in {name} ({cause}){others}; {}.", worst.status.remedy.as_deref()?);
    Some(Finding::new("missing-symbols", message))
}

/// Python is busy, and has not named its own functions.
pub(super) fn interpreted(meta: &Meta) -> Option<Finding> {
    const MIN_SHARE: f64 = 0.25;
    const MIN_WEIGHT: u64 = 50;
    let is_python = |info: &&ModuleInfo| info.module.name().trim_prefix("lib").starts_with("python3");
    let weight = meta.modules.iter().filter(is_python).fold(0, |sum, info| info.self_weight.saturating_add(sum));
    let part = share(weight, meta.run.weight());
    let message = format!(
        "{:.0}% of the samples are in Python's interpreter. From Python 3.12, --env PYTHONPERFSUPPORT=1 puts your own \
         functions into the stacks, and `prof report hotspots --sort total` ranks them.",
        100.0 * part
    );
    (part >= MIN_SHARE
        && weight >= MIN_WEIGHT
        && !meta.modules.iter().any(|info| info.status.is_read_map(&info.module)))
    .then(|| Finding::new("interpreted-code", message))
}
