"""PostgreSQL goes away."""

import math
import threading
import time
from contextlib import contextmanager

from tests.support.daemon import eventually
from tests.support.logs import append, megatron_line, megatron_log

STALL_AFTER = 6


@contextmanager
def training(logs, first):
    """Yields the steps written so far, as a list that grows."""
    steps, stopping = [first - 1], threading.Event()

    def train():
        while not stopping.wait(0.1):
            for log in logs:
                append(log, megatron_line(steps[-1] + 1, total=9000))
            steps.append(steps[-1] + 1)

    thread = threading.Thread(target=train)
    thread.start()
    try:
        yield steps
    finally:
        stopping.set()
        thread.join()


def test_an_outage_loses_nothing_and_is_no_stall(own_postgres, fleet, jobs):
    names = ["one", "two", "three"]
    logs = [jobs / name / "train.log" for name in names]
    collectors = [fleet.collector(host, jobs, "--stall-after", STALL_AFTER) for host in "ab"]
    fleet.start(*collectors)
    with training(logs, first=1) as steps:
        eventually(lambda: len(fleet.stored_steps()) == len(names))
        holders = sorted(fleet.sql("SELECT * FROM leases"))
        own_postgres.stop("immediate")
        back_at = time.monotonic() + STALL_AFTER + 1
        eventually(lambda: time.monotonic() > back_at)
        assert [each.http.get("/healthz").status_code for each in collectors] == [503, 503]
        own_postgres.start()
        written = steps[-1]
        eventually(lambda: all(stored[-1] > written for stored in fleet.stored_steps().values()))
        assert fleet.sql("SELECT kind FROM alerts") == []
    fleet.wait_for_steps(names, steps[-1])
    assert sorted(fleet.sql("SELECT * FROM leases")) == holders
    assert not any("Traceback" in each.stderr for each in collectors)


def test_daemons_started_while_it_is_away_wait_for_it(own_postgres, fleet, jobs):
    append(jobs / "sft/train.log", megatron_log(1, 30) + megatron_line(31, loss=math.nan))
    own_postgres.stop()
    patient, stopped = fleet.collector("a", jobs), fleet.server("b")
    for daemon in (patient, stopped):
        daemon.start(wait=False)
    eventually(lambda: all("waiting for it" in each.stderr for each in (patient, stopped)))
    assert stopped.stop() == 0

    own_postgres.start()
    fleet.wait_until_serving(patient)
    fleet.wait_for_steps(["sft"], 31)
    fleet.wait_to_hear("alert.firing", "nan", "sft")
    assert patient.stderr.count("waiting for it") == 1
