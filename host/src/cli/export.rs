//! `prof export`.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::finalize::ProfileArgs;
use super::report::shared::{Destination, QueryArgs, warn_if_incomplete};
use super::usage;
use crate::export::{self, Format};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArgs,
    /// [default: by the extension of FILE: .folded, .svg, .pb.gz or .pprof, .json]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    destination: Destination,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(format) = args.format.or_else(|| Format::of_file(args.destination.file()?)) else {
        bail!(usage("give --format folded, flamegraph, pprof or firefox"));
    };
    if format == Format::Pprof && args.destination.is_terminal() {
        bail!("pprof is a binary format; name a file with -o, such as -o profile.pb.gz");
    }
    let (_, profile) = args.profile.open()?;
    warn_if_incomplete(&profile);
    let selection = args.query.select(&profile, None)?;
    args.destination.write(|out| export::write(&selection, format, out))?;
    Ok(ExitCode::SUCCESS)
}
