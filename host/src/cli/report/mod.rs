//! `prof report`.

pub(super) mod shared;

use std::process::ExitCode;

use anyhow::Result;

use super::ResultArg;
use crate::finalize;
use crate::query::{Filter, Key, Subject, Summary, module_rows};
use crate::report::{self, Format, symbols};
use shared::{QueryArgs, TableArgs};

const SCREENFUL: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Report {
    /// Findings, the target, times and the top functions
    #[default]
    Summary,
    /// Self and total time by function, or by --group-by
    Hotspots,
    /// The call tree, from each process down
    TopDown,
    /// Each hot function with its callers
    Callstacks,
    /// How well each module is named, and where prof searched
    Symbols,
    /// Counts and samples of the events given to --event
    HwEvents,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true, default_value_t)]
    report: Report,
    #[command(flatten)]
    result: ResultArg,
    /// What a row of hotspots or hw-events stands for [default: function]
    #[arg(long, value_name = "KEY,...", value_enum, value_delimiter = ',', ignore_case = true)]
    group_by: Vec<Key>,
    /// The function for source and asm. Other reports keep to the samples in or under it
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    query: QueryArgs,
    /// Leave rows below this share out of a tree [default: 0.5 for text, else 0.01]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    min_percent: Option<f64>,
    /// Leave the findings out of the summary
    #[arg(long)]
    no_findings: bool,
    #[command(flatten)]
    table: TableArgs,
}

pub(super) fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("use a percentage, such as 5 or 0.5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = finalize::open(&args.result.open()?)?;
    let subject = if args.report == Report::Callstacks { Subject::Key(Key::Function) } else { Subject::Stack };
    let function = args.function.clone().map(|value| Filter { subject, negated: false, value });
    let selection = args.query.select(&profile, function)?;
    let keys = if args.group_by.is_empty() { &[Key::Function][..] } else { &args.group_by };
    let min_share = args.min_percent.unwrap_or(if args.table.format == Format::Text { 0.5 } else { 0.01 }) / 100.0;
    let table = &args.table;
    table.write(|output| {
        match args.report {
            Report::Summary => {
                let mut summary = Summary::new(&selection, table.limit_or(report::TOP_FUNCTIONS));
                summary.findings.retain(|_| !args.no_findings);
                report::summary(&summary, Some(&profile), output)?;
            }
            Report::Hotspots => report::hotspots(&selection, keys, table.limit(SCREENFUL), output)?,
            Report::TopDown => report::top_down(&selection, min_share, table.limit_or(usize::MAX), output)?,
            Report::Callstacks => report::callstacks(&selection, min_share, table.limit(5), output)?,
            Report::Symbols => {
                symbols::write(module_rows(&profile), profile.run().weight(), table.limit_or(usize::MAX), output)?
            }
            Report::HwEvents => report::hw_events(&selection, keys, table.limit(10), output)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
