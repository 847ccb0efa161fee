"""Turns alert changes into one channel's deliveries, by its route, silences and reminders."""

import logging

from sqlalchemy import Connection

from monitor.model.alerts import ChangeType, Kind
from monitor.model.views import AlertView, RunView
from monitor.notify.channels.base import Channel
from monitor.notify.notice import DIGEST, REMINDER, make_notice, to_json
from monitor.store.alerts import channels, outbox, silences
from monitor.store.alerts.channels import ChannelStatus
from monitor.store.alerts.outbox import Delivery, State
from monitor.store.runs import queries

log = logging.getLogger(__name__)

# Few, since on SQLite the collector cannot write until they are all dispatched.
_CHANGES_AT_ONCE = 50
_STILL_NEWS_SECONDS = 86400


class Dispatcher:
    """Is made for one transaction, which must have locked the channel."""

    def __init__(
        self, connection: Connection, channel: Channel, status: ChannelStatus, now: float
    ) -> None:
        self._connection = connection
        self._channel = channel
        self._status = status
        self._name = status.name
        self._now = now
        self._silences = silences.active(connection, now)

    def take_changes(self) -> bool:
        """Dispatches the next alert changes, and returns whether more are left."""
        news = queries.changes(self._connection, self._status.last_change_id, _CHANGES_AT_ONCE)
        for change in news:
            if change.send and change.alert:
                self._take_alert(change.type, change.created_at, change.alert)
            elif change.send and change.run_id is not None:
                self._take_note(change.type, change.created_at, change.run_id)
            self._status.last_change_id = change.id
        return len(news) == _CHANGES_AT_ONCE

    def take_undelivered(self) -> None:
        """Gives a new channel the firing alerts that reached nobody, as after a mistyped URL."""
        since = self._now - _STILL_NEWS_SECONDS
        for alert_id in outbox.unheard(self._connection, since, self._status.last_change_id):
            if alert := queries.alert(self._connection, alert_id):
                self._take_alert(ChangeType.FIRING, self._now, alert)

    def end_silences(self) -> None:
        """Sends each alert that has outlasted its silence once, as it is now."""
        revived = set()
        for delivery in outbox.silenced(self._connection, self._name):
            if delivery.alert_id is None or self._is_silenced(delivery):
                continue
            alert = queries.alert(self._connection, delivery.alert_id)
            if alert and alert["state"] == "firing" and alert["id"] not in revived:
                revived.add(alert["id"])
                notice = self._notice(delivery.type, self._now, self._run_of(alert), alert)
                outbox.revive(self._connection, delivery.id, notice, self._now)
            else:
                outbox.set_aside(self._connection, [delivery.id], State.SKIPPED)

    def remind(self) -> None:
        if (every := self._channel.remind_every) is None:
            return
        for alert_id, told in outbox.last_told(self._connection, self._name).items():
            alert = queries.alert(self._connection, alert_id) if self._now - told >= every else None
            if alert and not silences.covers(self._silences, alert["run_name"], alert["kind"]):
                self._add(REMINDER, self._now, self._run_of(alert), alert)

    def sendable(self) -> list[Delivery]:
        """The pending deliveries, after setting aside those that should not go."""
        kept: list[Delivery] = []
        ahead: set[int | None] = set()
        for delivery in outbox.pending(self._connection, self._name):
            if state := self._reason_to_set_aside(delivery, ahead):
                outbox.set_aside(self._connection, [delivery.id], state)
            else:
                kept.append(delivery)
                ahead.add(delivery.alert_id)
        return kept

    def _reason_to_set_aside(self, delivery: Delivery, ahead: set[int | None]) -> State | None:
        """`ahead` has the alerts of the deliveries that go before it."""
        if delivery.type == DIGEST:
            return None
        if delivery.type == ChangeType.RESOLVED:
            # A resolution follows its alert even through a silence, or a pager would never stop.
            return None if delivery.was_heard or delivery.alert_id in ahead else State.SKIPPED
        if delivery.type in (ChangeType.FIRING, ChangeType.UPDATED):
            return State.SILENCED if self._is_silenced(delivery) else None
        return State.SKIPPED if delivery.is_seen_to or self._is_silenced(delivery) else None

    def _take_alert(self, type: str, at: float, alert: AlertView) -> None:
        if type == ChangeType.RESOLVED:
            wanted = self._has(alert["id"], State.PENDING, State.DELIVERED)
        else:
            about_itself = (
                alert["kind"] == Kind.CHANNEL_FAILED
                and channels.subject_of(self._connection, alert["id"]) == self._name
            )
            wanted = self._channel.takes(alert) and not about_itself
        if type == ChangeType.UPDATED and not self._has(
            alert["id"], State.PENDING, State.DELIVERED, State.SILENCED
        ):
            # The channel was not sent the warning, so for it the alert starts here.
            type = ChangeType.FIRING
        if wanted:
            self._add(type, at, self._run_of(alert), alert)

    def _take_note(self, type: str, at: float, run_id: int) -> None:
        if type.removeprefix("run.") in self._channel.notes:
            run = self._run(run_id)
            if run and self._channel.takes_run(run["name"]):
                self._add(type, at, run, None)

    def _add(self, type: str, at: float, run: RunView | None, alert: AlertView | None) -> None:
        outbox.add(
            self._connection,
            self._name,
            type=type,
            run_id=alert["run_id"] if alert else run["id"] if run else None,
            alert_id=alert["id"] if alert else None,
            kind=alert["kind"] if alert else None,
            notice=self._notice(type, at, run, alert),
            now=self._now,
        )

    @staticmethod
    def _notice(type: str, at: float, run: RunView | None, alert: AlertView | None) -> str:
        return to_json(make_notice(type, at, run, alert)).decode()

    def _run_of(self, alert: AlertView) -> RunView | None:
        return None if alert["run_id"] is None else self._run(alert["run_id"])

    def _run(self, run_id: int) -> RunView | None:
        try:
            return queries.run(self._connection, run_id)
        except (ValueError, LookupError, TypeError):
            # One damaged row must not hold up this alert and all that come after it.
            log.exception("run %s cannot be read, so its messages go without its numbers", run_id)
            return None

    def _has(self, alert_id: int, *states: State) -> bool:
        earlier = outbox.of_alert(self._connection, self._name, alert_id)
        return any(delivery.state in states for delivery in earlier)

    def _is_silenced(self, delivery: Delivery) -> bool:
        return silences.covers(self._silences, delivery.run_name, delivery.kind)
