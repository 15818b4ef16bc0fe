//! Waits for the descendants of a workload that has exited, for as long as they work.

use prof_protocol::{Finding, StopReason};

use crate::clock::{self, MILLISECOND_NS, SECOND_NS};
use crate::procfs::{self, Stat};
use crate::{names, sys};

const IDLE_NS: u64 = 10 * SECOND_NS;
/// Less CPU time than this in that while is a daemon's housekeeping, and no work.
const WORK_NS: u64 = 50 * MILLISECOND_NS;
/// Most stragglers are gone before they are worth a word.
const QUIET_NS: u64 = 200 * MILLISECOND_NS;

pub struct Lingering {
    since_ns: u64,
    last_work_ns: u64,
    cpu_at_last_work_ns: u64,
    announced: bool,
}

pub enum Verdict {
    Wait { notice: Option<String> },
    End(StopReason, Option<Finding>),
}

impl Lingering {
    pub fn new(now_ns: u64) -> Self {
        Lingering { since_ns: now_ns, last_work_ns: now_ns, cpu_at_last_work_ns: 0, announced: false }
    }

    pub fn judge(&mut self, processes: &[Stat], now_ns: u64) -> Verdict {
        if processes.is_empty() {
            return Verdict::End(StopReason::WorkloadExited, None);
        }
        let (user_ns, system_ns) = procfs::add_times(sys::reaped_children_times(), processes);
        let cpu_ns = user_ns + system_ns;
        let waits_for_disk = processes.iter().any(|process| process.state == b'D');
        if waits_for_disk || cpu_ns.abs_diff(self.cpu_at_last_work_ns) >= WORK_NS {
            (self.last_work_ns, self.cpu_at_last_work_ns) = (now_ns, cpu_ns);
        }
        let idle_s = clock::seconds(IDLE_NS);
        if now_ns - self.last_work_ns >= IDLE_NS {
            let finding =
                left_running(processes, &format!("they were idle for {idle_s} s after the command had exited"));
            return Verdict::End(StopReason::DescendantsIdle, finding);
        }
        let announce = now_ns - self.since_ns >= QUIET_NS && !std::mem::replace(&mut self.announced, true);
        let notice = announce.then(|| {
            format!(
                "The command has exited. Waiting for {} to end, or to be idle for {idle_s} s; Ctrl-C stops.",
                names::of_processes(processes)
            )
        });
        Verdict::Wait { notice }
    }
}

pub fn left_running(processes: &[Stat], why: &str) -> Option<Finding> {
    (!processes.is_empty()).then(|| {
        Finding::new("left-running", format!("Left running, because {why}: {}.", names::of_processes(processes)))
    })
}
