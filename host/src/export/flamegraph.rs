//! An interactive SVG, drawn by `inferno` from folded stacks.

use std::io::Write;

use anyhow::{Result, ensure};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use crate::query::{Metric, Pruning, Selection, seconds};
use crate::ui;

/// Narrower frames could not be seen even a few zooms in.
const MIN_SHARE: f64 = 0.0001;

pub(super) fn write(selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let sampled = selection.sampled();
    ensure!(sampled.amount > 0, "there is no sample to draw; `prof report summary` says why");
    let mut stacks = Vec::new();
    let pruning = Pruning { min_amount: (sampled.amount as f64 * MIN_SHARE) as u64, ..Pruning::NONE };
    folded::write(selection, pruning, frame, &mut stacks)?;

    let mut options = Options::default();
    let (profile, metric) = (selection.profile(), selection.query().metric);
    let measured = if metric == Metric::CpuTime { String::new() } else { format!(": {}", metric.name(profile)) };
    options.title = xml_text(&format!("{}{measured}", profile.result_path().display()));
    let unsampled = seconds(selection.unsampled_ns());
    options.subtitle = (unsampled >= 0.0005).then(|| format!("{unsampled:.3} s of unsampled CPU time are not shown"));
    options.deterministic = true;
    options.min_width = 0.0;
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(flamegraph::from_lines(&mut options, String::from_utf8(stacks)?.lines(), out)?)
}

/// inferno would take a leading `# ` for a comment, and a trailing number for a count. It drops the suffix.
fn frame(name: &str) -> String {
    format!("{}_[j]", xml_text(&folded::frame(name)).replace("# ", "#\u{a0}"))
}

/// inferno escapes markup, but not the characters that XML forbids.
fn xml_text(text: &str) -> String {
    ui::printable_name(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
