"""What profiling costs, beside the peers."""

from collections.abc import Sequence
from functools import partial

from . import measure
from .profilers import Perf, Prof, Profiler, Samply

DWARF = ("--call-graph", "dwarf")
PROFILERS: list[Profiler] = [Prof(), Perf(*DWARF), Samply()]
COLUMNS = ("prof", "perf", "samply", "ratio to the best")
PYTHON = "import json, re\nfor n in range(250000): re.sub('a+', 'b', json.dumps(json.loads('{\"a\": [%d, 2.5]}' % n)))"


def workloads() -> dict[str, list[str]]:
    return {"C++": [measure.built("templates.cpp")], "python3": ["/usr/bin/python3", "-c", PYTHON]}


def start_up(rounds: int) -> None:
    def trial(profiler: Profiler) -> list[float]:
        # Only prof goes on to names, since its summary has them.
        return [1000 * profiler.record(1000, ["true"], names=isinstance(profiler, Prof))[0].wall_s]

    measure.heading("start-up", *COLUMNS)
    figures = measure.medians(4 * rounds, [partial(trial, profiler) for profiler in PROFILERS])
    measure.compare("wall time to profile `true` (ms)", [wall_ms for (wall_ms,) in figures], 1)


def sampling(rounds: int) -> None:
    def trial(profiler: Profiler, hertz: int, workload: Sequence[str]) -> list[float]:
        total, inner = profiler.record(hertz, measure.timed(workload), names=False)[0], measure.workload_cost()
        lost = profiler.summary()["lost_samples"] if isinstance(profiler, Prof) else 0
        return [1000 * (total.cpu_s - inner.cpu_s), profiler.size() / profiler.samples(), inner.wall_s, lost]

    measure.heading("sampling", *COLUMNS)
    for name, workload in workloads().items():
        for hertz in (1000, 10_000):
            trials = [partial(trial, profiler, hertz, workload) for profiler in [*PROFILERS, Perf()]]
            *figures, floor = measure.medians(rounds, trials)
            own_ms, size, wall_s, lost = zip(*figures, strict=True)
            label = f"{name}, {hertz // 1000} kHz"
            measure.compare(f"{label}: own CPU time (ms)", own_ms)
            measure.compare(f"{label}: bytes a sample", size, 1)
            slowdowns = (f"{100 * (wall / floor[2] - 1):+.1f}" for wall in wall_s)
            measure.row(f"{label}: slowdown beyond perf without stacks (%)", [*slowdowns, ""])
            measure.row(f"{label}: samples lost", [f"{lost[0]:.0f}", "", "", ""])


def wait_for_names(rounds: int) -> None:
    def trial(profiler: Profiler, workload: Sequence[str], cold: bool) -> list[float]:
        if cold:
            measure.remove("cache")
        costs = profiler.record(1000, measure.timed(workload), names=True)
        return [1000 * (costs[-1].ended_s - measure.workload_cost().ended_s)]

    measure.heading("from the workload's exit to names, 1 kHz (ms)", *COLUMNS)
    for name, workload in workloads().items():
        trials = [partial(trial, profiler, workload, False) for profiler in PROFILERS]
        (cold,), (warm,), *peers = measure.medians(rounds, [partial(trial, Prof(), workload, True), *trials])
        for cache, figure in (("warm", warm), ("cold", cold)):
            measure.compare(f"{name}, {cache} cache", [figure, *(wait_ms for (wait_ms,) in peers)])
