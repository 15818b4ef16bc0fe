"""Many, broken and long collections. `scripts/soak` runs this in an empty folder, and it fails on any fault."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import measure, server, workloads

MAX_AGENT_MB = 32


def check(holds: bool, fault: str) -> None:
    if not holds:
        raise SystemExit(f"soak: {fault}")


def children(pid: int) -> list[int]:
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[1])


def assert_nothing_left(sshd: int, descriptors: int) -> None:
    """Orphans become our children, so every process that is left is ours or the server's."""
    time.sleep(1)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    left = {*children(os.getpid()), *children(sshd)} - {sshd}
    check(not left, f"processes are left: {left}")
    check(len(os.listdir(f"/proc/{sshd}/fd")) == descriptors, "the server has more descriptors than before")
    drafts = [
        *Path("tmp").iterdir(),
        *Path().glob("r*/**/.*"),
        *Path("cache").glob("**/.draft*"),
        *Path().glob("r*/control/*"),
    ]
    check(not drafts, f"temporary files are left: {drafts}")
    check(len(os.listdir(f"prof-{os.getuid()}")) == 1, "the target holds more than the agent")


def leftovers(sshd: int) -> None:
    workload = [*workloads.threads(2), "100"]
    descriptors = len(os.listdir(f"/proc/{sshd}/fd"))

    def collect(_number: int) -> None:
        run = subprocess.run([*server.collect("near", "r@@@"), "--", *workload], capture_output=True, text=True)
        check(run.returncode == 0 and "Top functions" in run.stderr, run.stderr)

    for count, at_once in ((200, 1), (40, 8)):
        measure.remove(f"prof-{os.getuid()}")
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(collect, range(count)))
        assert_nothing_left(sshd, descriptors)
        print(f"{count} collections, {at_once} at once: no process, descriptor or temporary file is left", flush=True)


@contextlib.contextmanager
def collecting(result: str, options: Sequence[str]) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """Gives prof and its workload's pid, once it samples."""
    with subprocess.Popen([*server.collect("near", result), *options], stderr=subprocess.PIPE, text=True) as prof:
        assert prof.stderr
        pid = next(int(found[1]) for line in prof.stderr if (found := re.search(r"\(pid (\d+)\)", line)))
        try:
            yield prof, pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        prof.communicate()


def break_once(how: str, after_s: float) -> float:
    """The CPU time that the workload had used at the break, and that is in no sample."""
    with collecting("disk/result", ["--no-auto-finalize", "--", *workloads.threads(1), "1000000"]) as (prof, pid):
        time.sleep(after_s)
        used_s = sum(int(it.read_text().split()[0]) for it in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
        if how == "disk full":
            subprocess.run(["cp", "/dev/zero", "disk/ballast"], stderr=subprocess.DEVNULL)
            time.sleep(1)
        else:
            agent = parent(pid)
            os.kill({"host killed": prof.pid, "agent killed": agent, "link cut": parent(agent)}[how], signal.SIGKILL)
            prof.wait()
        check(Path(f"/proc/{pid}/exe").exists(), f"{how}: the workload died")
    measure.remove("disk/ballast")
    measure.run(["prof", "finalize", "-r", "disk/result", "--search-dir", "threads"])
    rows = json.loads(measure.output(["prof", "report", "hotspots", "-r", "disk/result", "--format", "json"]))
    measure.remove("disk/result")
    sampled_s: float = sum(row["self_s"] for row in rows if row["function"] != "[unsampled]")
    check(sampled_s < 0.1 or any(row["function"] == "compare" for row in rows), f"{how}: names are missing")
    return used_s - sampled_s


def breakage(_sshd: int) -> None:
    Path("disk").mkdir()
    measure.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", "disk"])
    moments = random.Random(1)
    for how in ("host killed", "agent killed", "link cut", "disk full"):
        worst_s = max(break_once(how, moments.uniform(0, 2.5)) for _ in range(25))
        print(f"{how}, 25 times: all finalize, with at most {max(worst_s, 0):.2f} s missing", flush=True)
        check(worst_s <= 1, "more than the last second is missing")


def memory(_sshd: int) -> None:
    loop = ["sh", "-c", 'while "$@"; do :; done', "sh", *workloads.build()]
    agent_mb, host_mb = [], []
    with collecting("long", ["--duration", "600", "--", *loop]) as (prof, pid):
        for _ in range(10):
            time.sleep(59)
            agent_mb.append(measure.memory_mb(parent(pid), "RssAnon"))
            host_mb.append(measure.memory_mb(prof.pid, "RssAnon"))
        prof.wait()
    summary = json.loads(measure.output(["prof", "report", "-r", "long", "--format", "json"]))
    print(
        f"a 10-minute build: {summary['threads']} threads, {summary['samples']} samples, {summary['lost_samples']} lost"
    )
    for name, sizes in (("agent", agent_mb), ("host", host_mb)):
        print(f"MB of the {name}, each minute:", *(f"{size:.1f}" for size in sizes))
        check(max(sizes[5:]) <= 1.1 * max(sizes[:5]) + 1, f"the {name}'s memory grows")
    check(max(agent_mb) <= MAX_AGENT_MB, "the agent takes too much memory")


def main() -> None:
    parts = {"leftovers": leftovers, "breakage": breakage, "memory": memory}
    check(set(sys.argv[1:]) <= set(parts), f"name any of {', '.join(parts)}")
    Path("tmp").mkdir()
    os.environ["TMPDIR"] = os.path.abspath("tmp")
    measure.prepare()
    with server.running() as sshd:
        for name in sys.argv[1:] or parts:
            parts[name](sshd)


main()
