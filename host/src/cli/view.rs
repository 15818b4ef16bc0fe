//! `prof view`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::ResultArg;
use crate::view::{Api, Server, browser};
use crate::{finalize, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    result: ResultArg,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// Print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// Look for source files here, by the longest matching end of their path
    #[arg(long, value_name = "DIR")]
    source_search_dir: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(missing) = args.source_search_dir.iter().find(|dir| !dir.is_dir()) {
        bail!("--source-search-dir {} is not a folder", missing.display());
    }
    let result = args.result.open()?;
    let server = Server::bind(args.port.unwrap_or(0))?;
    let profile = finalize::open(&result)?;
    ui::say(format_args!("Serving {} until Ctrl-C, at", profile.result_path().display()));
    writeln!(io::stdout(), "{}", server.address())?;
    if let Some(command) = browser::port_forward(server.port()) {
        ui::say(format_args!("To open that address on your own machine, first run there: {command}"));
    }
    if !args.no_open {
        browser::open(&server.entrance());
    }
    server.serve(&Api::new(result, profile, &args.source_search_dir))?;
    Ok(ExitCode::SUCCESS)
}
