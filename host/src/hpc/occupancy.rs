//! When each CPU was busy, as the samples tell it.

use std::collections::BTreeMap;
use std::hash::Hash;

use prof_protocol::Processor;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::active_ns;
use super::activity::{Activities, Activity};
use crate::numbering::Numbering;
use crate::profile::Stream;
use crate::query::{Selection, seconds, share};

/// From and to, in nanoseconds.
type Span = (u64, u64);

/// A bar of the histogram.
#[derive(Debug, Serialize)]
pub struct Level {
    pub threads: usize,
    pub seconds: f64,
}

/// Cores are averages over the elapsed time.
#[derive(Debug, Serialize)]
pub struct Utilization {
    pub effective_physical_cores: f64,
    pub physical_cores: u64,
    pub effective_logical_cores: f64,
    pub logical_cores: u64,
    /// Those that affinity let the workload use.
    pub usable_logical_cores: u64,
    /// What the OpenMP and MPI runtimes kept busy besides.
    pub spinning_logical_cores: f64,
    pub work_s: f64,
    pub openmp_runtime_s: f64,
    pub mpi_s: f64,
    /// CPU time that is none of the three, since it has no stack.
    pub unsampled_s: f64,
}

impl Utilization {
    pub(super) fn new(activities: &Activities) -> Self {
        let run = activities.profile.run();
        let mut names = Numbering::default();
        let host_of: Vec<u32> = run.streams.iter().map(|stream| names.number(stream.host())).collect();
        // Physical, logical and usable CPUs, and the layout.
        let mut hosts: BTreeMap<u32, ([u64; 3], Option<&Processor>)> = BTreeMap::new();
        for (stream, &host) in run.streams.iter().zip(&host_of) {
            let Some(start) = &stream.start else { continue };
            let (counts, layout) = hosts.entry(host).or_default();
            let logical = u64::from(start.target.logical_cpus);
            *counts =
                [start.target.physical_cores.into(), logical, logical.min(counts[2] + u64::from(start.usable_cpus))];
            *layout = layout.or(processor(stream));
        }
        let core =
            |host, cpu: u32| hosts.get(&host).and_then(|it| it.1?.cores.get(cpu as usize).copied()).unwrap_or(cpu);
        let is_work = |stack: u32| activities.by_stack[stack as usize].is_work();
        let mut cores: FxHashMap<_, Vec<Span>> = FxHashMap::default();
        for ((host, cpu), spans) in busy_spans(&activities.selection, |stream| host_of[stream as usize], is_work) {
            cores.entry((host, core(host, cpu))).or_default().extend(spans);
        }
        let core_ns =
            cores.values().flat_map(|spans| time_by_count(spans).into_iter().skip(1)).fold(0, u64::saturating_add);

        let work_ns = activities.total_ns(Activity::is_work);
        let openmp_ns = activities.total_ns(|it| it == Activity::OpenMpRuntime);
        let mpi_ns = activities.total_ns(|it| matches!(it, Activity::Mpi { .. }));
        let count = |index: usize| hosts.values().map(|(counts, _)| counts[index]).sum();
        Utilization {
            effective_physical_cores: share(core_ns, active_ns(run)),
            physical_cores: count(0),
            effective_logical_cores: share(work_ns, active_ns(run)),
            logical_cores: count(1),
            usable_logical_cores: count(2),
            spinning_logical_cores: share(openmp_ns + mpi_ns, active_ns(run)),
            work_s: seconds(work_ns),
            openmp_runtime_s: seconds(openmp_ns),
            mpi_s: seconds(mpi_ns),
            unsampled_s: seconds(run.sum(Stream::unsampled_ns).unwrap_or(0)),
        }
    }

    pub fn sampled_s(&self) -> f64 {
        self.work_s + self.openmp_runtime_s + self.mpi_s
    }
}

pub(super) fn processor(stream: &Stream) -> Option<&Processor> {
    stream.totals.as_ref()?.readings.processor.as_ref()
}

/// The spans of each CPU in each group of streams. They do not overlap, and add up to the samples' time.
pub(super) fn busy_spans<G: Hash + Eq>(
    selection: &Selection,
    group_of_stream: impl Fn(u32) -> G,
    counts_stack: impl Fn(u32) -> bool,
) -> FxHashMap<(G, u32), Vec<Span>> {
    let columns = selection.profile().columns();
    let mut cpus: FxHashMap<_, Vec<Span>> = FxHashMap::default();
    selection.for_each_sample(|sample, cost| {
        if counts_stack(columns.sample_stack[sample]) {
            let thread = &columns.threads[columns.thread_of(sample) as usize];
            let start_ns = selection.span_of(&columns, sample).start;
            let spans = cpus.entry((group_of_stream(thread.stream), columns.sample_cpu[sample])).or_default();
            spans.push((start_ns, start_ns.saturating_add(cost.amount)));
        }
    });
    for spans in cpus.values_mut() {
        spans.sort_unstable();
        // Threads that share a CPU take turns within an interval, so their spans are put end to end.
        spans.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.saturating_add(next.1 - next.0);
            }
            touches
        });
    }
    cpus
}

/// At index `n` from 1, the time that `n` spans cover. Index 0 holds 0.
pub(super) fn time_by_count(spans: &[Span]) -> Vec<u64> {
    let mut edges: Vec<(u64, bool)> = spans.iter().flat_map(|&(from, to)| [(from, false), (to, true)]).collect();
    edges.sort_unstable();
    let (mut times, mut count, mut since_ns) = (vec![0], 0, 0);
    for (time_ns, is_end) in edges {
        if count > 0 && time_ns > since_ns {
            times.resize(times.len().max(count + 1), 0);
            times[count] += time_ns - since_ns;
        }
        (count, since_ns) = (if is_end { count - 1 } else { count + 1 }, time_ns);
    }
    times
}
