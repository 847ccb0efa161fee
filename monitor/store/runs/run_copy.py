"""Copies runs from one SQLite database into another that has runs of its own."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct
from sqlalchemy import Connection, NullPool, Table, create_engine, exists, func, select, text

from monitor.model.files import FileKind
from monitor.store.alerts.outbox import State
from monitor.store.engine.delivery_tables import deliveries, silences
from monitor.store.engine.driver import among, insert_columns
from monitor.store.engine.schema import metadata
from monitor.store.engine.sqlite_file import has_locks
from monitor.store.engine.tables import alert_changes, alerts, metrics, runs, sources
from monitor.store.series import records

Ids = Mapping[int, int]
"""From the id in one database to the id in the other."""

_ROWS_AT_ONCE = 2000
_BUSY_SECONDS = 10.0
_REFERS_TO = {
    "run_id": runs,
    "merged_into": runs,
    "alert_id": alerts,
    "incident_id": alerts,
    "metric_id": metrics,
    "source_id": sources,
}


class StoredRun(Struct):
    id: int
    host: str
    folder: str
    key: str
    files: list[str] = []
    streams: set[str] = set()
    """Those of its files that grow. A config may be shared by many runs, but these are not."""
    read_at: float = 0.0


@contextmanager
def looking_at(path: Path) -> Iterator[Connection]:
    """Reads a database of any release, and writes nothing to it."""
    engine = create_engine("sqlite://", creator=lambda: _read_only(path), poolclass=NullPool)
    with engine.connect() as connection:
        yield connection


def snapshot(path: Path, copy: Path) -> None:
    with closing(_read_only(path)) as original, closing(sqlite3.connect(copy)) as target:
        original.backup(target)


def stored_runs(connection: Connection) -> list[StoredRun]:
    every = select(*runs.c["id", "host", "folder", "key"]).where(runs.c.merged_into.is_(None))
    found = {row.id: StoredRun(*row) for row in connection.execute(every)}
    for file in connection.execute(select(*sources.c["run_id", "path", "kind", "updated_at"])):
        if run := found.get(file.run_id):
            run.files.append(file.path)
            run.read_at = max(run.read_at, file.updated_at)
            if file.kind != FileKind.DOCUMENT:
                run.streams.add(file.path)
    # A stall or a vanished job is found with nothing read.
    alerted = select(alerts.c.run_id, func.max(alerts.c.created_at)).group_by(alerts.c.run_id)
    for run_id, created_at in connection.execute(alerted):
        if run := found.get(run_id):
            run.read_at = max(run.read_at, created_at)
    return list(found.values())


def copy_runs(
    origin: Connection,
    destination: Connection,
    run_ids: Collection[int],
    replacing: Ids,
    renumber_state: Callable[[str, Ids], str],
) -> None:
    """A run in `replacing` takes the place and the id of an older copy of itself.

    `renumber_state` gives a run's saved state the new ids of its sources.
    """
    acknowledged = {run_id: acknowledgements(destination, run_id) for run_id in replacing.values()}
    drop_runs(destination, replacing.values())
    aliases = origin.scalars(select(runs.c.id).where(among(runs.c.merged_into, run_ids)))
    fresh = _free_ids(destination, runs, [i for i in [*run_ids, *aliases] if i not in replacing])
    ids = {runs: {**fresh, **replacing}}
    for table in (sources, alerts, metrics):
        own = origin.scalars(select(table.c.id).where(among(table.c.run_id, ids[runs])))
        ids[table] = _free_ids(destination, table, list(own))
    for table in metadata.sorted_tables:
        # The log of changes is what notifiers send from, and these have been sent.
        if table is not alert_changes:
            _copy_rows(origin, destination, table, ids)

    copied = among(runs.c.id, ids[runs].values()) & runs.c.collector_state.is_not(None)
    for row in destination.execute(select(*runs.c["id", "collector_state"]).where(copied)).all():
        state = renumber_state(row.collector_state, ids[sources])
        destination.execute(runs.update().where(runs.c.id == row.id).values(collector_state=state))
    for run_id, times in acknowledged.items():
        acknowledge(destination, run_id, times)
    _announce_again_what_nobody_heard(destination, ids[alerts].values())


def drop_runs(connection: Connection, run_ids: Collection[int]) -> None:
    for run_id in run_ids:
        records.drop(connection, run_id)
    connection.execute(runs.delete().where(among(runs.c.id, run_ids)))


def acknowledgements(connection: Connection, run_id: int) -> dict[tuple[int, str], float]:
    """When each was made, by the alert's number within its run and its kind."""
    acked = select(*alerts.c["number", "kind", "acked_at"]).where(alerts.c.acked_at.is_not(None))
    rows = connection.execute(acked.where(alerts.c.run_id == run_id))
    return {(row.number, row.kind): row.acked_at for row in rows}


def acknowledge(connection: Connection, run_id: int, times: dict[tuple[int, str], float]) -> None:
    unacked = alerts.update().where(alerts.c.run_id == run_id, alerts.c.acked_at.is_(None))
    for (number, kind), at in times.items():
        connection.execute(
            unacked.where(alerts.c.number == number, alerts.c.kind == kind).values(acked_at=at)
        )


def copy_silences(origin: Connection, destination: Connection) -> None:
    """A silence that was lifted in either database stays lifted."""
    fields = silences.c["run", "kind", "comment", "created_at", "until"]
    for silence in origin.execute(select(*fields)):
        is_same = silences.c.created_at == silence.created_at
        is_same &= silences.c.run.is_not_distinct_from(silence.run)
        until = destination.scalar(select(silences.c.until).where(is_same))
        if until is None:
            destination.execute(silences.insert(), silence._asdict())
        elif silence.until < until:
            destination.execute(silences.update().where(is_same).values(until=silence.until))


def _read_only(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=ro&nolock={int(not has_locks(path.parent))}"
    return sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS)


def _free_ids(destination: Connection, table: Table, old_ids: Sequence[int]) -> dict[int, int]:
    """An id stays as it is where the destination has not got that far."""
    counter = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
    last = destination.scalar(counter, {"name": table.name}) or 0
    return {old: (last := max(old, last + 1)) for old in sorted(old_ids)}


def _copy_rows(
    origin: Connection, destination: Connection, table: Table, ids: Mapping[Table, Ids]
) -> None:
    maps = {name: ids[owner] for name, owner in _REFERS_TO.items() if name in table.c}
    if table in ids:
        maps = {"id": ids[table], **maps}
    if not maps:
        return
    columns = [column for column in table.c if column.name != "id" or table in ids]
    chosen_by = next(iter(maps))
    # A merged run refers to its survivor, so comes after all of those.
    order = [runs.c.merged_into.is_not(None)] if table is runs else []
    query = select(*columns).where(among(table.c[chosen_by], maps[chosen_by]))
    query = query.order_by(*order, *table.primary_key)
    # This goes past SQLAlchemy's types, so that each value goes in as it was stored.
    sql = str(query.compile(origin, compile_kwargs={"render_postcompile": True}))
    for rows in origin.exec_driver_sql(sql).partitions(_ROWS_AT_ONCE):
        values = dict(
            zip((column.name for column in columns), zip(*rows, strict=True), strict=True)
        )
        for name, new in maps.items():
            values[name] = tuple(map(new.get, values[name], values[name]))
        insert_columns(destination, table, values)


def _announce_again_what_nobody_heard(connection: Connection, alert_ids: Collection[int]) -> None:
    """A waiting message names the old ids, so it is dropped and made anew."""
    is_waiting = deliveries.c.state == State.PENDING
    connection.execute(
        deliveries.delete().where(is_waiting, among(deliveries.c.alert_id, alert_ids))
    )
    was_handled = exists().where(deliveries.c.alert_id == alerts.c.id)
    unheard = (among(alerts.c.id, alert_ids), alerts.c.acked_at.is_(None), ~was_handled)
    connection.execute(alerts.update().where(*unheard).values(announced=False))
