//! `prof collect`, from the connection to the summary.

mod conversation;
mod inherited;
mod signals;
mod stdio;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use prof_protocol::files::FileReply;
use prof_protocol::link::LinkDown;
use prof_protocol::{AgentMessage, Collect, Exit, Failure, FailureKind, HostMessage, Subject};

use conversation::{Conversation, Event, Outcome};
pub use inherited::local_surroundings;
use signals::Signals;

use crate::cli::FAILURE;
use crate::fetch::Fetcher;
use crate::result::ResultDir;
use crate::transport::{self, Agent, ConnectOptions, TargetSpec};
use crate::{finalize, push, report, ui};

pub struct Job {
    pub target: TargetSpec,
    pub connect: ConnectOptions,
    pub result_dir: Option<PathBuf>,
    pub collect: Collect,
    pub push: push::Plan,
    pub finalize: finalize::Options,
    pub auto_finalize: bool,
}

/// Returns prof's exit code. An error means that no workload ran.
pub fn run(mut job: Job) -> Result<u8> {
    job.result_dir.as_deref().map(ResultDir::check_free).transpose()?;
    let (sender, events) = mpsc::channel();
    let (reply_sender, replies) = mpsc::channel();
    let receive = router(sender.clone(), reply_sender);
    let agent = tracing::info_span!("connect").in_scope(|| transport::open(&job.target, &job.connect, receive))?;
    if let Subject::Launch(launch) = &mut job.collect.subject {
        job.push.send(&agent.link, &replies, job.connect.target_tmp_dir.clone().map(Into::into), launch)?;
    }
    // Only now: until here, Ctrl-C should simply end prof.
    let signals = Signals::listen(sender)?;
    let result = ResultDir::create(job.result_dir.as_deref(), job.collect.sampling.analysis, &job.target.to_string())?;
    let code = match record(&job, agent, &result, events, replies) {
        Ok(code) => code,
        Err(error) => {
            result.discard();
            return error.downcast().map(|failure| refuse(&failure, &job));
        }
    };

    let later = format!("prof finalize -r {}", ui::shell_word(result.path()));
    signals.exit_on_interrupt(code, format!("Interrupted. The samples are safe; to finalize them: {later}"));
    if let Err(error) = summarize(&job, &result, &later) {
        ui::say(format_args!("error: {error:#}\nThe samples are kept. To try again: {later}"));
    }
    Ok(code)
}

/// Fills the result with samples and modules, and returns the exit code.
fn record(
    job: &Job,
    agent: Agent,
    result: &ResultDir,
    events: Receiver<Event>,
    replies: Receiver<FileReply>,
) -> Result<u8> {
    let mut conversation = Conversation::new(&agent.link, job, result, events)?;
    agent.link.send(HostMessage::Collect(Box::new(job.collect.clone())));
    let fetcher =
        Fetcher::start(agent.link.clone(), replies, result, Arc::clone(&job.finalize.search), job.target.is_local());
    let (code, agent) = match tracing::info_span!("collect").in_scope(|| conversation.run()) {
        Outcome::Finished(end) => (end.exit.map_or(0, Exit::code), Some(agent)),
        Outcome::Failed(failure) => {
            agent.close();
            return Err(failure.into());
        }
        Outcome::Lost(why) if !conversation.has_started() => return Err(agent.lost(&why)),
        Outcome::Lost(why) => {
            conversation.note_loss(&agent.lost(&why));
            (FAILURE, None)
        }
    };
    let findings = tracing::info_span!("fetch").in_scope(|| fetcher.finish(&|| conversation.is_interrupted()));
    conversation.close(findings);
    agent.into_iter().for_each(Agent::close);
    Ok(code)
}

/// File replies go straight to the fetcher, which learns of a lost link by its channel closing.
fn router(
    events: Sender<Event>,
    replies: Sender<FileReply>,
) -> impl Fn(Result<AgentMessage, LinkDown>) + Clone + Send + 'static {
    let replies = Arc::new(Mutex::new(Some(replies)));
    move |message| {
        let Ok(mut replies) = replies.lock() else { return };
        match message {
            Ok(AgentMessage::Files(reply)) => _ = replies.as_ref().map(|replies| replies.send(reply)),
            Ok(message) => _ = events.send(Event::Agent(message)),
            Err(why) => {
                *replies = None;
                let _ = events.send(Event::Lost(why));
            }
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

fn summarize(job: &Job, result: &ResultDir, later: &str) -> Result<()> {
    let mut summary = vec![b'\n'];
    if job.auto_finalize {
        report::write_summary(&finalize::run(result, &job.finalize)?, &mut summary)?;
    } else {
        report::write_unfinalized_summary(result, &mut summary)?;
    }
    let _ = io::Write::write_all(&mut io::stderr(), &summary);
    if !job.auto_finalize {
        ui::say(format_args!("To finalize, with or without the target: {later} [--search-dir DIR]"));
    }
    Ok(())
}
