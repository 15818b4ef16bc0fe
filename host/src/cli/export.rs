//! `prof export`.

use std::process::ExitCode;

use anyhow::Result;

use super::ResultArg;
use super::report::shared::{Destination, QueryArgs};
use crate::export::{self, Format};
use crate::finalize;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    result: ResultArg,
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    destination: Destination,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let selection = args.query.select(&finalize::open(&args.result.open()?)?, None)?;
    args.destination.write(|out| export::write(&selection, args.format, out))?;
    Ok(ExitCode::SUCCESS)
}
