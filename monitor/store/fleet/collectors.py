"""Heartbeats. A dead node takes its monitor with it, so the other processes raise the alarm.

All times here are the database's, so the hosts' clocks need not agree.
"""

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from monitor.model.alerts import Kind, Severity
from monitor.model.values import utc_text
from monitor.store.alerts.alert_log import AlertLog, own_alerts
from monitor.store.engine.driver import AnyRow, database_time, insert_row
from monitor.store.engine.tables import LEASE_SECONDS, LIVE_STATES, collectors, leases, runs
from monitor.store.engine.text import log_text, plain

BEAT_SECONDS = 4.0
"""How often each process should call `beat`."""
SILENT_SECONDS = 60.0

_AWAY_SECONDS = 2.5 * BEAT_SECONDS
_NAMED_RUNS = 10


def join(connection: Connection, host: str, watching: str | None) -> int:
    """Returns this process's id. `watching` names a collector's paths, and is None for a server.

    A collector with the same host and paths as a silent one is taken to be that one, restarted.
    """
    now = connection.scalar(select(database_time(connection)))
    names = {"host": plain(host), "watching": watching and log_text(watching)}
    return insert_row(connection, collectors, {**names, "started_at": now, "seen_at": now})


def beat(connection: Connection, process_id: int) -> bool:
    """Also renews all its leases. False if it has been written off, and must join again."""
    now = database_time(connection)
    was_away = collectors.c.seen_at < now - _AWAY_SECONDS
    heard = collectors.update().values(
        seen_at=now, back_at=case((was_away, now), else_=collectors.c.back_at)
    )
    return bool(connection.execute(heard.where(collectors.c.id == process_id)).rowcount)


def leave(connection: Connection, process_id: int) -> None:
    """A clean stop: its leases are free at once, and nobody reports it silent."""
    connection.execute(collectors.delete().where(collectors.c.id == process_id))


def living(connection: Connection) -> set[int]:
    is_heard = collectors.c.seen_at >= database_time(connection) - LEASE_SECONDS
    return set(connection.scalars(select(collectors.c.id).where(is_heard)))


def has_listened(process_id: int, now: ColumnElement[float]) -> ColumnElement[bool]:
    """Whether that process has had the database in reach for as long as a lease lasts.

    If not, the database itself may have been away, and others' silence means nothing yet.
    """
    me = collectors.alias("me")
    return exists().where(
        me.c.id == process_id,
        me.c.seen_at >= now - _AWAY_SECONDS,
        me.c.back_at.is_(None) | (me.c.back_at < now - LEASE_SECONDS),
    )


def check_others(
    connection: Connection, process_id: int, silent_seconds: float = SILENT_SECONDS
) -> None:
    """Raises and resolves `collector_silent`, once however many call it. Call it after `beat`."""
    silent, heard, now = _roll_call(connection, process_id, silent_seconds)
    if not silent and not heard:
        return
    log = AlertLog(connection, now)
    # Again, now that nobody else can be doing the same.
    silent, heard, now = _roll_call(connection, process_id, silent_seconds)
    for key in heard:
        log.resolve_own(Kind.COLLECTOR_SILENT, key, "The collector is back, or was replaced.")
    for collector in silent:
        log.raise_own(
            Kind.COLLECTOR_SILENT,
            str(collector.id),
            Severity.WARNING,
            summary=f"The collector on {collector.host} has been silent since "
            f"{utc_text(collector.seen_at)}.",
            advice="Check that host: its jobs may have died with it. Runs on its own disks are "
            "not watched until trainmon is started there again.",
            evidence=[f"It watched {collector.watching}", *_orphans(connection, collector.id)],
        )


def _roll_call(
    connection: Connection, process_id: int, silent_seconds: float
) -> tuple[list[AnyRow], list[str], float]:
    """The collectors to report, the keys of alerts to resolve, and the time."""
    clock = database_time(connection)
    _write_off(connection, clock)
    now: float = connection.execute(select(clock)).scalar_one()
    me = connection.execute(select(collectors).where(collectors.c.id == process_id)).first()
    quiet = connection.execute(
        select(collectors).where(
            collectors.c.watching.is_not(None), collectors.c.seen_at < now - silent_seconds
        )
    ).all()
    firing = own_alerts(connection, Kind.COLLECTOR_SILENT)
    # Only the time that we could have heard it counts against a collector.
    can_judge = (
        me is not None
        and me.seen_at >= now - LEASE_SECONDS
        and (me.back_at or me.started_at) < now - silent_seconds
    )
    still_quiet = {str(collector.id) for collector in quiet}
    return (
        [collector for collector in quiet if can_judge and str(collector.id) not in firing],
        [key for key in firing if key not in still_quiet],
        now,
    )


def _write_off(connection: Connection, now: ColumnElement[float]) -> None:
    """Forgets collectors that were restarted, and servers long gone."""
    heir = collectors.alias("heir")
    was_restarted = exists().where(
        heir.c.host == collectors.c.host,
        heir.c.watching == collectors.c.watching,
        heir.c.started_at > collectors.c.seen_at,
    )
    is_dead_server = collectors.c.watching.is_(None) & (collectors.c.seen_at < now - 3600)
    gone = select(collectors.c.id).where(
        collectors.c.seen_at < now - LEASE_SECONDS, was_restarted | is_dead_server
    )
    if ids := connection.scalars(gone.with_for_update(skip_locked=True, of=collectors)).all():
        connection.execute(collectors.delete().where(collectors.c.id.in_(ids)))


def _orphans(connection: Connection, collector_id: int) -> list[str]:
    held = (leases.c.volume == runs.c.volume) & (leases.c.folder == runs.c.folder)
    names = connection.execute(
        select(runs.c.name, func.count().over())
        .join(leases, held)
        .where(leases.c.holder == collector_id)
        .where(runs.c.state.in_(LIVE_STATES), runs.c.merged_into.is_(None))
        .order_by(runs.c.id)
        .limit(_NAMED_RUNS)
    ).all()
    if not names:
        return []
    return [f"Live runs that nobody watches ({names[0][1]}): {', '.join(row[0] for row in names)}"]
