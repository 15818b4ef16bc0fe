//! The log of host and agent: `-v` and `PROF_LOG` print it, `PROF_LOG_DIR` keeps it in a file.
//!
//! Code logs with `tracing::debug!`. A phase is a `tracing::info_span!`, whose time is logged
//! when it closes.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::{env, io, process};

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

pub fn start(verbose: bool) -> Result<()> {
    let mut layers = Vec::new();
    match env::var("PROF_LOG").ok().filter(|value| !value.is_empty()) {
        Some(value) => layers.push(layer(io::stderr, filter(&value)?)),
        None if verbose => layers.push(layer(io::stderr, everything())),
        None => {}
    }
    if let Some(folder) = env::var_os("PROF_LOG_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from) {
        let host = rustix::system::uname();
        let path = folder.join(format!("prof-{}-{}.log", host.nodename().to_string_lossy(), process::id()));
        let file = fs::create_dir_all(&folder)
            .and_then(|()| File::options().create(true).append(true).mode(0o600).open(&path))
            .with_context(|| format!("cannot write {}; set PROF_LOG_DIR to a writable folder", path.display()))?;
        layers.push(layer(file, everything()));
    }
    if !layers.is_empty() {
        tracing_subscriber::registry().with(layers).init();
    }
    Ok(())
}

fn everything() -> Targets {
    Targets::new().with_default(LevelFilter::DEBUG)
}

fn filter(value: &str) -> Result<Targets> {
    let value = value.trim().to_lowercase();
    if ["1", "true", "yes", "on"].contains(&value.as_str()) {
        return Ok(everything());
    }
    let level: LevelFilter = value
        .parse()
        .ok()
        .with_context(|| format!("PROF_LOG={value} is no log level; use off, error, warn, info, debug or trace"))?;
    Ok(Targets::new().with_default(level))
}

fn layer<W>(writer: W, filter: Targets) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let format = fmt::layer().with_timer(fmt::time::uptime()).with_span_events(FmtSpan::CLOSE);
    format.with_writer(writer).with_filter(filter).boxed()
}
