//! Says which of the workload's processes failed, and how.

use std::path::Path;

use prof_protocol::{Exit, Finding};

use super::script::Script;
use super::{Workload, command, libraries};
use crate::clock;
use crate::observer::{Census, Life};

const MAX_NAMED: usize = 3;
/// A wrapper runs few processes. With more, it is a build or a test suite, where some fail by design.
const WRAPPER_PROCESSES: u64 = 20;

impl Workload {
    /// `sent` has the signals that came from prof or through it, which are no failure.
    pub fn diagnose(&self, census: &Census, start_ns: u64, sent: &[i32], run_folder: Option<&Path>) -> Vec<Finding> {
        let is_failure = |exit: &Exit| match *exit {
            Exit::Code(code) => code != 0 && !sent.contains(&(i32::from(code) - 128)),
            Exit::Signal(signal) => !sent.contains(&signal.into()),
        };
        let own = self.ended.filter(|(exit, _)| is_failure(exit));
        let mut sentences = Vec::new();
        if let Some((exit, ended_ns)) = own {
            let (program, pid) = (self.command.program.display(), self.pid);
            sentences
                .push(format!("The workload failed: {program} (pid {pid}) {}", outcome(exit, ended_ns - start_ns)));
        }
        let inner = census
            .doubtful
            .iter()
            .rev()
            .filter(|life| life.pid != self.pid && matters(life, census, own.map(|own| own.0)));
        for (life, exit) in inner.filter_map(|life| Some((life, life.exit.filter(is_failure)?))).take(MAX_NAMED) {
            let opening = if sentences.is_empty() { "A process of the workload failed:" } else { "Within it," };
            sentences.push(format!("{opening} {} (pid {}) {}", life.name, life.pid, outcome(exit, life.duration_ns())));
        }
        let mut findings = libraries::find_missing(&self.command, census, self.ended.map(|(exit, _)| exit), run_folder);
        if findings.is_empty() && matches!(own, Some((Exit::Code(2 | 126 | 127), _))) {
            sentences.extend(self.unrunnable_in_script());
        }
        findings.extend((!sentences.is_empty()).then(|| Finding::new("workload-failed", sentences.join(" "))));
        findings
    }

    /// A shell reports only 126 or 127. The cause may be the script, or a program that it names.
    fn unrunnable_in_script(&self) -> Option<String> {
        let script = Script::of(&self.command);
        if script.text.contains("\r\n") && script.path.is_file() {
            return Some(format!("The script's {}", command::crlf_remedy(&script.path)));
        }
        script.calls(&self.command).into_iter().find_map(|call| {
            let why = call.program.is_file().then(|| command::why_unrunnable(&call.program))??;
            Some(format!("The script cannot run {}: {why}", call.word))
        })
    }
}

/// Scripts run many commands whose failure is just an answer, as `grep`'s is.
fn matters(life: &Life, census: &Census, workload_exit: Option<Exit>) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS};
    let is_main = census.longest.as_ref().is_some_and(|longest| longest.pid == life.pid);
    let is_tool = life
        .program
        .as_ref()
        .is_none_or(|path| ["/usr/bin", "/bin"].iter().any(|tools| path.as_path().starts_with(tools)));
    let is_substantial = life.duration_ns() > 100 * clock::MILLISECOND_NS;
    match life.exit {
        Some(Exit::Signal(signal)) if [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS].contains(&signal.into()) => {
            true
        }
        Some(Exit::Signal(signal))
            if [libc::SIGPIPE, libc::SIGTERM].contains(&signal.into()) && workload_exit.is_none() =>
        {
            false
        }
        Some(exit) if life.program.is_some() && workload_exit.is_some_and(|own| own.code() == exit.code()) => true,
        _ => (is_main && is_substantial) || (!is_tool && census.processes <= WRAPPER_PROCESSES),
    }
}

fn outcome(exit: Exit, duration_ns: u64) -> String {
    let after = format!("after {:.3} s", clock::seconds(duration_ns));
    let Exit::Signal(signal) = exit else {
        return format!("exited with code {} {after}.", exit.code());
    };
    let name = signal_hook::low_level::signal_name(signal.into()).map_or(format!("signal {signal}"), str::to_owned);
    let hint = match i32::from(signal) {
        libc::SIGILL => {
            " It ran an instruction that the target's CPU lacks: check the instruction-set flags that it and its \
             libraries were built with (-march=native, -mavx512f, -xHost, -mcpu)."
        }
        libc::SIGKILL => " If nobody killed it, the target may have run out of memory: see `dmesg` there.",
        libc::SIGXCPU => " It used up its CPU time limit (`ulimit -t`).",
        _ => "",
    };
    format!("was killed by {name} {after}.{hint}")
}
