//! What `-a hpc-performance` found worth mending.

use prof_protocol::Finding;

use super::vectors::Vectorization;
use super::{Mpi, OpenMp, Performance, Utilization};
use crate::profile::Run;
use crate::query::{name, seconds};
use crate::ui::count;

/// A smaller loss is not worth a finding.
const NOTABLE_SHARE: f64 = 0.1;
/// Nor is one of fewer intervals, which sampling alone can cause.
const NOTABLE_INTERVALS: u64 = 30;
/// Runtimes take less than this of a healthy run.
const RUNTIME_SHARE: f64 = 0.25;
const NAME_WIDTH: usize = 60;

pub(super) fn of(performance: &Performance, run: &Run) -> impl Iterator<Item = Finding> + use<> {
    let interval_s = seconds(run.longest_interval_ns());
    let least_s = NOTABLE_INTERVALS as f64 * interval_s;
    let (mpi, openmp) = (performance.mpi.value(), performance.openmp.value());
    let cores = &performance.utilization;
    let crowding = openmp.and_then(|openmp| oversubscription(openmp, cores));
    let serial = openmp.and_then(|openmp| serial_time(openmp, least_s));
    let uneven = openmp.and_then(|openmp| thread_imbalance(openmp, least_s, interval_s));
    // Time in a runtime is a symptom, and is named only where no cause is.
    let spinning =
        openmp_spinning(cores, least_s).filter(|_| crowding.is_none() && serial.is_none() && uneven.is_none());
    let ranks = mpi.and_then(|mpi| rank_imbalance(mpi, least_s).or_else(|| mpi_time(mpi, least_s)));
    let scalar = performance.vectorization.value().and_then(|it| scalar_loops(it, cores, least_s));
    [crowding, ranks, serial, uneven, spinning, scalar].into_iter().flatten()
}

fn oversubscription(openmp: &OpenMp, cores: &Utilization) -> Option<Finding> {
    let (threads, usable, all) = (openmp.job_threads as u64, cores.usable_logical_cores, cores.logical_cores);
    let (which, remedy) = match usable < all {
        true => (
            format!("the {usable} of {all} logical CPUs that affinity allows"),
            "Widen the binding (mpirun --map-by slot:PE=N, srun --cpus-per-task N), or lower OMP_NUM_THREADS.",
        ),
        false => (count(all, "logical CPU"), "Lower OMP_NUM_THREADS, or the number of ranks."),
    };
    let message = format!(
        "{threads} OpenMP threads take turns on {which}, and spin for {:.3} s beside {:.3} s of work. {remedy}",
        cores.openmp_runtime_s, cores.work_s,
    );
    (openmp.threads > 1 && (1..threads).contains(&usable)).then(|| Finding::new("oversubscription", message))
}

fn openmp_spinning(cores: &Utilization, least_s: f64) -> Option<Finding> {
    let message = format!(
        "Threads spin in the OpenMP runtime for {:.3} s, beside {:.3} s of work. They wait at barriers or locks, or \
         the regions are too short; `prof report callstacks` shows where.",
        cores.openmp_runtime_s, cores.work_s,
    );
    (cores.openmp_runtime_s >= least_s.max(RUNTIME_SHARE * cores.sampled_s()))
        .then(|| Finding::new("openmp-spinning", message))
}

fn mpi_time(mpi: &Mpi, least_s: f64) -> Option<Finding> {
    let call = mpi.top_calls.first()?;
    let message = format!(
        "MPI calls take {:.0}% of the ranks' time, {} the most with {:.3} s, though the ranks have like sums of work. \
         They communicate much, or wait for each other in turns; the timeline of `prof view` shows which.",
        100.0 * mpi.mpi_share,
        name::shorten(&call.function, NAME_WIDTH),
        call.seconds,
    );
    let is_start_or_end = ["MPI_Init", "MPI_Finalize"].iter().any(|it| call.function.starts_with(it));
    (mpi.mpi_share >= RUNTIME_SHARE && mpi.mpi_s >= least_s * mpi.ranks.len() as f64 && !is_start_or_end)
        .then(|| Finding::new("mpi-time", message))
}

fn on_rank(rank: Option<u32>) -> String {
    rank.map_or_default(|rank| format!(" on rank {rank}"))
}

fn rank_imbalance(mpi: &Mpi, least_s: f64) -> Option<Finding> {
    let excess = mpi.most_excess.as_ref()?;
    let message = format!(
        "The ranks are imbalanced: rank {} works for {:.3} s of CPU time, and the mean rank for {:.3} s, so the others \
         wait for it. Its largest excess, {:.3} s, is in {}. Even shares would take {:.0}% off its work.",
        mpi.busiest_rank,
        mpi.most_work_s,
        mpi.mean_work_s,
        excess.seconds,
        name::shorten(&excess.function, NAME_WIDTH),
        100.0 * mpi.imbalance,
    );
    (mpi.imbalance >= NOTABLE_SHARE && mpi.most_work_s - mpi.mean_work_s >= least_s)
        .then(|| Finding::new("mpi-imbalance", message))
}

/// The share is that of CPU time, which a busy machine does not change.
fn serial_time(openmp: &OpenMp, least_s: f64) -> Option<Finding> {
    let OpenMp { serial_s, parallel_s, threads, .. } = *openmp;
    let longest = openmp.serial_functions.first()?;
    let message = format!(
        "{serial_s:.3} s{} is serial, outside any OpenMP region, {:.3} s of it in {}; the regions take {parallel_s:.3} s. \
         More threads cannot shorten it, so make it parallel.",
        on_rank(openmp.serial_rank),
        longest.seconds,
        name::shorten(&longest.function, NAME_WIDTH),
    );
    (threads > 1 && serial_s >= least_s && openmp.serial_share >= NOTABLE_SHARE)
        .then(|| Finding::new("serial-time", message))
}

fn thread_imbalance(openmp: &OpenMp, least_s: f64, interval_s: f64) -> Option<Finding> {
    let region = openmp.regions.iter().max_by(|a, b| a.imbalance_s.total_cmp(&b.imbalance_s))?;
    // Where a region is short and entered often, each thread's count of samples varies by its square root.
    let noise_s = 4.0 * (region.mean_thread_s * interval_s).sqrt();
    let remedy = match region.idle_threads {
        0 => {
            "If the loop is dynamic already, other work took CPU time from some threads. Otherwise share the work out \
              evenly, or try schedule(dynamic)"
                .to_owned()
        }
        idle => format!("{idle} of them did no work there; look for single, master, num_threads or too few iterations"),
    };
    let message = format!(
        "The threads of {}{} are imbalanced: the busiest works for {:.3} s, and the mean thread for {:.3} s. {remedy}, \
         to save up to {:.3} s.",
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
    let own = vectors.functions.iter().filter(|it| !it.is_in_system_library);
    let scalar = own.filter(|it| it.mix.scalar >= 0.5 && it.mix.scalar * it.seconds >= least_s);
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
