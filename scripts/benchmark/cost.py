"""What profiling costs, beside the peers."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import measure, workloads
from .profilers import DWARF, PERF_PATIENCE_S, Perf, Prof, Profiler, Samply

COLUMNS = ("prof", "perf", "samply", "ratio")
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "HOME=.", "XDG_CACHE_HOME=")


def start_up(rounds: int) -> None:
    def trial(profiler: Profiler) -> list[float]:
        # Only prof goes on to names, since its summary has them.
        return [1000 * profiler.record(1000, ["true"], names=isinstance(profiler, Prof))[0].wall_s]

    measure.heading("start-up", *COLUMNS)
    figures = measure.medians(8 * rounds, [partial(trial, profiler) for profiler in (Prof(), Perf(*DWARF), Samply())])
    measure.compare("wall time to profile `true` (ms)", [wall_ms for (wall_ms,) in figures], 1)


def sample(profiler: Profiler, hertz: int, workload: Sequence[str]) -> list[float]:
    total, inner = profiler.record(hertz, measure.timed(workload), names=False)[0], measure.workload_cost()
    lost = profiler.summary()["lost_samples"] if isinstance(profiler, Prof) else 0
    size = 0 if isinstance(profiler, Perf) else profiler.size() / profiler.samples()
    return [1000 * (total.cpu_s - inner.cpu_s), size, lost]


def sampling(rounds: int) -> None:
    profilers: list[Profiler] = [Prof(), Perf(*DWARF), Samply()]
    for hertz in (1000, 10_000):
        columns = ("own CPU ms: prof", *COLUMNS[1:], "bytes a sample: prof", "samply", "ratio", "prof lost")
        measure.heading(f"{hertz // 1000} kHz, as root", *columns)
        for name, workload in workloads.all_kinds().items():
            own, size, lost = zip(
                *measure.medians(rounds, [partial(sample, it, hertz, workload) for it in profilers]), strict=True
            )
            measure.row(name, [*measure.cells(own), *measure.cells(size[::2], 1), f"{lost[0]:.0f}"])


def slowdown(rounds: int) -> None:
    """Run times vary by more than the goal on a shared machine, so this sums the interruptions themselves."""

    def trial(profiler: Profiler | None, hertz: int) -> list[float]:
        spin = [measure.built("interrupted.c")]
        if profiler:
            profiler.record(hertz, spin, names=False)
        else:
            measure.run(spin)
        return [float(Path("interrupted.out").read_text())]

    measure.heading("slowdown of a spinning thread, %", *COLUMNS[:3], "perf without stacks", "points above that")
    profilers: list[Profiler] = [Prof(), Perf(*DWARF), Samply(), Perf()]
    for hertz in (1000, 10_000):
        percents = [it for (it,) in measure.medians(rounds, [partial(trial, it, hertz) for it in profilers])]
        measure.row(f"{hertz // 1000} kHz", [f"{it:.1f}" for it in (*percents, percents[0] - percents[-1])])
    ((ptrace,),) = measure.medians(rounds, [partial(trial, Prof("--sampler", "ptrace"), 1000)])
    measure.row("`--sampler ptrace`, at its default", [f"{ptrace:.1f}", "", "", "", ""])
    ((alone,),) = measure.medians(rounds, [partial(trial, None, 0)])
    measure.row("no profiler", [f"{alone:.1f}", "", "", "", ""])


def unprivileged(rounds: int) -> None:
    """samply cannot run where an ordinary user may not sample the kernel."""
    profilers: list[Profiler] = [Prof(), Perf(*DWARF, "--all-user", "--user-callchains")]
    chosen = {"C++": workloads.cpp(), "python3": workloads.python(), "228 threads": workloads.threads()}
    measure.built("stopwatch.c")
    measure.run(["chown", "-R", "65534", "."])
    measure.heading("1 kHz, as an ordinary user", "own CPU ms: prof", "perf", "ratio", "bytes a sample", "prof lost")
    measure.prefix[:] = NOBODY
    for name, workload in chosen.items():
        prof, perf = measure.medians(rounds, [partial(sample, it, 1000, workload) for it in profilers])
        measure.row(name, [*measure.cells([prof[0], perf[0]]), f"{prof[1]:.1f}", f"{prof[2]:.0f}"])
    measure.prefix.clear()
    measure.run(["chown", "-R", str(os.getuid()), "."])


def wait_for_names(rounds: int) -> None:
    def trial(profiler: Profiler, workload: Sequence[str], cold: bool = False) -> list[float]:
        if cold:
            measure.remove("cache")
        costs = profiler.record(1000, measure.timed(workload), names=True)
        return [1000 * (costs[-1].ended_s - measure.workload_cost().ended_s)]

    ratios = ("warm / samply", "cold / samply", "warm / perf")
    measure.heading("from exit to names at 1 kHz, ms", "prof, warm cache", "cold", "perf", "samply", *ratios)
    for name, workload in workloads.all_kinds().items():
        trials = [partial(trial, Prof(), workload, True), partial(trial, Prof(), workload)]
        (cold,), (warm,), (samply,) = measure.medians(rounds, [*trials, partial(trial, Samply(), workload)])
        (perf,) = trial(Perf(*DWARF), workload)
        times = [f"{wait_ms:,.0f}" for wait_ms in (warm, cold, perf, samply)]
        if perf > 1000 * PERF_PATIENCE_S:
            times[2] = f"over {1000 * PERF_PATIENCE_S:,}"
        measure.row(name, [*times, *(f"{ratio:.2f}" for ratio in (warm / samply, cold / samply, warm / perf))])
