"""Picks the sections to run."""

import argparse
from collections.abc import Callable

from . import cost, growth, measure, remote, reports, scale, stacks

SECTIONS: dict[str, Callable[[int], None]] = {
    "start-up": cost.start_up,
    "cost": cost.sampling,
    "slowdown": cost.slowdown,
    "user": cost.unprivileged,
    "names": cost.wait_for_names,
    "ssh": remote.start_up,
    "round-trips": remote.round_trips,
    "fetch": remote.fetching,
    "stacks": stacks.completeness,
    "reports": reports.beside_perf,
    "growth": growth.tenfold,
    "large": scale.large_result,
    "ranks": scale.many_ranks,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    measure.prepare()
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments.rounds)


main()
