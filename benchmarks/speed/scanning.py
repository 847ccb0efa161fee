"""`trainmon scan --db` against mtail's one-shot mode, in CPU seconds and peak memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.speed.bench import Bench, BenchError, MadeLog, say
from benchmarks.speed.table import Row
from tests.support.daemon import COMMAND, environment

MEGABYTES = 200
GROWTH = 10
ROUNDS = 3
TARGETS = {
    "hf": (1.2, 3.0),
    "megatron": (1.0, 2.0),
    "noisy": (3.0, 10.0),
    "jsonl": (0.7, 2.0),
    "loop": (0.5, 1.0),
}
GROWING = ("hf", "megatron", "noisy")
OTHER_MEGABYTES = 50
LEAST_MEGABYTES_A_SECOND = {
    "lightning": 8,
    "csv": 7.5,
    "tensorboard": 13,
    "rl": 14,
    "ranks": 5.5,
    "three-lines": 8,
    "keras": 8,
}
NEVER_MATCHING = "[[pattern]]\nregex = 'round (?P<step>\\d+) energy (?P<loss>\\S+)'\n"

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    """Of CPU, the user's and the system's, from start to exit."""
    megabytes: float


def speed(bench: Bench) -> list[Row]:
    rows, peaks = [], {}
    for shape, (must, aim) in TARGETS.items():
        ours, theirs = _race(bench, shape)
        peaks[shape] = ours.megabytes
        measure = f"`scan --db` of {MEGABYTES} MB of `{shape}`, speed against mtail"
        detail = f"{ours.seconds:.2f} CPU s against {theirs.seconds:.2f}"
        ratio = theirs.seconds / ours.seconds
        rows.append(Row(measure, ratio, "×", must, aim, more_is_better=True, detail=detail))
    detail = ", ".join(f"`{shape}` {peak:.1f}" for shape, peak in peaks.items())
    memory = Row("peak memory in that scan", max(peaks.values()), " MB", 120, 70, detail=detail)
    return [*rows, memory]


def other_formats(bench: Bench) -> list[Row]:
    rows = []
    for shape, must in LEAST_MEGABYTES_A_SECOND.items():
        with bench.log(shape, OTHER_MEGABYTES) as log:
            cost = _median(tuple(_scan(bench, log) for _ in range(ROUNDS)))
            rate = log.path.stat().st_size / 1e6 / cost.seconds
        measure = f"`scan --db` of {OTHER_MEGABYTES} MB of `{shape}`, in a CPU second"
        detail = f"peak memory {cost.megabytes:.1f} MB"
        rows.append(Row(measure, rate, " MB", must, more_is_better=True, detail=detail))
    return rows


def pattern(bench: Bench) -> list[Row]:
    """The pattern gives no `cue`, as most people's do not."""
    ratios = {}
    with bench.folder() as folder:
        settings = folder / "settings.toml"
        settings.write_text(NEVER_MATCHING)
        for shape in ("hf", "loop"):
            with bench.log(shape, OTHER_MEGABYTES) as log:
                pairs = [
                    (_scan(bench, log, "--config", str(settings)), _scan(bench, log))
                    for _ in range(ROUNDS)
                ]
            ratios[shape] = median(slow.seconds / plain.seconds for slow, plain in pairs)
    return [_worst("CPU time with a `[[pattern]]` that never matches", ratios, 1.2)]


def growth(bench: Bench) -> list[Row]:
    times, peaks = {}, {}
    for shape in GROWING:
        small, _ = _race(bench, shape)
        with bench.log(shape, GROWTH * MEGABYTES) as log:
            large = _scan(bench, log)
        times[shape] = large.seconds / small.seconds
        peaks[shape] = large.megabytes / small.megabytes
    return [
        _worst("CPU time at ten times the size", times, 11),
        _worst("peak memory at ten times the size", peaks, 1.2),
    ]


def _worst(measure: str, ratios: dict[str, float], must: float) -> Row:
    detail = ", ".join(f"`{shape}` {ratio:.2f}" for shape, ratio in ratios.items())
    return Row(measure, max(ratios.values()), "×", must, detail=detail)


@cache
def _race(bench: Bench, shape: str) -> tuple[Cost, Cost]:
    """The medians of trainmon's and mtail's costs, taken in turn so that drift hits both."""
    with bench.log(shape, 1) as log:
        _scan(bench, log)  # This compiles the modules.
    with bench.log(shape, MEGABYTES) as log:
        ours, theirs = zip(
            *((_scan(bench, log), _mtail(bench, log, shape)) for _ in range(ROUNDS)), strict=True
        )
    return _median(ours), _median(theirs)


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def scan_into(bench: Bench, path: Path, database: Path, *options: str) -> tuple[Any, Cost]:
    """The one run that is there, as JSON, and what it cost."""
    command = [*COMMAND, "scan", str(path), "--json", "--db", str(database), *options]
    printed, cost = _costed(bench, command)
    (run,) = json.loads(printed)["runs"]
    return run, cost


def _scan(bench: Bench, log: MadeLog, *options: str) -> Cost:
    with bench.folder() as folder:
        run, cost = scan_into(bench, log.path, folder / "trainmon.db", *options)
    log.check(run)
    say(f"trainmon on {log.path.name}: {cost.seconds:.2f} s, {cost.megabytes:.1f} MB")
    return cost


def _mtail(bench: Bench, log: MadeLog, shape: str) -> Cost:
    once = ("-one_shot", "-one_shot_format", "prometheus", "-logs", str(log.path))
    printed, cost = _costed(bench, [*bench.mtail(shape), *once])
    counted = re.search(r"^loss_points\S* (\S+)", printed, re.MULTILINE)
    if not counted or float(counted[1]) != log.answers["loss_points"]:
        raise BenchError(f"{log.path.name}: wanted {log.answers}, but mtail printed {printed}")
    say(f"mtail on {log.path.name}: {cost.seconds:.2f} s, {cost.megabytes:.1f} MB")
    return cost


def _costed(bench: Bench, command: list[str]) -> tuple[str, Cost]:
    variables = environment(**bench.variables)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode not in (0, 1) or not (printed := out.read()):
            raise BenchError(f"{' '.join(command)} failed: {err.read()}")
    return printed, Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT / 1e6)
