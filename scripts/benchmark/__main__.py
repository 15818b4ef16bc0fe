"""Picks the sections to run."""

import argparse
import os
from collections.abc import Callable

from . import cost, measure, remote, scale, stacks

SECTIONS: dict[str, Callable[[int], None]] = {
    "start-up": cost.start_up,
    "cost": cost.sampling,
    "names": cost.wait_for_names,
    "ssh": remote.start_up,
    "stacks": stacks.completeness,
    "large": scale.large_result,
    "ranks": scale.many_ranks,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
    os.environ.pop("DEBUGINFOD_URLS", None)
    measure.prepare()
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments.rounds)


main()
