//! What the ranks in one folder share out among themselves. Whoever creates a task's file first has the task.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use prof_protocol::ModuleKind;
use prof_protocol::files::FileReply;

use super::{Member, folder};
use crate::control;
use crate::private::create_private;
use crate::result::{Manifest, Names, ResultDir};

/// A short program may be over before the other ranks have begun. Those that take longer than this are
/// taken to be dead, or to run without prof.
const LATECOMERS: Duration = Duration::from_secs(3);
const HOST_PREFIX: &str = "host-";

pub struct Team<'a> {
    member: &'a Member,
    pub result: ResultDir,
    pub stream: String,
    /// This rank says what all have to say.
    pub is_speaker: bool,
    joined: Instant,
}

/// What is left to a rank whose program has ended.
#[derive(PartialEq)]
pub enum Duty {
    Summarize,
    /// Finalizing would keep all the job's nodes waiting for one.
    PointToLater,
    Nothing,
}

impl<'a> Team<'a> {
    /// Also returns this rank's raw stream.
    pub fn join(member: &'a Member, names: &Names, manifest: Manifest) -> Result<(Self, File)> {
        let stream = format!("rank-{:05}", member.rank.index);
        let seat = folder::join(member, names, &Manifest { job: Some(member.key.clone()), ..manifest }, &stream)?;
        let team = Team { member, result: seat.result, stream, is_speaker: seat.is_founder, joined: Instant::now() };
        // Without this folder every rank does every task, which is only slower.
        let _ = create_private(&team.tasks());
        if member.ranks_on_node.zip(member.rank.job_size).is_none() {
            let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "-");
            take(&team.tasks(), &format!("{HOST_PREFIX}{host}"));
        }
        Ok((team, seat.raw))
    }

    /// How often to look for `prof command`, so that the whole job asks the file server 500 times a second.
    pub fn look_every(&self) -> Duration {
        (Duration::from_millis(2) * self.member.size().unwrap_or(1)).min(Duration::from_secs(4))
    }

    /// Lets one rank save each module. The others hold the offer back until they end, by when they find the module in
    /// the result, or else save it after all.
    pub fn share_out_modules(&self, replies: Receiver<FileReply>) -> io::Result<Receiver<FileReply>> {
        let (tasks, (pass, passed)) = (self.tasks(), mpsc::channel());
        let is_anothers = move |reply: &FileReply| match reply {
            FileReply::Offer(offer) if offer.module.kind != ModuleKind::Jit => {
                offer.module.identity.as_ref().is_some_and(|identity| !take(&tasks, &format!("module-{identity}")))
            }
            _ => false,
        };
        thread::Builder::new().name("share".into()).spawn(move || {
            let mut held = Vec::new();
            for reply in replies {
                if reply == FileReply::AllOffered {
                    held.drain(..).for_each(|offer| _ = pass.send(offer));
                }
                if is_anothers(&reply) { held.push(reply) } else { _ = pass.send(reply) }
            }
        })?;
        Ok(passed)
    }

    /// For when this rank's collection is over. The last one alive summarizes.
    pub fn last_duty(&self) -> Duty {
        loop {
            if self.spans_nodes() {
                return if self.is_speaker { Duty::PointToLater } else { Duty::Nothing };
            }
            // A rank counts as running before its first byte, so this order misses none.
            let streams = self.result.streams().unwrap_or_default();
            let begun = streams.iter().filter(|path| fs::metadata(path).is_ok_and(|file| file.len() > 0)).count();
            if control::is_any_running(&self.result) {
                return Duty::Nothing;
            }
            if self.member.size().is_some_and(|size| begun >= size as usize) || self.joined.elapsed() > LATECOMERS {
                // With the count in the name, a latecomer gives the fuller summary.
                return if take(&self.tasks(), &format!("summary-{begun}")) { Duty::Summarize } else { Duty::Nothing };
            }
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Takes back a stream that never began. The last to do so removes the folder.
    pub fn leave(&self) {
        self.result.clone().discard_stream(&self.stream);
    }

    fn spans_nodes(&self) -> bool {
        let tasks = || fs::read_dir(self.tasks()).into_iter().flatten().flatten();
        match self.member.ranks_on_node.zip(self.member.rank.job_size) {
            Some((here, all)) => here < all,
            None => tasks().filter(|task| task.file_name().to_string_lossy().starts_with(HOST_PREFIX)).count() > 1,
        }
    }

    fn tasks(&self) -> PathBuf {
        self.result.control_dir().join("tasks")
    }
}

/// False if another rank has the task.
fn take(tasks: &Path, name: &str) -> bool {
    !File::create_new(tasks.join(name)).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
}
