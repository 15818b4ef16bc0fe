//! How each rank's CPU time divides into work and MPI calls.

use std::collections::BTreeMap;

use serde::Serialize;

use super::activity::{Activities, Activity};
use super::roles::name_of;
use super::{Timed, heaviest, heaviest_functions};
use crate::query::{seconds, share};

#[derive(Debug, Serialize)]
pub struct Mpi {
    /// CPU time in MPI calls, over all ranks.
    pub mpi_s: f64,
    /// Of the ranks' sampled time.
    pub mpi_share: f64,
    pub top_calls: Vec<Timed>,
    pub busiest_rank: u32,
    pub most_work_s: f64,
    pub mean_work_s: f64,
    /// The part of the busiest rank's work that is above the mean.
    pub imbalance: f64,
    /// The function or region in which the busiest rank is furthest above the mean, and by how much.
    pub most_excess: Option<Timed>,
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
                    calls.push((standard_name(name_of(&columns, call)), ns));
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
            most_excess: most_excess(activities, busiest_rank, ranks.len() as u64),
            ranks: ranks.iter().map(times).collect(),
        })
    }
}

fn most_excess(activities: &Activities, busiest_rank: u32, ranks: u64) -> Option<Timed> {
    let mut work: BTreeMap<u32, (u64, u64)> = BTreeMap::new();
    for &(thread, activity, ns) in &activities.times {
        let Some((function, rank)) = activity.work().zip(activities.rank_of(thread)) else { continue };
        let (own_ns, all_ns) = work.entry(function).or_default();
        *own_ns += if rank == busiest_rank { ns } else { 0 };
        *all_ns += ns;
    }
    let excess = work.into_iter().map(|(function, (own_ns, all_ns))| (function, own_ns.saturating_sub(all_ns / ranks)));
    let (function, ns) = heaviest(excess, 1).pop()?;
    Some(Timed { function: activities.describe(function), seconds: seconds(ns) })
}

/// A call as the standard spells it, whichever binding or alias gave its symbol.
fn standard_name(symbol: &str) -> String {
    let lower = symbol.to_ascii_lowercase();
    let plain = lower.trim_end_matches('_');
    let unbound = ["_f08ts", "_f08", "_f"].iter().find_map(|binding| plain.strip_suffix(binding));
    let call = ["mpi_", "pmpi_"].iter().find_map(|start| unbound.unwrap_or(plain).strip_prefix(start));
    match call.or_else(|| unbound?.strip_prefix("ompi_")).and_then(|call| call.split_at_checked(1)) {
        Some((first, rest)) => format!("MPI_{}{rest}", first.to_ascii_uppercase()),
        None => symbol.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::standard_name;

    #[test]
    fn every_binding_of_a_call_has_one_name() {
        for symbol in ["PMPI_Comm_dup", "pmpi_comm_dup__", "MPI_COMM_DUP", "mpi_comm_dup_f08_", "ompi_comm_dup_f"] {
            assert_eq!(standard_name(symbol), "MPI_Comm_dup");
        }
        assert_eq!(standard_name("ompi_sync_wait_mt"), "ompi_sync_wait_mt");
    }
}
