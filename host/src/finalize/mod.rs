//! Turns a result's raw streams into its profile.
//!
//! Streams are read one after another into one tree of distinct stacks, while the samples go to a
//! spill file. Each distinct address is then named once. So memory grows with the stacks alone.

mod arithmetic;
mod events;
mod merge;
mod names;
mod output;
mod raw_stacks;
mod spill;
mod stream;
mod tree;

use std::fs;
use std::io;
use std::path::{self, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use prof_protocol::Module;
use prof_protocol::raw::{Decoder, LocationId, TICK_NS};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::locate::{Finder, SearchDirs};
use crate::numbering::Numbering;
use crate::profile::{Meta, Profile, Run, Unreadable, Writer};
use crate::regular::open_regular;
use crate::result::ResultDir;
use crate::symbolize::Symbolizer;
use crate::ui;
use merge::Merger;
use output::Output;

/// Reading less than this is over before anyone could read a progress bar.
const NOTICEABLE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Options {
    pub search: Arc<SearchDirs>,
    pub source_dirs: Vec<PathBuf>,
}

/// The result's profile, finalized first where that is due.
pub fn open(result: &ResultDir) -> Result<Profile> {
    let path = result.profile_path();
    let read = open_regular(&path).map_err(Unreadable::Io).and_then(|file| Profile::read(&file, result.path()));
    match read {
        Ok(profile) if !has_grown(result, profile.run()) => return Ok(profile),
        Ok(_) | Err(Unreadable::OtherVersion) => {}
        Err(Unreadable::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            bail!("cannot read {}: {error}; make it anew with `{}`", path.display(), result.finalize_command())
        }
    }
    run(result, &Options::default())
}

/// Whether there is raw data that `run` has not seen. Raw data that is gone leaves the profile as it is.
fn has_grown(result: &ResultDir, run: &Run) -> bool {
    let seen: FxHashMap<&str, u64> = run.streams.iter().map(|it| (&*it.file_name, it.bytes)).collect();
    result.streams().unwrap_or_default().iter().any(|path| {
        let bytes = fs::metadata(path).map_or(0, |file| file.len());
        seen.get(&*stream::name_of(path)).is_none_or(|&seen| bytes > seen)
    })
}

/// Makes the profile anew, and puts it in place of the old one in one step.
pub fn run(result: &ResultDir, options: &Options) -> Result<Profile> {
    let _phase = tracing::info_span!("finalize").entered();
    let paths = streams(result)?;
    let source_dirs = source_dirs(result, options);
    let output = Output::new(result);
    let cannot_write = || format!("cannot write the profile in {}; make room there", output.folder().display());

    let mut merger = Merger::new(output.folder());
    let run = read_streams(&paths, &Finder::new(result, options.search.clone()), &mut merger)?;
    let Merger { modules, sites, threads, tracks, tree, spill, .. } = merger;
    let (sites, tracks) = (sites.into_values(), tracks.into_values());
    let symbolizer = Symbolizer::new(result, options.search.clone());
    let mut tables = names::Tables::new(&symbolizer, modules.into_values(), &sites, &threads.into_values())?;

    let _phase = tracing::info_span!("write profile").entered();
    let tree = tree.into_sorted();
    tree.weigh_modules(&tables.locations, &mut tables.modules);
    let truncations = tree.truncations(&sites, &tables.locations);
    let arithmetic = arithmetic::survey(&run, tree.weighed_leaves(), &tables.locations, &tables.modules, &symbolizer);
    let (events, scales) = events::merge(&run, &tracks);
    // Sample times are 32 bits wide, so a run of more than five days gets coarser ones.
    let tick_ns = run.elapsed_ns().unwrap_or(0).div_ceil(u32::MAX.into()).max(1).next_multiple_of(TICK_NS);

    let draft = output.draft().with_context(cannot_write)?;
    let write = || -> io::Result<()> {
        let mut writer = Writer::new(draft.as_file())?;
        tables.write(&mut writer)?;
        writer.column(&scales.iter().map(|scale| scale.track).collect::<Vec<_>>())?;
        tree.write(&mut writer)?;
        spill.write(&mut writer, &tree, &scales, tick_ns)?;
        writer.finish(&Meta { run, events, tick_ns, modules: tables.modules, truncations, arithmetic, source_dirs })
    };
    write().with_context(cannot_write)?;
    drop(tree);
    let file = output.publish(draft).with_context(cannot_write)?;
    Profile::read(&file, result.path()).context("cannot read the profile that was just made")
}

/// The facts of a result that need no symbols.
pub fn survey(result: &ResultDir) -> Result<Run> {
    let read = |path: &PathBuf| Ok(stream::read(path, |_, _| Ok(()))?.0);
    Ok(Run::new(streams(result)?.iter().map(read).collect::<Result<_>>()?))
}

/// Every module in any stack of the result.
pub fn modules(result: &ResultDir) -> Result<Vec<Module>> {
    let mut modules = Numbering::default();
    for path in streams(result)? {
        let (_, definitions) = stream::read(&path, |_, _| Ok(()))?;
        let locations = (0..definitions.location_count() as u32).filter_map(|id| definitions.location(LocationId(id)));
        let used: FxHashSet<_> = locations.map(|location| location.module).collect();
        for module in used.into_iter().filter_map(|id| definitions.module(id)) {
            modules.number(module.clone());
        }
    }
    Ok(modules.into_values())
}

fn streams(result: &ResultDir) -> Result<Vec<PathBuf>> {
    let paths = result.streams()?;
    if paths.is_empty() {
        bail!("{} holds no samples, since its collection never started; collect again", result.path().display());
    }
    Ok(paths)
}

fn read_streams(paths: &[PathBuf], finder: &Finder, merger: &mut Merger) -> Result<Run> {
    let _phase = tracing::info_span!("read samples").entered();
    let bytes: u64 = paths.iter().filter_map(|path| fs::metadata(path).ok()).map(|file| file.len()).sum();
    let progress = (bytes >= NOTICEABLE_BYTES).then(|| ui::spinner("Reading samples"));
    let mut streams = Vec::new();
    let mut samples_read = 0;
    for (index, path) in paths.iter().enumerate() {
        let mut translator = merger.translator(index as u32);
        let unwound = raw_stacks::unwind(path, finder).with_context(|| format!("cannot read {}", path.display()))?;
        let (stream, _) = stream::read(path, |samples, definitions| {
            samples_read += samples.len();
            progress.iter().for_each(|progress| progress.set_message(samples_read.to_string()));
            if unwound.is_some() { Ok(()) } else { translator.add(samples, definitions) }
        })?;
        let mut decoder = Decoder::new(unwound.as_deref().unwrap_or_default());
        while let Some(batch) = decoder.next_batch()? {
            translator.add(&batch.samples, decoder.definitions())?;
        }
        streams.push(stream);
    }
    Ok(Run::new(streams))
}

/// The new folders, then those of the previous profile, so that finalizing again loses none.
fn source_dirs(result: &ResultDir, options: &Options) -> Vec<PathBuf> {
    let previous = open_regular(&result.profile_path()).ok().and_then(|file| Profile::read_meta(&file).ok());
    let given = options.source_dirs.iter().filter_map(|dir| path::absolute(dir).ok());
    let mut dirs = Numbering::default();
    // JSON cannot hold a path that is not UTF-8; `report` and `view` take such a folder themselves.
    for dir in given.chain(previous.into_iter().flat_map(|meta| meta.source_dirs)).filter(|dir| dir.to_str().is_some())
    {
        dirs.number(dir);
    }
    dirs.into_values()
}
