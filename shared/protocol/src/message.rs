//! The conversation between host and agent.
//!
//! The host need not wait for an answer before its next message, so a collection costs a fixed
//! number of round trips.

use serde::{Deserialize, Serialize};

use crate::files::{FileReply, FileRequest};
use crate::{Analysis, End, Exit, Module, OsBytes, Rank, Sampler, Start, Totals};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostMessage {
    /// Asks for `AgentMessage::Log`.
    EnableLog,
    Collect(Box<Collect>),
    Control(Control),
    Files(FileRequest),
    /// Answers `AgentMessage::WantTables`. The section is empty where the host has none.
    Tables {
        module: Module,
        #[serde(with = "serde_bytes")]
        debug_frame: Vec<u8>,
    },
    /// Asks for `AgentMessage::Checks`.
    Doctor,
    /// The host needs nothing more. The agent exits.
    Goodbye,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentMessage {
    /// Always first, and never changed, so that any host can read any agent's.
    Hello {
        protocol: u32,
        pid: u32,
    },
    Log(String),
    Started(Box<Start>),
    /// The collection could not start, and no workload ran.
    Failed(Failure),
    /// Whole frames of the raw stream, for the host to append as they are.
    Raw(#[serde(with = "serde_bytes")] Vec<u8>),
    Progress(Box<Progress>),
    /// A pause, resume, mark or report has taken effect.
    Obeyed,
    /// Something to tell the user now.
    Notice(String),
    Files(FileReply),
    /// A stack through this module could not be unwound.
    WantTables(Module),
    Checks(Vec<Check>),
    /// The last `Raw` was sent. Files and the workload's output may still follow.
    Finished(End),
    /// A rank's program, which outlived its sampling, has ended.
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collect {
    pub subject: Subject,
    pub sampling: Sampling,
    /// Sample every process of the target for as long as the subject runs.
    pub whole_system: bool,
    pub follow_children: bool,
    pub duration_ns: Option<u64>,
    pub start_paused: bool,
    pub resume_after_ns: Option<u64>,
    /// The most bytes of raw stream, if there is a limit.
    pub data_limit: Option<u64>,
    /// Set under a launcher, where no end of the sampling ends the workload.
    pub rank: Option<Rank>,
    /// How many collections share the target's limits.
    pub ranks_on_node: u32,
}

/// Whose life the collection follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Launch(Launch),
    Pid(u32),
    ProcessName(OsBytes),
    /// The whole system, until the duration ends or the user stops it.
    Nobody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsBytes>,
    /// Set on top of the agent's own environment.
    pub env: Vec<(OsBytes, OsBytes)>,
    /// Prepended to `LD_LIBRARY_PATH`.
    pub library_path: Vec<OsBytes>,
    pub working_dir: Option<OsBytes>,
    pub surroundings: Surroundings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Surroundings {
    /// The workload shares prof's terminal, descriptors and process group. Bit `N - 1` of a
    /// set stands for signal `N`, as it was when prof started.
    Local { ignored_signals: u64, blocked_signals: u64 },
    /// The workload has a session of its own, and its stdio crosses the link.
    Remote,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub analysis: Analysis,
    /// `None` takes the best that works.
    pub sampler: Option<Sampler>,
    /// `None` takes the sampler's default.
    pub interval_ns: Option<u64>,
    /// Events to sample on besides CPU time, by name.
    pub events: Vec<String>,
    pub raw_stacks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// prof got this signal; the workload is to get it once.
    Signal(u8),
    Stop,
    Detach,
    Pause,
    Resume,
    Mark(String),
    /// Asks for nothing but the flush and the `Progress` that follow any control.
    Report,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub totals: Totals,
    pub samples: u64,
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// Cause and remedy.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    CommandNotFound,
    CommandNotRunnable,
    Other,
}

/// One line of `prof doctor`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub subject: String,
    pub works: bool,
    pub detail: String,
    /// The exact step that would enable it.
    pub remedy: Option<String>,
}
