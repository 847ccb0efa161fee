"""How long the API takes to thin a long series for a chart."""

import random
import time
from contextlib import closing
from pathlib import Path

from benchmarks.speed.bench import Bench, BenchError, say
from benchmarks.speed.table import Row, latency_row
from monitor.model.columns import as_rows
from tests.support import logs
from tests.support.daemon import Daemon

POINTS = 10_000_000
SHOWN = 2000
REQUESTS = 200
SPIKE = 99.0
_RECORDS_AT_ONCE = 1000


def thinning(bench: Bench) -> list[Row]:
    points, rng = bench.scaled(POINTS), random.Random(0)
    spike = rng.randrange(1, points + 1)
    with bench.folder() as folder:
        say(f"storing {points:,} points")
        run_id = _store(folder / "trainmon.db", points, spike)
        # Every other request zooms in on some stretch around the spike, as a user would.
        zooms = [(rng.randint(1, spike), rng.randint(spike, points)) for _ in range(REQUESTS // 2)]
        with bench.daemon("serve", folder=folder) as daemon:
            seconds = [
                _fetch(daemon, run_id, steps, spike)
                for low, high in zooms
                for steps in ({}, {"from_step": low, "to_step": high})
            ]
    return [latency_row(f"{SHOWN:,} points from a series of 10 million", seconds, 50, 10)]


def _store(path: Path, points: int, spike: int) -> int:
    # Not at the top: a child's peak memory starts from its parent's, which would spoil the scans'.
    from monitor.model.files import FileKind
    from monitor.model.signals import Fidelity, Record
    from monitor.model.stored import Place
    from monitor.store.engine.database import Database
    from monitor.store.runs.writer import Writer

    place, began = Place("local", "/jobs/long"), logs.START.timestamp()
    with closing(Database.open(str(path))) as database:
        with database.write() as connection:
            writer = Writer(connection, time.time())
            run_id = writer.add_run(place, "train", "long", "localhost")
            source = writer.add_source(place, "/jobs/long/train.log", "train.log", FileKind.LOG)
        for first in range(1, points + 1, _RECORDS_AT_ONCE):
            steps = range(first, min(first + _RECORDS_AT_ONCE, points + 1))
            losses = ((step, SPIKE if step == spike else logs.loss_at(step)) for step in steps)
            records = [
                Record({"loss": loss}, step, 1, source.id, Fidelity.PRINTED, began + 2 * step)
                for step, loss in losses
            ]
            with database.write() as connection:
                Writer(connection, time.time()).add_rows(run_id, list(as_rows(records)))
    return run_id


def _fetch(daemon: Daemon, run_id: int, steps: dict[str, int], spike: int) -> float:
    began = time.monotonic()
    response = daemon.http.get(f"/api/v1/runs/{run_id}/metrics/loss", params=steps)
    seconds = time.monotonic() - began
    series = response.json()
    shown = dict(zip(series["steps"], series["values"], strict=True))
    if len(shown) > SHOWN or shown.get(spike) != SPIKE:
        raise BenchError(f"the series for {steps} has {len(shown)} points, or lacks the spike")
    return seconds
