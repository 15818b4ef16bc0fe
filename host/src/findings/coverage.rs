//! How well the samples cover what the workload did.

use prof_protocol::{Analysis, Finding, Sampler, Scope};

use crate::profile::{Run, Stream};
use crate::query::{seconds, share};
use crate::ui::count;

/// With fewer samples, a share can be wrong by more than 10 points.
const ENOUGH_SAMPLES: u64 = 100;
/// CPU time of fewer intervals than this may go unsampled by chance alone.
const CHANCE_INTERVALS: u64 = 20;
const SHORTEST_INTERVAL_NS: u64 = 10_000;
/// A run that is shorter waits mostly for its own start.
const LONG_ENOUGH_TO_WAIT_NS: u64 = 400_000_000;
/// The kernel tells system time from user time by timer ticks, and a thread that meets none has only user time.
const LONGEST_TICK_NS: u64 = 10_000_000;
const SEE_THE_KERNEL: &str =
    "To see it, collect as root, or with kernel.perf_event_paranoid at 1 or less on the target.";

/// The option for the longest round interval that is at most `ns`, if that is shorter than the run's.
fn shorter_interval(run: &Run, ns: u64) -> Option<String> {
    let ns = ns.max(SHORTEST_INTERVAL_NS);
    let decade = 10_u64.pow(ns.ilog10());
    let round = decade * [5, 2, 1].into_iter().find(|&step| step <= ns / decade)?;
    (round < run.longest_interval_ns()).then(|| format!("--sampling-interval {}", round as f64 / 1e6))
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * share(part, whole).min(1.0))
}

/// System time that could not be sampled.
fn hidden_system_ns(stream: &Stream) -> Option<u64> {
    stream.start.as_ref().filter(|start| !start.kernel_sampled)?;
    stream.totals.as_ref()?.system_time_ns
}

pub(super) fn short_run(run: &Run) -> Option<Finding> {
    let (samples, cpu_ns) = (run.samples(), run.cpu_time_ns()?);
    // Much CPU time and few samples has another cause, and another finding.
    if samples >= ENOUGH_SAMPLES || cpu_ns / run.longest_interval_ns() >= 2 * ENOUGH_SAMPLES {
        return None;
    }
    // Its waits fill the profile.
    let is_threading = run.start().is_some_and(|start| start.analysis == Analysis::Threading);
    let (elapsed_ns, paused_ns) = (run.elapsed_ns().unwrap_or(0), run.paused_ns().unwrap_or(0));
    if is_threading && elapsed_ns.saturating_sub(paused_ns) >= LONG_ENOUGH_TO_WAIT_NS {
        return None;
    }
    let effect = match samples {
        0 => "gave no sample".to_owned(),
        _ => format!("gave only {}, too few for the percentages to mean much", count(samples, "sample")),
    };
    if paused_ns > elapsed_ns / 2 {
        let message = format!(
            "Sampling was paused for {:.3} s of {:.3} s, and the rest {effect}. Resume sooner, with \
             `prof command resume` or --resume-after, or leave out --start-paused.",
            seconds(paused_ns),
            seconds(elapsed_ns)
        );
        return Some(Finding::new("mostly-paused", message));
    }
    let faster = shorter_interval(run, cpu_ns / (4 * ENOUGH_SAMPLES))
        .filter(|_| cpu_ns >= ENOUGH_SAMPLES * SHORTEST_INTERVAL_NS * 5);
    let message = format!(
        "The run was short: {:.3} s of CPU time {effect}. Give the workload more to do{}.",
        seconds(cpu_ns),
        faster.map_or_default(|option| format!(", or use {option}"))
    );
    Some(Finding::new("short-run", message))
}

pub(super) fn mostly_waited(run: &Run) -> Option<Finding> {
    let start = run.start()?;
    let active_ns = run.total(|totals| totals.elapsed_ns.saturating_sub(totals.paused_ns))?;
    let cpu_ns = run.cpu_time_ns()?;
    let expected = start.analysis == Analysis::Threading || start.scope == Scope::System;
    if expected || active_ns / (run.streams.len() as u64) < LONG_ENOUGH_TO_WAIT_NS || share(cpu_ns, active_ns) >= 0.25 {
        return None;
    }
    let message = format!(
        "The workload mostly waited: it was on a CPU for {:.3} s of {:.3} s ({}), and this profile shows only that \
         part. To see where it waits for locks, I/O, sleep or a busy CPU, collect with -a threading.",
        seconds(cpu_ns),
        seconds(active_ns),
        percent(cpu_ns, active_ns)
    );
    Some(Finding::new("mostly-waited", message))
}

pub(super) fn lost_samples(run: &Run) -> Option<Finding> {
    let (lost, throttles) = (run.total(|totals| totals.lost_samples)?, run.total(|totals| totals.throttles)?);
    let all = lost.saturating_add(run.samples());
    let mut causes = Vec::new();
    if share(lost, all) >= 0.001 {
        causes.push(format!(
            "{lost} of {all} samples ({:.1}%) were lost, because they came faster than the agent could take or send them.",
            100.0 * share(lost, all)
        ));
    }
    if throttles > 0 {
        causes.push(format!(
            "The kernel throttled sampling {}, because it exceeded kernel.perf_event_max_sample_rate.",
            count(throttles, "time")
        ));
    }
    let message = format!(
        "{} Their time counts as [unsampled]. Use a longer interval, such as --sampling-interval {}.",
        causes.join(" "),
        run.longest_interval_ns() as f64 * 4.0 / 1e6
    );
    (!causes.is_empty()).then(|| Finding::new("lost-samples", message))
}

pub(super) fn unsampled_time(run: &Run) -> Option<Finding> {
    let (cpu_ns, unsampled_ns, interval) =
        (run.cpu_time_ns()?, run.sum(Stream::unsampled_ns)?, run.longest_interval_ns());
    let unexplained_ns = run.sum(|stream| {
        let lost = stream.lost_samples()?;
        let explained = lost.saturating_mul(stream.interval_ns()).saturating_add(hidden_system_ns(stream).unwrap_or(0));
        Some(stream.unsampled_ns()?.saturating_sub(explained))
    })?;
    if unexplained_ns / interval < CHANCE_INTERVALS || share(unexplained_ns, cpu_ns) < 0.05 {
        return None;
    }
    let fact = match run.samples() {
        0 => format!("The workload used {:.3} s of CPU time, yet no sample came.", seconds(cpu_ns)),
        _ => format!("{:.3} s of CPU time ({}) is [unsampled].", seconds(unsampled_ns), percent(unsampled_ns, cpu_ns)),
    };
    let threads = run.total(|totals| totals.threads)?.max(1);
    // Each thread leaves up to one interval unsampled, so that is the most that short threads can explain.
    let cause = if unexplained_ns / threads <= 2 * interval {
        let remedy = shorter_interval(run, (unexplained_ns / threads).min(interval) / 4);
        format!(
            "A thread's first sample comes after {} ms on a CPU, and the {} threads and processes here were short. {}",
            interval as f64 / 1e6,
            threads,
            remedy.map_or("Let each run longer.".to_owned(), |option| format!("Use {option} to see them.")),
        )
    } else if run.total(|totals| totals.throttles)? > 0 {
        "The kernel throttled the sampling; use a longer --sampling-interval.".to_owned()
    } else if run.start()?.sampler == Sampler::Ptrace {
        "The ptrace sampler cannot see a process's start and exit, or a setuid program; `prof doctor` says what \
         would enable perf events."
            .to_owned()
    } else if run.sum(hidden_system_ns).is_some() && cpu_ns / threads < LONGEST_TICK_NS {
        format!(
            "Most of it is likely the kernel's work to start and end {threads} threads and processes, which were too \
             short for its count of system time. {SEE_THE_KERNEL}"
        )
    } else if run.sum(hidden_system_ns) > Some(unexplained_ns) {
        // The kernel tells system time from user time only by ticks, so the rest is likely system time too.
        return None;
    } else {
        "The target did not deliver its sampling interrupts, as happens in a busy virtual machine or at a very short \
         interval. Try a longer --sampling-interval or --sampler ptrace, and see `prof doctor`."
            .to_owned()
    };
    Some(Finding::new("unsampled-time", format!("{fact} {cause}")))
}

/// The scheduler stops a thread's clock before the kernel copies its stack, and the sampling clock does so after.
pub(super) fn switch_overhead(run: &Run) -> Option<Finding> {
    run.start().filter(|start| start.analysis == Analysis::Threading && start.kernel_sampled)?;
    let (cpu_ns, sampled_ns) = (run.cpu_time_ns()?, run.sum(|stream| Some(stream.sampled_ns()))?);
    let excess_ns = sampled_ns.saturating_sub(cpu_ns);
    let message = format!(
        "The samples stand for {:.3} s, {} more than the CPU time. Taking a stack at each context switch costs \
         time, which the samples count and the scheduler does not. For exact CPU times, use -a hotspots.",
        seconds(sampled_ns),
        percent(excess_ns, cpu_ns)
    );
    (excess_ns / run.longest_interval_ns() >= CHANCE_INTERVALS && share(excess_ns, cpu_ns) >= 0.05)
        .then(|| Finding::new("switch-overhead", message))
}

pub(super) fn kernel_time_hidden(run: &Run) -> Option<Finding> {
    let (system_ns, cpu_ns) = (run.sum(hidden_system_ns)?, run.cpu_time_ns()?);
    if system_ns / run.longest_interval_ns() < CHANCE_INTERVALS / 2 || share(system_ns, cpu_ns) < 0.05 {
        return None;
    }
    let (system_ns, remedy) = match run.start()?.sampler {
        // The count of system time is an estimate, and what no sample covers is not.
        Sampler::Perf => {
            (system_ns.min(run.sum(Stream::unsampled_ns)?), &*format!("It counts as [unsampled]. {SEE_THE_KERNEL}"))
        }
        Sampler::Ptrace => (
            system_ns,
            "It is charged to the functions that made the system calls, since the ptrace sampler never sees the \
             kernel. Use --sampler perf; if that is refused, `prof doctor` says what would enable it.",
        ),
    };
    let message = format!(
        "Only user space could be sampled, so about {:.3} s of system time ({} of the CPU time) has no kernel stacks. \
         {remedy}",
        seconds(system_ns),
        percent(system_ns, cpu_ns)
    );
    Some(Finding::new("kernel-time-hidden", message))
}
