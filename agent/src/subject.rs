//! Whose life a collection follows: a launched workload, a running process, or nobody's.

use std::process;

use prof_protocol::link::AgentLink;
use prof_protocol::{Collect, Failure, FailureKind, OsBytes, Scope};
use rustc_hash::FxHashSet;

use crate::procfs::{self, Stat};
use crate::sampler::Whom;
use crate::sys;
use crate::workload::Workload;

pub enum Subject {
    Launched(Workload),
    Attached(Stat),
    Nobody,
}

impl Subject {
    pub fn prepare(collect: &Collect, link: &AgentLink) -> Result<Subject, Failure> {
        let refuse = |message| Failure { kind: FailureKind::Other, message };
        if let Some((cause, remedy)) = procfs::unfit() {
            return Err(refuse(format!("{cause}, so prof cannot tell which processes are the workload's; {remedy}")));
        }
        Ok(match &collect.subject {
            prof_protocol::Subject::Launch(launch) => Subject::Launched(Workload::prepare(launch, link)?),
            prof_protocol::Subject::Pid(pid) => Subject::Attached(by_pid(*pid).map_err(refuse)?),
            prof_protocol::Subject::ProcessName(name) => {
                Subject::Attached(by_name(name, collect.follow_children).map_err(refuse)?)
            }
            prof_protocol::Subject::Nobody => Subject::Nobody,
        })
    }

    pub fn whom(&self, collect: &Collect) -> Whom {
        match self {
            Subject::Launched(workload) if !collect.whole_system => Whom::Suspended(workload.pid),
            Subject::Attached(process) if !collect.whole_system => {
                let family = if collect.follow_children { family(process.pid) } else { vec![process.clone()] };
                Whom::Running(family.iter().map(|member| member.pid).collect())
            }
            _ => Whom::Everyone,
        }
    }

    pub fn pid(&self) -> Option<u32> {
        match self {
            Subject::Launched(workload) => Some(workload.pid),
            Subject::Attached(process) => Some(process.pid),
            Subject::Nobody => None,
        }
    }

    pub fn scope(&self) -> Scope {
        match self {
            Subject::Launched(workload) => workload.scope(),
            Subject::Attached(process) => Scope::Attached { pid: process.pid, name: process.name.to_string() },
            Subject::Nobody => Scope::System,
        }
    }

    /// User and system time so far. `living` is false where all of a workload is known to be gone.
    pub fn times(&self, living: bool) -> (u64, u64) {
        match self {
            Subject::Launched(workload) if living => {
                procfs::add_times(sys::reaped_children_times(), &workload.processes())
            }
            Subject::Launched(_) => sys::reaped_children_times(),
            Subject::Attached(process) => procfs::add_times((0, 0), &family(process.pid)),
            Subject::Nobody => procfs::machine_times(),
        }
    }
}

/// A process and its descendants, less prof: it may have been started from the shell that it samples.
fn family(pid: u32) -> Vec<Stat> {
    let is_agent = |member: &Stat| member.pid == process::id();
    Stat::read(pid).into_iter().chain(procfs::descendants(pid)).filter(|member| !is_agent(member)).collect()
}

fn by_pid(pid: u32) -> Result<Stat, String> {
    // A thread's id names its process.
    let status = procfs::status(pid);
    let process = procfs::labelled(&status, "Tgid").and_then(|tgid| Stat::read(tgid.parse().ok()?));
    let missing =
        || format!("no process has pid {pid} on the target; check with `ps` there, or use --target-process NAME");
    process.filter(Stat::is_alive).ok_or_else(missing)
}

fn ancestor_of_all(processes: &[Stat]) -> Option<&Stat> {
    // Start times are too coarse to tell a parent from its child, so each of the oldest is tried.
    let oldest = processes.iter().map(|process| process.start_ticks).min()?;
    processes.iter().filter(|process| process.start_ticks == oldest).find(|candidate| {
        let family: FxHashSet<u32> = family(candidate.pid).iter().map(|member| member.pid).collect();
        processes
            .iter()
            .all(|process| family.contains(&process.pid) || !Stat::read(process.pid).is_some_and(|it| it.is_alive()))
    })
}

fn by_name(name: &OsBytes, follows_children: bool) -> Result<Stat, String> {
    let is_named = |path: &std::path::Path| path == name.as_path() || path.file_name() == Some(name.as_os_str());
    let has_name = |process: &Stat| {
        process.name == *name
            || procfs::program(process.pid).is_some_and(|program| is_named(&program))
            || procfs::strings(process.pid, "cmdline").first().is_some_and(|first| is_named(first.as_path()))
    };
    let own = [process::id(), std::os::unix::process::parent_id()];
    let everyone = procfs::pids().into_iter().filter(|pid| !own.contains(pid)).filter_map(Stat::read);
    let mut found: Vec<Stat> = everyone.filter(Stat::is_alive).filter(has_name).collect();
    // Attaching takes descendants too, so a server's name means its master process.
    if found.len() > 1
        && follows_children
        && let Some(ancestor) = ancestor_of_all(&found)
    {
        return Ok(ancestor.clone());
    }
    if found.len() > 1 {
        let describe = |process: &Stat| {
            let words: Vec<String> = procfs::strings(process.pid, "cmdline").iter().map(ToString::to_string).collect();
            format!("\n  {:>7}  {:.100}", process.pid, words.join(" "))
        };
        let candidates: String = found.iter().map(describe).collect();
        return Err(format!("{} processes are named {name}; choose one with --target-pid:{candidates}", found.len()));
    }
    found
        .pop()
        .ok_or_else(|| format!("no process is named {name} on the target; check with `ps` there, or use --target-pid"))
}
