"""Wherever the bytes are cut, and with a restart at every cut, the run comes out the same."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.pipeline.collector import Collector
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.reader import Reader
from monitor.pipeline.supervisor import Supervisor
from monitor.settings import Settings
from monitor.sources.follower import Follower
from monitor.store.engine.database import Database
from tests.support import logs
from tests.support.scanning import scanned

WRITTEN = time.time() + 86400
COLLAPSE = "".join(logs.overflow_line(2**power) for power in range(12, 2, -1))
LOGS = {
    "nan": logs.trainer_log(200, 200, eval_every=50, nan_from=130),
    "buffered": logs.trainer_log(200, 200, every=5, buffer=12, nan_from=150),
    "no bar": logs.trainer_log(200, 200, only="out", nan_from=130),
    "resume": logs.trainer_log(87, 150) + logs.TRACEBACK + logs.trainer_log(150, 150, first=51),
    "quick bar": "".join(logs.bar(step, 900, step // 50) for step in range(0, 401, 5))
    + f"{logs.TRACEBACK}{logs.bar(403, 900, 8)}\n",
    "collapse": logs.megatron_log(1, 250) + COLLAPSE + logs.megatron_log(251, 255) + logs.TRACEBACK,
}


class Clockless(Supervisor):
    """As a daemon reads, but with no clock to judge by."""

    def catch_up(self, run, files):
        pass


def read_what_is_there(folder, location):
    follower = Follower([str(folder)], Settings().follow)
    with closing(Database.open(str(location))) as database:
        reader = Reader(follower, at_rest=False)
        collector = Collector(database, follower, Settings(), Ownership(), Clockless(), reader)
        collector.notice(follower.survey(at_rest=True))
        while collector.work():
            pass


def essence(run):
    told = ("kind", "severity", "state", "step", "at")
    kept = ("state", "cause", "attempt", "step", "total_steps", "overflows", "loss_scale")
    return {key: run[key] for key in (*kept, "metrics", "loss", "eval_loss")} | {
        "alerts": [[alert[key] for key in told] for alert in run["alerts"]]
    }


def append(path, piece):
    """However slow the machine, no time passes between pieces, and none is ever old."""
    logs.append(path, piece)
    os.utime(path, (WRITTEN, WRITTEN))


def in_pieces(content, cuts, between=lambda database: None):
    with tempfile.TemporaryDirectory() as scratch:
        folder, database = Path(scratch, "job"), Path(scratch, "runs.db")
        for start, end in zip([0, *cuts], cuts, strict=False):
            append(folder / "train.log", content[start:end])
            read_what_is_there(folder, database)
            between(database)
        append(folder / "train.log", content[cuts[-1] if cuts else 0 :])
        [run] = scanned(folder, database=database)
        return run


@cache
def whole(name):
    return essence(in_pieces(LOGS[name].encode(), []))


@pytest.mark.parametrize("name", LOGS)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(random=st.randoms(use_true_random=False))
def test_any_cuts_with_a_restart_at_each_give_the_same_run(name, random):
    content = LOGS[name].encode()
    cuts = sorted({random.randrange(len(content)) for _ in range(6)})
    assert whole(name)["alerts"]
    assert essence(in_pieces(content, cuts)) == whole(name)


@pytest.mark.parametrize("name", ["nan", "collapse"])
def test_damaged_state_is_rebuilt_from_the_records(name):
    content, ids = LOGS[name].encode(), []

    def damage(database):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("UPDATE runs SET collector_state = substr(collector_state, 1, 99)")
            ids.extend(row[0] for row in connection.execute("SELECT id FROM alerts"))

    cuts = [content.index(b"\n", int(len(content) * share)) + 1 for share in (0.4, 0.99)]
    run = in_pieces(content, cuts, damage)
    assert essence(run) == whole(name)
    assert ids == [run["alerts"][0]["id"]]
    assert "state_rebuilt" in [note["code"] for note in run["notes"]]


def test_a_new_detector_catches_up_on_the_records_and_sends_no_history():
    def forget_the_detector(database):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("DELETE FROM alerts")
            connection.execute("DELETE FROM alert_changes")
            connection.execute(
                """UPDATE runs SET collector_state = replace(collector_state, '"Nan"', '"Gone"')"""
            )
        read_what_is_there(database.with_name("job"), database)
        with closing(sqlite3.connect(database)) as connection:
            told.extend(connection.execute("SELECT type, send FROM alert_changes"))

    content, told = LOGS["nan"].encode(), []
    run = in_pieces(content, [len(content) - 500], forget_the_detector)
    assert told == [("alert.firing", False)]
    assert essence(run) == whole("nan")
