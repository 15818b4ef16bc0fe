//! `prof diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use prof_protocol::Exit;

use super::report::percent;
use super::report::shared::{QueryArgs, TableArgs};
use crate::query::{self, Change, Key, Selection, Value, share};
use crate::result::ResultDir;
use crate::{finalize, findings, report, ui};

/// The totals, a blank line and the headings.
const LINES_ABOVE_ROWS: usize = 5;
/// A total that grew by fewer sampling intervals than this has not measurably grown.
const MIN_GROWTH_INTERVALS: u64 = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The earlier result
    before: PathBuf,
    /// The later result
    after: PathBuf,
    /// What is compared
    #[arg(
        long,
        value_name = "KEY,...",
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        default_value = "function"
    )]
    group_by: Vec<Key>,
    /// Exit with 1 if the total, or one row beyond noise, grew by more than this share of BEFORE's total
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    table: TableArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let select = |path: &Path| {
        let profile = finalize::open(&ResultDir::open(Some(path))?)?;
        let spoils = [findings::INCOMPLETE, "workload-failed", "missing-library"];
        for finding in findings::of_run(profile.run()).iter().filter(|finding| spoils.contains(&&*finding.id)) {
            ui::say(format_args!("{}: {}", path.display(), finding.message));
        }
        args.query.select(&profile, None)
    };
    let (before, after) = (select(&args.before)?, select(&args.after)?);
    if args.fail_above.is_some() && before.whole() == 0 && after.whole() == 0 {
        bail!(
            "--fail-above has nothing to compare, since no sample of either result is chosen; check the filters and --metric"
        );
    }
    let sees_kernel = |side: &Selection| side.profile().run().starts().any(|start| start.kernel_sampled);
    if sees_kernel(&before) != sees_kernel(&after) {
        let only = if sees_kernel(&before) { &args.before } else { &args.after };
        ui::say(format_args!(
            "only {} sampled the kernel, so its kernel rows have no counterpart; collect both as the same user",
            only.display()
        ));
    }
    let (fields, changes) = query::diff(&before, &after, &args.group_by);
    let limit = args.table.limit_to_screen(LINES_ABOVE_ROWS);
    let written = args.table.write(|output| Ok(report::diff([&before, &after], &fields, &changes, limit, output)?));
    // A closed pipe must not turn a regression into success.
    if let Some(regression) = args.fail_above.and_then(|allowed| regression(&before, &after, &changes, allowed)) {
        ui::say(regression);
        return Ok(ExitCode::FAILURE);
    }
    written.map(|()| ExitCode::SUCCESS)
}

fn regression(before: &Selection, after: &Selection, changes: &[Change], allowed: f64) -> Option<String> {
    // Work that was not done is no gain.
    let [earlier, later] = [before, after]
        .map(|side| side.profile().run())
        .map(|run| findings::has_failed(&findings::of_run(run)).then(|| run.exit().map(Exit::code)));
    if later.is_some() && later != earlier {
        return Some("the later workload failed, so its times prove nothing".to_owned());
    }
    let whole = before.whole();
    let percent = |growth: u64| 100.0 * share(growth, whole.max(1));
    let growth = after.whole().saturating_sub(whole);
    if percent(growth) > allowed && growth / after.query().metric.interval(after.profile()) >= MIN_GROWTH_INTERVALS {
        return Some(format!("the total grew by {:.1}%, which is more than {allowed}%", percent(growth)));
    }
    let worst = changes.iter().filter(|change| !change.within_noise).max_by_key(|change| change.growth())?;
    let growth = percent(worst.after.amount.saturating_sub(worst.before.amount));
    let name = match worst.values.first() {
        Some(Value::Text(name)) => ui::printable_name(name),
        _ => "one row".into(),
    };
    (growth > allowed)
        .then(|| format!("{name} grew by {growth:.1}% of the earlier total, which is more than {allowed}%"))
}
