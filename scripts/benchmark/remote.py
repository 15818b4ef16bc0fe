"""What a collection over SSH costs, beside `ssh` and `scp`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import measure, server, workloads


def collect(host: str, workload: Sequence[str], cold: bool = False) -> list[float]:
    measure.remove("result")
    if cold:
        measure.remove("cache")
    return [1000 * measure.run([*server.collect(host), "--", *workload]).wall_s]


def login(host: str) -> list[float]:
    return [1000 * measure.run(["ssh", "-F", "ssh_config", host, "true"]).wall_s]


def start_up(rounds: int) -> None:
    measure.heading("over SSH, agent already there", "prof", "`ssh HOST true`", "ratio")
    with server.running():
        for host, label in (("near", "on loopback"), ("far", "with a 50 ms round trip")):
            figures = measure.medians(2 * rounds, [partial(collect, host, ["true"]), partial(login, host)])
            measure.compare(f"profiling `true` {label} (ms)", [wall_ms for (wall_ms,) in figures])


def round_trips(rounds: int) -> None:
    measure.heading("cold cache, modules sampled", "on loopback (ms)", "with a 50 ms round trip", "round trips")
    with server.running():
        for count in (1, 10, 100):
            workload = workloads.modules(count)
            trials = [partial(collect, host, workload, True) for host in ("near", "far")]
            (near,), (far,) = measure.medians(rounds, trials)
            measure.row(str(count), [f"{near:.0f}", f"{far:.0f}", f"{(far - near) / 1000 / server.DELAY_S:.1f}"])


def fetching(rounds: int) -> None:
    def copy(program: str) -> list[float]:
        measure.remove("copy")
        return [1000 * measure.run(["scp", "-q", "-F", "ssh_config", f"near:{Path(program).resolve()}", "copy"]).wall_s]

    measure.run(["sh", "-c", "head -c 500M /dev/urandom > noise"])
    measure.run(["objcopy", "--add-section", ".noise=noise", workloads.cpp()[0], "noisy-program"])
    measure.heading("a 500 MB module over SSH, ms", "`prof collect`, whole", "`scp`", "ratio")
    with server.running():
        # Pieces are compressed one by one, so the debug info's repetition does not help.
        for name, program in (("debug info", workloads.large()[0]), ("random bytes", "./noisy-program")):
            figures = measure.medians(rounds, [partial(collect, "near", [program, "2"], True), partial(copy, program)])
            measure.compare(name, [wall_ms for (wall_ms,) in figures])
    for path in ("copy", "noise", "noisy-program", "result", "cache"):
        measure.remove(path)
