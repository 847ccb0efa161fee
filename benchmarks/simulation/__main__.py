"""Reports false alarms per 1,000 run-hours, and how soon each fault is told.

python -m benchmarks.simulation [--seed N] [--healthy RUNS] [--faulty RUNS]
"""

import argparse
import random
import re
from collections import Counter
from statistics import median, quantiles

from benchmarks.simulation import healthy
from benchmarks.simulation.faults import FAULTS, Fault
from benchmarks.simulation.player import Player
from benchmarks.simulation.recipe import Recipe
from monitor.detectors.tuning import Tuning
from monitor.detectors.wording import duration

TUNING = Tuning()


def report_healthy(seed: int, runs: int, *, verbose: bool) -> None:
    hours, alarms = 0.0, Counter[str]()
    for index in range(runs):
        recipe = Recipe(random.Random(f"{seed} healthy {index}"))
        player = Player(recipe, TUNING)
        for line in healthy.script(recipe):
            player.play(line)
        player.conclude()
        hours += player.seconds / 3600
        for page in player.pages:
            alarms[page.alert.kind] += 1
            if verbose:
                print(f"run {index} ({recipe.objective}): {page.alert.summary}")
    rate = 1000 * alarms.total() / hours
    print(f"{runs} healthy runs, {hours:,.0f} run-hours: {alarms.total()} false alarms", end="")
    print(f", {rate:.2f} per 1,000 run-hours")
    for kind, count in alarms.most_common():
        print(f"  {kind}: {count}")


def delay(fault: Fault, rng: random.Random) -> tuple[int, float] | None:
    """Readings and seconds from the first that could show the fault to its alert."""
    recipe = Recipe(rng)
    while not fault.suits(recipe):
        recipe = Recipe(rng)
    script = list(healthy.lines(recipe))
    onset = 0 if fault.from_the_start else int(len(script) * rng.uniform(0.3, 0.6))
    struck = script[onset:]
    fault.strike(recipe, struck)
    player = Player(recipe, TUNING)
    for line in script[:onset]:
        player.play(line)
    player.pages.clear()
    began = player.seconds + (0 if fault.at_once else struck[0].pause + struck[0].seconds)
    for line in struck:
        player.play(line)
        if fault.ends_the_log and line is struck[-1]:
            player.conclude()
        for page in player.pages:
            if page.alert.kind is fault.kind:
                return max(page.readings - onset - 1, 0), max(page.seconds - began, 0)
    return None


def report_faults(seed: int, runs: int, only: str) -> None:
    print("| fault | caught | readings later: median | 90% | time later: median | 90% |")
    print("| --- | --- | --- | --- | --- | --- |")
    for fault in (each for each in FAULTS if re.search(only, each.name)):
        tries = (delay(fault, random.Random(f"{seed} {fault.name} {n}")) for n in range(runs))
        caught = [found for found in tries if found]
        cells = [fault.name, f"{len(caught)}/{runs}"]
        for column, spell in enumerate(("{:.0f}".format, duration)):
            values = [found[column] for found in caught]
            late = quantiles(values, n=10, method="inclusive")[-1] if len(values) > 1 else None
            cells += ["-", "-"] if late is None else [spell(median(values)), spell(late)]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--healthy", type=int, default=1000, help="healthy runs")
    parser.add_argument("--faulty", type=int, default=50, help="runs of each fault")
    parser.add_argument("--only", default="", help="a regex for the faults to play")
    parser.add_argument("--verbose", action="store_true", help="print each false alarm")
    args = parser.parse_args()
    if args.healthy:
        report_healthy(args.seed, args.healthy, verbose=args.verbose)
    if args.faulty:
        report_faults(args.seed, args.faulty, args.only)


if __name__ == "__main__":
    main()
