//! `prof collect`, from the connection to a result that is ready to be finalized.

mod conversation;
mod inherited;
mod rank;
mod signals;
mod stdio;
mod tables;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Result;
use prof_protocol::files::FileReply;
use prof_protocol::{Collect, End, Exit, Failure, FailureKind, HostMessage, Subject};

use conversation::{Conversation, Event, Outcome};
pub use inherited::local_surroundings;
use signals::Signals;

use crate::fetch::{self, Fetcher};
use crate::job::Member;
use crate::locate::SearchDirs;
use crate::result::ResultDir;
use crate::transport::{self, Agent, ConnectOptions, TargetSpec};
use crate::{FAILURE, push, ui};

pub struct Job {
    pub target: TargetSpec,
    pub connect: ConnectOptions,
    pub result_dir: Option<PathBuf>,
    pub collect: Collect,
    pub push: push::Plan,
    pub search: Arc<SearchDirs>,
}

pub struct Collected {
    /// prof's exit code.
    pub code: u8,
    /// `None` where the workload did not start, or the summary is not this rank's to give.
    pub to_summarize: Option<ResultDir>,
}

/// Where one collection writes.
struct Place<'a> {
    result: &'a ResultDir,
    stream: &'a str,
    raw: File,
    is_speaker: bool,
    /// The least time between two looks for `prof command`.
    look_every: Duration,
}

/// An agent that is ready to collect.
struct Connection {
    agent: Agent,
    events: Receiver<Event>,
    replies: Receiver<FileReply>,
    signals: Signals,
}

/// An error means that no workload ran.
pub fn run(mut job: Job) -> Result<Collected> {
    let outcome = match Member::detect() {
        Some(member) => rank::run(&mut job, &member),
        None => run_alone(&mut job),
    };
    outcome
        .or_else(|error| error.downcast().map(|failure| Collected { code: refuse(&failure, &job), to_summarize: None }))
}

fn run_alone(job: &mut Job) -> Result<Collected> {
    job.result_dir.as_deref().map(ResultDir::check_free).transpose()?;
    let Connection { agent, events, replies, signals } = connect(job)?;
    let result = ResultDir::create(job.result_dir.as_deref(), job.collect.sampling.analysis, &job.target.to_string())?;
    let code = record(job, agent, &result, events, replies).inspect_err(|_| result.clone().discard())?;
    signals.exit_on_interrupt(code, interrupted(&result));
    Ok(Collected { code, to_summarize: Some(result) })
}

fn connect(job: &mut Job) -> Result<Connection> {
    let (sender, events) = mpsc::channel();
    let (receive, replies) = fetch::divert_replies({
        let sender = sender.clone();
        move |message: Result<_, _>| _ = sender.send(message.map_or_else(Event::Lost, Event::Agent))
    });
    let agent = tracing::info_span!("connect").in_scope(|| transport::open(&job.target, &job.connect, receive))?;
    if let Subject::Launch(launch) = &mut job.collect.subject {
        job.push.send(&agent.link, &replies, job.connect.target_tmp_dir.clone().map(Into::into), launch)?;
    }
    // Only now: until here, Ctrl-C should simply end prof.
    Ok(Connection { agent, events, replies, signals: Signals::listen(sender)? })
}

/// Fills the result with samples and modules, and returns the exit code.
fn record(
    job: &Job,
    agent: Agent,
    result: &ResultDir,
    events: Receiver<Event>,
    replies: Receiver<FileReply>,
) -> Result<u8> {
    let stream = "samples";
    let place =
        Place { result, stream, raw: result.create_stream(stream)?, is_speaker: true, look_every: Duration::ZERO };
    let mut conversation = Conversation::new(&agent.link, job, place, events)?;
    let (fetcher, finished) = sample(job, agent, &mut conversation, result, replies)?;
    conversation.wait_for_output();
    let findings = tracing::info_span!("fetch").in_scope(|| fetcher.finish(&|| conversation.is_interrupted()));
    conversation.close(findings);
    Ok(finished.map_or(FAILURE, |(end, agent)| {
        agent.close();
        end.exit.map_or(0, Exit::code)
    }))
}

/// Returns when the sampling is over: with its end and the agent, unless that was lost.
fn sample(
    job: &Job,
    agent: Agent,
    conversation: &mut Conversation,
    result: &ResultDir,
    replies: Receiver<FileReply>,
) -> Result<(Fetcher, Option<(End, Agent)>)> {
    agent.link.send(HostMessage::Collect(Box::new(job.collect.clone())));
    let fetcher = Fetcher::start(agent.link.clone(), replies, result, Arc::clone(&job.search), job.target.is_local());
    match tracing::info_span!("collect").in_scope(|| conversation.run()) {
        Outcome::Finished(end) => Ok((fetcher, Some((end, agent)))),
        Outcome::Failed(failure) => {
            agent.close();
            Err(failure.into())
        }
        Outcome::Lost(why) if !conversation.has_started() => Err(agent.lost(&why)),
        Outcome::Lost(why) => {
            conversation.note_loss(&agent.lost(&why));
            Ok((fetcher, None))
        }
    }
}

fn refuse(failure: &Failure, job: &Job) -> u8 {
    let place = if job.target.is_local() { String::new() } else { format!("on {}: ", job.target) };
    ui::say(format_args!("error: {place}{failure}"));
    if let Subject::Launch(launch) = &job.collect.subject
        && failure.kind == FailureKind::CommandNotFound
        && let Some(program) =
            launch.command.first().filter(|program| !job.target.is_local() && program.as_path().is_file())
    {
        ui::say(format_args!(
            "{program} is on this host. To copy it to the target, add: --push {}",
            ui::shell_word(program.as_os_str())
        ));
    }
    match failure.kind {
        FailureKind::CommandNotFound => 127,
        FailureKind::CommandNotRunnable => 126,
        FailureKind::Other => FAILURE,
    }
}

fn interrupted(result: &ResultDir) -> String {
    format!("Interrupted. The samples are safe; to finalize them: {}", result.finalize_command())
}
