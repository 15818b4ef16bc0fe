"""How many stacks reach their thread's entry, in real programs."""

import re
from pathlib import Path

from . import cost, measure
from .profilers import Perf, Prof, Profiler, Samply

# The same test for all three: the stack holds the C library's first frame, or the loader's.
ENTRY = re.compile(r"__libc_start_(call_)?main|start_thread|_dl_start|_dl_init$|_dl_sysdep_start")
NODE = "let n = 0; for (let i = 0; i < 4e5; i++) n += JSON.stringify(JSON.parse(`[${i}]`).map(x => ({x}))).length"


def compile_cpp(compiler: str) -> list[str]:
    return [compiler, "-O2", "-c", str(measure.SOURCES / "templates.cpp"), "-o", "templates.o"]


def complete_percent(profiler: Profiler) -> float:
    stacks = list(profiler.stacks())
    complete = sum(weight for frames, weight in stacks if any(ENTRY.match(frame) for frame in frames))
    return 100 * complete / sum(weight for _, weight in stacks)


def completeness(_rounds: int) -> None:
    kinds = "u8 u16 u32 u64 i8 i16 i32 i64 String char".split()
    sorts = (
        f"pub fn f{n}(m: &mut BTreeMap<{kind}, Vec<{kind}>>) {{ m.retain(|_, v| {{ v.sort(); v.len() > 1 }}) }}"
        for n, kind in enumerate(kinds)
    )
    Path("maps.rs").write_text("\n".join(["use std::collections::BTreeMap;", *sorts]))
    rustc = measure.output(["rustc", "--print", "sysroot"]).strip() + "/bin/rustc"
    programs = {
        "g++": compile_cpp("g++"),
        "clang++": compile_cpp("clang++"),
        "rustc": [rustc, "-O", "--crate-type", "lib", "maps.rs"],
        "python3": cost.workloads()["python3"],
        "node": ["node", "-e", NODE],
    }
    profilers: list[Profiler] = [Prof(), Perf(*cost.DWARF), Perf("--call-graph", "dwarf,65528", "-m", "8M"), Samply()]
    measure.heading("complete stacks (%)", "prof", "perf", "perf, 64 KB copies", "samply")
    for name, command in programs.items():
        percents = []
        for profiler in profilers:
            profiler.record(1000, command, names=isinstance(profiler, Samply))
            percents.append(f"{complete_percent(profiler):.1f}")
        measure.row(name, percents)
