"""The daemon outlasts trouble with its database, or stops and leaves the file as it was."""

import resource
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support.daemon import Daemon, eventually, trainmon
from tests.support.logs import append, megatron_line, megatron_log
from tests.support.receiver import Receiver


@pytest.fixture
def log(tmp_path):
    append(tmp_path / "job/train.log", megatron_log(1, 30, total=9000))
    return tmp_path / "job/train.log"


@pytest.fixture
def database(tmp_path):
    return tmp_path / "runs.db"


def refusal(log, database):
    before = database.read_bytes()
    done = trainmon("watch", log, "--db", database, "--port", 0)
    [line] = done.stderr.splitlines()
    assert (done.returncode, database.read_bytes()) == (2, before)
    assert str(database) in line
    return line


def test_a_locked_database_is_waited_for(tmp_path, log, database):
    with (
        Receiver() as receiver,
        Daemon("watch", log, "--db", database, "--webhook", receiver.url, state=tmp_path) as daemon,
    ):
        daemon.wait_for_run(lambda run: run["step"] == 30)
        with closing(sqlite3.connect(database, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            append(log, megatron_line(31, total=9000, loss=float("nan")))
            eventually(lambda: "trying again" in daemon.stderr)
        receiver.wait_for(1)
        [run] = daemon.runs()
    assert (run["metrics"]["loss"]["count"], len(run["alerts"])) == (31, 1)


def test_a_database_that_cannot_grow_catches_up_once_it_can(tmp_path, log, database):
    with Daemon("watch", log, "--db", database, state=tmp_path) as daemon:
        daemon.wait_for_run(lambda run: run["step"] == 30)
        process, unlimited = psutil.Process(daemon.process.pid), resource.RLIM_INFINITY
        process.rlimit(resource.RLIMIT_FSIZE, (4096, unlimited))
        append(log, megatron_log(31, 5000, total=9000))
        eventually(lambda: "trying again" in daemon.stderr, lambda: daemon.stderr)
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        run = daemon.wait_for_run(lambda run: run["step"] == 5000)
    assert (run["metrics"]["loss"]["count"], run["alerts"]) == (5000, [])


def test_a_second_daemon_on_the_same_file_is_refused(tmp_path, log, database):
    with Daemon("watch", log, "--db", database, state=tmp_path) as daemon:
        daemon.wait_for_run()
        assert "another" in refusal(log, database)
        append(log, megatron_log(31, 31, total=9000))
        daemon.wait_for_run(lambda run: run["step"] == 31)


def test_a_database_from_a_newer_version_is_left_alone(log, database):
    trainmon("scan", log, "--db", database)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE trainmon_version SET version_num = '9999'")
    assert "newer" in refusal(log, database)


def test_a_corrupt_database_is_left_alone(log, database):
    trainmon("scan", log, "--db", database)
    whole = database.read_bytes()
    database.write_bytes(whole[:100] + b"\xff" * (len(whole) - 100))
    assert "Traceback" not in refusal(log, database)
