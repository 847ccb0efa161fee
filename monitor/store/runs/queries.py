"""Runs, alerts and events in their public shapes.

Lists come oldest first, a page at a time, with the `after` for the next page or None.
"""

import json
from collections.abc import Sequence

from sqlalchemy import Column, Connection, bindparam, exists, func, select

from monitor.model.alerts import ChangeType
from monitor.model.values import MAX_STEP, log_time_text
from monitor.model.views import AlertView, EventView, RunView
from monitor.store.alerts.alert_log import AlertLog, Change
from monitor.store.alerts.alert_views import NAMED_ALERTS
from monitor.store.engine import tables
from monitor.store.engine.bounds import fit_integer
from monitor.store.engine.driver import AnyRow, AnySelect, Prepared
from monitor.store.engine.text import plain
from monitor.store.runs.run_views import RUNS, alert_views, run_views

PAGE = 100

_SURVIVOR = Prepared(
    select(func.coalesce(tables.runs.c.merged_into, tables.runs.c.id)).where(
        tables.runs.c.id == bindparam("run")
    )
)
_RUN = RUNS.where(tables.runs.c.id == bindparam("run"))
_EARLIER = tables.alert_changes.alias()
_IS_KNOWN = exists().where(
    _EARLIER.c.alert_id == tables.alert_changes.c.alert_id,
    _EARLIER.c.id < tables.alert_changes.c.id,
)
_CHANGES = (
    select(tables.alert_changes, _IS_KNOWN.label("is_known"))
    .where(tables.alert_changes.c.id > bindparam("after"))
    .order_by("id")
    .limit(bindparam("most"))
)


def surviving_id(connection: Connection, run_id: int) -> int | None:
    """The id itself, or that of the run it was merged into; None if there is no such run."""
    found = _SURVIVOR.run(connection, run=fit_integer(run_id)).fetchall()
    return found[0][0] if found else None


def run(connection: Connection, run_id: int) -> RunView | None:
    rows = connection.execute(_RUN, {"run": surviving_id(connection, run_id)}).all()
    return next(iter(run_views(connection, rows)), None)


def runs(
    connection: Connection, *, state: str | None = None, limit: int = PAGE, after: int | None = None
) -> tuple[list[RunView], int | None]:
    chosen = RUNS if state is None else RUNS.where(tables.runs.c.state == plain(state))
    rows, following = _page(connection, chosen, tables.runs.c.id, limit, after)
    return run_views(connection, rows), following


def alert(connection: Connection, alert_id: int) -> AlertView | None:
    chosen = NAMED_ALERTS.where(tables.alerts.c.id == fit_integer(alert_id))
    return next(iter(alert_views(connection, connection.execute(chosen).all())), None)


def alerts(
    connection: Connection,
    *,
    state: str | None = None,
    run_id: int | None = None,
    limit: int = PAGE,
    after: int | None = None,
) -> tuple[list[AlertView], int | None]:
    table, chosen = tables.alerts, NAMED_ALERTS.where(tables.runs.c.merged_into.is_(None))
    if state is not None:
        chosen = chosen.where(table.c.state == plain(state))
    if run_id is not None:
        survivor = surviving_id(connection, run_id)
        if survivor is None:
            return [], None
        chosen = chosen.where(table.c.run_id == survivor)
    rows, following = _page(connection, chosen, table.c.id, limit, after)
    return alert_views(connection, rows), following


def events(
    connection: Connection,
    run_id: int,
    *,
    kind: str | None = None,
    limit: int = PAGE,
    after: int | None = None,
) -> tuple[list[EventView], int | None]:
    table = tables.events
    chosen = select(table).where(table.c.run_id == surviving_id(connection, run_id))
    if kind is not None:
        chosen = chosen.where(table.c.kind == plain(kind))
    rows, following = _page(connection, chosen, table.c.id, limit, after)
    return [
        {
            "id": row.id,
            "kind": row.kind,
            "attempt": row.attempt,
            "step": row.step,
            "at": log_time_text(row.at),
            "data": json.loads(row.data),
        }
        for row in rows
    ], following


def acknowledge(connection: Connection, alert_id: int, now: float) -> AlertView | None:
    """Needs a writing transaction. The first acknowledgement's time stays."""
    if fit_integer(alert_id) is not None:
        AlertLog(connection, now).acknowledge(alert_id)
    return alert(connection, alert_id)


def changes(connection: Connection, after: int, limit: int) -> list[Change]:
    return [
        Change(
            row.id,
            ChangeType(row.type),
            row.created_at,
            row.run_id,
            row.alert_id,
            row.send,
            row.history,
            row.is_known,
            row.alert and json.loads(row.alert),
        )
        for row in connection.execute(_CHANGES, {"after": _clamped(after), "most": limit})
    ]


def last_change_id(connection: Connection) -> int:
    """0 while there is none."""
    return connection.scalar(select(func.max(tables.alert_changes.c.id))) or 0


def _page(
    connection: Connection, chosen: AnySelect, key: Column[int], limit: int, after: int | None
) -> tuple[Sequence[AnyRow], int | None]:
    page = chosen.where(key > _clamped(after or 0)).order_by(key).limit(limit + 1)
    rows = connection.execute(page).all()
    return rows[:limit], rows[limit - 1].id if len(rows) > limit else None


def _clamped(after: int) -> int:
    return min(max(after, 0), MAX_STEP)
