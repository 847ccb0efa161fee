"""Tells the channels that trainmon itself is failing.

The database may be what fails, so these messages wait in memory and never pass the outbox.
"""

import asyncio
import logging
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from monitor.model.alerts import ChangeType, Kind
from monitor.model.errors import TrainmonError
from monitor.model.secrets import mask
from monitor.model.values import utc_text
from monitor.model.views import AlertView
from monitor.notify.channels.base import PartlySent, SendError
from monitor.notify.endpoint import Endpoint
from monitor.notify.notice import Envelope, make_notice, unstored_alert
from monitor.notify.worker import Worker

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 5.0
_PATIENCE_SECONDS = 5.0
"""A problem must last this long to be told, and be gone this long to be resolved."""
_SHARED_PATIENCE_SECONDS = 20.0
"""A routine restart of PostgreSQL should not make every collector call for help."""
_LAST_WORD_SECONDS = 30.0
_MAX_WAITING = 10
_ADVICE = "Your jobs are not being watched. See the daemon's log, and then `trainmon status`."


@dataclass
class _Queue:
    envelopes: deque[Envelope] = field(default_factory=lambda: deque(maxlen=_MAX_WAITING))
    not_before: float = 0.0


class Alarm(Worker):
    def __init__(self, problems: Callable[[], list[str]], *, is_shared: bool) -> None:
        super().__init__("the alarm")
        self.endpoints: Sequence[Endpoint] = ()
        self._problems = problems
        self._patience = _SHARED_PATIENCE_SECONDS if is_shared else _PATIENCE_SECONDS
        self._urgent: deque[tuple[str, str]] = deque()
        self._firing: AlertView | None = None
        self._thread_id = ""
        self._agreed_at = time.monotonic()
        """When the channels last knew the truth: firing with a problem, or quiet without."""
        self._queues: dict[str, _Queue] = {}

    def tell_now(self, summary: str, advice: str) -> None:
        """The summary goes on from "trainmon on HOST"."""
        self._urgent.append((summary, advice))
        self.wake()

    @contextmanager
    def telling_of_errors(self) -> Iterator[None]:
        """Holds an error that ends the daemon until the channels have heard, or had their time."""
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, TrainmonError) else "an internal error"
            self.tell_now(f"has stopped: {cause}", _ADVICE)
            self.finish_by(time.monotonic() + _LAST_WORD_SECONDS)
            self.join()
            raise

    def work(self) -> float | None:
        while self._urgent:
            self._fire(*self._urgent.popleft())
        if not self.finishing:
            self._review()
        due = [
            (endpoint, queue)
            for endpoint in self.endpoints
            if (queue := self._queues.get(endpoint.name)) and queue.envelopes
        ]
        if due:
            asyncio.run(self._send_all(due))
        is_done = self.finishing and not any(queue.envelopes for _, queue in due)
        return None if is_done else _POLL_SECONDS

    def _review(self) -> None:
        problems, now = self._problems(), time.monotonic()
        if bool(problems) == bool(self._firing):
            self._agreed_at = now
        elif problems and now - self._agreed_at >= self._patience:
            self._fire(f"cannot raise alerts: {'; '.join(problems)}", _ADVICE)
        elif self._firing and now - self._agreed_at >= _PATIENCE_SECONDS:
            self._resolve(self._firing)

    def _fire(self, summary: str, advice: str) -> None:
        summary = mask(f"trainmon on {socket.gethostname()} {summary}.")
        change = ChangeType.UPDATED if self._firing else ChangeType.FIRING
        self._firing = unstored_alert(Kind.MONITOR_FAILED, "critical", summary, advice)
        self._queue(change, self._firing)

    def _resolve(self, alert: AlertView) -> None:
        self._firing, now = None, utc_text(time.time())
        why = "trainmon is watching again, and reads what it missed."
        resolved: AlertView = {**alert, "state": "resolved", "resolved_at": now, "resolution": why}
        self._queue(ChangeType.RESOLVED, resolved)

    def _queue(self, change: ChangeType, alert: AlertView) -> None:
        self._agreed_at, message_id = time.monotonic(), f"msg_{uuid4().hex}"
        if change == ChangeType.FIRING:
            self._thread_id = message_id
        notices = [make_notice(change, time.time(), None, alert)]
        for endpoint in self.endpoints:
            # Whoever waits for a NaN must know that none would be told.
            if any(map(endpoint.channel.takes_kind, (Kind.MONITOR_FAILED, Kind.NAN))):
                envelope = endpoint.envelope(message_id, self._thread_id, notices)
                self._queues.setdefault(endpoint.name, _Queue()).envelopes.append(envelope)

    async def _send_all(self, due: list[tuple[Endpoint, _Queue]]) -> None:
        await asyncio.gather(*(_send(endpoint, queue) for endpoint, queue in due))


async def _send(endpoint: Endpoint, queue: _Queue) -> None:
    while queue.envelopes and time.monotonic() >= queue.not_before:
        try:
            await endpoint.send(queue.envelopes[0])
        except SendError as error:
            if not queue.not_before:
                log.warning("channel %s: %s", endpoint.name, error)
            if not (error.final or isinstance(error, PartlySent)):
                queue.not_before = time.monotonic() + (error.wait or _RETRY_SECONDS)
                return
        queue.not_before = 0.0
        queue.envelopes.popleft()
