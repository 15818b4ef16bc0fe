//! How ranks that cannot talk to each other choose one folder.
//!
//! All try the same names in the same order. The first to come claims a folder and puts the job's key in its
//! manifest. A rank passes over another job's folder, and over one that has its own stream already.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Member;
use crate::result::{Manifest, Names, ResultDir};

/// No launch takes this long to start all its ranks.
const LONGEST_START: Duration = Duration::from_secs(3600);
/// For how long a folder takes in ranks whose launcher gives jobs no name.
const NAMELESS_START: Duration = Duration::from_secs(120);
/// A claim is a few system calls, so one that takes longer was killed halfway.
const CLAIM_PATIENCE: Duration = Duration::from_secs(10);
const SETTLE: Duration = Duration::from_millis(500);

pub(super) struct Seat {
    pub result: ResultDir,
    pub raw: File,
    /// This rank made the folder.
    pub is_founder: bool,
}

pub(super) fn join(member: &Member, names: &Names, manifest: &Manifest, stream: &str) -> Result<Seat> {
    let seats = candidates(member, names).map(|path| try_seat(member, &path, manifest, stream));
    seats.filter_map(Result::transpose).next().context("no name is left for the result folder")?
}

fn candidates<'a>(member: &Member, names: &'a Names) -> impl Iterator<Item = PathBuf> + 'a {
    let mut taken = names.taken();
    // Analyses share their numbers. A fellow rank that has not seen this folder may be about to use its number.
    if let Some((number, path)) = taken.last()
        && *path != names.path(*number)
        && ResultDir::age(path).is_none_or(|age| age < SETTLE)
    {
        thread::sleep(SETTLE);
        taken = names.taken();
    }
    let next = taken.last().map_or(0, |(number, _)| number + 1);
    let is_ours = |path: &Path| ResultDir::at(path).is_ok_and(|it| it.manifest().job.as_ref() == Some(&member.key));
    let is_old = |path: &Path| ResultDir::age(path).is_some_and(|age| age > LONGEST_START) && !is_ours(path);
    let recent = taken.split_off(taken.iter().rposition(|(_, path)| is_old(path)).map_or(0, |old| old + 1));
    let same_analysis = recent.into_iter().filter(|(number, path)| *path == names.path(*number));
    same_analysis.map(|(number, _)| number).chain(next..).map(|number| names.path(number))
}

fn try_seat(member: &Member, path: &Path, manifest: &Manifest, stream: &str) -> Result<Option<Seat>> {
    let start = Instant::now();
    let (result, is_founder) = loop {
        if let Ok(result) = ResultDir::at(path) {
            break (result, false);
        }
        if let Some(result) = ResultDir::claim(path, manifest)? {
            break (result, true);
        }
        let is_under_way = ResultDir::is_being_claimed(path, LONGEST_START) && start.elapsed() < CLAIM_PATIENCE;
        match ResultDir::at(path) {
            Ok(result) => break (result, false),
            Err(_) if is_under_way || fs::read_dir(path).is_ok_and(|mut all| all.next().is_none()) => {
                thread::sleep(start.elapsed().clamp(Duration::from_millis(1), SETTLE))
            }
            Err(_) => return Ok(None),
        }
    };
    let is_open = is_founder || member.key_is_unique || ResultDir::age(path).is_none_or(|age| age < NAMELESS_START);
    if result.manifest().job != manifest.job || !is_open {
        return Ok(None);
    }
    match result.create_stream(stream) {
        Ok(raw) => Ok(Some(Seat { result, raw, is_founder })),
        Err(error) if error.downcast_ref().is_some_and(is_taken_or_gone) => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_taken_or_gone(error: &std::io::Error) -> bool {
    matches!(error.kind(), std::io::ErrorKind::AlreadyExists | std::io::ErrorKind::NotFound)
}
