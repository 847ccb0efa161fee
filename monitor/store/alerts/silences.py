"""Silences: for a time, matching alerts are stored and shown but neither sent nor acted on."""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, select

from monitor.model.alerts import Kind
from monitor.model.errors import TrainmonError
from monitor.model.globs import matches
from monitor.model.values import utc_text
from monitor.model.views import SilenceView
from monitor.store.engine.bounds import fit_integer
from monitor.store.engine.delivery_tables import silences
from monitor.store.engine.driver import AnyRow, Prepared, insert_row
from monitor.store.engine.text import plain

_YEAR_9999 = 253_370_764_800
_REMEMBERED_SECONDS = 90 * 86400
"""A lifted silence is kept for a while, so that another database's copy cannot bring it back."""
_ACTIVE_IDS = Prepared(select(silences.c.id).where(silences.c.until > bindparam("now")))


def add(
    connection: Connection,
    *,
    run: str | None,
    kind: str | None,
    until: float,
    comment: str,
    now: float,
) -> SilenceView:
    """`run` is a glob on the name; None matches any run or kind."""
    if kind and kind not in list(Kind):
        raise TrainmonError(f"{kind!r} is no kind of alert; the kinds are {', '.join(Kind)}")
    if not until > now:
        raise TrainmonError("a silence must end in the future")
    if until >= _YEAR_9999:
        raise TrainmonError("a silence must end before the year 9999")
    connection.execute(silences.delete().where(silences.c.until <= now - _REMEMBERED_SECONDS))
    row = {"run": plain(run) if run else None, "kind": kind or None, "comment": plain(comment)}
    added = insert_row(connection, silences, {**row, "until": until, "created_at": now})
    return _view(connection.execute(select(silences).where(silences.c.id == added)).one())


def active(connection: Connection, now: float) -> list[SilenceView]:
    query = select(silences).where(silences.c.until > now).order_by(silences.c.id)
    return [_view(row) for row in connection.execute(query)]


def active_ids(connection: Connection, now: float) -> list[int]:
    """Cheap enough to poll."""
    return [silence_id for (silence_id,) in _ACTIVE_IDS.run(connection, now=now)]


def delete(connection: Connection, silence_id: int) -> bool:
    """False if there is none of that id."""
    is_it = (silences.c.id == fit_integer(silence_id), silences.c.until > silences.c.created_at)
    ending = silences.update().where(*is_it).values(until=silences.c.created_at)
    return connection.execute(ending).rowcount > 0


def follow_rename(connection: Connection, old: str, new: str, now: float) -> None:
    """What silenced a run under its old name goes on doing so."""
    for row in connection.execute(select(silences).where(silences.c.until > now)).all():
        if _names(row.run, old) and not _names(row.run, new):
            add(connection, run=new, kind=row.kind, until=row.until, comment=row.comment, now=now)


def covers(in_force: Iterable[SilenceView], run_name: str | None, kind: str | None) -> bool:
    """An alert about the monitor has no run, and a note about a run no kind."""
    return any(
        silence["kind"] in (None, kind) and _names(silence["run"], run_name) for silence in in_force
    )


def _names(glob: str | None, name: str | None) -> bool:
    return glob is None or (name is not None and matches(glob, name))


def _view(row: AnyRow) -> SilenceView:
    return SilenceView(
        id=row.id,
        run=row.run,
        kind=row.kind,
        until=utc_text(row.until),
        comment=row.comment,
        created_at=utc_text(row.created_at),
    )
