//! The command line. Each command has a file with its `Args` and its `run`.

mod archive;
mod cache;
mod collect;
mod command;
mod completions;
mod diff;
mod doctor;
mod export;
mod finalize;
mod hints;
mod import;
mod report;
mod view;
mod vtune;

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::result::ResultDir;
use crate::{FAILURE, log, ui};

/// A sampling profiler for code that runs somewhere else
#[derive(Debug, Parser)]
#[command(name = "prof", version, max_term_width = 110)]
pub struct Cli {
    /// Log what host and agent do, with each phase's time
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Show no progress; errors, warnings and results still appear
    #[arg(short, long, global = true)]
    quiet: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run or attach to a workload, here or on a target, and sample it
    Collect(Box<collect::Args>),
    /// Give a result's addresses their names, or better ones
    Finalize(finalize::Args),
    /// Print a report on a result
    Report(report::Args),
    /// Write a result in another tool's format
    Export(export::Args),
    /// Look at a result in the browser
    View(view::Args),
    /// Show what got slower and faster between two results
    Diff(diff::Args),
    /// Control a running collection
    #[command(name = "command")]
    Control(command::Args),
    /// Pack a result into one file that is complete on another machine
    Archive(archive::Args),
    /// Make a result from an archive or a perf.data
    Import(import::Args),
    /// Say what works on a target, and what would enable the rest
    Doctor(doctor::Args),
    /// List or clean the cache of modules
    Cache(cache::Args),
    /// Print shell completions or the man page
    Completions(completions::Args),
}

/// `-r`, for the commands that read a result.
#[derive(Debug, clap::Args)]
struct ResultArg {
    /// The result [default: the newest in the current folder]
    #[arg(short, long, value_name = "DIR")]
    result_dir: Option<PathBuf>,
}

impl ResultArg {
    fn open(&self) -> Result<ResultDir> {
        ResultDir::open(self.result_dir.as_deref())
    }
}

pub fn main() -> ExitCode {
    match run(parse(env::args_os().collect()).unwrap_or_else(|usage| usage.exit())) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => match error.downcast::<clap::Error>() {
            Ok(usage) => usage.exit(),
            Err(error) => {
                ui::say(format_args!("error: {error:#}"));
                ExitCode::from(FAILURE)
            }
        },
    }
}

/// Takes prof's own spelling or VTune's. The first argument is the program's name.
pub fn parse(arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let arguments = vtune::translate(arguments)?;
    Cli::try_parse_from(&arguments).map_err(|error| hints::add(error, &arguments))
}

pub fn run(cli: Cli) -> Result<ExitCode> {
    log::start(cli.verbose)?;
    if cli.quiet {
        ui::be_quiet();
    }
    match cli.command {
        Command::Collect(args) => collect::run(*args),
        Command::Finalize(args) => finalize::run(args),
        Command::Report(args) => report::run(args),
        Command::Export(args) => export::run(args),
        Command::View(args) => view::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Control(args) => command::run(args),
        Command::Archive(args) => archive::run(args),
        Command::Import(args) => import::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Cache(args) => cache::run(args),
        Command::Completions(args) => completions::run(args),
    }
}

/// A mistake on the command line that clap cannot see.
fn usage(message: &str) -> clap::Error {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{message}\n"))
}

fn say_ignored(options: &[impl Borrow<str>]) {
    if !options.is_empty() {
        ui::say(format_args!("Ignored, since prof has no use for it here: {}", options.join(", ")));
    }
}

/// The two sides of `NAME=VALUE`.
fn split_pair(text: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = text.as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

/// Only a bare I/O error counts: one with context is about something other than prof's output.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
