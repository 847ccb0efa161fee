"""A run's console logs, and where in them each step is."""

import json
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from monitor.model.files import Cursor
from monitor.store.engine.tables import records, runs, sources
from monitor.store.engine.text import plain


class StoredLog(NamedTuple):
    id: int
    path: str
    label: str
    cursor: Cursor
    recent_lines: list[str]


class LoggedStep(NamedTuple):
    step: int
    log_id: int
    offset: int | None
    is_newest_attempt: bool


def of_run(connection: Connection, run_id: int) -> list[StoredLog]:
    """Those that have any lines. The one last written comes first."""
    rows = connection.execute(
        select(*sources.c["id", "path", "label", "cursor", "recent_lines"])
        .where(sources.c.run_id == run_id)
        .order_by(sources.c.updated_at.desc(), sources.c.id)
    )
    return [
        StoredLog(log_id, path, plain(label), msgspec.json.decode(cursor, type=Cursor), lines)
        for log_id, path, label, cursor, recent in rows
        if (lines := json.loads(recent))
    ]


def forget_offsets(connection: Connection, run_id: int, log_id: int) -> None:
    """The file was rotated or overwritten, so other lines stand at those offsets now."""
    known = (records.c.source_id == log_id) & records.c.log_offset.is_not(None)
    forget = records.update().values(log_offset=None)
    connection.execute(forget.where(records.c.run_id == run_id, known))


def nearest_step(
    connection: Connection, run_id: int, step: int, attempt: int | None, log_ids: Collection[int]
) -> LoggedStep | None:
    """Of those that these logs give a reading for. Between equals, the newest attempt's."""
    newest = select(runs.c.attempt).where(runs.c.id == run_id).scalar_subquery()
    chosen = select(
        records.c.step, records.c.source_id, records.c.log_offset, records.c.attempt == newest
    ).where(
        records.c.run_id == run_id, records.c.source_id.in_(log_ids), records.c.step.is_not(None)
    )
    if attempt is not None:
        chosen = chosen.where(records.c.attempt == attempt)
    order = (func.abs(records.c.step - step), records.c.attempt.desc(), records.c.number)
    row = connection.execute(chosen.order_by(*order).limit(1)).first()
    return LoggedStep(*row) if row else None
