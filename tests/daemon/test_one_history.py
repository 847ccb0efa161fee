"""With no `--db`, a run's history follows it whichever daemon watches it, and from where."""

import os
import socket
import time
from contextlib import closing

import pytest
from sqlalchemy import text

from monitor import state_folder
from monitor.daemon.default_database import open_default
from monitor.model.errors import TrainmonError
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.scan import scan
from monitor.settings import Settings
from monitor.store.alerts import silences
from monitor.store.alerts.alert_log import AlertLog
from monitor.store.runs import queries
from tests.support.daemon import Daemon, eventually
from tests.support.logs import loop_log, trainer_log, write_tree
from tests.support.scanning import scanned


class Watcher:
    """Opens its database as a daemon does, and reads what is there."""

    def __init__(self, *folders):
        paths = [str(folder) for folder in folders]
        self.database = open_default(paths, socket.gethostname())
        scan(paths, Settings(), self.database, Ownership())

    def close(self):
        self.database.close()

    def runs(self):
        with self.database.read() as connection:
            found = queries.runs(connection, state=None, limit=100, after=None)[0]
        return {run["name"]: run for run in found}

    def acknowledge_and_silence(self, name):
        with self.database.write() as connection:
            AlertLog(connection, time.time()).acknowledge(self.runs()[name]["alerts"][0]["id"])
            now = time.time()
            silences.add(connection, run=name, kind=None, until=now + 99, comment="", now=now)

    def seen_to(self):
        """The runs whose alerts are acknowledged, and those that are silenced."""
        acked = [name for name, run in self.runs().items() if run["alerts"][0]["acked_at"]]
        with self.database.read() as connection:
            return sorted(acked), sorted(s["run"] for s in silences.active(connection, time.time()))


@pytest.fixture
def a(tmp_path):
    return write_tree(tmp_path / "a", {"train.log": loop_log(1, 60, nan_from=50)})


@pytest.fixture
def b(tmp_path):
    return write_tree(tmp_path / "b", {"train.log": loop_log(1, 60, seed=1, nan_from=50)})


def test_a_restart_with_another_path_sends_nothing_again(tmp_path, a, b, receiver):
    def told():
        return [request.json["data"]["run"]["name"] for request in receiver.requests]

    with Daemon("watch", a, "--webhook", receiver.url, state=tmp_path / "state") as daemon:
        eventually(lambda: daemon.wait_for_alert("nan")["deliveries"][:1] and told())
        assert daemon.stop() == 0
    with Daemon("watch", b, a, "--webhook", receiver.url, state=tmp_path / "state") as daemon:
        eventually(lambda: "b" in told())
        assert [run["id"] for run in daemon.runs() if run["name"] == "a"] == [1]
    assert told() == ["a", "b"]


def test_the_histories_of_two_daemons_come_together_and_part_again(a, b):
    with closing(Watcher(a)) as one, closing(Watcher(b)) as other:
        assert (list(one.runs()), list(other.runs())) == (["a"], ["b"])
        one.acknowledge_and_silence("a")
        other.acknowledge_and_silence("b")
    # The database that was used last takes in the other, and both were closed in one clock tick.
    os.utime(one.database.label, (time.time() + 1,) * 2)
    with closing(Watcher(a, b)) as both:
        assert both.seen_to() == (["a", "b"], ["a", "b"])
    with closing(Watcher(b)) as other, closing(Watcher(a)) as one:
        assert (one.seen_to()[0], other.seen_to()[0]) == (["a"], ["b"])
        assert (list(one.runs()), list(other.runs())) == (["a"], ["b"])


def test_a_run_that_was_fetched_in_mid_log_goes_on_as_if_read_at_once(tmp_path, a, b):
    whole = {f"job.{stream}": trainer_log(190, 200, only=stream) for stream in ("out", "err")}
    job = write_tree(tmp_path / "job", {name: log[: len(log) // 2] for name, log in whole.items()})
    with closing(Watcher(a, b)), closing(Watcher(job)):
        write_tree(job, whole)
    with closing(Watcher(a, b, job)) as watcher, watcher.database.read() as connection:
        run, [expected] = watcher.runs()["job"], scanned(job)
        strays = "SELECT count(*) FROM records r JOIN sources s ON s.id = r.source_id"
        assert connection.scalar(text(f"{strays} WHERE s.run_id != r.run_id")) == 0
    for field in ("attempt", "step", "metrics", "seconds_per_step", "time_spent", "notes"):
        assert run[field] == expected[field]


def test_a_daemon_beside_another_takes_nothing_that_the_other_watches(a, b):
    with closing(Watcher(a)) as one:
        one.acknowledge_and_silence("a")
        with closing(Watcher(a, b)) as both:
            assert one.seen_to() == both.seen_to() == (["a"], ["a"])
        with pytest.raises(TrainmonError, match="in use by another trainmon"):
            Watcher(a)


def test_a_daemon_keeps_the_runs_that_it_follows_under_no_path(a):
    with closing(Watcher()) as of_slurm:
        scan([str(a)], Settings(), of_slurm.database, Ownership())
        of_slurm.acknowledge_and_silence("a")
        with closing(Watcher(a)) as beside:
            assert of_slurm.seen_to() == beside.seen_to() == (["a"], ["a"])


def test_two_hosts_share_a_history_but_never_a_file(a, monkeypatch):
    def on(host):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return closing(Watcher(a))

    with on("login1") as first:
        first.acknowledge_and_silence("a")
    with (a / "train.log").open("a") as log:
        log.write(loop_log(61, 70, nan_from=1))
    with on("login2") as second:
        assert second.database.label != first.database.label
        assert second.seen_to() == (["a"], ["a"])
        with second.database.write() as connection:
            assert silences.delete(connection, 1)
    (a / "train.log").unlink()
    with on("login1") as again:
        assert again.database.label == first.database.label
        assert (again.runs()["a"]["id"], again.runs()["a"]["step"]) == (1, 70)
        assert again.seen_to() == (["a"], [])


def test_databases_from_before_labels_are_found_but_not_those_of_single_jobs(a, b):
    folder = state_folder.folder("databases")
    job = write_tree(state_folder.folder("jobs") / "x", {"output.log": loop_log(1, 9)})
    for run in (a, b, job):
        scanned(run, database=folder / f"{run.name}-0123456789ab.db")
    for run in (a, b):
        (run / "train.log").unlink()
    with closing(Watcher(a, b)) as watcher:
        assert sorted(watcher.runs()) == ["a", "b"]
