//! `prof collect` under a launcher. Whatever happens to the sampling, prof ends when its program does, and
//! with its exit code.

use std::fs::File;
use std::sync::mpsc::Receiver;
use std::thread;

use anyhow::{Context, Result};
use prof_protocol::files::FileReply;
use prof_protocol::{Exit, Failure, FailureKind, Subject};

use super::conversation::{Conversation, Event};
use super::{Collected, Connection, Job, Place, inherited};
use crate::job::{self, Duty, Member, Team};
use crate::result::{Manifest, Names};
use crate::transport::Agent;
use crate::{FAILURE, ui};

/// Marks an error after which the program must not be started again.
#[derive(Debug, thiserror::Error)]
#[error("the agent was lost while it started the program")]
struct MayHaveRun;

pub(super) fn run(job: &mut Job, member: &Member) -> Result<Collected> {
    ui::speak_as_rank(member.rank.index);
    member.take_share(&mut job.collect);
    job::adopt_orphans();
    let error = match collect(job, member) {
        Ok(collected) => return Ok(collected),
        Err(error) => error,
    };
    let is_programs_fault = error.downcast_ref::<Failure>().is_some_and(|failure| failure.kind != FailureKind::Other);
    match &job.collect.subject {
        Subject::Launch(launch) if job.target.is_local() && !is_programs_fault && !error.is::<MayHaveRun>() => {
            ui::say(format_args!("error: {error:#}\nThis rank runs without prof, so that the job goes on."));
            Err(job::run_unprofiled(launch, inherited::restore)).context("cannot run the program without prof either")
        }
        _ => Err(error),
    }
}

fn collect(job: &mut Job, member: &Member) -> Result<Collected> {
    let Connection { agent, events, replies, signals } = super::connect(job)?;
    let names = Names::new(job.result_dir.as_deref(), job.collect.sampling.analysis);
    let (team, raw) = match Team::join(member, &names, Manifest::new(&job.target.to_string())) {
        Ok(joined) => joined,
        Err(error) => {
            agent.close();
            return Err(error);
        }
    };
    let code = record(job, agent, &team, raw, events, replies).inspect_err(|_| team.leave())?;
    signals.exit_on_interrupt(code, super::interrupted(&team.result));
    let duty = team.last_duty();
    if duty == Duty::PointToLater {
        ui::say(format_args!(
            "This job spans several nodes, so finalizing is left for later. Once it has ended: {}",
            team.result.finalize_command()
        ));
    }
    Ok(Collected { code, to_summarize: (duty == Duty::Summarize).then_some(team.result) })
}

fn record(
    job: &Job,
    agent: Agent,
    team: &Team,
    raw: File,
    events: Receiver<Event>,
    replies: Receiver<FileReply>,
) -> Result<u8> {
    let Team { result, stream, is_speaker, .. } = team;
    let place = Place { result, stream, raw, is_speaker: *is_speaker, look_every: team.look_every() };
    let prepare =
        || anyhow::Ok((Conversation::new(&agent.link, job, place, events)?, team.share_out_modules(replies)?));
    let (mut conversation, replies) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => {
            agent.close();
            return Err(error);
        }
    };
    let (fetcher, finished) = super::sample(job, agent, &mut conversation, result, replies).map_err(|error| {
        if !error.is::<Failure>() && job::may_have_launched() { error.context(MayHaveRun) } else { error }
    })?;
    let (escort, pid) = (conversation.escort(), conversation.launched_pid());
    let (end, agent) = finished.unzip();
    let exit = thread::scope(|scope| {
        let save = || {
            let findings = fetcher.finish(&|| false);
            conversation.close(findings);
        };
        // Where no thread can be had, modules are lost, but the program is not.
        let _ = thread::Builder::new().name("save".into()).spawn_scoped(scope, save);
        end.filter(|_| pid.is_some()).and_then(|end| escort.wait(end.exit))
    });
    agent.into_iter().for_each(Agent::close);
    let exit = exit.or_else(|| job::wait_for_orphan(pid.filter(|_| job.target.is_local())?));
    Ok(exit.map_or(if pid.is_none() && end.is_some() { 0 } else { FAILURE }, Exit::code))
}
