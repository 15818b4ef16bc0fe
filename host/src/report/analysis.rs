//! The parts of the summary that `-a threading` and `-a hpc-performance` add.

use std::io;

use super::table::{Cell, Table};
use super::{Format, Output, percent, unavailable};
use crate::hpc::counters::CounterMetrics;
use crate::hpc::vectors::{Mix, Vectorization};
use crate::hpc::{Level, Measured, Metrics, Mpi, OpenMp, RankTimes, Threading, Timed, Utilization, WaitKind};
use crate::query::name;
use crate::ui;

const MAX_BARS: usize = 12;
const BAR_WIDTH: f64 = 30.0;
/// Of more ranks, those with the most and the least work are shown.
const MAX_RANKS: usize = 8;
const NAME_WIDTH: usize = 40;

/// Labelled lines, then a table, under a title.
#[derive(Default)]
pub struct Section<'a> {
    pub title: String,
    pub lines: Vec<(&'static str, String)>,
    headings: Vec<&'static str>,
    rows: Vec<Vec<Cell<'a>>>,
}

impl Section<'_> {
    pub fn write_table(&self, output: &mut Output) -> io::Result<()> {
        let mut table = Table::new(Format::Text);
        for (index, heading) in self.headings.iter().enumerate() {
            table.column("", heading, move |row: &Vec<Cell>| row[index].clone());
        }
        if self.rows.is_empty() { Ok(()) } else { table.write(&self.rows, output) }
    }
}

pub fn sections(metrics: &Metrics) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    if let Some(threading) = &metrics.threading {
        sections.push(section("Waits", threading, waits));
        sections.extend(threading.value().map(|threading| concurrency(threading)));
    }
    match &metrics.hpc {
        Some(Measured(Ok(hpc))) => sections.extend([
            utilization(&hpc.utilization),
            section("MPI", &hpc.mpi, mpi),
            section("OpenMP", &hpc.openmp, openmp),
            section("Floating-point mix", &hpc.vectorization, vectorization),
            counters(&hpc.counters),
        ]),
        Some(hpc) => sections.push(section("HPC metrics", hpc, |_| Section::default())),
        None => {}
    }
    sections
}

pub(super) fn write(metrics: &Metrics, output: &mut Output) -> io::Result<()> {
    for section in sections(metrics) {
        let Section { title, lines, .. } = &section;
        writeln!(output.out)?;
        output.paragraph("", &ui::printable_name(title))?;
        let width = lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        for (label, text) in lines {
            output.paragraph(&format!("  {label:width$} "), &ui::printable_name(text))?;
        }
        section.write_table(output)?;
    }
    Ok(())
}

fn section<'a, T>(title: &str, measured: &'a Measured<T>, describe: fn(&'a T) -> Section<'a>) -> Section<'a> {
    match measured.0.as_ref().map(describe) {
        Ok(section) => Section { title: format!("{title}{}", section.title), ..section },
        Err(reason) => Section { title: format!("{title}: {}", unavailable(reason)), ..Section::default() },
    }
}

fn list(functions: &[Timed]) -> String {
    let each = functions.iter().map(|it| format!("{} {:.3} s", name::shorten(&it.function, NAME_WIDTH), it.seconds));
    each.collect::<Vec<_>>().join(", ")
}

fn kind_name(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Lock => "lock",
        WaitKind::Synchronization => "synchronization",
        WaitKind::Sleep => "sleep",
        WaitKind::Io => "I/O",
        WaitKind::Child => "child process",
        WaitKind::Other => "other",
        WaitKind::Preempted => "preempted",
    }
}

fn waits(threading: &Threading) -> Section<'_> {
    let kinds = threading.wait_kinds.iter().filter(|it| it.kind != WaitKind::Preempted);
    let kinds = kinds.map(|it| format!("{} {:.3} s", kind_name(it.kind), it.seconds));
    let kinds = kinds.reduce(|all, next| all + ", " + &next).map_or_default(|all| format!(" ({all})"));
    let meaning = match threading.exact {
        true => "taken off a CPU while running; waiting for a CPU after a wake-up counts as blocked",
        false => "ready to run but without a CPU",
    };
    let preempted = threading.preempted_s.map(|seconds| format!("{seconds:.3} s, {meaning}"));
    let rows = threading.top_waits.iter().map(|wait| {
        let call = Cell::function(wait.call.as_deref().unwrap_or_default());
        vec![Cell::Number(wait.seconds), Cell::text(kind_name(wait.kind)), Cell::function(&wait.function), call]
    });
    Section {
        title: if threading.exact { "" } else { " (by a look at each thread every few milliseconds)" }.to_owned(),
        lines: vec![
            ("Blocked:", format!("{:.3} s{kinds}", threading.blocked_s)),
            ("Preempted:", preempted.unwrap_or_else(|| unavailable("the target's kernel has no /proc/PID/schedstat"))),
        ],
        headings: vec!["Wait (s)", "Kind", "Function", "In"],
        rows: rows.collect(),
    }
}

fn concurrency(threading: &Threading) -> Section<'static> {
    let levels = &threading.concurrency[..];
    let within = if threading.is_job { " within a rank" } else { "" };
    let sum = |levels: &[Level]| levels.iter().map(|level| level.seconds).sum::<f64>();
    let whole = sum(levels).max(f64::MIN_POSITIVE);
    let mean = levels.iter().map(|level| level.threads as f64 * level.seconds).sum::<f64>() / whole;
    // No thread and one thread say the most, so each keeps its own bar.
    let (few, many) = levels.split_at(levels.len().min(2));
    let bars = few.chunks(1).chain(many.chunks(many.len().div_ceil(MAX_BARS - 2).max(1))).map(|levels| {
        let threads = match levels {
            [first, .., last] => format!("{}-{}", first.threads, last.threads),
            _ => levels[0].threads.to_string(),
        };
        let bar = "#".repeat((BAR_WIDTH * sum(levels) / whole).round() as usize);
        vec![Cell::Figure(threads), Cell::Number(sum(levels)), Cell::Share(sum(levels) / whole), Cell::text(bar)]
    });
    Section {
        title: format!("Threads running at once{within} ({mean:.2} on average)"),
        lines: Vec::new(),
        headings: vec!["Threads", "Time (s)", "Time %", " "],
        rows: bars.collect(),
    }
}

fn utilization(it: &Utilization) -> Section<'static> {
    let out_of = |used: f64, all: u64| format!("{used:.2} out of {all} ({})", percent(used / all.max(1) as f64));
    let mut logical = out_of(it.effective_logical_cores, it.logical_cores);
    if it.usable_logical_cores < it.logical_cores {
        logical += &format!("; affinity allowed {}", it.usable_logical_cores);
    }
    let mut spinning = format!(
        "{:.2} more logical cores: {:.3} s in the OpenMP runtime and {:.3} s in MPI, beside {:.3} s of work",
        it.spinning_logical_cores, it.openmp_runtime_s, it.mpi_s, it.work_s,
    );
    if it.unsampled_s > it.sampled_s() / 20.0 {
        spinning += &format!(
            ". Another {:.3} s is unsampled and in none of the figures here; a runtime that waits by system calls may \
             have much of it",
            it.unsampled_s
        );
    }
    let lines = vec![
        ("Effective Physical Core Utilization:", out_of(it.effective_physical_cores, it.physical_cores)),
        ("Effective Logical Core Utilization:", logical),
        ("Spinning:", spinning),
    ];
    Section { title: "Cores".to_owned(), lines, ..Section::default() }
}

fn mpi(mpi: &Mpi) -> Section<'_> {
    let mut shown: Vec<&RankTimes> = mpi.ranks.iter().collect();
    let mut title = format!(" ({})", ui::count(shown.len() as u64, "rank"));
    if let Some(hidden @ 1..) = shown.len().checked_sub(MAX_RANKS) {
        title = format!(" ({} ranks; those with the most and the least work are shown)", shown.len());
        shown.sort_by(|a, b| b.work_s.total_cmp(&a.work_s));
        shown.drain(MAX_RANKS / 2..MAX_RANKS / 2 + hidden);
    }
    let rows = shown.into_iter().map(|it| {
        let times = [it.work_s, it.mpi_s, it.openmp_runtime_s].map(Cell::Number);
        let host = Cell::text(it.host.as_deref().unwrap_or_default());
        [Cell::Integer(it.rank.into())].into_iter().chain(times).chain([host]).collect()
    });
    let mut time = format!("{:.3} s ({} of the ranks' sampled time)", mpi.mpi_s, percent(mpi.mpi_share));
    if !mpi.top_calls.is_empty() {
        time += &format!(": {}", list(&mpi.top_calls));
    }
    let imbalance = format!(
        "{} (rank {} works for {:.3} s, the mean rank for {:.3} s)",
        percent(mpi.imbalance),
        mpi.busiest_rank,
        mpi.most_work_s,
        mpi.mean_work_s,
    );
    Section {
        title,
        lines: vec![("MPI Time:", time), ("MPI Imbalance:", imbalance)],
        headings: vec!["Rank", "Work (s)", "MPI (s)", "OpenMP spin (s)", "Host"],
        rows: rows.collect(),
    }
}

fn openmp(it: &OpenMp) -> Section<'_> {
    let mut serial = format!("{:.3} s ({} of the serial and parallel time)", it.serial_s, percent(it.serial_share));
    serial.extend(it.serial_rank.map(|rank| format!(" on rank {rank}, which has the most")));
    if !it.serial_functions.is_empty() {
        serial += &format!(": {}", list(&it.serial_functions));
    }
    let rows = it.regions.iter().map(|it| {
        let times = [it.work_s, it.busiest_thread_s, it.mean_thread_s, it.imbalance_s].map(Cell::Number);
        times.into_iter().chain([Cell::function(&it.name)]).collect()
    });
    let imbalance = format!("{:.3} s, which even shares of each region would save", it.imbalance_s);
    Section {
        title: format!(
            " ({} {})",
            it.threads,
            if it.threads == 1 { "thread gave samples" } else { "threads a process" }
        ),
        lines: vec![("Serial Time:", serial), ("OpenMP Imbalance:", imbalance)],
        headings: vec!["Work (s)", "Busiest thread", "Mean thread", "Imbalance", "Region"],
        rows: rows.collect(),
    }
}

fn vectorization(it: &Vectorization) -> Section<'_> {
    let shares = |mix: Mix| [mix.scalar, mix.packed_128, mix.packed_256, mix.packed_512];
    let [scalar, narrow, middle, wide] = shares(it.mix).map(percent);
    let mut packed = format!("{}: 128-bit {narrow}, 256-bit {middle}, 512-bit {wide}", percent(1.0 - it.mix.scalar));
    if it.sve > 0.0 {
        packed += &format!("; SVE {}", percent(it.sve));
    }
    let usage = it.capacity_usage.zip(it.vector_bits).map(|(usage, bits)| format!("{} of {bits} bits", percent(usage)));
    let mut time = format!("{:.3} s", it.seconds);
    if it.unexamined_s > it.seconds / 20.0 {
        time += &format!("; {:.3} s more is in code that was not disassembled", it.unexamined_s);
    }
    let rows = it.functions.iter().filter(|function| function.seconds >= it.seconds / 200.0).map(|it| {
        let ends = [it.capacity_usage.map_or(Cell::Empty, Cell::Share), Cell::function(&it.function)];
        [Cell::Number(it.seconds)].into_iter().chain(shares(it.mix).map(Cell::Share)).chain(ends).collect()
    });
    Section {
        title: " (an estimate from samples)".to_owned(),
        lines: vec![
            ("Floating-point Time:", time),
            ("Scalar:", scalar),
            ("Packed:", packed),
            ("Vector Capacity Usage:", usage.unwrap_or_else(|| unavailable("the target names no vector registers"))),
        ],
        headings: vec!["Time (s)", "Scalar", "128-bit", "256-bit", "512-bit", "Capacity", "Function"],
        rows: rows.collect(),
    }
}

/// The CPI rate is among the summary's first lines.
fn counters(it: &CounterMetrics) -> Section<'static> {
    let line = |label, metric: &Measured<f64>, show: fn(f64) -> String| {
        (label, metric.0.as_ref().map_or_else(|reason| unavailable(reason), |&value| show(value)))
    };
    let number = |value| format!("{value:.3}");
    let lines = vec![
        line("Average CPU Frequency:", &it.frequency_ghz, |ghz| format!("{ghz:.2} GHz")),
        line("GFLOPS:", &it.gflops, number),
        line("SP GFLOPS:", &it.sp_gflops, number),
        line("DP GFLOPS:", &it.dp_gflops, number),
        line("FPU Utilization:", &it.fpu_utilization, percent),
        line("Memory Bound:", &it.memory_bound, |share| format!("{} of cycles", percent(share))),
        line("Cache Miss Rate:", &it.cache_miss_rate, percent),
        line("Branch Miss Rate:", &it.branch_miss_rate, percent),
    ];
    if let Err(reason) = &it.frequency_ghz.0
        && lines.iter().all(|(_, text)| *text == lines[0].1)
    {
        let metrics = "GFLOPS, FPU Utilization, Memory Bound, frequency and miss rates";
        return Section { title: format!("{metrics}: {}", unavailable(reason)), ..Section::default() };
    }
    let turns = it.counted_share.filter(|&share| share < 0.99);
    let turns = turns.map(|share| format!(" (scaled up: events took turns, some for {} of the time)", percent(share)));
    Section { title: format!("Hardware counters{}", turns.unwrap_or_default()), lines, ..Section::default() }
}
