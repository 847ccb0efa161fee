"""What one job costs when it has very many checkpoints, rank logs or metrics."""

import math
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from benchmarks.speed.bench import Bench, BenchError, say
from benchmarks.speed.idle import cpu_seconds
from benchmarks.speed.jobs import PATIENCE_SECONDS, Job, wait_until_running
from benchmarks.speed.scanning import scan_into
from benchmarks.speed.table import Row
from tests.support import checkpoints, logs
from tests.support.daemon import eventually
from tests.support.receiver import Receiver

FEW_CHECKPOINTS, SOME_CHECKPOINTS, MANY_CHECKPOINTS = 200, 1000, 2000
SAVE_STEPS = 10
NAN_SECONDS = 0.25
RANKS = 512
FIRST_LINES, RANK_SECONDS = 100, 20
RL_MEGABYTES = 2300
"""About a million lines."""


def save_checkpoints(folder: Path, count: int) -> None:
    """Each has a `trainer_state.json` that repeats the whole history, as the Trainer's do."""
    total = count * SAVE_STEPS
    logs.append(folder / "train.log", logs.trainer_log(total, total))
    for step in range(SAVE_STEPS, total + 1, SAVE_STEPS):
        state = {"trainer_state.json": logs.trainer_state(step, total).encode()}
        checkpoints.save(folder / f"checkpoint-{step}", checkpoints.trainer_files(step) | state)


def checkpoint_scan(bench: Bench) -> list[Row]:
    seconds = []
    # The first scan compiles the modules.
    for count in (1, *map(bench.scaled, (FEW_CHECKPOINTS, MANY_CHECKPOINTS))):
        with bench.folder() as folder:
            save_checkpoints(folder / "job", count)
            run, cost = scan_into(bench, folder / "job", folder / "trainmon.db")
        if run["last_good_checkpoint"] != f"checkpoint-{count * SAVE_STEPS}":
            raise BenchError(f"the last of {count} checkpoints was not found good: {run}")
        seconds.append(cost.seconds)
    measure = f"CPU time to scan {MANY_CHECKPOINTS:,} checkpoints, against {FEW_CHECKPOINTS}"
    _, few, many = seconds
    return [Row(measure, many / few, "×", 10, detail=f"{many:.1f} s against {few:.1f}")]


def nan_among_checkpoints(bench: Bench) -> list[Row]:
    """One job after another goes NaN, for as long as the checkpoints are being read."""
    count, delays = bench.scaled(SOME_CHECKPOINTS), []
    with bench.folder() as folder, Receiver() as receiver:
        root = folder / "jobs"
        save_checkpoints(root / "finished", count)
        jobs = [Job(root, number, step_seconds=60) for number in range(20)]
        with bench.daemon("watch", root, "--webhook", receiver.url, folder=folder) as daemon:
            for told, job in enumerate(jobs, 1):
                job.take_step(fail=True)
                request = receiver.wait_for(told, timeout=PATIENCE_SECONDS)[-1]
                delays.append(request.at - (job.failed_at or 0))
                time.sleep(NAN_SECONDS)
            wait_until_running(daemon, len(jobs))
    measure = f"another job's NaN to webhook, at a first read of {SOME_CHECKPOINTS:,} checkpoints"
    detail = f"worst of {len(delays)}; the first took {delays[0]:.2f} s"
    return [Row(measure, max(delays), " s", 1, detail=detail)]


def rank_logs(bench: Bench) -> list[Row]:
    ranks = bench.scaled(RANKS)
    with bench.folder() as folder, Receiver() as receiver:
        paths = [folder / "job" / f"rank{rank}.log" for rank in range(ranks)]
        for path in paths:
            logs.append(path, logs.megatron_log(1, FIRST_LINES))
        watching = bench.daemon("watch", folder / "job", "--webhook", receiver.url, folder=folder)
        with watching as daemon:
            _wait_for_records(folder, ranks * FIRST_LINES)
            say(f"writing {ranks} rank logs")
            used, last = cpu_seconds(daemon.process.pid), FIRST_LINES + RANK_SECONDS
            for step in range(FIRST_LINES + 1, last + 1):
                _take_step(paths, step)
            _wait_for_records(folder, ranks * last)
            used = cpu_seconds(daemon.process.pid) - used
            if len(runs := daemon.runs()) != 1 or runs[0]["alerts"]:
                raise BenchError(f"wanted one healthy run, but found {runs}")
            for step in range(last + 1, last + 6):
                _take_step(paths, step)
            logs.append(paths[-1], logs.megatron_line(last + 6, loss=math.nan))
            failed_at = time.monotonic()
            _take_step(paths[:-1], last + 6)
            delay = receiver.wait_for(timeout=PATIENCE_SECONDS)[0].at - failed_at
    measure = f"CPU for one job with {RANKS} rank logs, a line a second each"
    detail = f"{1000 * used / RANK_SECONDS / ranks:.2f} ms a line"
    return [
        Row(measure, used / RANK_SECONDS, " cores", 0.2, detail=detail),
        Row("a NaN in only the last of those logs, to webhook", delay, " s", 1),
    ]


def _take_step(paths: list[Path], step: int) -> None:
    """The ranks' lines are spread over a second."""
    began, line = time.monotonic(), logs.megatron_line(step)
    for done, path in enumerate(paths, 1):
        logs.append(path, line)
        time.sleep(max(0, began + done / len(paths) - time.monotonic()))


def _wait_for_records(folder: Path, count: int) -> None:
    with closing(sqlite3.connect(folder / "trainmon.db")) as database:
        stored = "SELECT count(*) FROM records"
        eventually(
            lambda: database.execute(stored).fetchall() == [(count,)],
            f"{count:,} records",
            PATIENCE_SECONDS,
            pause=0.5,
        )


def wide_lines(bench: Bench) -> list[Row]:
    with bench.log("rl", RL_MEGABYTES) as log, bench.folder() as folder:
        run, _ = scan_into(bench, log.path, folder / "trainmon.db")
        log.check(run)
        size = sum(path.stat().st_size for path in folder.glob("trainmon.db*"))
    lines = log.answers["loss_points"]
    measure = "database for a million RL lines of 80 metrics"
    return [Row(measure, size / lines / 1e3, " GB", 1.5, detail=f"from {lines:,} lines")]
