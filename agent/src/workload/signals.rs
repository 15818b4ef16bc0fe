//! Passes the signals that prof gets on to the workload, once each.

use std::collections::VecDeque;
use std::{fs, process};

use super::Workload;
use crate::clock::MILLISECOND_NS;
use crate::procfs::Stat;
use crate::sys;

/// How long to wait for the agent's own copy of a signal that went to the whole process group.
const GROUP_DELAY_NS: u64 = 30 * MILLISECOND_NS;
/// How long the host may take to report a signal that the agent got too.
const HOST_DELAY_NS: u64 = 2000 * MILLISECOND_NS;
const SHELLS: [&str; 10] = ["sh", "bash", "dash", "ash", "busybox", "ksh", "zsh", "csh", "tcsh", "fish"];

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
        roots.for_each(|root| choose_through_shells(root, signal, &processes, &mut chosen));
    }
    for process in chosen.into_iter().filter(|process| Some(process.group) != served_group) {
        sys::kill(process.pid as i32, signal);
    }
    // Without `/proc`, the launched process is all that is known.
    if processes.is_empty() && workload.ended.is_none() && served_group.is_none() {
        sys::kill(workload.pid as i32, signal);
    }
}

/// A wrapper script without a trap would die of the signal, and its program never hear of it.
fn choose_through_shells<'a>(process: &'a Stat, signal: i32, all: &'a [Stat], chosen: &mut Vec<&'a Stat>) {
    let program = fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
    let is_shell = SHELLS.iter().any(|shell| program.ends_with(shell));
    let has_trap = (1..=64).contains(&signal) && process.caught_signals >> (signal - 1) & 1 == 1;
    let children: Vec<&Stat> = all.iter().filter(|child| child.parent == process.pid).collect();
    let is_wrapper = is_shell && !has_trap && !children.is_empty();
    if !is_wrapper || matches!(signal, libc::SIGTERM | libc::SIGHUP) {
        chosen.push(process);
    }
    if is_wrapper {
        children.into_iter().for_each(|child| choose_through_shells(child, signal, all, chosen));
    }
}
