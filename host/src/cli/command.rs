//! `prof command`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use prof_protocol::Control;

use super::{ResultArg, usage};
use crate::result::ResultDir;
use crate::{control, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    action: Action,
    /// The text of a mark
    label: Option<String>,
    #[command(flatten)]
    result: ResultArg,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Action {
    /// End the collection, and a launched workload with it
    Stop,
    /// Take no samples until `resume`
    Pause,
    /// Take samples again
    Resume,
    /// Say how far the collection is
    Status,
    /// Put a mark on the timeline
    Mark,
    /// End the collection, and leave the workload running
    Detach,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.label.is_some() && args.action != Action::Mark {
        bail!(usage("only `mark` takes a label; name the result with -r"));
    }
    let running = args.result.result_dir.is_none().then(|| ResultDir::newest_that(control::is_any_running)).flatten();
    let result = running.map_or_else(|| args.result.open(), Ok)?;
    let streams = control::running(&result)?;
    if streams.is_empty() && args.action != Action::Status {
        bail!("no collection is running in {}; name a running one with -r", result.path().display());
    }
    let control = match args.action {
        Action::Stop => Control::Stop,
        Action::Pause => Control::Pause,
        Action::Resume => Control::Resume,
        Action::Status => Control::Report,
        Action::Mark => Control::Mark(args.label.unwrap_or_else(|| "mark".to_owned())),
        Action::Detach => Control::Detach,
    };
    let mut out = io::stdout().lock();
    if streams.is_empty() {
        writeln!(out, "{}: {}", result.path().display(), control::ending(&result, None))?;
        return Ok(ExitCode::SUCCESS);
    }
    let done = if args.action == Action::Mark { "marked; " } else { "" };
    for (stream, state) in control::send(&result, &streams, &control)? {
        let name = if streams.len() > 1 { stream } else { result.path().display().to_string() };
        writeln!(out, "{}", ui::printable_name(&format!("{name}: {done}{state}")))?;
    }
    Ok(ExitCode::SUCCESS)
}
