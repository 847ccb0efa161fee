"""Drops old runs, with all that belongs to them. Nothing here runs unless the user asks."""

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, exists, func, select

from monitor.store.engine import tables
from monitor.store.engine.database import Database
from monitor.store.engine.driver import database_time, lift_time_limits
from monitor.store.engine.tables import LIVE_STATES, alerts, collectors, runs
from monitor.store.runs.run_views import MOVED_AT
from monitor.store.series import records

_DAY = 86400


class OldRun(Struct, frozen=True):
    id: int
    name: str
    state: str
    moved_at: float
    records: int


def prune(database: Database, *, before: float, dry_run: bool = False) -> list[OldRun]:
    """Drops the runs that have ended and have not changed since `before`, and returns them.

    Each goes in a transaction of its own, so collectors can work in between.
    """
    with database.read() as connection:
        old = _old_runs(connection, before)
    if dry_run:
        return old
    dropped = []
    for run in old:
        with database.write() as connection:
            if _drop(connection, run.id, before):
                dropped.append(run)
    with database.write() as connection:
        _drop_own_history(connection, before)
    return dropped


def _is_old(before: float) -> ColumnElement[bool]:
    """A run that was found lately, or whose hang was ended lately, is news despite its old log."""
    has_ended = runs.c.state.not_in(LIVE_STATES) & runs.c.merged_into.is_(None)
    has_alerted = exists().where(alerts.c.run_id == runs.c.id, alerts.c.created_at >= before)
    return has_ended & (runs.c.created_at < before) & (before > MOVED_AT) & ~has_alerted


def _old_runs(connection: Connection, before: float) -> list[OldRun]:
    last = select(func.max(tables.records.c.number)).where(tables.records.c.run_id == runs.c.id)
    count = func.coalesce(last.scalar_subquery(), 0)
    old = select(runs.c.id, runs.c.name, runs.c.state, MOVED_AT, count)
    return [OldRun(*row) for row in connection.execute(old.where(_is_old(before)).order_by("id"))]


def _drop(connection: Connection, run_id: int, before: float) -> bool:
    # It may have been relaunched since it was listed.
    still_old = select(runs.c.id).where(runs.c.id == run_id, _is_old(before))
    if connection.scalar(still_old.with_for_update(skip_locked=True)) is None:
        return False
    lift_time_limits(connection)
    duplicates = connection.scalars(select(runs.c.id).where(runs.c.merged_into == run_id)).all()
    for each in (run_id, *duplicates):
        records.drop(connection, each)
    connection.execute(runs.delete().where(runs.c.id == run_id))
    return True


def _drop_own_history(connection: Connection, before: float) -> None:
    """Collectors that never came back, and resolved alerts about the monitor itself."""
    long_silent = collectors.c.seen_at < before
    is_gone = collectors.c.seen_at < database_time(connection) - _DAY
    connection.execute(collectors.delete().where(long_silent, is_gone))
    connection.execute(
        alerts.delete().where(alerts.c.run_id.is_(None), alerts.c.resolved_at < before)
    )
