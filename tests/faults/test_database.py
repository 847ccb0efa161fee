"""The daemon outlasts trouble with its database, or stops and leaves the file as it was."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from monitor.daemon import collector_loop, health
from monitor.daemon.target import Target
from monitor.model.errors import TrainmonError
from monitor.pipeline.ownership import Ownership
from monitor.settings import Settings
from monitor.sources.hangs import Hangs
from monitor.store.alerts import silences
from monitor.store.engine import sqlite, sqlite_integrity
from monitor.store.engine.database import Database
from monitor.store.engine.errors import StoreUnavailable
from tests.store.making import tell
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
        receiver.wait_for(1, where=lambda request: request.json["data"]["run"])
        [run] = daemon.runs()
    assert (run["metrics"]["loss"]["count"], len(run["alerts"])) == (31, 1)


def told(receiver, count):
    bodies = [each.json for each in receiver.wait_for(count, where=lambda each: each.body)]
    return [(body["type"], body["data"]["alert"]["kind"]) for body in bodies]


def test_a_full_disk_fails_health_and_heartbeat_and_is_told(tmp_path, log, database):
    with Receiver() as receiver, Receiver() as switch:
        options = ("--db", database, "--webhook", receiver.url)
        pings = {"HEARTBEAT_URL": switch.url, "HEARTBEAT_EVERY": "0.2"}
        variables = {f"TRAINMON_NOTIFY__{name}": value for name, value in pings.items()}
        with Daemon("watch", log, *options, state=tmp_path, env=variables) as daemon:
            daemon.wait_for_run(lambda run: run["step"] == 30)
            switch.wait_for(1)
            process, unlimited = psutil.Process(daemon.process.pid), resource.RLIM_INFINITY
            process.rlimit(resource.RLIMIT_FSIZE, (4096, unlimited))
            # No log has grown yet, so only trying the database can show this.
            eventually(lambda: str(database) in daemon.http.get("/healthz").text)
            pinged = len(switch.requests)
            append(log, megatron_log(31, 999, total=9000))
            append(log, megatron_line(1000, total=9000, loss=float("nan")))
            assert told(receiver, 1) == [("alert.firing", "monitor_failed")]
            assert daemon.http.get("/healthz").status_code == 503
            assert len(switch.requests) <= pinged + 1

            process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
            after = set(told(receiver, 3)[1:])
            assert after == {("alert.firing", "nan"), ("alert.resolved", "monitor_failed")}
            assert daemon.http.get("/healthz").status_code == 200
            switch.wait_for(pinged + 2)
            assert daemon.runs()[0]["metrics"]["loss"]["count"] == 1000


def test_a_deleted_database_is_restored_and_a_damaged_one_stops_the_daemon(tmp_path, log):
    database = tmp_path / "scratch/runs.db"
    with (
        Receiver() as receiver,
        Daemon("watch", log, "--db", database, "--webhook", receiver.url, state=tmp_path) as daemon,
    ):
        daemon.wait_for_run(lambda run: run["step"] == 30)
        shutil.rmtree(database.parent)
        assert told(receiver, 1) == [("alert.firing", "monitor_failed")]
        append(log, megatron_line(31, total=9000, loss=float("nan")))
        assert told(receiver, 2)[1] == ("alert.firing", "nan")
        with closing(sqlite3.connect(database)) as other:
            assert other.execute("SELECT count(*) FROM records").fetchone() == (31,)
        assert database.parent.stat().st_mode & 0o077 == 0

        overwrite(database, 0)
        assert daemon.stop(signal.SIGCONT) == 2
    assert "is damaged" in daemon.stderr
    assert "is damaged" in receiver.requests[-1].json["data"]["alert"]["summary"]


def overwrite(path, start):
    """From another process, since closing the file in this one would drop SQLite's locks."""
    noise = b"\xa5" * (path.stat().st_size - start)
    command = ["dd", f"of={path}", "bs=4096", f"seek={start // 4096}", "conv=notrunc"]
    subprocess.run(command, input=noise, capture_output=True, check=True)


def replace(path):
    shutil.copy(__file__, f"{path}.new")
    os.replace(f"{path}.new", path)


@pytest.fixture(params=["local", "network"])
def opened(request, database, monkeypatch):
    """A collector's database with one silence, which an earlier start wrote to the main file."""
    monkeypatch.setattr(sqlite, "is_on_network", lambda path: request.param == "network")
    monkeypatch.setattr(sqlite_integrity, "_REST_FACTOR", 0)
    with closing(Database.open(str(database))) as earlier:
        tell(earlier, silences.add, run="a", kind=None, until=9e9, comment="", now=0)
    with closing(Database.open(str(database), exclusive=True)) as opened:
        opened.check()
        assert not opened.restore_if_deleted()
        yield opened


@pytest.mark.parametrize(
    "harm",
    [lambda path: overwrite(path, 8192), lambda path: os.truncate(path, 8192), replace],
    ids=["overwritten", "cut short", "replaced"],
)
def test_harm_that_the_cache_hides_is_final(opened, database, harm):
    harm(database)
    assert not opened.restore_if_deleted()
    with pytest.raises(TrainmonError, match=r"damaged|replaced") as raised:
        opened.check()
    assert not isinstance(raised.value, StoreUnavailable)


@pytest.mark.parametrize("loss", ["all", "main file", "moved", "emptied", "journal"])
def test_whatever_was_deleted_nothing_is_lost(opened, database, loss):
    tell(opened, silences.add, run="b", kind=None, until=9e9, comment="", now=0)
    if loss == "moved":
        database.rename(database.with_name("elsewhere"))
    lost = {"all": "runs.db*", "journal": "runs.db-*"}.get(loss, "runs.db")
    gone = [path.unlink() for path in list(database.parent.glob(lost))]
    if loss == "emptied":
        database.touch()
    assert opened.restore_if_deleted() == bool(gone or loss == "moved")
    opened.check()
    tell(opened, silences.add, run="c", kind=None, until=9e9, comment="", now=0)
    opened.close()
    with closing(sqlite3.connect(database)) as other:
        assert other.execute("SELECT count(*) FROM silences").fetchone() == (3,)


def test_a_mount_that_hangs_is_a_problem(log, database, monkeypatch):
    monkeypatch.setattr(health, "BLOCKED_SECONDS", 0)
    with closing(Database.open(str(database))) as opened:
        loop = collector_loop.CollectorLoop(Target([str(log)]), Settings(), opened, Ownership())
        assert loop.problem() is None
        monkeypatch.setattr(Hangs, "is_blocked", lambda self, path: path == str(log))
        assert loop.problem() == f"the file system of {log} is not answering"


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
