"""Copies a SQLite database into an empty PostgreSQL one, ids and all."""

from collections.abc import Callable

from sqlalchemy import Connection, Table, bindparam, func, select, text

from monitor.model.errors import TrainmonError
from monitor.store.engine import tables
from monitor.store.engine.database import Database
from monitor.store.engine.driver import copy_rows, lift_time_limits
from monitor.store.engine.schema import metadata

_ROWS_AT_ONCE = 2000

# Who was running means nothing in the new database.
_COPIED = [
    table for table in metadata.sorted_tables if table not in (tables.collectors, tables.leases)
]


def copy(
    source: Database,
    target: Database,
    volume_for: Callable[[str, str | None], str],
    on_rows: Callable[[str, int], None],
) -> dict[str, int]:
    """From SQLite into PostgreSQL, in one transaction. Returns the rows copied, by table.

    `volume_for` takes a folder and its host, if known: a fleet must tell disks apart, where a lone
    collector need not. `on_rows` hears how far each table has got.
    """
    with source.read() as origin, target.write() as destination:
        lift_time_limits(destination)
        names = ", ".join(table.name for table in _COPIED)
        destination.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
        for table in _COPIED:
            if destination.execute(select(1).select_from(table).limit(1)).first():
                raise TrainmonError(
                    f"{target.label} already has {table.name}; copy into an empty database, "
                    "before any trainmon is pointed at it"
                )
        counts = {table.name: _copy_table(origin, destination, table, on_rows) for table in _COPIED}
        _copy_sequences(origin, destination)
        _name_volumes(destination, volume_for)
    return counts


def _copy_table(
    origin: Connection, destination: Connection, table: Table, on_rows: Callable[[str, int], None]
) -> int:
    names = table.c.keys()
    # A merged run refers to its survivor, so comes after all of those.
    order = [table.c.merged_into.is_not(None)] if table is tables.runs else []
    # Past SQLAlchemy's types, so that each value goes in as it was stored.
    query = select(table).order_by(*order, *table.primary_key).compile(origin)
    rows = origin.exec_driver_sql(str(query))
    count = 0
    for batch in rows.partitions(_ROWS_AT_ONCE):
        copy_rows(destination, table, names, batch)
        count += len(batch)
        on_rows(table.name, count)
    return count


def _name_volumes(connection: Connection, volume_for: Callable[[str, str | None], str]) -> None:
    runs = tables.runs
    hosts = {run.folder: run.host for run in connection.execute(select(runs.c.folder, runs.c.host))}
    for table in (runs, tables.sources):
        volumes = [
            {"row": row.id, "volume": volume_for(row.folder, hosts.get(row.folder))}
            for row in connection.execute(select(table.c.id, table.c.folder))
        ]
        if volumes:
            connection.execute(table.update().where(table.c.id == bindparam("row")), volumes)


def _copy_sequences(origin: Connection, destination: Connection) -> None:
    """From SQLite's own counters, which also remember the ids of pruned rows."""
    for name, last in origin.execute(text("SELECT name, seq FROM sqlite_sequence WHERE seq > 0")):
        if name in metadata.tables:
            destination.execute(select(func.setval(func.pg_get_serial_sequence(name, "id"), last)))
