"""Reports, exports, import and diff, beside perf's on the same run."""

import shlex
from functools import partial

from . import measure, workloads
from .profilers import DWARF, Perf

REPORT = "perf report --stdio --no-inline"
SCRIPT = "perf script --no-inline"
PAIRS = {
    # Importing names inlined frames too.
    "import perf.data -r again": "perf script --inline",
    "report summary -r imported": f"{REPORT} --no-children -g none",
    "report hotspots -r imported": f"{REPORT} --children -g none",
    "report top-down -r imported": f"{REPORT} --children -g caller",
    "report callstacks -r imported": f"{REPORT} --no-children -g callee",
    "report source -r imported": f"{REPORT} --no-children -g none",
    "report asm -r imported": f"{REPORT} --no-children -g none",
    "report symbols -r imported": f"{REPORT} --no-children -g none --sort dso",
    "export --format folded -r imported": SCRIPT,
    "export --format flamegraph -r imported": SCRIPT,
    "export --format pprof -r imported": SCRIPT,
    "export --format firefox -r imported": SCRIPT,
    "diff imported imported": f"{REPORT} --no-children -g none",
}


def beside_perf(rounds: int) -> None:
    def trial(command: str) -> list[float]:
        measure.remove("again")
        return [1000 * measure.run(shlex.split(command)).wall_s]

    Perf(*DWARF).record(10_000, workloads.cpp(), names=False)
    measure.run(["prof", "import", "perf.data", "-r", "imported"])
    perf_ms = {command: measure.medians(1, [partial(trial, command)])[0][0] for command in set(PAIRS.values())}
    measure.heading("C++ at 10 kHz, ms", "prof", "perf", "ratio")
    for ours, theirs in PAIRS.items():
        ((prof_ms,),) = measure.medians(rounds, [partial(trial, f"prof {ours}")])
        measure.compare(f"`{ours.split(' -r')[0].replace(' imported', '')}`", [prof_ms, perf_ms[theirs]])
