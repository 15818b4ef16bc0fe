//! What `-a hpc-performance` found worth mending.

use prof_protocol::Finding;

use super::vectors::Vectorization;
use super::{Mpi, OpenMp, Performance, Utilization};
use crate::profile::{Run, Stream};
use crate::query::{name, seconds};

/// A smaller loss is not worth a finding.
const NOTABLE_SHARE: f64 = 0.1;
/// Nor is one of fewer intervals, which sampling alone can cause.
const NOTABLE_INTERVALS: u64 = 30;
const NAME_WIDTH: usize = 60;

pub(super) fn of(performance: &Performance, run: &Run) -> impl Iterator<Item = Finding> + use<> {
    let interval_s = seconds(run.streams.iter().map(Stream::interval_ns).max().unwrap_or(0));
    let least_s = NOTABLE_INTERVALS as f64 * interval_s;
    let (mpi, openmp) = (performance.mpi.value(), performance.openmp.value());
    let findings = [
        mpi.and_then(|mpi| rank_imbalance(mpi, least_s)),
        openmp.and_then(|openmp| serial_time(openmp, least_s)),
        openmp.and_then(|openmp| thread_imbalance(openmp, least_s, interval_s)),
        performance.vectorization.value().and_then(|it| scalar_loops(it, &performance.utilization, least_s)),
    ];
    findings.into_iter().flatten()
}

fn on_rank(rank: Option<u32>) -> String {
    rank.map_or(String::new(), |rank| format!(" on rank {rank}"))
}

fn rank_imbalance(mpi: &Mpi, least_s: f64) -> Option<Finding> {
    let message = format!(
        "The ranks are imbalanced: rank {} works for {:.3} s of CPU time, and the mean rank for {:.3} s, so the others \
         wait for it. Even shares would take {:.0}% off its work.",
        mpi.busiest_rank,
        mpi.most_work_s,
        mpi.mean_work_s,
        100.0 * mpi.imbalance,
    );
    (mpi.imbalance >= NOTABLE_SHARE && mpi.most_work_s - mpi.mean_work_s >= least_s)
        .then(|| Finding::new("mpi-imbalance", message))
}

/// The share is that of CPU time, which a busy machine does not change.
fn serial_time(openmp: &OpenMp, least_s: f64) -> Option<Finding> {
    let OpenMp { serial_s, parallel_s, threads, .. } = *openmp;
    let message = format!(
        "{serial_s:.3} s{} is serial, outside any OpenMP region, most of it in {}; the regions take {parallel_s:.3} s. \
         More threads cannot shorten it, so make it parallel.",
        on_rank(openmp.serial_rank),
        name::shorten(&openmp.serial_functions.first()?.function, NAME_WIDTH),
    );
    (threads > 1 && serial_s >= least_s.max(NOTABLE_SHARE * (serial_s + parallel_s)))
        .then(|| Finding::new("serial-time", message))
}

fn thread_imbalance(openmp: &OpenMp, least_s: f64, interval_s: f64) -> Option<Finding> {
    let region = openmp.regions.iter().max_by(|a, b| a.imbalance_s.total_cmp(&b.imbalance_s))?;
    // Where a region is short and entered often, each thread's count of samples varies by its square root.
    let noise_s = 4.0 * (region.mean_thread_s * interval_s).sqrt();
    let message = format!(
        "The threads of {}{} are imbalanced: the busiest works for {:.3} s, and the mean thread for {:.3} s. Share the \
         work out evenly, or try schedule(dynamic), to save up to {:.3} s.",
        name::shorten(&region.name, NAME_WIDTH),
        on_rank(region.rank),
        region.busiest_thread_s,
        region.mean_thread_s,
        region.imbalance_s,
    );
    (region.imbalance_s >= least_s.max(noise_s).max(NOTABLE_SHARE * region.busiest_thread_s))
        .then(|| Finding::new("openmp-imbalance", message))
}

fn scalar_loops(vectors: &Vectorization, utilization: &Utilization, least_s: f64) -> Option<Finding> {
    let least_s = least_s.max(NOTABLE_SHARE / 2.0 * utilization.work_s);
    let scalar = vectors.functions.iter().filter(|it| it.mix.scalar >= 0.5 && it.mix.scalar * it.seconds >= least_s);
    let named = scalar.take(3).map(|it| {
        let function = name::shorten(&it.function, NAME_WIDTH);
        format!("{function} ({:.3} s, {:.0}% scalar)", it.seconds, 100.0 * it.mix.scalar)
    });
    let message = format!(
        "Hot floating-point code is scalar, and not vectorized: {}. The compiler says why with -O3 \
         -fopt-info-vec-missed (GCC) or -Rpass-analysis=loop-vectorize (Clang).",
        named.reduce(|all, next| all + ", " + &next)?,
    );
    Some(Finding::new("scalar-loops", message))
}
