"""Sends one channel's messages, in order, on a thread of its own.

A message is leased, sent and only then marked as delivered, so a kill repeats it and never loses
it. The lease is short and renewed during the request, so a restarted daemon need not wait long.
"""

import asyncio
import contextlib
import json
import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Connection

from monitor.model.errors import TrainmonError
from monitor.notify import channel_health, digest, grouping, pacing
from monitor.notify.channels.base import PartlySent, SendError
from monitor.notify.dispatcher import Dispatcher
from monitor.notify.endpoint import Endpoint
from monitor.notify.notice import Envelope
from monitor.notify.settings import NotifySettings
from monitor.notify.worker import Worker
from monitor.store.alerts import channels, outbox
from monitor.store.alerts.channels import ChannelStatus
from monitor.store.alerts.outbox import Delivery, State
from monitor.store.engine.database import Database
from monitor.store.runs import queries

log = logging.getLogger(__name__)

_LEASE_SECONDS = 3.0
_RENEW_SECONDS = 0.75
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 600.0
_FAILING_SECONDS = 10.0
"""A channel counts as failing when no try has worked this long after one that failed."""
_DEFERRAL_SECONDS = (1.0, 300.0)
"""The shortest and the longest wait before a deferred recipient is tried again."""


class _Attempt(NamedTuple):
    deliveries: list[Delivery]
    envelope: Envelope
    due: float = 0.0


class Sender(Worker):
    def __init__(
        self, database: Database, endpoint: Endpoint, settings: NotifySettings, *, digests: bool
    ) -> None:
        super().__init__(f"channel {endpoint.name}")
        self._database, self._digests = database, digests
        self._digest_due = math.inf
        self.configure(endpoint, settings)
        self._failing_since: float | None = None
        self._id = uuid4().hex
        self._loop = asyncio.Runner()
        self._unrecorded: tuple[_Attempt, SendError | None] | None = None
        self._deferred: dict[str, _Attempt] = {}
        """By id, the messages that some recipients still wait for. They hold up no other."""

    def configure(self, endpoint: Endpoint, settings: NotifySettings) -> None:
        self._endpoint, self.channel, self._settings = endpoint, endpoint.channel, settings

    def is_failing(self) -> bool:
        since = self._failing_since
        return self.is_held_up or bool(since and time.monotonic() - since >= _FAILING_SECONDS)

    def register(self, connection: Connection) -> None:
        """Adds the channel to the database if it is new, and clears any earlier back-off."""
        status, _ = self._lock(connection)
        status.not_before, status.failures, status.failing_since = 0.0, 0, None
        channels.save(connection, status)

    def work(self) -> float | None:
        if self._unrecorded is None:
            with self._database.write() as connection:
                attempt = self._lease_next(connection)
            if not isinstance(attempt, _Attempt):
                return attempt
            try:
                self._unrecorded = attempt, self._loop.run(self._send(attempt.envelope))
            except asyncio.CancelledError:
                self._extend_lease(for_seconds=0)
                return None
        # The outcome is kept until it is stored, so a database outage causes no second request.
        with self._database.write() as connection:
            self._record(connection, *self._unrecorded)
        self._unrecorded = None
        return 0.0

    def idle_seconds(self) -> float:
        """Waking now and then sends reminders and digests, and keeps the channel from retiring."""
        to_digest = max(self._digest_due - time.monotonic(), _POLL_SECONDS)
        return min((self.channel.remind_every or math.inf) / 10, to_digest, _IDLE_SECONDS)

    def _run(self) -> None:
        with self._loop:
            self._loop.run(self._endpoint.transport.warm_up())
            super()._run()

    def _lock(self, connection: Connection) -> tuple[ChannelStatus, float]:
        while not (status := channels.lock(connection, self._endpoint.name, wait=True)):
            self._add_channel(connection)
        return status, _mark_seen(status, channels.clock(connection))

    def _add_channel(self, connection: Connection) -> None:
        present = queries.last_change_id(connection)
        if status := channels.add(connection, self._endpoint.name, present):
            Dispatcher(connection, self.channel, status, status.seen_at).take_undelivered()

    def _lease_next(self, connection: Connection) -> _Attempt | float | None:
        """Leases the next message, or says how long until there may be one."""
        status = channels.lock(connection, self._endpoint.name, wait=False)
        if status is None:
            # Another notifier has the lock, or the channel was retired while this host slept.
            self._add_channel(connection)
            return _POLL_SECONDS
        now = _mark_seen(status, channels.clock(connection))
        if status.holder not in (None, self._id) and now < status.held_until:
            return min(status.held_until - now, _RENEW_SECONDS)
        self._failing_since = status.failing_since and (self._failing_since or time.monotonic())
        dispatcher = Dispatcher(connection, self.channel, status, now)
        dispatcher.end_silences()
        attempt: _Attempt | float | None = 0.0
        if not dispatcher.take_changes():
            dispatcher.remind()
            if self._digests:
                wait = digest.queue_if_due(connection, self.channel, status, now)
                self._digest_due = time.monotonic() + wait
            pending = dispatcher.sendable()
            attempt = self._choose(connection, status, pending, now) if pending else None
        status.holder = self._id if isinstance(attempt, _Attempt) else None
        status.held_until = channels.clock(connection) + _LEASE_SECONDS
        channels.save(connection, status)
        return attempt

    def _choose(
        self, connection: Connection, status: ChannelStatus, pending: list[Delivery], now: float
    ) -> _Attempt | float:
        if pause := pacing.seconds_until_ready(status, self.channel.RATE, now):
            return min(pause, _IDLE_SECONDS)
        retries = [self._deferred[d.message_id] for d in pending if d.message_id in self._deferred]
        deferred = {delivery.id for retry in retries for delivery in retry.deliveries}
        if not (pending := [delivery for delivery in pending if delivery.id not in deferred]):
            retry = min(retries, key=lambda each: each.due)
            return retry if retry.due <= time.monotonic() else retry.due - time.monotonic()
        if trial := pacing.trial_delivery(pending, status, self._settings.report_after, now):
            return self._attempt(connection, [trial])
        if not self.channel.GROUPS:
            return self._attempt(connection, pending[:1])
        wait = 0.0 if self.finishing else self._settings.group_wait
        hold = grouping.seconds_to_hold(connection, pending, wait, now)
        return hold or self._attempt(connection, grouping.next_group(pending))

    def _attempt(self, connection: Connection, deliveries: list[Delivery]) -> _Attempt:
        first = deliveries[0]
        earlier = (
            outbox.of_alert(connection, first.channel, first.alert_id) if first.alert_id else []
        )
        thread = next((d for d in earlier if d.state == State.DELIVERED), first).message_id
        notices = [json.loads(text) for text in outbox.notices(connection, _ids(deliveries))]
        return _Attempt(deliveries, self._endpoint.envelope(first.message_id, thread, notices))

    async def _send(self, envelope: Envelope) -> SendError | None:
        """Raises CancelledError if the notifier stops meanwhile."""
        sending = asyncio.create_task(self._endpoint.send(envelope))
        renewed = time.monotonic()
        while not (await asyncio.wait([sending], timeout=_POLL_SECONDS))[0]:
            if not self.time_left:
                sending.cancel()
            elif time.monotonic() - renewed >= _RENEW_SECONDS:
                renewed = time.monotonic()
                await asyncio.to_thread(self._extend_lease, _LEASE_SECONDS)
        try:
            sending.result()
        except SendError as error:
            return error
        return None

    def _extend_lease(self, for_seconds: float) -> None:
        with contextlib.suppress(TrainmonError), self._database.write() as connection:
            status, now = self._lock(connection)
            if status.holder == self._id:
                status.held_until = now + for_seconds
                channels.save(connection, status)

    def _record(self, connection: Connection, attempt: _Attempt, error: SendError | None) -> None:
        status, now = self._lock(connection)
        self._deferred.pop(attempt.envelope.id, None)
        if error is None:
            pacing.note_try(status, self.channel.RATE, None, now)
            outbox.note_try(connection, _ids(attempt.deliveries), State.DELIVERED, now)
            channel_health.note_success(connection, status, now)
        elif isinstance(error, PartlySent) or attempt.envelope.recipients:
            pacing.note_try(status, self.channel.RATE, None, now)
            self._record_partly_sent(connection, attempt, error, now)
            channel_health.note_success(connection, status, now)
        else:
            pacing.note_try(status, self.channel.RATE, error, now)
            self._record_failure(connection, status, attempt, error, now)
        if status.holder == self._id:
            status.holder = None
        channels.save(connection, status)

    def _record_partly_sent(
        self, connection: Connection, attempt: _Attempt, error: SendError, now: float
    ) -> None:
        age, envelope = now - attempt.deliveries[0].created_at, attempt.envelope
        is_over = error.final or age >= self._settings.give_up_after
        state = State.DELIVERED if is_over else State.PENDING
        outbox.note_try(connection, _ids(attempt.deliveries), state, now, str(error))
        if is_over or not envelope.recipients:
            self._warn(error, is_over)
        if not is_over:
            if isinstance(error, PartlySent):
                envelope = replace(envelope, recipients=error.deferred)
            shortest, longest = _DEFERRAL_SECONDS
            due = time.monotonic() + min(max(age, shortest), longest)
            self._deferred[envelope.id] = _Attempt(attempt.deliveries, envelope, due)

    def _record_failure(
        self,
        connection: Connection,
        status: ChannelStatus,
        attempt: _Attempt,
        error: SendError,
        now: float,
    ) -> None:
        first, ids, suspect = attempt.deliveries[0], _ids(attempt.deliveries), not error.unreachable
        hopeless = (
            error.final
            or now - first.created_at >= self._settings.give_up_after
            or (suspect and pacing.is_poisoned(first, status))
        )
        state = State.FAILED if hopeless else State.PENDING
        outbox.note_try(connection, ids, state, now, str(error), suspect=suspect)
        if hopeless or status.failures == 1:
            self._warn(error, hopeless)
        if hopeless or now - (status.failing_since or now) >= self._settings.report_after:
            channel_health.note_failure(connection, status, str(error), hopeless, now)

    def _warn(self, error: SendError, given_up: bool) -> None:
        fate = "given up" if given_up else "will try again"
        log.warning("channel %s: %s (%s)", self._endpoint.name, error, fate)


def _mark_seen(status: ChannelStatus, now: float) -> float:
    """Also moves the stored deadlines back if the database's clock was set back."""
    if (set_back := status.seen_at - now) > 0:
        status.not_before -= set_back
        status.rested_at -= set_back
        status.held_until = 0.0
    status.seen_at = now
    return now


def _ids(deliveries: list[Delivery]) -> list[int]:
    return [delivery.id for delivery in deliveries]
