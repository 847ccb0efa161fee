"""A release read part of each log, and today's code reads the rest: see `freeze.py`."""

import json
import os
import sqlite3
import tarfile
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from monitor.store.engine.database import Database
from monitor.store.runs import queries
from tests.support import logs
from tests.support.daemon import Daemon, eventually
from tests.support.receiver import Receiver
from tests.support.scanning import scanned
from tests.upgrade.freeze import CUTS, FOLDER

with tarfile.open(Path(__file__).with_name("release_0001.tar.xz")) as archive:
    FROZEN = {
        m.name.removeprefix("./"): archive.extractfile(m).read() for m in archive if m.isreg()
    }
LOGS = {name.removeprefix("logs/"): data for name, data in FROZEN.items() if "/" in name}
RUNS = sorted({name.split("/")[0] for name in LOGS})


def released_database(scratch, percent):
    dump = FROZEN[f"{percent}.sql"].decode().replace(FOLDER, str(scratch / "watched"))
    with closing(sqlite3.connect(scratch / "runs.db")) as connection:
        connection.executescript(dump)
    return scratch / "runs.db"


def rows(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def essence(run):
    kept = ("state", "cause", "attempt", "step", "total_steps", "overflows", "loss", "eval_loss")
    # The release alerted on a time limit that a later attempt followed, and history is kept.
    told = [a for a in run["alerts"] if a["state"] == "firing" or "time limit" not in a["summary"]]
    alerts = sorted((a["kind"], a["attempt"], a["state"], a["step"] or 0) for a in told)
    notes = [note["code"] for note in run["notes"] if note["code"] == "state_rebuilt"]
    if isinstance(run["loss"], dict):
        # The release read a NaN that stayed in a bar only once, and today it counts at each step.
        nans = [step for step, loss in run["loss"].items() if loss == "nan"]
        run["loss"] = {step: loss for step, loss in run["loss"].items() if step not in nans[1:]}
    stepping = run["time_spent"]["steps"] + run["time_spent"]["lost"]
    return {key: run[key] for key in kept} | {
        "alerts": alerts,
        "notes": notes,
        "stepping": stepping,
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The runs by folder, after the release's cut at that percent, or from one scan for None."""

    @cache
    def read(percent):
        scratch = tmp_path_factory.mktemp("upgrade")
        folder = logs.write_tree(scratch / "watched", LOGS)
        database = released_database(scratch, percent) if percent else ":memory:"
        if percent:  # The rest of each log was written a moment after the release stopped.
            [(written,)] = rows(
                database, "SELECT max(json_extract(cursor, '$.modified')) FROM sources"
            )
            for name in LOGS:
                os.utime(folder / name, (written + 1,) * 2)
        runs = scanned(folder, database=database)
        assert sorted(Path(run["folder"]).name for run in runs) == RUNS
        return {Path(run["folder"]).name: essence(run) for run in runs}

    return read


@pytest.mark.parametrize("percent", CUTS)
def test_going_on_from_a_releases_database_equals_one_scan(results, percent):
    assert all(run["loss"] for run in results(None).values())
    differences = {
        f"{name}: {key}": (results(percent)[name][key], value)
        for name, run in results(None).items()
        for key, value in run.items()
        if results(percent)[name][key] != value and key != "stepping"
    }
    assert differences == {}


def test_a_releases_database_opens_whole_with_its_logs_gone(tmp_path):
    database = released_database(tmp_path, CUTS[-1])
    kept = (
        "SELECT run_id, number, attempt, step, loss, eval_loss, non_finite FROM records",
        "SELECT id, run_id, kind, state, step, summary FROM alerts",
        "SELECT id, run_id, path, cursor FROM sources",
    )
    before = [rows(database, query) for query in kept]
    with closing(Database.open(str(database))) as opened, opened.read() as connection:
        runs, _ = queries.runs(connection, state=None, limit=100, after=None)
    assert [rows(database, query) for query in kept] == before
    assert sorted(run["name"] for run in runs if run["metrics"]["loss"]["count"]) == RUNS


def test_a_releases_times_are_kept_with_or_without_the_logs(tmp_path):
    database = released_database(tmp_path, CUTS[-1])
    unmerged = rows(database, "SELECT id, time_spent FROM runs WHERE merged_into IS NULL")
    before = {run: sum(json.loads(spent).values()) for run, spent in unmerged}
    with closing(Database.open(str(database))) as opened, opened.read() as connection:
        runs, _ = queries.runs(connection, state=None, limit=100, after=None)
    totals = {run["id"]: sum(run["time_spent"].values()) for run in runs}
    assert (totals, max(before.values()) > 60) == (pytest.approx(before, abs=0.01), True)


def test_going_on_from_a_releases_database_accounts_for_about_the_same_time(results):
    for name, run in results(None).items():
        assert results(CUTS[0])[name]["stepping"] == pytest.approx(run["stepping"], rel=0.1, abs=5)


def test_an_upgraded_daemon_tells_of_new_trouble_and_of_no_old(tmp_path):
    database = released_database(tmp_path, CUTS[1])
    told = {id_ for (id_,) in rows(database, "SELECT id FROM alerts WHERE announced")}
    folder = logs.write_tree(tmp_path / "watched", LOGS)
    logs.append(folder / "zz" / "train.log", logs.loop_log(1, 9, seed=9, nan_from=9))

    def fired():
        bodies = [request.json for request in receiver.requests]
        return [body["data"]["alert"] for body in bodies if body["type"] == "alert.firing"]

    def has_told_all():
        pending = rows(database, "SELECT id FROM deliveries WHERE state = 'pending'")
        names = {alert["run_name"] for alert in fired()}
        return {"zz", "by-table", "lightning"} <= names and not pending

    with Receiver() as receiver:
        options = ("--db", database, "--webhook", receiver.url)
        with Daemon("watch", folder, *options, state=tmp_path) as daemon:
            eventually(has_told_all, lambda: f"the new alerts; it said: {daemon.stderr}")
    assert told
    assert told.isdisjoint(alert["id"] for alert in fired())
    assert "trainer-nan" not in {alert["run_name"] for alert in fired()}


def test_a_releases_runs_say_when_they_moved_and_where_they_resumed(tmp_path):
    database = released_database(tmp_path, CUTS[-1])
    Database.open(str(database)).close()

    written = "SELECT max(json_extract(cursor, '$.modified')) FROM sources WHERE run_id = runs.id"
    moved = f"SELECT DISTINCT moved_at = ({written}) FROM runs WHERE merged_into IS NULL"
    assert rows(database, moved) == [(1,)]
    restarts = (
        "SELECT json_extract(data, '$.resumed_from'), step FROM events WHERE kind = 'restart'"
    )
    assert any(0 < (resumed or 0) <= reached for resumed, reached in rows(database, restarts))


def test_a_reading_after_the_upgrade_knows_its_place_in_the_log(tmp_path):
    folder = logs.write_tree(tmp_path / "watched", LOGS)
    places = (
        "SELECT path, log_offset, loss FROM records JOIN sources ON sources.id = source_id"
        " WHERE log_offset IS NOT NULL AND path NOT LIKE '%utf-16%'"  # Its lines are searched for.
    )
    upgraded, fresh = released_database(tmp_path, CUTS[1]), tmp_path / "fresh.db"
    for database in (upgraded, fresh):
        scanned(folder, database=database)
    assert set() < set(rows(upgraded, places)) < set(rows(fresh, places))
