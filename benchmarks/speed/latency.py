"""From a NaN line to its webhook while many runs log, alone and while a large log is read."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from benchmarks.speed.bench import Bench, BenchError, MadeLog, say
from benchmarks.speed.jobs import PATIENCE_SECONDS, Job, wait_until_running
from benchmarks.speed.table import Row, latency_row
from tests.support.daemon import Daemon, eventually
from tests.support.receiver import Receiver

RUNS = 200
BACKFILL_MEGABYTES = 1000
WARM_UP_SECONDS = 3
FAILURES_A_SECOND = 4
REQUESTS_A_SECOND = 20


class Cluster:
    """Jobs that each log a line a second, evenly spread. On demand they fail one by one."""

    def __init__(self, root: Path, runs: int) -> None:
        self.root = root
        self.jobs = [Job(root, number, step_seconds=1) for number in range(runs)]
        self.failing = False
        self._stopping = threading.Event()

    @contextmanager
    def training(self) -> Iterator[None]:
        thread = threading.Thread(target=self._train)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()

    def failed(self) -> list[Job]:
        return [job for job in self.jobs if job.failed_at is not None]

    def delays(self, receiver: Receiver) -> list[float]:
        """Seconds from each failure to its alert, once they have all arrived."""
        failed_at = {job.name: job.failed_at or 0.0 for job in self.failed()}
        requests = receiver.wait_for(len(failed_at), timeout=PATIENCE_SECONDS)
        news = [(request.json["data"], request.at) for request in requests]
        told = sorted((data["run"]["name"], data["alert"]["kind"]) for data, _ in news)
        if not told or told != [(name, "nan") for name in failed_at]:
            raise BenchError(f"wanted a NaN alert for each of {list(failed_at)}, but got {told}")
        return [at - failed_at[data["run"]["name"]] for data, at in news]

    def _train(self) -> None:
        rng, began, runs = random.Random(0), time.monotonic(), len(self.jobs)
        next_failure = began
        for turn in count():
            if self._stopping.wait(began + turn / runs - time.monotonic()):
                return
            job, now = self.jobs[turn % runs], time.monotonic()
            fail = self.failing and now >= next_failure and job.failed_at is None
            if fail:
                next_failure = now + rng.uniform(0.5, 1.5) / FAILURES_A_SECOND
            job.take_step(fail=fail)


def at_ease(bench: Bench) -> list[Row]:
    with _watched_cluster(bench) as (cluster, _, receiver):
        say(f"failing half of {len(cluster.jobs)} runs")
        cluster.failing = True
        eventually(lambda: 2 * len(cluster.failed()) >= len(cluster.jobs), timeout=PATIENCE_SECONDS)
        cluster.failing = False
        delays = cluster.delays(receiver)
    return [latency_row(f"NaN line to webhook with {RUNS} runs logging", delays, 50, 25)]


def during_backfill(bench: Bench) -> list[Row]:
    with bench.log("megatron", BACKFILL_MEGABYTES) as log:
        with bench.folder() as folder:
            (folder / "jobs").mkdir()
            with bench.daemon("watch", folder / "jobs", folder=folder) as daemon:
                began = _add_backlog(folder / "jobs", log)
                _ask_until_read(daemon, 1, log)
                alone = time.monotonic() - began
        return _beside_live_runs(bench, log, alone)


def _add_backlog(root: Path, log: MadeLog) -> float:
    (root / "large").mkdir()
    old = time.time() - 2 * 86400  # A younger log would be taken for a stalled job's.
    os.utime(log.path, (old, old))
    os.link(log.path, root / "large" / "train.log")
    return time.monotonic()


def _beside_live_runs(bench: Bench, log: MadeLog, alone: float) -> list[Row]:
    with _watched_cluster(bench) as (cluster, daemon, receiver):
        say(f"failing runs while {log.path.name} is read")
        began = _add_backlog(cluster.root, log)
        cluster.failing = True
        answers = _ask_until_read(daemon, len(cluster.jobs) + 1, log)
        seconds = time.monotonic() - began
        cluster.failing = False
        delays = cluster.delays(receiver)
    measure = f"time to read 1 GB beside {RUNS} live runs, against alone"
    return [
        Row(measure, seconds / alone, "×", 2, detail=f"{seconds:.0f} s against {alone:.0f}"),
        latency_row("NaN line to webhook while a 1 GB log is first read", delays, 1000, 250),
        latency_row("`GET /api/v1/runs/{id}` during that read", answers, 50, 15),
    ]


@contextmanager
def _watched_cluster(bench: Bench) -> Iterator[tuple[Cluster, Daemon, Receiver]]:
    with bench.folder() as folder, Receiver() as receiver, ExitStack() as stack:
        cluster = Cluster(folder / "jobs", bench.scaled(RUNS))
        stack.enter_context(cluster.training())
        watching = bench.daemon("watch", cluster.root, "--webhook", receiver.url, folder=folder)
        daemon = stack.enter_context(watching)
        wait_until_running(daemon, len(cluster.jobs))
        time.sleep(WARM_UP_SECONDS)
        yield cluster, daemon, receiver


def _ask_until_read(daemon: Daemon, run_id: int, log: MadeLog) -> list[float]:
    """Seconds for each answer about the large log's run, until it shows the last step."""
    route, rng, seconds = f"/api/v1/runs/{run_id}", random.Random(0), []
    eventually(lambda: daemon.http.get(route).is_success, "the large log's run")
    first = time.monotonic()
    while (began := time.monotonic()) < first + PATIENCE_SECONDS:
        run = daemon.get(route)
        seconds.append(time.monotonic() - began)
        if run["step"] == log.answers["last_step"]:
            say(f"it took {began - first:.0f} s")
            break
        time.sleep(rng.expovariate(REQUESTS_A_SECOND))
    log.check(run)
    return seconds
