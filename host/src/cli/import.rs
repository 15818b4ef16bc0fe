//! `prof import`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::finalize::{SearchArgs, finalize_and_summarize};
use crate::import::{archive, perf};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What `prof archive` or `perf record` wrote
    file: PathBuf,
    /// The new result [default: the next free r@@@hs]
    #[arg(short, long, value_name = "DIR")]
    result_dir: Option<PathBuf>,
    #[command(flatten)]
    search: SearchArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (path, pattern) = (&args.file, args.result_dir.as_deref());
    let options = args.search.into_options()?;
    let cannot_read = || format!("cannot read {}", path.display());
    ensure!(
        path.metadata().with_context(cannot_read)?.is_file(),
        "{} is not a file; save a pipe's content first, and join a folder from `perf record --threads` with `perf inject`",
        path.display()
    );
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(8).read_to_end(&mut start)).with_context(cannot_read)?;
    let result = if perf::is_perf_data(&start) {
        perf::import(path, pattern, options.search.clone())?
    } else if archive::is_archive(&start) {
        archive::import(path, pattern)?
    } else {
        bail!(
            "{} is neither a perf.data nor an archive; make one with `perf record` or `prof archive`",
            path.display()
        );
    };
    finalize_and_summarize(&result, &options)
}
