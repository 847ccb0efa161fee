"""Changes alerts, and appends each change to the log that notifiers and the stream follow."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, func, select

from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind, Severity
from monitor.model.views import AlertView
from monitor.store.alerts.alert_views import NAMED_ALERTS, bare_view
from monitor.store.engine.bounds import finite, fit_integer
from monitor.store.engine.database import NEWS
from monitor.store.engine.driver import AnyRow, insert_row, is_postgres
from monitor.store.engine.tables import alert_changes, alerts
from monitor.store.engine.text import log_text, plain

_LOG_LOCK = int.from_bytes(b"tm.alert")


class Change(Struct, frozen=True):
    id: int
    """Never reused, and never visible before a lower one."""
    type: ChangeType
    created_at: float
    run_id: int | None
    alert_id: int | None
    send: bool
    history: bool
    """It was found in what a log held already, so no action may run for it."""
    is_known: bool
    """The log holds an earlier change to this alert, which the channels may not have heard."""
    alert: AlertView | None
    """As it was just after this change, with no deliveries or actions."""


class AlertLog:
    def __init__(self, connection: Connection, now: float) -> None:
        """From here to its commit, this is the only transaction that changes alerts.

        PostgreSQL hands out ids before commits, so without that a reader who had seen change 8
        could miss a slower 7. Take the lock before touching an alert, or two could deadlock.
        """
        self._connection = connection
        self._now = now
        if is_postgres(connection):
            connection.execute(select(func.pg_advisory_xact_lock(_LOG_LOCK)))

    def save(self, run_id: int, change: AlertChange, *, history: bool) -> None:
        alert, change_type = change.alert, change.type
        stored = self._numbered(run_id, alert.number)
        announced = bool(stored and stored.announced)
        is_trouble = change_type in (ChangeType.FIRING, ChangeType.UPDATED)
        is_news = is_trouble and not (history or alert.quiet)
        send = change_type != ChangeType.REVISED if announced else is_news
        if send and not announced:
            change_type = ChangeType.FIRING

        first = self._numbered(run_id, alert.incident)
        values = _columns(alert) | {
            "announced": announced or send,
            "incident_id": first and first.id,
            "resolved_at": None if alert.firing else (stored and stored.resolved_at) or self._now,
        }
        if stored:
            alert_id = stored.id
            self._update(alert_id, **values | {"incident_id": (first or stored).id})
        else:
            alert_id = self._insert(run_id=run_id, number=alert.number, **values)
        self._append(change_type, run_id, alert_id, send=send, history=history)

    def announce_firing(self, run_id: int, *, history: bool) -> None:
        unheard = select(alerts.c.id).where(
            alerts.c.run_id == run_id,
            alerts.c.state == "firing",
            ~alerts.c.announced,
            ~alerts.c.quiet,
        )
        for alert_id in self._connection.scalars(unheard.order_by(alerts.c.number)).all():
            self._update(alert_id, announced=True)
            self._append(ChangeType.FIRING, run_id, alert_id, send=True, history=history)

    def announce_run(self, run_id: int, change_type: ChangeType) -> None:
        self._append(change_type, run_id, None, send=True)

    def acknowledge(self, alert_id: int) -> None:
        unacknowledged = select(alerts.c.run_id).where(
            alerts.c.id == alert_id, alerts.c.acked_at.is_(None)
        )
        if found := self._connection.execute(unacknowledged).first():
            self._update(alert_id, acked_at=self._now)
            self._append(ChangeType.REVISED, found.run_id, alert_id, send=False)

    def move(self, absorbed: int, into: int, earlier_attempts: int) -> None:
        """Renumbers one run's alerts to follow another's."""
        last = select(func.max(alerts.c.number)).where(alerts.c.run_id == into)
        number = alerts.c.number + (self._connection.scalar(last) or 0)
        renumbered = {"number": number, "attempt": alerts.c.attempt + earlier_attempts}
        for table, values in ((alerts, renumbered), (alert_changes, {})):
            moved = table.update().where(table.c.run_id == absorbed)
            self._connection.execute(moved.values(run_id=into, **values))

    def raise_own(
        self,
        kind: Kind,
        key: str,
        severity: Severity,
        *,
        summary: str,
        advice: str,
        evidence: Sequence[str] = (),
        send: bool = True,
    ) -> int:
        """Fires an alert about the monitor itself, unless one of that kind and key is firing."""
        if firing := own_alerts(self._connection, kind).get(plain(key)):
            return firing
        alert = Alert(0, 0, kind, severity, True, summary, advice, tuple(evidence), subject=key)
        values = _columns(alert) | {"attempt": None}
        alert_id = self._insert(announced=True, **values)
        self._append(ChangeType.FIRING, None, alert_id, send=send)
        return alert_id

    def resolve_own(self, kind: Kind, key: str, resolution: str) -> None:
        """Does nothing unless such an alert is firing."""
        if alert_id := own_alerts(self._connection, kind).get(plain(key)):
            self._update(
                alert_id, state="resolved", resolved_at=self._now, resolution=log_text(resolution)
            )
            self._append(ChangeType.RESOLVED, None, alert_id, send=True)

    def _numbered(self, run_id: int, number: int) -> AnyRow | None:
        return self._connection.execute(
            select(alerts.c.id, alerts.c.announced, alerts.c.resolved_at).where(
                alerts.c.run_id == run_id, alerts.c.number == number
            )
        ).first()

    def _insert(self, **values: Any) -> int:
        alert_id = insert_row(self._connection, alerts, {"created_at": self._now, **values})
        if values.get("incident_id") is None:
            self._update(alert_id, incident_id=alert_id)
        return alert_id

    def _update(self, alert_id: int, **values: Any) -> None:
        self._connection.execute(alerts.update().where(alerts.c.id == alert_id), values)

    def _append(
        self,
        change_type: ChangeType,
        run_id: int | None,
        alert_id: int | None,
        *,
        send: bool,
        history: bool = False,
    ) -> None:
        snapshot = None
        if alert_id is not None:
            row = self._connection.execute(NAMED_ALERTS.where(alerts.c.id == alert_id)).one()
            snapshot = json.dumps(bare_view(row))
        self._connection.execute(
            alert_changes.insert(),
            {
                "type": change_type.value,
                "run_id": run_id,
                "alert_id": alert_id,
                "created_at": self._now,
                "send": send,
                "history": history,
                "alert": snapshot,
            },
        )
        self._connection.info[NEWS] = True


def own_alerts(connection: Connection, kind: Kind) -> dict[str, int]:
    """The ids, by key, of the firing alerts of that kind about the monitor itself."""
    firing = select(alerts.c.key, alerts.c.id).where(
        alerts.c.run_id.is_(None), alerts.c.state == "firing", alerts.c.kind == kind.value
    )
    return {row.key: row.id for row in connection.execute(firing)}


def _columns(alert: Alert) -> dict[str, Any]:
    culprit = alert.culprit
    return {
        "kind": alert.kind.value,
        "key": None if alert.subject is None else plain(alert.subject),
        "quiet": alert.quiet,
        "severity": alert.severity.value,
        "state": "firing" if alert.firing else "resolved",
        "attempt": alert.attempt,
        "step": fit_integer(alert.step),
        "at": finite(alert.at),
        "summary": log_text(alert.summary),
        "advice": log_text(alert.advice),
        "resolution": alert.resolution and log_text(alert.resolution),
        "evidence": json.dumps([log_text(line) for line in alert.evidence]),
        "culprit_rank": culprit and culprit.rank,
        "culprit_host": culprit and culprit.host and log_text(culprit.host),
        "culprit_reason": culprit and log_text(culprit.reason),
    }
