"""What a long history costs: a first start on many old logs, and runs that come and go."""

import os
import shutil
import time

import psutil

from benchmarks.speed.bench import Bench, BenchError, say
from benchmarks.speed.jobs import PATIENCE_SECONDS, Job
from benchmarks.speed.table import Row
from tests.support import logs
from tests.support.daemon import Daemon, eventually
from tests.support.receiver import Receiver

OLD_LOGS = 2000
PASSING_RUNS = 5000
WAVES = 50


def first_start(bench: Bench) -> list[Row]:
    count, last_week = bench.scaled(OLD_LOGS), time.time() - 7 * 86400
    with bench.folder() as folder, Receiver() as receiver:
        root = folder / "logs"
        for number in range(count):
            log = root / f"slurm-{100_000 + number}.out"
            logs.append(log, logs.megatron_log(1, 100, total=100, seed=number))
            os.utime(log, (last_week + number,) * 2)
        live = Job(folder, 0, step_seconds=1)
        live.log = live.log.rename(root / f"slurm-{100_000 + count}.out")
        with bench.daemon("watch", root, "--webhook", receiver.url, folder=folder) as daemon:
            live.take_step(fail=True)
            [request] = receiver.wait_for(1, timeout=PATIENCE_SECONDS)
            delay = request.at - (live.failed_at or 0)
            _wait_for_runs(daemon, count + 1)
            all_read = time.monotonic() - (live.failed_at or 0)
        if [request.json["data"]["alert"]["kind"] for request in receiver.requests] != ["nan"]:
            raise BenchError("wanted one alert, for the live job's NaN")
    measure = f"a live job's NaN to webhook, at a first start on {OLD_LOGS:,} old logs"
    return [Row(measure, delay, " s", 2, detail=f"all were read after {all_read:.0f} s")]


def passing_runs(bench: Bench) -> list[Row]:
    return [_growth(bench, are_deleted=are_deleted) for are_deleted in (True, False)]


def _growth(bench: Bench, *, are_deleted: bool) -> Row:
    size, megabytes = max(1, bench.scaled(PASSING_RUNS) // WAVES), []
    with bench.folder() as folder, bench.daemon("watch", folder / "jobs", folder=folder) as daemon:
        say(f"{WAVES} waves of {size} runs")
        for wave in range(WAVES):
            for number in range(size):
                log = folder / "jobs" / f"wave-{wave}" / f"job-{number}" / "train.log"
                logs.append(log, logs.trainer_log(100, 100, seed=number))
            _wait_for_runs(daemon, (wave + 1) * size)
            if are_deleted:
                shutil.rmtree(folder / "jobs" / f"wave-{wave}")
            megabytes.append(psutil.Process(daemon.process.pid).memory_info().rss / 1e6)
    early, late = megabytes[WAVES // 10], megabytes[-1]
    fate = "are deleted" if are_deleted else "stay on disk"
    measure = f"memory after {PASSING_RUNS:,} runs that finish and {fate}, against after a tenth"
    return Row(measure, late / early, "×", 1.25, detail=f"{early:.0f} MB, then {late:.0f} MB")


def _wait_for_runs(daemon: Daemon, count: int) -> None:
    route = f"/api/v1/runs/{count}"
    eventually(lambda: daemon.http.get(route).is_success, f"{count} runs", PATIENCE_SECONDS)
