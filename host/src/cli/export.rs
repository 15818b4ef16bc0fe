//! `prof export`.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::finalize::ProfileArgs;
use super::report::shared::{Destination, QueryArgs, warn_if_incomplete};
use crate::export::{self, Format};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArgs,
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    destination: Destination,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.format == Format::Pprof && args.destination.is_terminal() {
        bail!("pprof is a binary format; name a file with -o, such as -o profile.pb.gz");
    }
    let (_, profile) = args.profile.open()?;
    warn_if_incomplete(&profile);
    let selection = args.query.select(&profile, None)?;
    args.destination.write(|out| export::write(&selection, args.format, out))?;
    Ok(ExitCode::SUCCESS)
}
