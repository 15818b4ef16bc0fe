//! The options that `report`, `export` and `diff` have in common.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::{no_match, overwrite};
use crate::cli::usage;
use crate::profile::Profile;
use crate::query::{Filter, Metric, Query, Selection, TimeRange};
use crate::report::{Format, Output};
use crate::{export, findings, ui};

#[derive(Debug, clap::Args)]
pub struct QueryArgs {
    /// Keep only samples with KEY=VALUE, or KEY!=VALUE. Takes the keys of --group-by, which test the sampled
    /// code, and `stack`, for a function anywhere in the stack
    #[arg(long, value_name = "KEY=VALUE")]
    filter: Vec<Filter>,
    /// Keep only samples from this span, in seconds since the start; either end may be left out
    #[arg(long, value_name = "FROM:TO")]
    time_filter: Option<TimeRange>,
    /// What to sum: cpu, wait, blocked, preempted, or an event's name
    #[arg(long, value_name = "NAME", default_value = "cpu")]
    metric: String,
    /// Charge inlined functions to their callers
    #[arg(long)]
    fold_inlines: bool,
}

impl QueryArgs {
    pub fn select(&self, profile: &Profile, more: Option<Filter>) -> Result<Selection> {
        let metrics = Metric::available(profile);
        let Some(&(_, metric)) = metrics.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.metric)) else {
            let names: Vec<_> = metrics.iter().map(|(name, _)| *name).collect();
            bail!(
                "{} did not measure `{}`, only {}; waits need `prof collect -a threading`, and events --event NAME",
                profile.result_path().display(),
                self.metric,
                names.join(", ")
            );
        };
        let filters = self.filter.iter().cloned().chain(more).collect();
        let query = Query { filters, time: self.time_filter, metric, fold_inlines: self.fold_inlines };
        let selection = Selection::new(profile, query);
        no_match::explain_if_empty(&selection);
        Ok(selection)
    }
}

/// For output that does not show the findings.
pub fn warn_if_incomplete(profile: &Profile) {
    if findings::of_run(profile.run()).iter().any(|finding| finding.id == findings::INCOMPLETE) {
        let folder = ui::shell_word(profile.result_path());
        ui::say(format_args!("the result is incomplete; `prof report summary -r {folder}` says what is missing"));
    }
}

#[derive(Debug, clap::Args)]
pub struct Destination {
    /// Write to FILE, and not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Destination {
    pub fn file(&self) -> Option<&PathBuf> {
        self.output.as_ref().filter(|path| path.as_os_str() != "-")
    }

    pub fn is_terminal(&self) -> bool {
        self.file().is_none() && io::IsTerminal::is_terminal(&io::stdout())
    }

    pub fn write<T>(&self, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(64 << 10, out);
            let value = write(&mut out)?;
            out.flush()?;
            Ok(value)
        };
        match self.file() {
            None => buffered(&mut io::stdout().lock()),
            Some(path) => {
                overwrite::on_success(path, buffered).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct TableArgs {
    /// [default: csv or json if FILE has that extension, else text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// One character, or comma, semicolon, colon, tab or space
    #[arg(long, value_name = "CHAR", default_value = "comma", value_parser = delimiter)]
    csv_delimiter: u8,
    /// Show only the first N rows, or all for 0 [default: all, or a screenful of text on a terminal]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    destination: Destination,
}

impl TableArgs {
    pub fn format(&self) -> Format {
        let by_name = || Format::from_str(self.destination.file()?.extension()?.to_str()?, true).ok();
        self.format.or_else(by_name).unwrap_or_default()
    }

    /// The limit that was given, or else `default`.
    pub fn limit_or(&self, default: usize) -> usize {
        self.limit.map_or(default, |limit| if limit == 0 { usize::MAX } else { limit })
    }

    /// The limit that was given. Without one, text on a terminal gets `screenful` rows.
    pub fn limit(&self, screenful: usize) -> usize {
        self.limit_or(if self.format() == Format::Text && self.destination.is_terminal() {
            screenful
        } else {
            usize::MAX
        })
    }

    /// As [`limit`](Self::limit), with as many rows as the terminal shows below `lines_above` of them.
    pub fn limit_to_screen(&self, lines_above: usize) -> usize {
        // The command's line, the count of further rows, and the next prompt.
        const LINES_AROUND: usize = 3;
        const FEWEST_ROWS: usize = 10;
        let lines = usize::from(console::Term::stdout().size().0);
        self.limit(lines.saturating_sub(lines_above + LINES_AROUND).max(FEWEST_ROWS))
    }

    pub fn write<T>(&self, write: impl FnOnce(&mut Output) -> Result<T>) -> Result<T> {
        let is_export = |file: &&PathBuf| self.format() == Format::Text && export::Format::of_file(file).is_some();
        if let Some(file) = self.destination.file().filter(is_export).filter(|_| self.format.is_none()) {
            bail!(usage(&format!("a report is text, CSV or JSON; use `prof export -o {}`", ui::shell_word(file))));
        }
        self.destination.write(|out| {
            let text = Output::text(out, self.destination.is_terminal().then(console::Term::stdout));
            write(&mut Output { format: self.format(), csv_delimiter: self.csv_delimiter, ..text })
        })
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.to_lowercase().as_str() {
        "comma" => Ok(b','),
        "semicolon" => Ok(b';'),
        "colon" => Ok(b':'),
        "tab" | "\\t" => Ok(b'\t'),
        "space" => Ok(b' '),
        _ => match text.as_bytes() {
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
            _ => Err("use one ASCII character other than a quote, or comma, semicolon, colon, tab or space"),
        },
    }
}
