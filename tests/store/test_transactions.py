"""Transactions under trouble: a failure midway, a lock, a full disk, a server that goes away."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy.exc import DBAPIError

from monitor.model.alerts import ChangeType
from monitor.model.columns import as_rows
from monitor.store.engine import sqlite
from monitor.store.engine.database import Database
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.runs import queries
from monitor.store.series.curves import series
from tests.store.making import ask, change, new_run, record, writing
from tests.support.postgres import PASSWORD, PostgresServer


@pytest.fixture
def on_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    with closing(Database.open(str(tmp_path / "runs.db"))) as database:
        yield database


def add_steps(database, run_id, steps, then=lambda: None):
    with writing(database) as writer:
        writer.add_rows(run_id, list(as_rows([record(step, loss=step / 7) for step in steps])))
        then()


def steps_of(database, run_id):
    return ask(database, series, run_id, "loss")["steps"]


def test_an_exception_undoes_everything(database):
    run_id = new_run(database)
    add_steps(database, run_id, [1])
    with pytest.raises(ZeroDivisionError):
        add_steps(database, run_id, range(2, 500), then=lambda: 1 / 0)
    add_steps(database, run_id, [2])
    assert steps_of(database, run_id) == [1, 2]


def test_a_fault_of_our_own_is_not_dressed_up_as_an_outage(database):
    with pytest.raises(DBAPIError), database.write() as connection:
        connection.exec_driver_sql("SELECT nonsense FROM runs")


def test_a_reader_neither_waits_for_a_writer_nor_sees_half_of_its_work(database):
    run_id = new_run(database)
    add_steps(database, run_id, [1])
    seen = []
    with ThreadPoolExecutor(1) as pool:
        add_steps(
            database,
            run_id,
            range(2, 30_000),
            then=lambda: seen.append(pool.submit(steps_of, database, run_id).result(timeout=30)),
        )
    assert seen == [[1]]


def test_a_read_is_one_snapshot(database):
    run_id = new_run(database)
    add_steps(database, run_id, [1])
    with database.read() as connection:
        before = queries.run(connection, run_id)
        add_steps(database, run_id, [2])
        assert queries.run(connection, run_id) == before


def test_listeners_hear_of_alert_changes_once_they_can_be_read(database):
    run_id, heard = new_run(database), []
    database.on_commit(lambda: heard.append(ask(database, queries.last_change_id)))
    add_steps(database, run_id, [1])
    with writing(database) as writer:
        writer.save_alerts(run_id, [change(), change(ChangeType.RESOLVED)], history=False)
    add_steps(database, run_id, [2])
    assert heard == [2]


def test_a_busy_writer_lets_another_thread_have_a_turn(on_file):
    run_id, done = new_run(on_file), threading.Event()

    def backfill():
        while not done.is_set():
            add_steps(on_file, run_id, range(100))

    with ThreadPoolExecutor(2) as pool:
        pool.submit(backfill)
        try:
            assert pool.submit(new_run, on_file).result(timeout=30) == run_id + 1
        finally:
            done.set()


def test_a_transaction_inside_another_is_an_error_rather_than_a_hang(on_file):
    with on_file.write(), pytest.raises(RuntimeError):
        new_run(on_file)


def test_a_locked_file_is_passing_trouble(on_file):
    run_id = new_run(on_file)
    with closing(sqlite3.connect(on_file.label)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="is locked"):
            add_steps(on_file, run_id, [1])
        assert ask(on_file, queries.run, run_id)
    add_steps(on_file, run_id, [2])
    assert steps_of(on_file, run_id) == [2]


def test_a_full_disk_is_passing_trouble(on_file):
    def allow_pages(count):
        with on_file.write() as connection:
            connection.exec_driver_sql(f"PRAGMA max_page_count = {count}")

    run_id = new_run(on_file)
    add_steps(on_file, run_id, [1])
    allow_pages(1)
    with pytest.raises(StoreUnavailable, match="disk is full"):
        add_steps(on_file, run_id, range(2, 5000))
    assert steps_of(on_file, run_id) == [1]
    allow_pages(10_000)
    add_steps(on_file, run_id, range(2, 1000))
    assert steps_of(on_file, run_id) == list(range(1, 1000))


def test_postgresql_going_away_is_passing_trouble():
    with PostgresServer() as server:
        url = server.new_database()
        with closing(Database.open(url)) as database:
            run_id = new_run(database)
            add_steps(database, run_id, [1])

            def crash_and_go_on():
                with writing(database) as writer:
                    server.stop("immediate")
                    writer.add_rows(run_id, list(as_rows([record(2, loss=1.0)])))

            for attempt in (crash_and_go_on, lambda: new_run(database), lambda: Database.open(url)):
                with pytest.raises(StoreUnavailable) as caught:
                    attempt()
                assert PASSWORD not in str(caught.value)
                assert "\n" not in str(caught.value)
            server.start()
            add_steps(database, run_id, [3])

            with pytest.raises(StoreUnavailable):
                add_steps(database, run_id, [4], then=server.stop)
            server.start()
            add_steps(database, run_id, [5])

            # A restart between two transactions goes unnoticed.
            server.stop()
            server.start()
            assert steps_of(database, run_id) == [1, 3, 5]
