//! Serial time and imbalance, from what each thread of a team did.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::activity::{Activities, Activity};
use super::roles::name_of;
use super::{Timed, heaviest_functions};
use crate::query::{seconds, share};

const MAX_REGIONS: usize = 5;

/// In a job, each figure is that of the process that has the highest.
#[derive(Debug, Serialize)]
pub struct OpenMp {
    pub threads: usize,
    /// The sum over the ranks.
    pub job_threads: usize,
    /// The main thread's CPU time outside parallel regions and MPI calls.
    pub serial_s: f64,
    /// Of itself and `parallel_s` together. The elapsed time would grow on a busy machine.
    pub serial_share: f64,
    pub serial_rank: Option<u32>,
    pub serial_functions: Vec<Timed>,
    /// What the regions of the process with that serial time took, each as long as its busiest thread.
    pub parallel_s: f64,
    /// What even shares of each region's work would save.
    pub imbalance_s: f64,
    /// The longest first.
    pub regions: Vec<Region>,
}

#[derive(Debug, Serialize)]
pub struct Region {
    pub name: String,
    /// Of all threads and processes.
    pub work_s: f64,
    /// These are of the process with the most imbalance.
    pub rank: Option<u32>,
    /// The threads of its team that gave no sample in the region.
    pub idle_threads: usize,
    pub busiest_thread_s: f64,
    pub mean_thread_s: f64,
    pub imbalance_s: f64,
}

#[derive(Default)]
struct Team<'a> {
    rank: Option<u32>,
    members: BTreeSet<u32>,
    serial: Vec<(&'a str, u64)>,
    /// Nanoseconds by region and thread id.
    work: BTreeMap<u32, BTreeMap<u32, u64>>,
}

impl Team<'_> {
    fn serial_ns(&self) -> u64 {
        self.serial.iter().map(|&(_, ns)| ns).sum()
    }

    /// Each region with the work of its busiest thread, of the mean thread and of all.
    fn regions(&self) -> impl Iterator<Item = (u32, [u64; 3])> {
        self.work.iter().map(|(&region, threads)| {
            let (most, all) = (threads.values().copied().max().unwrap_or(0), threads.values().sum::<u64>());
            (region, [most, all / self.members.len() as u64, all])
        })
    }
}

impl OpenMp {
    pub(super) fn new(activities: &Activities) -> Option<OpenMp> {
        let teams = teams(activities);
        let most_serial = teams.iter().max_by_key(|team| team.serial_ns())?;
        let serial_ns = most_serial.serial_ns();
        let parallel_ns: u64 = most_serial.regions().map(|(_, [most, ..])| most).sum();
        let imbalance = |team: &Team| team.regions().map(|(_, [most, mean, _])| most - mean).sum();
        let mut threads_by_rank = BTreeMap::new();
        for team in &teams {
            let most = threads_by_rank.entry(team.rank).or_insert(0);
            *most = team.members.len().max(*most);
        }
        Some(OpenMp {
            job_threads: threads_by_rank.values().sum(),
            threads: teams.iter().map(|team| team.members.len()).max()?,
            serial_s: seconds(serial_ns),
            serial_share: share(serial_ns, serial_ns + parallel_ns),
            serial_rank: most_serial.rank,
            serial_functions: heaviest_functions(most_serial.serial.iter().copied()),
            parallel_s: seconds(parallel_ns),
            imbalance_s: seconds(teams.iter().map(imbalance).max()?),
            regions: regions(activities, &teams),
        })
    }
}

/// The processes that ran a parallel region.
fn teams<'a>(activities: &Activities<'a>) -> Vec<Team<'a>> {
    let columns = activities.profile.columns();
    let mut teams: BTreeMap<_, Team> = BTreeMap::new();
    for &(id, activity, ns) in &activities.times {
        let thread = &columns.threads[id as usize];
        let team = teams.entry((thread.stream, thread.pid)).or_default();
        team.rank = team.rank.or(activities.rank_of(id));
        match activity {
            Activity::Alone { function } if thread.tid == thread.pid => {
                team.serial.push((name_of(&columns, function), ns))
            }
            Activity::Parallel { region } => *team.work.entry(region).or_default().entry(thread.tid).or_default() += ns,
            _ => {}
        }
        if matches!(activity, Activity::Parallel { .. } | Activity::OpenMpRuntime) {
            team.members.insert(thread.tid);
        }
    }
    teams.into_values().filter(|team| !team.work.is_empty()).collect()
}

fn regions(activities: &Activities, teams: &[Team]) -> Vec<Region> {
    let mut by_body: BTreeMap<u32, Vec<(&Team, [u64; 3])>> = BTreeMap::new();
    for team in teams {
        team.regions().for_each(|(body, times)| by_body.entry(body).or_default().push((team, times)));
    }
    let region = |(body, teams): (u32, Vec<(&Team, [u64; 3])>)| {
        let &(team, [most, mean, _]) = teams.iter().max_by_key(|(_, [most, mean, _])| most - mean)?;
        Some(Region {
            name: activities.describe(body),
            work_s: seconds(teams.iter().map(|(_, [.., all])| all).sum()),
            rank: team.rank,
            idle_threads: team.members.len() - team.work[&body].len(),
            busiest_thread_s: seconds(most),
            mean_thread_s: seconds(mean),
            imbalance_s: seconds(most - mean),
        })
    };
    let mut regions: Vec<Region> = by_body.into_iter().filter_map(region).collect();
    regions.sort_by(|a, b| b.busiest_thread_s.total_cmp(&a.busiest_thread_s));
    regions.truncate(MAX_REGIONS);
    regions
}
