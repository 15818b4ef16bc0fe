"""How each profiler records, and how its stacks are read back."""

import bisect
import gzip
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from . import measure

DWARF = ("--call-graph", "dwarf")
# On large programs, naming inlined frames takes perf many minutes.
PERF_PATIENCE_S = 10
# The function names of one stack, with its number of samples.
Stack = tuple[Sequence[str], int]


class Profiler(Protocol):
    def record(self, hertz: int, workload: Sequence[str], names: bool) -> list[measure.Cost]:
        """With `names`, goes on until every frame has its name, inlined ones too."""

    def samples(self) -> int: ...

    def size(self) -> int: ...

    def stacks(self) -> Iterator[Stack]: ...


class Prof:
    def __init__(self, *options: str) -> None:
        self.options = options

    def record(self, hertz: int, workload: Sequence[str], names: bool) -> list[measure.Cost]:
        measure.remove("result")
        # The ptrace sampler has a default of its own.
        interval = [] if hertz == 1000 else ["--sampling-interval", str(1000 / hertz)]
        options = [*interval, *([] if names else ["--no-auto-finalize"])]
        return [measure.run(["prof", "collect", "-r", "result", *options, *self.options, "--", *workload])]

    def summary(self) -> Any:
        return json.loads(measure.output(["prof", "report", "summary", "-r", "result", "--format", "json"]))

    def samples(self) -> int:
        return int(self.summary()["samples"])

    def size(self) -> int:
        return sum(stream.stat().st_size for stream in Path("result/raw").iterdir())

    def stacks(self) -> Iterator[Stack]:
        for line in measure.output(["prof", "export", "-r", "result", "--format", "folded"]).splitlines():
            frames, weight = line.rsplit(" ", 1)
            yield frames.split(";"), int(weight)


class Perf:
    def __init__(self, *options: str) -> None:
        self.options = options

    def record(self, hertz: int, workload: Sequence[str], names: bool) -> list[measure.Cost]:
        measure.remove("perf.data")
        # Without these two, perf idles at exit and copies every binary, which would flatter prof.
        quick = ["--no-bpf-event", "--no-buildid"]
        costs = [measure.run(["perf", "record", *quick, "-e", "cpu-clock", "-F", str(hertz), *self.options, *workload])]
        script = f"timeout {PERF_PATIENCE_S} perf script --inline || [ $? = 124 ]"
        return [*costs, measure.run(["sh", "-c", script])] if names else costs

    def samples(self) -> int:
        return measure.output(["perf", "script", "-F", "tid", "--hide-call-graph"]).count("\n")

    def size(self) -> int:
        return Path("perf.data").stat().st_size

    def stacks(self) -> Iterator[Stack]:
        text = measure.output(
            ["perf", "script", "--no-inline", "--no-demangle", "--max-stack", "4000", "-F", "tid,ip,sym"]
        )
        for sample in text.strip().split("\n\n"):
            yield [line.split()[-1] for line in sample.splitlines()[1:]], 1


class Samply:
    def record(self, hertz: int, workload: Sequence[str], names: bool) -> list[measure.Cost]:
        options = ["-s", "-r", str(hertz), "-o", "samply.json.gz", *(["--unstable-presymbolicate"] if names else [])]
        return [measure.run(["samply", "record", *options, "--", *workload])]

    def profile(self) -> Any:
        return json.loads(gzip.decompress(Path("samply.json.gz").read_bytes()))

    def samples(self) -> int:
        return sum(thread["samples"]["length"] for thread in self.profile()["threads"])

    def size(self) -> int:
        return Path("samply.json.gz").stat().st_size

    def stacks(self) -> Iterator[Stack]:
        profile, symbols = self.profile(), json.loads(Path("samply.json.syms.json").read_text())
        tables = {library["debug_name"]: library["symbol_table"] for library in symbols["data"]}

        def name(thread: Any, frame: int) -> str:
            resource = thread["funcTable"]["resource"][thread["frameTable"]["func"][frame]]
            if resource < 0:
                return ""
            table = tables.get(profile["libs"][thread["resourceTable"]["lib"][resource]]["debugName"], [])
            after = bisect.bisect_right(table, thread["frameTable"]["address"][frame], key=lambda entry: entry["rva"])
            return str(symbols["string_table"][table[after - 1]["symbol"]]) if after else ""

        for thread in profile["threads"]:
            names = [name(thread, frame) for frame in range(thread["frameTable"]["length"])]
            # Samples without CPU time stand for waiting.
            for node, cpu in zip(thread["samples"]["stack"], thread["samples"]["threadCPUDelta"], strict=True):
                frames = []
                while node is not None:
                    frames.append(names[thread["stackTable"]["frame"][node]])
                    node = thread["stackTable"]["prefix"][node]
                yield frames, int(bool(cpu))
