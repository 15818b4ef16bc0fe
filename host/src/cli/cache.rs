//! `prof cache`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::DecimalBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cache::{Entry, LIMIT_VARIABLE, UserCache};
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show what is cached for each target (the default)
    List {
        /// A row for each file
        #[arg(long)]
        files: bool,
    },
    /// Empty the cache. Results keep their own copies
    Clean {
        /// Keep this much of what was used last
        #[arg(long, value_name = "MB", default_value_t = 0)]
        keep: u64,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let cache = UserCache::locate().context("there is no cache; set HOME or XDG_CACHE_HOME to a folder of your own")?;
    match args.action.unwrap_or(Action::List { files: false }) {
        Action::List { files } => list(&cache, files)?,
        Action::Clean { keep } => {
            let removed = cache.shrink_to(keep.saturating_mul(1_000_000))?;
            writeln!(io::stdout(), "Removed {} ({})", ui::count(removed.len() as u64, "file"), size(&removed))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(cache: &UserCache, each_file: bool) -> Result<()> {
    let (entries, limit) = (cache.entries(), DecimalBytes(UserCache::limit()?));
    let mut rows: BTreeMap<_, Vec<&Entry>> = BTreeMap::new();
    for entry in &entries {
        let name = entry.path.strip_prefix(cache.path())?;
        rows.entry(if each_file { name } else { name.parent().unwrap_or(name) }).or_default().push(entry);
    }
    let mut out = io::stdout().lock();
    writeln!(out, "{}: {} of at most {limit} ({LIMIT_VARIABLE})", cache.path().display(), size(&entries))?;
    if !rows.is_empty() {
        writeln!(out, "\n{:>6}  {:>10}  {:<16}  Name", "Files", "Size", "Last used")?;
    }
    for (name, entries) in rows {
        let last_used = Timestamp::from_second(entries.iter().map(|entry| entry.last_used).max().unwrap_or(0))?;
        let last_used = last_used.to_zoned_datetime(TimeZone::system()).strftime("%F %R").to_string();
        let (count, size, name) = (entries.len(), size(entries).to_string(), name.to_string_lossy());
        writeln!(out, "{count:>6}  {size:>10}  {last_used:<16}  {}", ui::printable_name(&name))?;
    }
    Ok(())
}

fn size<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> DecimalBytes {
    DecimalBytes(entries.into_iter().map(|entry| entry.size).sum())
}
