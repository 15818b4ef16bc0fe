//! `prof archive`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use indicatif::DecimalBytes;

use super::ResultArg;
use crate::locate::SearchDirs;
use crate::{archive, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    result: ResultArg,
    /// The file to write
    #[arg(short, long, value_name = "FILE.tar.zst")]
    output: PathBuf,
    /// Also pack the modules and debug files in this folder that the result lacks
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let result = args.result.open()?;
    let size = archive::write(&result, Arc::new(SearchDirs::new(args.search_dir)?), &args.output)?;
    let output = ui::shell_word(&args.output);
    ui::say(format_args!("Wrote {output} ({}). `prof import {output}` opens it.", DecimalBytes(size)));
    Ok(ExitCode::SUCCESS)
}
