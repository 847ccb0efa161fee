"""Deliveries: one row for each message to each channel.

A channel's rows are changed only by whoever has locked its row in `channels`.
"""

from collections.abc import Collection
from enum import StrEnum
from uuid import uuid4

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, bindparam, case, exists, func, select

from monitor.model.alerts import Severity
from monitor.model.run import Status
from monitor.model.values import utc_text
from monitor.model.views import DeliveryView
from monitor.store.engine.delivery_tables import deliveries
from monitor.store.engine.driver import AnySelect, among
from monitor.store.engine.tables import alert_changes, alerts, runs

_MAX_IN_VIEW = 1000
_MAX_VIEWS_PER_ALERT = 50
_QUIET_STEPS = 3
_QUIET_SECONDS = 2


class State(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    SILENCED = "silenced"
    SKIPPED = "skipped"
    """No longer worth sending."""


class Delivery(Struct, frozen=True):
    id: int
    channel: str
    run_id: int | None
    alert_id: int | None
    type: str
    kind: str | None
    state: str
    message_id: str
    created_at: float
    suspect_since: float | None
    """Since when it has failed in a way that may be the message's own fault."""
    tried_at: float | None
    run_name: str | None
    is_seen_to: bool | None
    """Its alert has resolved, or was acknowledged."""
    was_heard: bool
    """A message about its alert has reached the channel."""


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def _query(*conditions: ColumnElement[bool]) -> AnySelect:
    own = [deliveries.c[name] for name in Delivery.__struct_fields__ if name in deliveries.c]
    is_seen_to = (alerts.c.state == "resolved") | alerts.c.acked_at.is_not(None)
    told = deliveries.alias("told")
    # A count, since SQLite would answer these conditions in a WHERE from the channel's index.
    reached = _count((told.c.channel == deliveries.c.channel) & (told.c.state == State.DELIVERED))
    was_heard = select(reached > 0).where(told.c.alert_id == deliveries.c.alert_id)
    return (
        select(*own, runs.c.name, is_seen_to, was_heard.scalar_subquery())
        .outerjoin(runs, runs.c.id == deliveries.c.run_id)
        .outerjoin(alerts, alerts.c.id == deliveries.c.alert_id)
        .where(deliveries.c.channel == bindparam("channel"), *conditions)
        .order_by(deliveries.c.id)
    )


# Built once: these are on the path of every alert.
_PENDING = _query(deliveries.c.state == State.PENDING).limit(_MAX_IN_VIEW)
_SILENCED = _query(deliveries.c.state == State.SILENCED)
_OF_ALERT = _query(deliveries.c.alert_id == bindparam("alert_id"))
_NOTICES = select(deliveries.c.notice).where(among(deliveries.c.id)).order_by(deliveries.c.id)


def pending(connection: Connection, channel: str) -> list[Delivery]:
    return [Delivery(*row) for row in connection.execute(_PENDING, {"channel": channel})]


def undelivered(connection: Connection, channels: Collection[str]) -> list[int]:
    """How often each message that has not reached these channels has been tried."""
    is_left = deliveries.c.state.in_((State.PENDING, State.FAILED))
    tries = select(deliveries.c.tries).where(is_left, deliveries.c.channel.in_(channels))
    return list(connection.scalars(tries))


def silenced(connection: Connection, channel: str) -> list[Delivery]:
    return [Delivery(*row) for row in connection.execute(_SILENCED, {"channel": channel})]


def of_alert(connection: Connection, channel: str, alert_id: int) -> list[Delivery]:
    rows = connection.execute(_OF_ALERT, {"channel": channel, "alert_id": alert_id})
    return [Delivery(*row) for row in rows]


def notices(connection: Connection, ids: Collection[int]) -> list[str]:
    return list(connection.scalars(_NOTICES, {"ids": list(ids)}))


def add(
    connection: Connection,
    channel: str,
    *,
    type: str,
    run_id: int | None,
    alert_id: int | None,
    kind: str | None,
    notice: str,
    now: float,
) -> None:
    about = {"type": type, "run_id": run_id, "alert_id": alert_id, "kind": kind, "notice": notice}
    # Receivers drop repeats by this id, so it must differ between databases too.
    new = {"state": State.PENDING, "message_id": f"msg_{uuid4().hex}", "tries": 0}
    connection.execute(deliveries.insert(), {"channel": channel, "created_at": now, **about, **new})


def set_aside(
    connection: Connection, ids: Collection[int], state: State, why: str | None = None
) -> None:
    if ids:
        _update(connection, ids, state=state, notice=None, last_error=why)


def revive(connection: Connection, delivery_id: int, notice: str, now: float) -> None:
    _update(connection, [delivery_id], state=State.PENDING, notice=notice, created_at=now)


def note_try(
    connection: Connection,
    ids: Collection[int],
    state: State,
    now: float,
    error: str | None = None,
    *,
    suspect: bool = False,
) -> None:
    since = func.coalesce(deliveries.c.suspect_since, now) if suspect else None
    notice = deliveries.c.notice if state == State.PENDING else None
    outcome = {"state": state, "last_error": error, "suspect_since": since, "notice": notice}
    _update(connection, ids, tries=deliveries.c.tries + 1, tried_at=now, **outcome)


def _update(connection: Connection, ids: Collection[int], **values: object) -> None:
    connection.execute(deliveries.update().where(among(deliveries.c.id, ids)).values(values))


def abandon(connection: Connection, channel: str, why: str) -> None:
    waiting = deliveries.c.state.in_([State.PENDING, State.SILENCED])
    skipped = deliveries.update().values(state=State.SKIPPED, notice=None, last_error=why)
    connection.execute(skipped.where(deliveries.c.channel == channel, waiting))


def last_told(connection: Connection, channel: str) -> dict[int, float]:
    """When the channel last heard of each critical alert that nobody has acknowledged."""
    query = (
        select(alerts.c.id, func.max(deliveries.c.tried_at))
        .join(deliveries)
        .where(alerts.c.state == "firing", alerts.c.severity == Severity.CRITICAL)
        .where(alerts.c.acked_at.is_(None), deliveries.c.channel == channel)
        .group_by(alerts.c.id)
        .having(_count(deliveries.c.state == State.DELIVERED) > 0)
        .having(_count(deliveries.c.state == State.PENDING) == 0)
    )
    return {row[0]: row[1] for row in connection.execute(query)}


def unheard(connection: Connection, since: float, last_change_id: int) -> list[int]:
    """Runs' alerts that were announced since then and still fire, of which nobody has learnt."""
    was_delivered = exists().where(
        deliveries.c.alert_id == alerts.c.id, deliveries.c.state == State.DELIVERED
    )
    was_announced = exists().where(
        alert_changes.c.alert_id == alerts.c.id,
        alert_changes.c.send,
        alert_changes.c.created_at >= since,
        alert_changes.c.id <= last_change_id,
    )
    query = select(alerts.c.id).where(
        alerts.c.state == "firing", alerts.c.run_id.is_not(None), alerts.c.acked_at.is_(None)
    )
    return list(connection.scalars(query.where(was_announced, ~was_delivered).order_by("id")))


def runs_alike(connection: Connection, like: Delivery, since: float) -> int:
    """How many runs the channel has had the same news of."""
    query = select(func.count(deliveries.c.run_id.distinct())).where(
        deliveries.c.channel == like.channel,
        deliveries.c.created_at >= since,
        deliveries.c.state.in_([State.PENDING, State.DELIVERED]),
        deliveries.c.type == like.type,
        deliveries.c.kind == like.kind,
    )
    return connection.execute(query).scalar_one()


def count_runs(connection: Connection, now: float) -> tuple[int, int, int]:
    """Those running, those of them that have said nothing for several steps, and those stalled."""
    silence = now - runs.c.updated_at
    overdue = silence > _QUIET_STEPS * func.coalesce(runs.c.seconds_per_step, 0)
    running = runs.c.state == Status.RUNNING
    query = select(
        _count(running),
        _count(running & overdue & (silence > _QUIET_SECONDS)),
        _count(runs.c.state == Status.STALLED),
    )
    counts = connection.execute(query.where(runs.c.merged_into.is_(None))).one()
    return counts[0], counts[1], counts[2]


def delivery_views(
    connection: Connection, alert_ids: Collection[int]
) -> dict[int, list[DeliveryView]]:
    if not alert_ids:
        return {}
    shown = ("alert_id", "channel", "type", "state", "tries", "last_error", "tried_at")
    query = select(*deliveries.c[shown]).where(among(deliveries.c.alert_id, alert_ids))
    views: dict[int, list[DeliveryView]] = {}
    for row in connection.execute(query.order_by(deliveries.c.id)):
        views.setdefault(row.alert_id, []).append(
            DeliveryView(
                channel=row.channel,
                type=row.type,
                state=row.state,
                tries=row.tries,
                last_error=row.last_error,
                delivered_at=utc_text(row.tried_at) if row.state == State.DELIVERED else None,
            )
        )
    return {alert_id: told[-_MAX_VIEWS_PER_ALERT:] for alert_id, told in views.items()}
