//! A launcher's command line, and where in it prof belongs.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use prof_protocol::launcher::Environment;
use prof_protocol::{Analysis, Collect, OsBytes};
use rustix::fs::Access;

use crate::clock;

/// Options whose value may well be the name of a program, without their dashes.
const TAKES_A_NAME: &str = "A C D J M e f i o p q w x account bootstrap bootstrap-exec comment constraint epilog error \
                            genvlist envlist host hostfile hosts input job-name launcher launcher-exec machinefile \
                            nodelist output partition prolog qos reservation rmk task-epilog task-prolog";
const TAKES_A_PAIR: &str = "mca gmca omca pmixmca prtemca env genv";
const HOST_LISTS: [&str; 6] = ["-hosts", "--hosts", "-host", "--host", "-hostlist", "--hostlist"];
const ONLY_ASKS: [&str; 6] = ["--version", "-version", "-V", "--help", "-h", "--usage"];
const PLACEHOLDER: &str = "PROGRAM";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Its ranks on this node are its descendants.
    Mpi,
    /// Its tasks are children of a daemon.
    Step,
    Queue,
}

impl Kind {
    pub fn of(program: &OsBytes) -> Option<Kind> {
        // Distributions add suffixes, as in `mpirun.mpich`.
        match program.as_path().file_name()?.to_str()?.split('.').next()? {
            "mpirun" | "mpiexec" | "orterun" | "prterun" | "oshrun" => Some(Kind::Mpi),
            "srun" | "aprun" | "jsrun" => Some(Kind::Step),
            "sbatch" | "qsub" | "bsub" => Some(Kind::Queue),
            _ => None,
        }
    }
}

pub(super) struct Call {
    pub kind: Kind,
    launcher: String,
    arguments: Vec<OsBytes>,
    /// Which arguments name a program: one for each part between colons.
    programs: Vec<usize>,
}

impl Call {
    pub fn parse(words: &[OsBytes], is_program: impl Fn(&OsBytes) -> bool) -> Option<Call> {
        // A launcher that is a script comes after its interpreter.
        let (at, kind) = words.iter().take(2).enumerate().rev().find_map(|(at, word)| Some((at, Kind::of(word)?)))?;
        let launcher = words[at].as_path().file_name()?.to_string_lossy().into();
        let arguments = with_whole_host_list(&words[at + 1..], &is_program);
        let (mut programs, mut values_to_come, mut in_options) = (Vec::new(), 0, true);
        for (index, word) in arguments.iter().enumerate() {
            let text = word.to_string();
            let is_in = |list: &str| list.split(' ').any(|name| name == text.trim_start_matches('-'));
            if text == ":" {
                (values_to_come, in_options) = (0, true);
            } else if values_to_come > 0 {
                values_to_come -= 1;
            } else if in_options && text.starts_with('-') {
                values_to_come = if is_in(TAKES_A_PAIR) { 2 } else { is_in(TAKES_A_NAME).into() };
            } else if in_options && is_program(word) {
                programs.push(index);
                in_options = false;
            }
        }
        Some(Call { kind, launcher, arguments, programs })
    }

    pub fn unknown() -> Call {
        Call { kind: Kind::Mpi, launcher: "mpirun".into(), arguments: Vec::new(), programs: Vec::new() }
    }

    pub fn name(&self) -> &str {
        &self.launcher
    }

    pub fn only_asks(&self) -> bool {
        let mut options = self.arguments.iter().take(self.programs.first().copied().unwrap_or(usize::MAX));
        options.any(|word| ONLY_ASKS.iter().any(|option| word.0 == option.as_bytes()))
    }

    /// The command with prof before each program.
    pub fn corrected(&self, collect: &Collect) -> String {
        self.with(&prof_command(collect))
    }

    fn with(&self, prof: &str) -> String {
        match self.kind {
            Kind::Queue if self.launcher == "sbatch" => format!("srun {prof} {PLACEHOLDER}"),
            Kind::Queue => format!("mpirun {prof} {PLACEHOLDER}"),
            _ if self.programs.is_empty() => format!("{} [OPTIONS] {prof} {PLACEHOLDER}", self.launcher),
            _ => self.arguments.iter().enumerate().fold(self.launcher.clone(), |line, (index, word)| {
                let word = quoted(&word.to_string());
                if self.programs.contains(&index) { format!("{line} {prof} {word}") } else { format!("{line} {word}") }
            }),
        }
    }
}

/// MPICH's launcher cuts `a:2,b` apart in place, so `/proc` may show it as three arguments.
fn with_whole_host_list(words: &[OsBytes], is_program: impl Fn(&OsBytes) -> bool) -> Vec<OsBytes> {
    let mut words = words.to_vec();
    if let Some(list) = words.iter().position(|word| HOST_LISTS.contains(&&*word.to_string())) {
        let is_host = |word: &OsBytes| word.0.first().is_some_and(u8::is_ascii_alphanumeric) && !word.0.contains(&b'/');
        // The last word is the program, even if only the nodes have it.
        while list + 3 < words.len() && is_host(&words[list + 2]) && !is_program(&words[list + 2]) {
            let part = words.remove(list + 2).0;
            words[list + 1].0.push(if part.iter().all(u8::is_ascii_digit) { b':' } else { b',' });
            words[list + 1].0.extend(part);
        }
    }
    words
}

pub(super) fn is_program(word: &OsBytes, environment: &Environment, working_dir: &Path) -> bool {
    let path = OsStr::from_bytes(environment.get("PATH").unwrap_or_default());
    let mut files =
        env::split_paths(path).chain([".".into()]).map(|folder| working_dir.join(folder).join(word.as_path()));
    files.any(|file| file.is_file() && rustix::fs::access(&file, Access::EXEC_OK).is_ok())
}

/// With the options that say what is measured.
fn prof_command(Collect { sampling, duration_ns, .. }: &Collect) -> String {
    let analysis = (sampling.analysis != Analysis::Hotspots).then(|| format!(" -a {}", sampling.analysis.name()));
    let interval = sampling.interval_ns.map(|ns| format!(" --sampling-interval {}", ns as f64 / 1e6));
    let duration = duration_ns.map(|ns| format!(" --duration {}", clock::seconds(ns)));
    let events = sampling.events.iter().map(|event| format!(" --event {}", quoted(event)));
    format!("prof collect{} --", analysis.into_iter().chain(interval).chain(duration).chain(events).collect::<String>())
}

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=,.:/+@%".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corrected(line: &str) -> String {
        let words: Vec<OsBytes> = line.split(' ').map(Into::into).collect();
        let programs = ["./a", "./b", "test", "batch", "ssh", "env"];
        Call::parse(&words, |word| programs.contains(&&*word.to_string())).unwrap().with("prof --")
    }

    #[test]
    fn prof_goes_before_the_program_and_not_before_a_value() {
        assert_eq!(
            corrected("/bin/srun -p batch -J test -n 4 ./a test"),
            "srun -p batch -J test -n 4 prof -- ./a test"
        );
        assert_eq!(corrected("mpirun --mca agent ssh env ./a"), "mpirun --mca agent ssh prof -- env ./a");
        assert_eq!(corrected("sh /x/mpirun -n 1 ./a : ./b $x"), "mpirun -n 1 prof -- ./a : prof -- ./b '$x'");
        assert_eq!(corrected("srun -n 2 ./on-nodes-only"), "srun [OPTIONS] prof -- PROGRAM");
        assert_eq!(corrected("mpiexec -hosts a 2 b 4 c test x"), "mpiexec -hosts a:2,b:4,c prof -- test x");
    }
}
