"""Collectors and servers on one PostgreSQL, which crashes; then a collector is killed.

    python -m benchmarks.fleet [--runs 2000] [--interval 30]

Exits with 1 if anything was lost, doubled or made up, or the takeover took 30 s or more.
"""

import argparse
import math
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.daemon import Daemon
from tests.support.logs import append, megatron_line
from tests.support.postgres import PostgresServer
from tests.support.receiver import Receiver

COLLECTORS, SERVERS = 4, 2
FIRST_LINES = 10
STEADY_SECONDS, OUTAGE_SECONDS, TAKEOVER_LIMIT, PATIENCE = 40, 10, 30, 120


class DurablePostgres(PostgresServer):
    """With PostgreSQL's own defaults, so that each commit waits for the disk."""

    settings = ""


class Jobs:
    """Each logs a line an interval. Every second, one more has a NaN loss from then on."""

    def __init__(self, folder, count, interval):
        self.folder, self._interval = folder, interval
        self.steps = {f"job-{number}": 0 for number in range(count)}
        self.broken = {}
        """By name: when its first NaN was written, and in which phase."""
        self.phase = None
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._train, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def write(self, name):
        with self._lock:
            step = self.steps[name] + 1
            loss = math.nan if name in self.broken else None
            line = megatron_line(step, 10**6, loss, at=step * self._interval)
            line = line.replace("(ms): 1000.0", f"(ms): {self._interval * 1000:.1f}")
            append(self.folder / name / "train.log", line)
            self.steps[name] = step

    def _train(self):
        names, began = list(self.steps), time.monotonic()
        turn, broke = 0, began
        while not self._stopping.wait(
            began + turn * self._interval / len(names) - time.monotonic()
        ):
            name, now = names[turn % len(names)], time.monotonic()
            if self.phase and now - broke >= 1 and name not in self.broken:
                self.broken[name], broke = (now, self.phase), now
            for _ in range(1 if self.steps[name] else FIRST_LINES):
                self.write(name)
            turn += 1


class Fleet:
    def __init__(self, stack, folder):
        self.postgres = stack.enter_context(DurablePostgres())
        self.receiver = stack.enter_context(Receiver())
        self.url = self.postgres.new_database()

        def start(host, *arguments):
            variables = {"TRAINMON_HOST_NAME": host, "TRAINMON_VOLUME": "share"}
            # Linux shares CPU out by session, and a host of its own would not share ours.
            options = {"state": folder / host, "env": variables, "start_new_session": True}
            daemon = Daemon(*arguments, "--db", self.url, **options)
            return stack.enter_context(daemon)

        webhook = ("--webhook", self.receiver.url)
        self.servers = [start(f"server-{n}", "serve", *webhook) for n in range(SERVERS)]
        hosts = [f"collector-{n}" for n in range(COLLECTORS)]
        self.collectors = {host: start(host, "watch", folder / "jobs") for host in hosts}

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(statement).fetchall()

    def holders(self):
        join = "runs JOIN leases USING (volume, folder) JOIN collectors c ON c.id = holder"
        return dict(self.sql(f"SELECT name, c.host FROM {join} ORDER BY runs.id"))

    def seconds_to_store(self, steps):
        def is_stored():
            for collector in self.collectors.values():
                assert "Traceback" not in collector.stderr, collector.stderr
            stored = dict(self.sql("SELECT name, step FROM runs WHERE step IS NOT NULL"))
            return all(stored.get(name, 0) >= max(step, 1) for name, step in steps.items())

        return seconds_until(is_stored)

    def processes(self):
        [(backend,)] = self.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        postmaster = psutil.Process(backend).parent()
        return {
            "collectors": [psutil.Process(d.process.pid) for d in self.collectors.values()],
            "servers": [psutil.Process(d.process.pid) for d in self.servers],
            "PostgreSQL": [postmaster, *postmaster.children()],
        }

    def spent(self):
        """CPU seconds by part, and bytes of write-ahead log."""
        [(wal,)] = self.sql("SELECT pg_current_wal_lsn() - '0/0'")
        cpu = {
            part: total(each, lambda process: sum(process.cpu_times()[:4]))
            for part, each in self.processes().items()
        }
        return cpu, int(wal)

    def alerts_heard(self):
        """By (kind, run name): when it first came, and the ids that it came under."""
        heard = {}
        for request in list(self.receiver.requests):
            alert = request.json["data"]["alert"]
            _, ids = heard.setdefault((alert["kind"], alert["run_name"]), (request.at, set()))
            ids.add(request.headers["webhook-id"])
        return heard


def total(processes, measure):
    values = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            values.append(measure(process))
    return sum(values)


def seconds_until(condition):
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > PATIENCE:
            return math.inf
        time.sleep(0.5)
    return time.monotonic() - began


def say(what, figure):
    print(f"{what:<46}{figure}", flush=True)


def megabytes(fleet):
    return {
        part: total(each, lambda process: process.memory_full_info().pss) / 1e6
        for part, each in fleet.processes().items()
    }


def warm_up(fleet, jobs):
    """A new run's alerts wait for its collector's backlog, and the newest run's longest."""
    newest = {host: name for name, host in fleet.holders().items()}.values()
    for name in newest:
        jobs.broken[name] = (time.monotonic(), "warm-up")
        jobs.write(name)
    seconds_until(lambda: len(fleet.alerts_heard()) >= len(newest))


def steady(fleet, jobs, empty):
    jobs.phase, runs = "steady", len(jobs.steps)
    (cpu_before, wal_before), lines_before = fleet.spent(), sum(jobs.steps.values())
    began = time.monotonic()
    busy = psutil.cpu_percent(STEADY_SECONDS)
    (cpu, wal), lines = fleet.spent(), sum(jobs.steps.values()) - lines_before
    seconds = time.monotonic() - began
    say("lines a second", f"{lines / seconds:.0f}")
    say("the whole machine", f"{busy:.0f}% of {psutil.cpu_count()} cores busy")
    say("runs of each collector", sorted(Counter(fleet.holders().values()).values()))
    for part, memory in megabytes(fleet).items():
        used = cpu[part] - cpu_before[part]
        say(f"{part}: CPU", f"{used / seconds:.2f} cores, {used / lines * 1e3:.2f} ms a line")
        say(
            f"{part}: memory",
            f"{memory:.0f} MB, {(memory - empty[part]) / runs * 1e3:.0f} kB a run",
        )
    say("write-ahead log", f"{(wal - wal_before) / lines / 1e3:.1f} kB a line")


def outage(fleet, jobs):
    # A steady alert that is still on its way would be timed with the outage in it.
    jobs.phase = None
    seconds_until(lambda: all(("nan", name) in fleet.alerts_heard() for name in list(jobs.broken)))
    jobs.phase, before = "outage", fleet.holders()
    fleet.postgres.stop("immediate")
    time.sleep(OUTAGE_SECONDS)
    fleet.postgres.start()
    say("caught up after PostgreSQL's return", f"{fleet.seconds_to_store(dict(jobs.steps)):.1f} s")
    say("leases that changed hands", len(before.items() - fleet.holders().items()))


def takeover(fleet, jobs):
    jobs.phase, holders = "takeover", fleet.holders()
    [(busiest, count)] = Counter(holders.values()).most_common(1)
    fleet.collectors.pop(busiest).kill()
    killed = time.monotonic()
    orphans = [name for name, host in holders.items() if host == busiest]
    for name in orphans:
        jobs.write(name)
    fleet.seconds_to_store({name: jobs.steps[name] for name in orphans})
    seconds = time.monotonic() - killed
    say(f"kill -9 until all its {count} runs went on", f"{seconds:.1f} s")
    jobs.phase = None
    seconds_until(lambda: ("collector_silent", None) in fleet.alerts_heard())
    say("kill -9 until collector_silent", f"{time.monotonic() - killed:.1f} s")
    return seconds


def audit(fleet, jobs):
    """The number of faults."""
    fleet.seconds_to_store(jobs.steps)
    expected = {("nan", name) for name in jobs.broken} | {("collector_silent", None)}
    seconds_until(lambda: expected <= fleet.alerts_heard().keys())
    heard = fleet.alerts_heard()
    stored = Counter(fleet.sql("SELECT name, r.step FROM records r JOIN runs ON runs.id = run_id"))
    written = {(name, step + 1) for name, last in jobs.steps.items() for step in range(last)}
    faults = {
        f"readings lost, of {len(written):,}": len(written - stored.keys()),
        "readings doubled": stored.total() - len(written & stored.keys()),
        f"alerts lost, of {len(expected)}": len(expected - heard.keys()),
        "alerts repeated under a new id": sum(len(ids) - 1 for _, ids in heard.values()),
        "false alerts": len(heard.keys() - expected),
    }
    for what, count in faults.items():
        say(what, count)
    for phase in ("steady", "outage", "takeover"):
        delays = [
            heard["nan", name][0] - at
            for name, (at, during) in jobs.broken.items()
            if during == phase and ("nan", name) in heard
        ]
        if delays:
            spread = f"median {statistics.median(delays):.2f} s, most {max(delays):.2f} s"
            say(f"line to webhook, {phase} ({len(delays)} alerts)", spread)
    [(size, records)] = fleet.sql(
        "SELECT pg_database_size(current_database()), pg_total_relation_size('record_rows')"
    )
    say("database", f"{size / 1e6:.0f} MB; records take {records / len(written):.0f} bytes each")
    return sum(faults.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--interval", type=float, default=30, help="seconds between a run's lines")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainmon-fleet-")))
        (folder / "jobs").mkdir()
        fleet = Fleet(stack, folder)
        empty = megabytes(fleet)
        with Jobs(folder / "jobs", options.runs, options.interval) as jobs:
            say("all runs found", f"{fleet.seconds_to_store(dict(jobs.steps)):.1f} s")
            warm_up(fleet, jobs)
            steady(fleet, jobs, empty)
            outage(fleet, jobs)
            seconds = takeover(fleet, jobs)
        return int(audit(fleet, jobs) > 0 or seconds >= TAKEOVER_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
