//! Passes the signals that prof gets on to the workload, once each.

use std::collections::VecDeque;
use std::process;

use super::{Workload, script};
use crate::clock::MILLISECOND_NS;
use crate::procfs::{self, Stat};
use crate::sys;

/// How long to wait for the agent's own copy of a signal that went to the whole process group.
const GROUP_DELAY_NS: u64 = 30 * MILLISECOND_NS;
/// How long the host may take to report a signal that the agent got too.
const HOST_DELAY_NS: u64 = 2000 * MILLISECOND_NS;
/// Besides shells, these wait for the program that they start.
const LAUNCHERS: [&str; 5] = ["time", "timeout", "flock", "setsid", "xargs"];

/// A local workload shares a process group with prof and the agent. A signal that the agent got
/// too went to that group, as Ctrl-C does, so the workload has it already.
#[derive(Default)]
pub struct Forwarder {
    /// Signals with their times.
    seen_by_agent: Vec<(i32, u64)>,
    due: VecDeque<(i32, u64)>,
}

impl Forwarder {
    pub fn agent_got(&mut self, signal: i32, now_ns: u64) {
        self.seen_by_agent.retain(|&(_, seen_ns)| seen_ns + HOST_DELAY_NS > now_ns);
        self.seen_by_agent.push((signal, now_ns));
    }

    pub fn host_got(&mut self, signal: i32, now_ns: u64, workload: &Workload) {
        self.due.push_back((signal, now_ns + if workload.is_local() { GROUP_DELAY_NS } else { 0 }));
    }

    pub fn due_ns(&self) -> Option<u64> {
        self.due.front().map(|&(_, due_ns)| due_ns)
    }

    pub fn forward_due(&mut self, now_ns: u64, workload: &Workload) {
        while let Some((signal, _)) = self.due.pop_front_if(|(_, due_ns)| *due_ns <= now_ns) {
            let is_twin = |&(seen, seen_ns): &(i32, u64)| seen == signal && seen_ns + HOST_DELAY_NS > now_ns;
            let twin = self.seen_by_agent.iter().position(is_twin).map(|index| self.seen_by_agent.remove(index));
            let served_group = twin.map(|_| rustix::process::getpgrp().as_raw_pid() as u32);
            forward(signal, served_group, workload);
        }
    }
}

fn forward(signal: i32, served_group: Option<u32>, workload: &Workload) {
    let processes = workload.processes();
    let roots = processes.iter().filter(|process| match workload.ended {
        None => process.pid == workload.pid,
        Some(_) => process.parent == process::id(),
    });
    let mut chosen = Vec::new();
    if matches!(signal, libc::SIGINT | libc::SIGQUIT) {
        // As a terminal does: to the whole group.
        let groups: Vec<u32> = roots.map(|root| root.group).collect();
        chosen.extend(processes.iter().filter(|process| groups.contains(&process.group)));
    } else {
        roots.for_each(|root| choose_through_wrappers(root, signal, &processes, &mut chosen));
    }
    for process in chosen.into_iter().filter(|process| Some(process.group) != served_group) {
        sys::kill(process.pid as i32, signal);
    }
    // Where `/proc` hides the workload, the launched process is all that is known.
    if processes.is_empty() && workload.ended.is_none() && served_group.is_none() {
        sys::kill(workload.pid as i32, signal);
    }
}

/// A wrapper without a trap would die of the signal, and its program never hear of it.
fn choose_through_wrappers<'a>(process: &'a Stat, signal: i32, all: &'a [Stat], chosen: &mut Vec<&'a Stat>) {
    let program = procfs::program(process.pid).unwrap_or_default();
    let only_waits = script::is_shell(&program) || LAUNCHERS.iter().any(|launcher| program.ends_with(launcher));
    let children: Vec<&Stat> = all.iter().filter(|child| child.parent == process.pid).collect();
    let is_wrapper = only_waits && !children.is_empty() && !has_trap(process, signal);
    if !is_wrapper || matches!(signal, libc::SIGTERM | libc::SIGHUP) {
        chosen.push(process);
    }
    if is_wrapper {
        children.into_iter().for_each(|child| choose_through_wrappers(child, signal, all, chosen));
    }
}

fn has_trap(process: &Stat, signal: i32) -> bool {
    let catches = |signal| process.caught_signals & procfs::signal_bit(signal) != 0;
    let is_bash = procfs::program(process.pid).is_some_and(|program| program.ends_with("bash"));
    if !(is_bash && catches(libc::SIGXCPU) && catches(libc::SIGVTALRM)) {
        return catches(signal);
    }
    // For a trap on EXIT, bash catches every fatal signal, so only its commands can tell. It keeps its script open.
    let file = script::read(format!("/proc/{}/fd/255", process.pid).as_ref());
    let arguments = procfs::strings(process.pid, "cmdline");
    file.into_iter().chain(arguments.iter().map(ToString::to_string)).any(|text| script::traps(&text, signal))
}
