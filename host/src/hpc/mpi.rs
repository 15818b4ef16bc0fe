//! How each rank's CPU time divides into work and MPI calls.

use std::collections::BTreeMap;

use serde::Serialize;

use super::activity::{Activities, Activity};
use super::roles::name_of;
use super::{Timed, heaviest_functions};
use crate::query::{seconds, share};

#[derive(Debug, Serialize)]
pub struct Mpi {
    /// CPU time in MPI calls, over all ranks.
    pub mpi_s: f64,
    /// Of the ranks' CPU time.
    pub mpi_share: f64,
    pub top_calls: Vec<Timed>,
    pub busiest_rank: u32,
    pub most_work_s: f64,
    pub mean_work_s: f64,
    /// The part of the busiest rank's work that is above the mean.
    pub imbalance: f64,
    pub ranks: Vec<RankTimes>,
}

#[derive(Debug, Serialize)]
pub struct RankTimes {
    pub rank: u32,
    pub host: Option<String>,
    pub work_s: f64,
    pub mpi_s: f64,
    pub openmp_runtime_s: f64,
}

#[derive(Default)]
struct Sums<'a> {
    host: Option<&'a str>,
    work_ns: u64,
    mpi_ns: u64,
    openmp_ns: u64,
}

impl Mpi {
    pub(super) fn new(activities: &Activities) -> Result<Mpi, &'static str> {
        let (columns, run) = (activities.profile.columns(), activities.profile.run());
        // A rank that gave no sample did no work, and counts in the mean.
        let silent =
            run.streams.iter().filter_map(|it| Some((it.rank()?, Sums { host: it.host(), ..Sums::default() })));
        let (mut ranks, mut calls) = (silent.collect::<BTreeMap<u32, Sums>>(), Vec::new());
        for &(thread, activity, ns) in &activities.times {
            let Some(rank) = activities.rank_of(thread) else { continue };
            let sums = ranks.entry(rank).or_default();
            sums.host = run.streams[columns.threads[thread as usize].stream as usize].host();
            match activity {
                Activity::Mpi { call } => {
                    sums.mpi_ns += ns;
                    let name = name_of(&columns, call);
                    calls.push((name.strip_prefix('P').filter(|rest| rest.starts_with("MPI_")).unwrap_or(name), ns));
                }
                Activity::OpenMpRuntime => sums.openmp_ns += ns,
                Activity::Alone { .. } | Activity::Parallel { .. } => sums.work_ns += ns,
            }
        }
        let no_job = "the run has no ranks; collect under mpirun or srun";
        let (&busiest_rank, busiest) = ranks.iter().max_by_key(|(_, sums)| sums.work_ns).ok_or(no_job)?;
        let total = |part: fn(&Sums) -> u64| ranks.values().map(part).sum::<u64>();
        let (mpi_ns, mean_ns) = (total(|it| it.mpi_ns), total(|it| it.work_ns) / ranks.len() as u64);
        let times = |(&rank, sums): (&u32, &Sums)| RankTimes {
            rank,
            host: sums.host.map(str::to_owned),
            work_s: seconds(sums.work_ns),
            mpi_s: seconds(sums.mpi_ns),
            openmp_runtime_s: seconds(sums.openmp_ns),
        };
        Ok(Mpi {
            mpi_s: seconds(mpi_ns),
            mpi_share: share(mpi_ns, total(|it| it.work_ns + it.mpi_ns + it.openmp_ns)),
            top_calls: heaviest_functions(calls),
            busiest_rank,
            most_work_s: seconds(busiest.work_ns),
            mean_work_s: seconds(mean_ns),
            imbalance: share(busiest.work_ns - mean_ns, busiest.work_ns),
            ranks: ranks.iter().map(times).collect(),
        })
    }
}
