"""Reads made-up logs of hand-written loops, and prints how many were read right.

Exits with 1 if under 98% are right, or if 0.5% or more are wrong with no warning.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.loops.generator import make_log
from benchmarks.loops.marking import mark

LEAST_RIGHT = 0.98
MOST_SILENTLY_WRONG = 0.005


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed; keep 1000 and up out of any tuning")
    add("--count", type=int, default=200, help="how many logs to read")
    add("--show", type=int, metavar="SEED", help="print that seed's log and stop")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if arguments.show is not None:
        print(make_log(arguments.show).text, end="")
        return 0
    wrong = silent = 0
    logs_with, wrong_with = Counter[str](), Counter[str]()
    for seed in range(arguments.first, arguments.first + arguments.count):
        log = make_log(seed)
        with tempfile.TemporaryDirectory(prefix="trainmon-loops-") as folder:
            faults, warned = mark(log, Path(folder))
        logs_with.update(log.traits)
        if faults:
            wrong, silent = wrong + 1, silent + (not warned)
            wrong_with.update(log.traits)
            print(f"{seed} {'warned' if warned else 'SILENT'} ({', '.join(log.traits)})")
            print(*(f"    {fault}" for fault in faults), sep="\n")
    for trait, count in wrong_with.most_common():
        print(f"{count:5} wrong of {logs_with[trait]:5} with {trait}")
    right, silently_wrong = 1 - wrong / arguments.count, silent / arguments.count
    print(
        f"Of {arguments.count} logs: {right:.1%} right, {silently_wrong:.1%} wrong with no warning."
    )
    return int(right < LEAST_RIGHT or silently_wrong >= MOST_SILENTLY_WRONG)


if __name__ == "__main__":
    sys.exit(main())
