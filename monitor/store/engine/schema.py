"""Creates the tables or brings them up to date, as a database is opened."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from monitor.model.errors import TrainmonError
from monitor.store.engine import delivery_tables, records_view, tables

REVISION = "0002"
"""The newest in migrations/versions. Revisions count up, so any later one is a newer trainmon's."""

metadata = tables.metadata
assert delivery_tables  # Importing it has added its tables.

# Alembic's own table, under a name that no other program's database has.
version = Table("trainmon_version", MetaData(), Column("version_num", String(32), primary_key=True))


def is_current(connection: Connection, label: str) -> bool:
    """Only looks, and raises if this database is not one for us to change."""
    return _revision(connection, label) == REVISION


def is_outdated(connection: Connection, label: str) -> bool:
    return _revision(connection, label) not in (None, REVISION)


def upgrade(connection: Connection, label: str) -> None:
    """The caller holds a lock against others who start at the same time."""
    found = _revision(connection, label)
    if found is None:
        # The same as running every migration, without the time it takes to import Alembic.
        metadata.create_all(connection, checkfirst=False)
        records_view.create(connection)
        version.create(connection)
        connection.execute(version.insert().values(version_num=REVISION))
    elif found != REVISION:
        migrate(connection)


def migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(migrations_folder()).replace("%", "%%")
    config.set_main_option("script_location", folder)
    # This lets a revision import the converters that lie beside `versions/`.
    config.set_main_option("path_separator", "newline")
    config.set_main_option("prepend_sys_path", folder)
    # A view holds no data, and would stand in the way of changes to its tables.
    if "records" in inspect(connection).get_view_names():
        connection.exec_driver_sql("DROP VIEW records")
    command.upgrade(config, "head")
    records_view.create(connection)


def migrations_folder() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    installed = package / "migrations"
    return installed if installed.is_dir() else package.parent / "migrations"


def _revision(connection: Connection, label: str) -> str | None:
    names = set(inspect(connection).get_table_names())
    if version.name not in names:
        # A PostgreSQL database may be shared with other programs; a SQLite file is not.
        ours = {"records", *metadata.tables}
        foreign = names if connection.dialect.name == "sqlite" else names & ours
        if foreign:
            raise TrainmonError(
                f"{label} is another program's database (it has a table {min(foreign)!r}); "
                "give --db a new one"
            )
        return None
    found: str | None = connection.scalar(select(version.c.version_num))
    if found is None:
        raise TrainmonError(f"{label} is damaged: its table {version.name} is empty")
    if found > REVISION:
        raise TrainmonError(
            f"{label} was written by a newer trainmon (schema {found}; this one knows up to "
            f"{REVISION}); upgrade trainmon, or give --db another database"
        )
    return found
