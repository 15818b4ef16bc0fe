"""Finalizing and reporting on very large results, scaled up from a real compiler's."""

import functools
import shlex

from . import measure, view, workloads

QUERIES = [
    "report summary",
    "report hotspots",
    "report hotspots --group-by thread",
    "report hotspots --group-by thread,function --limit 40",
    "report hotspots --group-by source-line --time-filter 5:20",
    "report top-down",
    "report callstacks --limit 20",
    "report callstacks --function malloc",
    "report source",
    "report asm",
    "report symbols",
    "export --format flamegraph",
]


@functools.cache
def real_result() -> str:
    measure.run(["prof", "collect", "-r", "real", "--sampling-interval", "0.1", "--", *workloads.compiler("clang++")])
    return "real"


def scale_up(*options: str) -> None:
    measure.remove("large")
    measure.run(["scale", real_result(), "large", *options])


def show(label: str, rounds: int, command: str) -> None:
    def trial() -> list[float]:
        cost = measure.run_apart(["prof", *shlex.split(command), "-r", "large"])
        return [cost.wall_s, cost.peak_mb]

    wall_s, peak_mb = measure.medians(rounds, [trial])[0]
    measure.row(label, [f"{wall_s:.2f}", f"{peak_mb:.0f}"])


def large_result(rounds: int) -> None:
    scale_up("--samples", "10000000", "--threads", "228")
    measure.heading("10 million samples, 228 threads", "seconds", "peak MB")
    show("`finalize`", 1, "finalize")
    for query in QUERIES:
        show(f"`{query}`", rounds, query)
    view.clicks("large")


def many_ranks(rounds: int) -> None:
    measure.heading("finalizing 5,000 samples a rank", "seconds", "peak MB")
    for ranks in (64, 256, 1024):
        scale_up("--samples", str(5000 * ranks), "--threads", "4", "--ranks", str(ranks))
        show(f"{ranks} ranks", rounds, "finalize")
