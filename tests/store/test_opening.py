"""Opening a database: new, current, newer, damaged, someone else's, or by many at once."""

import errno
import fcntl
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
from sqlalchemy import text

from monitor.model.columns import as_rows
from monitor.model.errors import TrainmonError
from monitor.store.engine import schema, sqlite_file
from monitor.store.engine.database import Database
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.runs import queries
from tests.store.making import ask, new_run, record, writing


def refusal(location, **options):
    with pytest.raises(TrainmonError) as caught:
        Database.open(str(location), **options)
    assert not isinstance(caught.value, StoreUnavailable)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def refusal_leaving_it_alone(path):
    before = path.read_bytes()
    message = refusal(path, exclusive=True)
    assert str(path) in message
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]
    return message


def filled(path):
    with closing(Database.open(str(path))) as database:
        run_id = new_run(database)
        with writing(database) as writer:
            writer.add_rows(
                run_id, list(as_rows([record(step, loss=step / 7) for step in range(5000)]))
            )
    return path


def test_what_was_stored_is_there_on_the_next_start(location):
    with closing(Database.open(location)) as database:
        run_id = new_run(database)
    with closing(Database.open(location)) as database:
        assert ask(database, queries.run, run_id)["name"] == "sft"


def test_those_who_start_together_all_get_a_working_database(location):
    together = Barrier(6)

    def start(_):
        together.wait()
        with closing(Database.open(location)) as database:
            return new_run(database)

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(start, range(6))) == [1, 2, 3, 4, 5, 6]


def test_a_database_from_a_newer_version_is_refused(database, location):
    with database.write() as connection:
        connection.execute(schema.version.update().values(version_num="9000"))
    assert "newer trainmon" in refusal(location)


def test_another_programs_tables_are_refused(database, location):
    with database.write() as connection:
        schema.version.drop(connection)
    assert "another program's database" in refusal(location)


def test_another_programs_sqlite_file_is_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as other:
        other.execute("CREATE TABLE alembic_version AS SELECT '0001' AS version_num")
    assert "another program's" in refusal_leaving_it_alone(tmp_path / "mlflow.db")


@pytest.mark.parametrize("content", [b"x", b"step 1 loss 2.5\n", b"step 1 loss 2.5\n" * 500])
def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path, content):
    (tmp_path / "train.log").write_bytes(content)
    assert "not a SQLite database" in refusal_leaving_it_alone(tmp_path / "train.log")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:100] + b"\xff" * 3000 + data[3100:],
        lambda data: data[:-40960] + b"\0" * 40960,
    ],
    ids=["cut short", "schema", "records"],
)
def test_a_damaged_file_is_left_as_it_is(tmp_path, damage):
    path = filled(tmp_path / "runs.db")
    path.write_bytes(damage(path.read_bytes()))
    assert "damaged" in refusal_leaving_it_alone(path)


def test_a_place_that_can_hold_no_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "is not a file" in refusal(tmp_path)
    assert "cannot be opened" in refusal(tmp_path / "file" / "runs.db")


@pytest.mark.parametrize("name", ["new/folder/runs.db", "what?#%41.db", "caf\udce9.db"])
def test_any_file_name_is_taken_as_it_is(tmp_path, name):
    assert filled(tmp_path / name).stat().st_size > 0


def test_a_sqlite_url_names_a_file(tmp_path):
    Database.open(f"sqlite:///{tmp_path}/runs.db").close()
    assert os.listdir(tmp_path) == ["runs.db"]


def test_another_kind_of_database_is_refused_without_its_password():
    message = refusal("mysql://me:hunter2@127.0.0.1/runs")
    assert "mysql://" in message
    assert "hunter2" not in message


def test_a_second_collector_is_refused_until_the_first_is_killed(tmp_path):
    path = tmp_path / "runs.db"
    (tmp_path / "link.db").symlink_to(path)
    program = (
        "import sys; from monitor.store.engine.database import Database;"
        "held = Database.open(sys.argv[1], exclusive=True); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, path], **pipes) as first:
        first.stdout.readline()
        assert f"pid {first.pid}" in refusal(tmp_path / "link.db", exclusive=True)
        Database.open(str(path)).close()
        first.kill()
    Database.open(str(path), exclusive=True).close()
    assert sorted(os.listdir(tmp_path)) == ["link.db", "runs.db"]


@pytest.mark.parametrize(
    ("kind", "journal"),
    [("xfs", "wal"), ("nfs4", "delete"), ("lustre", "delete"), ("fuse.sshfs", "delete")],
)
def test_wal_is_used_only_on_a_local_disk(tmp_path, monkeypatch, kind, journal):
    path = filled(tmp_path / "my home" / "runs.db")
    mounts = tmp_path / "mounts"
    mounts.write_text(
        "/dev/sda / ext4 rw 0 0\n"
        f"auto {tmp_path}/my\\040home autofs rw 0 0\n"
        f"server:/x {tmp_path}/my\\040home {kind} rw 0 0\n"
        f"server:/y {tmp_path}/my\\040home/runs nfs rw 0 0\n"
    )
    monkeypatch.setattr(sqlite_file, "MOUNTS", mounts)
    with closing(Database.open(str(path))) as database, database.write() as connection:
        assert connection.scalar(text("PRAGMA journal_mode")) == journal


def test_a_scratch_database_works_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Database.open(":memory:")) as database:
        run_id = new_run(database)
        with writing(database) as writer:
            writer.add_rows(run_id, list(as_rows([record(1, loss=2.0)])))
            assert ask(database, queries.run, run_id)["metrics"]["loss"]["count"] == 1
    assert os.listdir(tmp_path) == []


def test_an_ordinary_start_imports_neither_alembic_nor_psycopg(tmp_path):
    program = (
        "import sys; from monitor.store.engine.database import Database;"
        "[Database.open(sys.argv[1]).close() for _ in ('new', 'current')];"
        "print(sorted({'alembic', 'psycopg'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "runs.db"])
    assert output == b"[]\n"


def test_a_missing_driver_says_how_to_install_it(monkeypatch, postgres_url):
    monkeypatch.delitem(sys.modules, "monitor.store.engine.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "psycopg[binary]" in refusal(postgres_url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://trainmon:hunter2@127.0.0.1:{}/postgres", "authentication failed"),
        ("postgres://trainmon@127.0.0.1:{}/postgres?password=hunter2", "authentication failed"),
        ("postgresql://trainmon:s3cret-for-tests@127.0.0.1:{}/absent", "does not exist"),
        ("postgresql://trainmon:hunter2@127.0.0.1:{}/postgres?colour=red", "colour"),
        ("postgresql://trainmon:hunter2@127.0.0.1:{}/postgres?sslmode=maybe", "sslmode"),
        ("postgresql://trainmon:a@hunter2@127.0.0.1:{}/postgres", "%40"),
        ("postgresql://trainmon:hunter2@127.0.0.1:x{}/postgres", "should read"),
    ],
)
def test_a_wrong_url_names_the_cause_and_no_password(postgres, url, cause):
    message = refusal(url.format(postgres.port))
    assert cause in message
    assert "hunter2" not in message
    assert "s3cret" not in message


def mount(monkeypatch, folder, kind, options):
    mounts = folder / "mounts"
    mounts.write_text(f"/dev/sda / ext4 rw 0 0\nserver:/x {folder} {kind} {options} 0 0\n")
    monkeypatch.setattr(sqlite_file, "MOUNTS", mounts)


@pytest.mark.parametrize(
    ("kind", "options", "is_refused"),
    [
        ("beegfs", "rw", True),
        ("lustre", "rw,localflock", True),
        ("nfs", "rw,nolock,local_lock=all", True),
        ("lustre", "rw,flock", False),
        ("nfs4", "rw,local_lock=none", False),
        ("xfs", "rw", False),
    ],
)
def test_another_hosts_claim_stands_unless_a_lock_proves_it_gone(
    tmp_path, monkeypatch, kind, options, is_refused
):
    path = filled(tmp_path / "runs.db")
    mount(monkeypatch, tmp_path, kind, options)
    (tmp_path / "runs.db.lock").write_text("pid 77 on another-login-node")
    if is_refused:
        assert "pid 77 on another-login-node" in refusal(path, exclusive=True)
    else:
        Database.open(str(path), exclusive=True).close()


def test_with_no_file_locks_one_process_has_the_database_alone(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "lockf", no_locks)
    monkeypatch.setattr(fcntl, "flock", no_locks)
    path = tmp_path / "my runs?.db"
    with closing(Database.open(str(path), exclusive=True)) as database:
        new_run(database)
        assert "in use" in refusal(path)
    with closing(Database.open(str(path))) as database, database.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM runs")) == 1
