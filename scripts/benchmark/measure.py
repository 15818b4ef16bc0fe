"""Runs a command, and accounts for every process that comes of it."""

import contextlib
import ctypes
import functools
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).parent
PR_SET_CHILD_SUBREAPER = 36
# Goes before each command, as to run it as another user.
prefix: list[str] = []


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float
    ended_s: float


def prepare() -> None:
    os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
    os.environ.pop("DEBUGINFOD_URLS", None)
    # Orphans become our children, so that a helper process cannot hide its CPU time.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def run(command: Sequence[str], stdout: str = os.devnull) -> Cost:
    with open(stdout, "wb") as output, open("stderr", "wb") as errors:
        started_s = time.monotonic()
        process = subprocess.Popen(
            [*prefix, *command], stdin=subprocess.DEVNULL, stdout=output, stderr=errors, process_group=0
        )
        _, status, usage = os.wait4(process.pid, 0)
        ended_s = time.monotonic()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{Path('stderr').read_text(errors='replace')}")
    cpu_s = usage.ru_utime + usage.ru_stime
    with contextlib.suppress(ChildProcessError):
        while True:
            orphan = os.wait4(-process.pid, 0)[2]
            cpu_s += orphan.ru_utime + orphan.ru_stime
    return Cost(ended_s - started_s, cpu_s, usage.ru_maxrss / 1024, ended_s)


def output(command: Sequence[str]) -> str:
    run(command, "stdout")
    return Path("stdout").read_text(errors="replace")


def remove(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)
    Path(path).unlink(missing_ok=True)


@functools.cache
def built(source: str) -> str:
    program = f"./{Path(source).stem}"
    run(["g++" if source.endswith(".cpp") else "gcc", "-O2", "-g", "-pthread", str(SOURCES / source), "-o", program])
    return program


def timed(workload: Sequence[str]) -> list[str]:
    """The workload under a wrapper whose figures `workload_cost` then reads."""
    return [built("stopwatch.c"), "stopwatch.out", *workload]


def workload_cost(figures: str = "stopwatch.out") -> Cost:
    return Cost(*map(float, Path(figures).read_text().split()))


def run_apart(command: Sequence[str]) -> Cost:
    """For peak memory, which a direct child would inherit from us."""
    run([built("stopwatch.c"), "apart.out", *command])
    return workload_cost("apart.out")


def medians(rounds: int, trials: Sequence[Callable[[], Sequence[float]]]) -> list[list[float]]:
    """Each trial's figures. The trials take turns, so that drift hits all alike; the first round only warms up."""
    results = [[trial() for trial in trials] for _ in range(rounds + 1)][1:]
    return [[statistics.median(figure) for figure in zip(*trial, strict=True)] for trial in zip(*results, strict=True)]


def heading(title: str, *columns: str) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}", flush=True)


def row(label: str, cells: Iterable[str]) -> None:
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def cells(figures: Sequence[float], digits: int = 0) -> list[str]:
    """prof's figure comes first, and the last cell is its ratio to the lowest of the others."""
    return [*(f"{figure:,.{digits}f}" for figure in figures), f"{figures[0] / min(figures[1:]):.2f}"]


def compare(label: str, figures: Sequence[float], digits: int = 0) -> None:
    row(label, cells(figures, digits))


def memory_mb(pid: int, field: str) -> float:
    """A field of `/proc/PID/status`."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
