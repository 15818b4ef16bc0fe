//! `prof view`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::finalize::ProfileArgs;
use crate::ui;
use crate::view::{Api, Server, browser};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArgs,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// Print the address, and open no browser
    #[arg(long)]
    no_open: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (result, profile) = args.profile.open()?;
    let server = Server::bind(args.port.unwrap_or(0))?;
    ui::say(format_args!("Serving {} until Ctrl-C, at", profile.result_path().display()));
    writeln!(io::stdout(), "{}", server.address())?;
    if let Some(command) = browser::port_forward(server.port()) {
        ui::say(format_args!("To open that address on your own machine, first run there: {command}"));
    }
    if !args.no_open {
        browser::open(&server.entrance());
    }
    server.serve(&Api::new(result, profile, args.profile.source_dirs()))?;
    Ok(ExitCode::SUCCESS)
}
