"""The migrations give the same tables as the code, and a released database stays readable."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from monitor.model.columns import as_rows
from monitor.model.errors import TrainmonError
from monitor.store.engine import schema
from monitor.store.engine.database import Database
from monitor.store.engine.sqlite_file import CollectorLock
from monitor.store.fleet import collectors
from monitor.store.runs import queries, recall
from monitor.store.series.curves import series
from tests.store.making import ask, record, writing
from tests.store.sample import ODD_PLACE, all_views, fill

FIRST_RELEASE = Path(__file__).with_name("release_0001.sql")

NEXT_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", "{}"

def upgrade():
    with op.batch_alter_table("runs") as runs:
        runs.alter_column("host", existing_type=sa.Text(), nullable=True)
        runs.add_column(sa.Column("owner", sa.Text()))
"""


def add_a_migration(tmp_path, monkeypatch):
    folder = shutil.copytree(schema.migrations_folder(), tmp_path / "migrations")
    (folder / "versions" / "9999.py").write_text(NEXT_MIGRATION.format(schema.REVISION))
    monkeypatch.setattr(schema, "migrations_folder", lambda: folder)
    monkeypatch.setattr(schema, "REVISION", "9999")


def layout(connection):
    looks = inspect(connection)
    found = {
        table: repr(
            (
                looks.get_columns(table),
                looks.get_pk_constraint(table),
                sorted(looks.get_foreign_keys(table), key=repr),
                sorted(looks.get_indexes(table), key=repr),
                looks.get_table_options(table),
            )
        )
        for table in looks.get_table_names()
        if table != schema.version.name
    }
    if connection.dialect.name == "sqlite":
        counting = "SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'"
        found["never reuse ids"] = set(connection.scalars(text(counting)))
    return found


def test_the_newest_migration_is_the_one_that_the_code_expects():
    assert ScriptDirectory(schema.migrations_folder()).get_current_head() == schema.REVISION


def test_migrating_from_nothing_gives_the_tables_of_a_new_database(database):
    with database.write() as connection:
        created = layout(connection)
        connection.execute(text("DROP VIEW records"))
        schema.metadata.drop_all(connection)
        schema.version.drop(connection)
        schema.migrate(connection)
        assert layout(connection) == created
        assert schema.is_current(connection, "it")


def test_daemons_that_start_together_upgrade_once_and_lose_nothing(
    database, location, tmp_path, monkeypatch
):
    fill(database)
    before = all_views(database)
    add_a_migration(tmp_path, monkeypatch)

    def start(_):
        with closing(Database.open(location)) as upgraded:
            return all_views(upgraded)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(start, range(3))) == [before] * 3
    with database.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM runs WHERE owner IS NULL")) == 2


def test_postgresql_is_not_migrated_under_an_older_collector(postgres_url, tmp_path, monkeypatch):
    with closing(Database.open(postgres_url)) as old:
        with old.write() as connection:
            collector = collectors.join(connection, "node7", "/jobs")
        add_a_migration(tmp_path, monkeypatch)
        with pytest.raises(TrainmonError, match="in use by an older trainmon on node7"):
            Database.open(postgres_url)
        with old.write() as connection:
            collectors.leave(connection, collector)
    Database.open(postgres_url).close()


def test_a_reader_does_not_migrate_the_file_of_an_older_daemon_that_is_running(tmp_path):
    path = tmp_path / "old.db"
    with closing(sqlite3.connect(path)) as old:
        old.executescript(FIRST_RELEASE.read_text())
    daemon = CollectorLock(path)
    daemon.acquire("it")
    with pytest.raises(TrainmonError, match="needs an upgrade, but is in use"):
        Database.open(str(path))
    daemon.release()
    Database.open(str(path)).close()


def test_a_database_of_the_first_release_opens_whole(tmp_path):
    """The dump is frozen. If this fails, write a migration; never make the dump again."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(FIRST_RELEASE.read_text())
    with (
        closing(Database.open(str(tmp_path / "old.db"), exclusive=True)) as old,
        closing(Database.open(str(tmp_path / "new.db"))) as new,
    ):
        run_id = fill(new)
        assert ask(old, layout) == ask(new, layout)
        for query in (recall.saved_runs, recall.sources):
            assert ask(old, query, ODD_PLACE) == ask(new, query, ODD_PLACE)
        assert all_views(old) == all_views(new)

        with writing(old) as writer:
            writer.add_rows(
                run_id, list(as_rows([record(step, 2, loss=1.0) for step in range(21, 41)]))
            )
        assert ask(old, series, run_id, "loss")["values"][19:] == [2.5] + [1.0] * 20
        assert ask(old, queries.run, run_id)["metrics"]["loss"]["count"] == 40
