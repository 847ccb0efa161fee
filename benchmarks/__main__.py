"""Measures speed, memory and latency beside mtail, and prints them against their targets.

Exits with 1 if a figure misses what it must reach, and with 2 if it could not be measured.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import crowds, history, idle, latency, scanning, series
from benchmarks.speed.bench import Bench, BenchError, say
from benchmarks.speed.table import Row, report

MEASURES = {
    "scan": scanning.speed,
    "formats": scanning.other_formats,
    "pattern": scanning.pattern,
    "growth": scanning.growth,
    "idle": idle.cpu,
    "latency": latency.at_ease,
    "backfill": latency.during_backfill,
    "first-start": history.first_start,
    "passing": history.passing_runs,
    "checkpoints": crowds.checkpoint_scan,
    "first-checkpoints": crowds.nan_among_checkpoints,
    "ranks": crowds.rank_logs,
    "wide": crowds.wide_lines,
    "series": series.thinning,
}
KIT = Path(__file__).parents[2] / "shared" / "bench"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(MEASURES)}; else all")
    add("--scale", type=float, default=1.0, help="multiplies every size, count and duration")
    add("--scratch", type=Path, help="keeps the made logs here for next time (7.6 GB in all)")
    add("--kit", type=Path, default=KIT, help="the folder of make_log.py and mtail's programs")
    add("--mtail", help="its path; else it is found on PATH, or unpacked from Debian's package")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"no such measure: {', '.join(sorted(unknown))}")
    if not arguments.scale > 0:
        parser.error("--scale must be above 0")
    return arguments


def measure(name: str, bench: Bench) -> list[Row]:
    rows = MEASURES[name](bench)
    for row in rows:
        say(" | ".join(row.cells()))
    return rows


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="trainmon-bench-") as folder:
        try:
            bench = Bench(
                Path(folder), arguments.scratch, arguments.kit, arguments.mtail, arguments.scale
            )
            rows = [row for name in arguments.measures or MEASURES for row in measure(name, bench)]
        except BenchError as error:
            print(error, file=sys.stderr)
            return 2
    code = report(rows)
    if arguments.scale != 1:
        print(f"\nAt {arguments.scale:g} times the size that the targets are set for.")
    return code


if __name__ == "__main__":
    sys.exit(main())
