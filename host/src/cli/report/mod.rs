//! `prof report`.

mod no_match;
mod overwrite;
pub(super) mod shared;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::finalize::ProfileArgs;
use crate::profile::Function;
use crate::query::annotate::SourceFiles;
use crate::query::{Field, Filter, GroupId, Key, Metric, Selection, Subject, Value};
use crate::report::{self, Format, Order};
use crate::summary::Summary;
use crate::symbolize::Symbolizer;
use shared::{QueryArgs, TableArgs};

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
    /// The source of --function, with time by line
    Source,
    /// The machine code of --function, with time by instruction
    Asm,
    /// Counts and samples of the events given to --event
    HwEvents,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true, default_value_t)]
    report: Report,
    #[command(flatten)]
    profile: ProfileArgs,
    /// What a row of hotspots or hw-events stands for [default: function]
    #[arg(long, value_name = "KEY,...", value_enum, value_delimiter = ',', ignore_case = true)]
    group_by: Vec<Key>,
    /// What orders the rows of hotspots [default: self, plus wait after -a threading]
    #[arg(long, value_name = "COLUMN", value_enum, ignore_case = true)]
    sort: Option<Order>,
    /// The function for source and asm [default: the hottest]. callstacks shows who calls it, and other reports keep
    /// to the samples in or under it
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    query: QueryArgs,
    /// Leave rows below this share out of a tree [default: 0.5 for text, else 0.01]. The text of asm folds long
    /// stretches of them [default: those without samples]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    min_percent: Option<f64>,
    /// Leave the findings out of the summary
    #[arg(long)]
    no_findings: bool,
    #[command(flatten)]
    table: TableArgs,
}

impl Args {
    /// The options that were given, and mean nothing to this report.
    fn unused(&self) -> Vec<&'static str> {
        let groups = matches!(self.report, Report::Hotspots | Report::HwEvents);
        let prunes = matches!(self.report, Report::TopDown | Report::Callstacks) || self.folds_code();
        let options = [
            ("--group-by", !self.group_by.is_empty() && !groups),
            ("--sort", self.sort.is_some() && self.report != Report::Hotspots),
            ("--min-percent", self.min_percent.is_some() && !prunes),
        ];
        options.into_iter().filter_map(|(name, is_unused)| is_unused.then_some(name)).collect()
    }

    fn folds_code(&self) -> bool {
        self.report == Report::Asm && self.table.format() == Format::Text
    }
}

pub(super) fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("use a percentage, such as 5 or 0.5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (result, profile) = args.profile.open()?;
    super::say_ignored(&args.unused());
    if args.report != Report::Summary || args.no_findings {
        shared::warn_if_incomplete(&profile);
    }
    let annotates = matches!(args.report, Report::Source | Report::Asm);
    let function = args.function.clone().filter(|_| !annotates);
    let function = function.map(|value| Filter { subject: Subject::Focus, negated: false, value });
    let selection = args.query.select(&profile, function)?;
    let functions =
        if annotates { functions_to_annotate(&selection, args.function.as_deref(), args.report)? } else { Vec::new() };
    if args.report == Report::Source && selection.is_generated(&functions) {
        bail!("that function is generated code, whose map has no lines; `prof report top-down` shows what it calls");
    }
    if args.sort == Some(Order::Wait) && !Metric::Wait.is_measured(&profile) {
        bail!("{} has no waits to sort by; they need `prof collect -a threading`", result.path().display());
    }
    let keys = if args.group_by.is_empty() { &[Key::Function][..] } else { &args.group_by };
    let min_share = args.min_percent.unwrap_or(if args.table.format() == Format::Text { 0.5 } else { 0.01 }) / 100.0;
    let table = &args.table;
    table.write(|output| {
        match args.report {
            Report::Summary => {
                let mut summary = Summary::new(&selection, table.limit_or(report::TOP_FUNCTIONS));
                summary.findings.retain(|_| !args.no_findings);
                report::summary(&summary, Some(&profile), output)?;
            }
            Report::Hotspots => report::hotspots(&selection, keys, args.sort, table.limit_to_screen(1), output)?,
            Report::TopDown => report::top_down(&selection, min_share, table.limit_or(usize::MAX), output)?,
            Report::Callstacks => {
                let chosen = args.function.as_deref().map(|wanted| selection.functions_named(wanted));
                report::callstacks(&selection, chosen.as_deref(), min_share, table.limit(5), output)?;
            }
            Report::Symbols => report::symbols(&profile, table.limit_or(usize::MAX), output)?,
            Report::Source => {
                let listings =
                    selection.source(&functions, &SourceFiles::new(&result, &profile, args.profile.source_dirs()));
                report::source(&selection, &functions, &listings, table.limit_or(usize::MAX), output)?;
            }
            Report::Asm => {
                let symbolizer = Symbolizer::new(&result, Arc::default());
                let mut runs = selection.assembly(&functions, &symbolizer);
                if args.folds_code() {
                    let min_amount = args.min_percent.map_or(1, |_| selection.amount_of(min_share));
                    runs.iter_mut().for_each(|run| run.fold_below(min_amount));
                }
                report::assembly(&selection, &runs, table.limit_or(usize::MAX), output)?;
            }
            Report::HwEvents => report::hw_events(&selection, keys, table.limit(10), output)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn functions_to_annotate(selection: &Selection, wanted: Option<&str>, report: Report) -> Result<Vec<u32>> {
    let Some(wanted) = wanted else {
        let columns = selection.profile().columns();
        let groups = selection.own_groups(&[Key::Function]);
        let mut functions = groups.iter().filter_map(|group| Some((group.id.function(&columns)?, group.id)));
        // Few users have the kernel's source, or mean to read it.
        let is_readable = |&(function, id): &(u32, GroupId)| {
            report != Report::Source
                || columns.functions[function as usize].kind != Function::KERNEL
                || Field::File.value(&columns, selection.profile().run(), id) != Value::Unknown
        };
        let Some((hottest, _)) = functions.clone().find(is_readable).or_else(|| functions.next()) else {
            bail!("there is no sampled function to show; `prof report summary` says why");
        };
        return Ok(vec![hottest]);
    };
    let functions = selection.functions_named(wanted);
    if functions.is_empty() {
        bail!(no_match::unknown_function(selection, wanted));
    }
    Ok(functions)
}
