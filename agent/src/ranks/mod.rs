//! Parallel jobs that the workload launches: which processes are their ranks, and whether some run out of sight.

mod call;

use std::collections::BTreeSet;
use std::path::Path;
use std::process;

use prof_protocol::launcher::{Environment, Launcher};
use prof_protocol::{Collect, Finding, OsBytes};

use crate::procfs;
use call::{Call, Kind};

/// What launchers run on each node. As an argument, of `ssh` or `srun`, one is on its way to another node.
const DAEMONS: [&str; 5] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy"];

#[derive(Default)]
pub struct Ranks {
    inherited: Option<Environment>,
    latest: Option<Job>,
    /// The first job that had work elsewhere.
    escaped: Option<Job>,
    /// A launcher whose arguments are yet to be read. It may be gone first.
    unread: Option<Call>,
}

#[derive(Default)]
struct Job {
    call: Option<Call>,
    size: Option<u32>,
    local_ranks: BTreeSet<u32>,
    uses_other_nodes: bool,
}

impl Ranks {
    pub fn exec(&mut self, name: &OsBytes) {
        if let Some(call) = Call::parse(std::slice::from_ref(name), |_| false) {
            self.unread = Some(call).filter(|call| call.kind != Kind::Mpi);
        }
    }

    /// For each new program. Returns its rank, if it has one.
    pub fn started(&mut self, pid: u32, name: &OsBytes, environment: &Environment, working_dir: &Path) -> Option<u32> {
        let inherited = self.inherited.get_or_insert_with(|| Environment(procfs::strings(process::id(), "environ")));
        let launcher = Launcher::between(inherited, environment);
        if let Some((launcher, rank)) = launcher.and_then(|launcher| Some((launcher, launcher.rank(environment)?))) {
            let job = self.latest.get_or_insert_default();
            job.size = rank.job_size;
            job.local_ranks.insert(rank.index);
            job.uses_other_nodes |=
                launcher.ranks_on_node(environment).zip(job.size).is_some_and(|(here, all)| here < all);
            return Some(rank.index);
        }
        // Most workloads never run a launcher, and are spared the reading.
        if self.latest.is_some() || Kind::of(name).is_some() {
            self.consider(&procfs::strings(pid, "cmdline"), environment, working_dir);
        }
        None
    }

    pub fn finding(mut self, collect: &Collect) -> Option<Finding> {
        self.begin(None);
        let job = self.escaped.or(self.unread.map(|call| Job { call: Some(call), ..Job::default() }))?;
        let call = job.call.unwrap_or_else(Call::unknown);
        let what = match (call.kind, job.local_ranks.len(), job.size) {
            (Kind::Queue, ..) => "only queues a job, so this result has none of its work".to_owned(),
            (Kind::Mpi, seen @ 1.., Some(size)) => {
                format!("started ranks on other nodes, so this result has only {seen} of {size}")
            }
            (Kind::Mpi, 1.., None) => "started ranks on other nodes, which this result lacks".to_owned(),
            _ => "has daemons start the program, where prof cannot follow, so this result has none of its work"
                .to_owned(),
        };
        let place = if call.kind == Kind::Queue { "in the job's script" } else { "under the launcher" };
        let message = format!(
            "{} {what}. Put prof {place}:\n  {}\nAll ranks then write into one result.",
            call.name(),
            call.corrected(collect)
        );
        Some(Finding::new("work-elsewhere", message))
    }

    fn consider(&mut self, words: &[OsBytes], environment: &Environment, working_dir: &Path) {
        let names_daemon = |word: &OsBytes| {
            let text = word.to_string();
            text.split(|c: char| !(c.is_alphanumeric() || c == '_')).any(|part| DAEMONS.contains(&part))
        };
        let is_program = |word: &OsBytes| call::is_program(word, environment, working_dir);
        let call = Call::parse(words, is_program);
        if call.is_some() {
            self.unread = None;
        }
        match (&mut self.latest, call) {
            (Some(job), _)
                if words.first().is_some_and(|first| !names_daemon(first)) && words.iter().any(names_daemon) =>
            {
                job.uses_other_nodes = true;
            }
            (_, Some(call)) if !call.only_asks() => self.begin(Some(call)),
            _ => {}
        }
    }

    fn begin(&mut self, call: Option<Call>) {
        let next =
            call.map(|call| Job { uses_other_nodes: call.kind != Kind::Mpi, call: Some(call), ..Job::default() });
        let lacks_ranks = |job: &Job| job.size.is_none_or(|size| job.local_ranks.len() < size as usize);
        let ended = std::mem::replace(&mut self.latest, next).filter(|job| job.uses_other_nodes && lacks_ranks(job));
        self.escaped = self.escaped.take().or(ended);
    }
}
