"""What to look at next: hints first, then what earlier looks turned up, then the sweep."""

import heapq
import threading
import time
from collections import OrderedDict
from collections.abc import Collection
from typing import NamedTuple

_LONG_LIST = 100
"""So many paths at once go last, so that a thousand checkpoints do not hide a log beside them."""


class Errand(NamedTuple):
    path: str
    deep: bool
    """Open the file or list the folder, even if `stat` shows no change."""
    swept: bool
    """No event led here."""


class Agenda:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._arrived = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        self._hints: OrderedDict[str, Errand] = OrderedDict()
        self._leads: OrderedDict[str, Errand] = OrderedDict()
        self._bulk: OrderedDict[str, Errand] = OrderedDict()
        self._timers: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self._drains, self._has_surveyed = 0, False

    @property
    def has_errands(self) -> bool:
        return bool(self._hints or self._leads or self._bulk)

    def hint(self, path: str, *, deep: bool = False) -> None:
        with self._lock:
            _put(self._hints, Errand(path, deep, swept=False))
            self._arrived.notify()

    def follow(self, paths: Collection[str], *, deep: bool = False, swept: bool = False) -> None:
        with self._lock:
            queue = self._leads if len(paths) < _LONG_LIST else self._bulk
            for path in paths:
                _put(queue, Errand(path, deep, swept))
            self._arrived.notify()

    def later(self, path: str, seconds: float) -> None:
        """A deep look in that many seconds, unless one is due sooner."""
        when = time.monotonic() + seconds
        with self._lock:
            if when < self._due.get(path, float("inf")):
                self._due[path] = when
                heapq.heappush(self._timers, (when, path))
                self._arrived.notify()

    def pop(self) -> Errand | None:
        with self._lock:
            while self._timers and self._timers[0][0] <= time.monotonic():
                when, path = heapq.heappop(self._timers)
                if self._due.get(path) == when:
                    del self._due[path]
                    _put(self._hints, Errand(path, deep=True, swept=False))
            if not (self._has_surveyed or self._hints or self._leads) and self._bulk:
                self._note_drained()
            queue = self._hints or self._leads or self._bulk
            return queue.popitem(last=False)[1] if queue else None

    def idle(self, until: float) -> None:
        """Called by the looker between errands; returns when there may be more."""
        with self._lock:
            if self.has_errands:
                return
            self._has_surveyed = True
            self._note_drained()
            if self._timers:
                until = min(until, self._timers[0][0])
            self._arrived.wait(until - time.monotonic())

    def drain(self, seconds: float) -> None:
        """Waits until all that was asked for has been looked at, but for a first survey's bulk."""
        with self._lock:
            drains = self._drains
            self._arrived.notify()
            self._drained.wait_for(lambda: self._drains > drains, seconds)

    def await_survey(self, seconds: float) -> bool:
        """Returns whether the agenda has ever been empty."""
        with self._lock:
            return self._drained.wait_for(lambda: self._has_surveyed, seconds)

    def _note_drained(self) -> None:
        self._drains += 1
        self._drained.notify_all()


def _put(queue: OrderedDict[str, Errand], errand: Errand) -> None:
    if errand.deep or errand.path not in queue:
        queue[errand.path] = errand
