//! `prof finalize`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::ResultArg;
use crate::locate::SearchDirs;
use crate::profile::Profile;
use crate::report::Output;
use crate::result::ResultDir;
use crate::transport::{ConnectOptions, TargetSpec};
use crate::{fetch, finalize, report};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    result: ResultArg,
    #[command(flatten)]
    search: SearchArgs,
    /// Fetch from this target what the result lacks. Without it, no target is contacted
    #[arg(long, value_name = "SPEC")]
    target_system: Option<TargetSpec>,
    #[command(flatten)]
    connect: ConnectOptions,
}

/// Where the commands that finalize look for files.
#[derive(Clone, Debug, clap::Args)]
pub struct SearchArgs {
    /// A sysroot, build tree or folder with binaries and debug files. It is searched recursively
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
    /// Look for source files here, by the longest matching end of their path
    #[arg(long, value_name = "DIR")]
    source_search_dir: Vec<PathBuf>,
}

impl SearchArgs {
    pub fn into_options(self) -> Result<finalize::Options> {
        check_source_dirs(&self.source_search_dir)?;
        Ok(finalize::Options {
            search: Arc::new(SearchDirs::new(self.search_dir)?),
            source_dirs: self.source_search_dir,
        })
    }
}

pub fn check_source_dirs(dirs: &[PathBuf]) -> Result<()> {
    match dirs.iter().find(|dir| !dir.is_dir()) {
        Some(missing) => bail!("--source-search-dir {} is not a folder", missing.display()),
        None => Ok(()),
    }
}

/// For the commands that read a profile.
#[derive(Debug, clap::Args)]
pub struct ProfileArgs {
    #[command(flatten)]
    result: ResultArg,
    #[command(flatten)]
    search: SearchArgs,
}

impl ProfileArgs {
    /// Finalizes first where that is due, or where a search dir may improve the profile.
    pub fn open(&self) -> Result<(ResultDir, Profile)> {
        check_source_dirs(self.source_dirs())?;
        let result = self.result.open()?;
        let profile = match self.search.search_dir[..] {
            [] => finalize::open(&result)?,
            _ => finalize::run(&result, &self.search.clone().into_options()?)?,
        };
        Ok((result, profile))
    }

    pub fn source_dirs(&self) -> &[PathBuf] {
        &self.search.source_search_dir
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let result = args.result.open()?;
    let options = args.search.into_options()?;
    if let Some(target) = &args.target_system {
        fetch::from_target(target, &args.connect, &result, options.search.clone(), &finalize::modules(&result)?)?;
    }
    finalize_and_summarize(&result, &options)
}

pub fn finalize_and_summarize(result: &ResultDir, options: &finalize::Options) -> Result<ExitCode> {
    let profile = finalize::run(result, options)?;
    report::summary(
        &report::brief_summary(&profile),
        Some(&profile),
        &mut Output::for_stderr(&mut io::stderr().lock()),
    )?;
    Ok(ExitCode::SUCCESS)
}
