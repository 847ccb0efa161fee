"""Whether a line that was written now would be read and stored."""

import logging
import time
from collections.abc import Iterable

from monitor.sources.follower import Follower
from monitor.store.engine.errors import StoreUnavailable

STUCK_SECONDS = 300.0
BLOCKED_SECONDS = 30.0
FAILURE_SECONDS = 10.0
"""A failed turn counts against health for this long, unless everything is read sooner."""

log = logging.getLogger(__name__)


class Health:
    """The collector's loop reports here, and other threads ask."""

    def __init__(self, follower: Follower, database: str) -> None:
        self._follower, self._database = follower, database
        self._turned = self._all_answered = time.monotonic()
        self._failure: tuple[str, float] | None = None
        self._store_is_away = False

    def note_turn(self) -> None:
        self._turned = time.monotonic()

    def note_failure(self, error: Exception) -> None:
        if not isinstance(error, StoreUnavailable):
            log.error("internal error; going on from what was last stored", exc_info=error)
            self._failure = "an internal error stops the reading of logs", time.monotonic()
            return
        if not self._store_is_away:
            log.warning("%s; trying again, and nothing is lost meanwhile", error)
        self._store_is_away, self._failure = True, (str(error), time.monotonic())

    def note_all_read(self) -> None:
        if self._store_is_away:
            log.info("%s is back, and all is read", self._database)
        self._store_is_away, self._failure = False, None

    def problem(self, paths: Iterable[str]) -> str | None:
        now = time.monotonic()
        if now - self._turned >= STUCK_SECONDS or not self._follower.alive():
            return "the reading of logs has stopped"
        if (blocked := next(filter(self._follower.is_blocked, paths), None)) is None:
            self._all_answered = now
        elif now - self._all_answered >= BLOCKED_SECONDS:
            return f"the file system of {blocked} is not answering"
        reason, failed_at = self._failure or (None, now)
        return reason if now - failed_at < FAILURE_SECONDS else None
