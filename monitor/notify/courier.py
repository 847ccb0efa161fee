"""Sends one channel's messages, in order, on a thread of its own.

A message is leased, sent and only then marked, so a kill repeats it rather than loses it. The
lease is short and renewed while the request lasts, so whoever comes next need not wait long.
"""

import asyncio
import contextlib
import json
import logging
import time
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Connection

from monitor.model.errors import TrainmonError
from monitor.notify import grouping, health, pacing
from monitor.notify.channels.base import Refusal
from monitor.notify.intake import Intake
from monitor.notify.notice import Parcel
from monitor.notify.settings import NotifySettings
from monitor.notify.target import Target
from monitor.notify.worker import Worker
from monitor.store import channels, outbox, queries
from monitor.store.channels import Standing
from monitor.store.database import Database
from monitor.store.outbox import Delivery, State

log = logging.getLogger(__name__)

_LEASE_SECONDS = 3.0
_RENEW_SECONDS = 0.75
_GLANCE_SECONDS = 0.1
_IDLE_SECONDS = 600.0


class _Errand(NamedTuple):
    deliveries: list[Delivery]
    parcel: Parcel


class Courier(Worker):
    def __init__(self, database: Database, target: Target, settings: NotifySettings) -> None:
        super().__init__(f"channel {target.name}")
        self._database = database
        self._target = target
        self._channel = target.channel
        self._settings = settings
        self._id = uuid4().hex
        self._loop = asyncio.Runner()
        self._unrecorded: tuple[_Errand, Refusal | None] | None = None

    def enlist(self, connection: Connection) -> None:
        """Adds the channel if it is new. A known one starts without its back-off."""
        standing, _ = self._lock(connection)
        standing.not_before, standing.failures = 0.0, 0
        channels.save(connection, standing)

    def turn(self) -> float | None:
        if self._unrecorded is None:
            with self._database.write() as connection:
                errand = self._look(connection)
            if not isinstance(errand, _Errand):
                return errand
            try:
                self._unrecorded = errand, self._loop.run(self._send(errand.parcel))
            except asyncio.CancelledError:
                self._hold(for_seconds=0)
                return None
        # Kept until it is stored, so that a database that is away causes no second request.
        with self._database.write() as connection:
            self._record(connection, *self._unrecorded)
        self._unrecorded = None
        return 0.0

    def doze(self) -> float:
        """Each turn also shows that some notifier still knows the channel."""
        return min((self._channel.remind_every or _IDLE_SECONDS * 10) / 10, _IDLE_SECONDS)

    def _run(self) -> None:
        with self._loop:
            self._loop.run(self._target.transport.warm_up())
            super()._run()

    def _lock(self, connection: Connection) -> tuple[Standing, float]:
        while not (standing := channels.lock(connection, self._target.name, wait=True)):
            self._add_channel(connection)
        return standing, _see(standing, channels.clock(connection))

    def _add_channel(self, connection: Connection) -> None:
        present = queries.last_change_id(connection)
        if standing := channels.add(connection, self._target.name, present):
            Intake(connection, self._channel, standing, standing.seen_at).take_unheard()

    def _look(self, connection: Connection) -> _Errand | float | None:
        """Leases the next message, or says how long until there may be one."""
        standing = channels.lock(connection, self._target.name, wait=False)
        if standing is None:
            # Another notifier is at it, or the channel was retired while this host slept.
            self._add_channel(connection)
            return _GLANCE_SECONDS
        now = _see(standing, channels.clock(connection))
        if standing.holder not in (None, self._id) and now < standing.held_until:
            return min(standing.held_until - now, _RENEW_SECONDS)
        intake = Intake(connection, self._channel, standing, now)
        intake.end_silences()
        errand: _Errand | float | None = 0.0
        if not intake.take_changes():
            intake.remind()
            pending = intake.sendable()
            errand = self._choose(connection, standing, pending, now) if pending else None
        standing.holder = self._id if isinstance(errand, _Errand) else None
        standing.held_until = channels.clock(connection) + _LEASE_SECONDS
        channels.save(connection, standing)
        return errand

    def _choose(
        self, connection: Connection, standing: Standing, pending: list[Delivery], now: float
    ) -> _Errand | float:
        if pause := pacing.seconds_until_ready(standing, self._channel.RATE, now):
            return min(pause, _IDLE_SECONDS)
        if stand_in := pacing.stand_in(pending, standing, self._settings.report_after, now):
            return self._errand(connection, [stand_in])
        if not self._channel.GROUPS:
            return self._errand(connection, pending[:1])
        wait = 0.0 if self.finishing else self._settings.group_wait
        hold = grouping.seconds_to_hold(connection, pending, wait, now)
        return hold or self._errand(connection, grouping.next_group(pending))

    def _errand(self, connection: Connection, deliveries: list[Delivery]) -> _Errand:
        first = deliveries[0]
        earlier = (
            outbox.of_alert(connection, first.channel, first.alert_id) if first.alert_id else []
        )
        thread = next((d for d in earlier if d.state == State.DELIVERED), first).message_id
        notices = [json.loads(text) for text in outbox.notices(connection, _ids(deliveries))]
        return _Errand(deliveries, self._target.parcel(first.message_id, thread, notices))

    async def _send(self, parcel: Parcel) -> Refusal | None:
        """Raises CancelledError if the notifier stops meanwhile."""
        sending = asyncio.create_task(self._target.send(parcel))
        renewed = time.monotonic()
        while not (await asyncio.wait([sending], timeout=_GLANCE_SECONDS))[0]:
            if not self.time_left:
                sending.cancel()
            elif time.monotonic() - renewed >= _RENEW_SECONDS:
                renewed = time.monotonic()
                await asyncio.to_thread(self._hold, _LEASE_SECONDS)
        try:
            sending.result()
        except Refusal as refusal:
            return refusal
        return None

    def _hold(self, for_seconds: float) -> None:
        with contextlib.suppress(TrainmonError), self._database.write() as connection:
            standing, now = self._lock(connection)
            if standing.holder == self._id:
                standing.held_until = now + for_seconds
                channels.save(connection, standing)

    def _record(self, connection: Connection, errand: _Errand, refusal: Refusal | None) -> None:
        standing, now = self._lock(connection)
        first, ids = errand.deliveries[0], _ids(errand.deliveries)
        pacing.note_try(standing, self._channel.RATE, refusal, now)
        if refusal is None:
            outbox.note_try(connection, ids, State.DELIVERED, now)
            health.note_success(connection, standing, now)
        else:
            suspect = not refusal.unreachable
            hopeless = (
                refusal.final
                or now - first.created_at >= self._settings.give_up_after
                or (suspect and pacing.is_poisoned(first, standing))
            )
            state = State.FAILED if hopeless else State.PENDING
            outbox.note_try(connection, ids, state, now, str(refusal), suspect=suspect)
            if hopeless or standing.failures == 1:
                fate = "given up" if hopeless else "will try again"
                log.warning("channel %s: %s (%s)", standing.name, refusal, fate)
            if hopeless or now - (standing.failing_since or now) >= self._settings.report_after:
                health.note_failure(connection, standing, str(refusal), hopeless, now)
        if standing.holder == self._id:
            standing.holder = None
        channels.save(connection, standing)


def _see(standing: Standing, now: float) -> float:
    if (set_back := standing.seen_at - now) > 0:
        standing.not_before -= set_back
        standing.rested_at -= set_back
        standing.held_until = 0.0
    standing.seen_at = now
    return now


def _ids(deliveries: list[Delivery]) -> list[int]:
    return [delivery.id for delivery in deliveries]
