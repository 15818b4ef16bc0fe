"""What ten times as much of each thing costs."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import measure, scale, workloads


def finalize(result: str, *options: str) -> list[float]:
    cost = measure.run_apart(["prof", "finalize", "-r", result, *options])
    return [1000 * cost.wall_s, cost.peak_mb]


def samples(count: int) -> Callable[[], list[float]]:
    scale.scale_up("--samples", str(count), "--threads", "8")
    return partial(finalize, "large")


def threads(count: int) -> Callable[[], list[float]]:
    scale.scale_up("--samples", str(100 * count), "--threads", str(count))
    return partial(finalize, "large")


def collection(workload: list[str]) -> list[float]:
    """prof's own CPU time, from a cold cache to the summary."""
    for path in ("result", "cache"):
        measure.remove(path)
    cost = measure.run_apart(["prof", "collect", "-r", "result", "--", *measure.timed(workload)])
    return [1000 * (cost.cpu_s - measure.workload_cost().cpu_s), cost.peak_mb]


def files(count: int) -> Callable[[], list[float]]:
    """A stripped program makes finalize look into every file."""
    measure.run(["strip", measure.built("threads.c"), "-o", "stripped"])
    measure.run(["prof", "collect", "-r", f"lacking{count}", "--", "./stripped", "1", "500"])
    for number in range(count):
        path = Path(f"tree{count}/{number // 100}/{number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(100))
    return partial(finalize, f"lacking{count}", "--search-dir", f"tree{count}")


KINDS: dict[str, tuple[int, Callable[[int], Callable[[], list[float]]]]] = {
    "samples, finalize": (200_000, samples),
    "threads of 100 samples, finalize": (1000, threads),
    "processes, own CPU time": (300, lambda count: partial(collection, workloads.build(count // 3))),
    "modules, own CPU time": (30, lambda count: partial(collection, workloads.modules(count))),
    "files in a search dir, finalize": (5000, files),
}


def tenfold(rounds: int) -> None:
    measure.heading("ten times as many", "from", "ms", "ms, tenfold", "factor", "peak MB", "peak MB, tenfold")
    for name, (count, prepare) in KINDS.items():
        few, many = (measure.medians(rounds, [prepare(size)])[0] for size in (count, 10 * count))
        times = [f"{few[0]:.0f}", f"{many[0]:.0f}", f"{many[0] / few[0]:.1f}"]
        measure.row(name, [f"{count:,}", *times, f"{few[1]:.0f}", f"{many[1]:.0f}"])
