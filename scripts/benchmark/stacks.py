"""How many stacks reach their thread's entry, in real programs."""

import re

from . import measure, workloads
from .profilers import DWARF, Perf, Prof, Profiler, Samply

# The same test for all three: the stack holds the C library's first frame, or the loader's.
# samply drops a leading underscore.
ENTRY = re.compile(r"_?(_libc_start_(call_)?main|start_thread|dl_start|dl_init$|dl_sysdep_start)")


def complete_percent(profiler: Profiler) -> float:
    stacks = list(profiler.stacks())
    complete = sum(weight for frames, weight in stacks if any(ENTRY.match(frame) for frame in frames))
    return 100 * complete / sum(weight for _, weight in stacks)


def completeness(_rounds: int) -> None:
    programs = {
        "g++": workloads.compiler("g++"),
        "clang++": workloads.compiler("clang++"),
        "rustc": workloads.rustc(),
        "python3": workloads.python(),
        "node": workloads.node(),
    }
    profilers: list[Profiler] = [Prof(), Perf(*DWARF), Perf("--call-graph", "dwarf,65528", "-m", "8M"), Samply()]
    measure.heading("complete stacks (%)", "prof", "perf", "perf, 64 KB copies", "samply")
    for name, command in programs.items():
        percents = []
        for profiler in profilers:
            profiler.record(1000, command, names=isinstance(profiler, Samply))
            percents.append(f"{complete_percent(profiler):.1f}")
        measure.row(name, percents)
