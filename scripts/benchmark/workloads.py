"""The programs that are profiled."""

import functools
from pathlib import Path

from . import measure

PYTHON = "import json, re\nfor n in range(400000): re.sub('a+', 'b', json.dumps(json.loads('{\"a\": [%d, 2.5]}' % n)))"
NODE = "let n = 0; for (let i = 0; i < 25e5; i++) n += JSON.stringify(JSON.parse(`[${i}]`).map(x => ({x}))).length"
DEBUG_INFO_BYTES = 500e6


def cpp() -> list[str]:
    return [measure.built("templates.cpp")]


def python() -> list[str]:
    return ["/usr/bin/python3", "-c", PYTHON]


def node() -> list[str]:
    return ["node", "-e", NODE]


def compiler(name: str) -> list[str]:
    return [name, "-std=c++17", "-O2", "-c", str(measure.SOURCES / "templates.cpp"), "-o", "templates.o"]


@functools.cache
def rustc() -> list[str]:
    kinds = "u8 u16 u32 u64 i8 i16 i32 i64 String char".split()
    sorts = (
        f"pub fn f{n}(m: &mut BTreeMap<{kind}, Vec<{kind}>>) {{ m.retain(|_, v| {{ v.sort(); v.len() > 1 }}) }}"
        for n, kind in enumerate(kinds)
    )
    Path("maps.rs").write_text("\n".join(["use std::collections::BTreeMap;", *sorts]))
    program = measure.output(["rustc", "--print", "sysroot"]).strip() + "/bin/rustc"
    return [program, "-O", "--crate-type", "lib", "maps.rs"]


@functools.cache
def build(files: int = 150) -> list[str]:
    """Three short processes for each file."""
    rule = "%.job:\n\t@gcc -O2 -c small.c -o $*.o && rm $*.o\n"
    Path("small.c").write_text("int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }\n")
    Path("Makefile").write_text(rule)
    return ["make", "-j2", *(f"{number}.job" for number in range(files))]


def threads(count: int = 228) -> list[str]:
    return [measure.built("threads.c"), str(count)]


@functools.cache
def modules(count: int) -> list[str]:
    """A program with so many small libraries, each of which works for a few samples as it loads."""
    Path("module.c").write_text(
        "__attribute__((constructor)) static void work(void) { for (volatile int n = 0; n < 4000000; n++); }\n"
    )
    measure.run(["gcc", "-g", "-fPIC", "-c", "module.c"])
    libraries = [f"./module{number}.so" for number in range(count)]
    for library in libraries:
        measure.run(["gcc", "-shared", "module.o", f"-Wl,-soname,{library}", "-o", library])
    return ["env", f"LD_PRELOAD={':'.join(libraries)}", "true"]


@functools.cache
def large() -> list[str]:
    """The C++ program, linked with so many copies of itself that it has 500 MB of debug info."""
    measure.run(["g++", "-O2", "-g", "-c", str(measure.SOURCES / "templates.cpp"), "-o", "unit.o"])
    sections = (line.split() for line in measure.output(["size", "-A", "unit.o"]).splitlines())
    # The linker merges the strings.
    each = sum(int(row[1]) for row in sections if row and row[0].startswith(".debug_") and "str" not in row[0])
    copies = ["unit.o"] * (int(DEBUG_INFO_BYTES // each) + 1)
    measure.run(["g++", "-fuse-ld=lld", "-Wl,--allow-multiple-definition", *copies, "-o", "large-program"])
    return ["./large-program"]


def all_kinds() -> dict[str, list[str]]:
    return {
        "C++": cpp(),
        "python3": python(),
        "node": node(),
        "rustc": rustc(),
        "make -j2": build(),
        "228 threads": threads(),
        "500 MB of DWARF": large(),
    }
