"""`trainmon scan --db` against mtail's one-shot mode, in CPU seconds and peak memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from statistics import median
from typing import NamedTuple

from benchmarks.speed.bench import Bench, BenchError, MadeLog, say
from benchmarks.speed.table import Row
from tests.support.daemon import COMMAND, environment

MEGABYTES = 200
GROWTH = 10
ROUNDS = 3
TARGETS = {"hf": (0.7, 1.5), "megatron": (0.7, 1.5), "noisy": (2.0, 5.0)}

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


def growth(bench: Bench) -> list[Row]:
    times, peaks = {}, {}
    for shape in TARGETS:
        small, _ = _race(bench, shape)
        with bench.log(shape, GROWTH * MEGABYTES) as log:
            large = _scan(bench, log)
        times[shape] = large.seconds / small.seconds
        peaks[shape] = large.megabytes / small.megabytes
    return [_worst_growth("CPU time", times, 11), _worst_growth("peak memory", peaks, 1.2)]


def _worst_growth(what: str, ratios: dict[str, float], must: float) -> Row:
    detail = ", ".join(f"`{shape}` {ratio:.2f}" for shape, ratio in ratios.items())
    return Row(f"{what} at ten times the size", max(ratios.values()), "×", must, detail=detail)


@cache
def _race(bench: Bench, shape: str) -> tuple[Cost, Cost]:
    """The medians of trainmon's and mtail's costs, taken in turn so that drift hits both."""
    with bench.log(shape, 1) as log:
        _scan(bench, log)  # This compiles the modules.
    with bench.log(shape, MEGABYTES) as log:
        ours, theirs = zip(
            *((_scan(bench, log), _mtail(bench, log)) for _ in range(ROUNDS)), strict=True
        )
    return _median(ours), _median(theirs)


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def _scan(bench: Bench, log: MadeLog) -> Cost:
    with bench.folder() as folder:
        command = [*COMMAND, "scan", str(log.path), "--json", "--db", str(folder / "trainmon.db")]
        printed, cost = _costed(bench, command)
    (run,) = json.loads(printed)["runs"]
    log.check(run)
    say(f"trainmon on {log.path.name}: {cost.seconds:.2f} s, {cost.megabytes:.1f} MB")
    return cost


def _mtail(bench: Bench, log: MadeLog) -> Cost:
    once = ("-one_shot", "-one_shot_format", "prometheus", "-logs", str(log.path))
    printed, cost = _costed(bench, [*bench.mtail, *once])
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
