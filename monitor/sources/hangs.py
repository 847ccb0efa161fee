"""Calls that hang, as on a dead NFS mount. None can be cancelled, so each is left its thread."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from monitor.model.paths import lineage
from monitor.sources.errors import Blocked

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 0.2
RETRY_SECONDS = 1.0
HANGS_A_DEVICE = 3
"""With this many calls hanging on one file system, no more are sent to it."""

_WARN_SECONDS = 30.0
_LATE_ANSWER_SECONDS = 60.0
_T = TypeVar("_T")


class Hangs:
    """Which paths are not answering."""

    def __init__(
        self, device_of: Callable[[str], int | None], released: Callable[[str], None]
    ) -> None:
        self._device_of = device_of
        self._released = released
        self._lock = threading.Lock()
        self._hung: list[tuple[str, int | None]] = []
        self._refused: set[str] = set()
        self._unmentioned: dict[str, float] = {}
        self.failing: set[str] = set()
        """These answer, but with an error that should pass."""

    def begin(self, path: str) -> None:
        with self._lock:
            self._hung.append((path, self._device_of(path)))
            self._unmentioned.setdefault(path, time.monotonic())
            self._refused.add(path)

    def end(self, path: str) -> None:
        with self._lock:
            self._hung.remove(next(hang for hang in self._hung if hang[0] == path))
            self._unmentioned.pop(path, None)
            free = {refused for refused in self._refused if not self._covers(refused)}
            self._refused -= free
        for each in free:
            self._released(each)

    def warn_of_long_ones(self) -> None:
        for path, since in list(self._unmentioned.items()):
            if time.monotonic() - since >= _WARN_SECONDS:
                self._unmentioned.pop(path, None)
                logger.warning("%s: the file system is not answering; other files go on", path)

    def refuses(self, path: str) -> bool:
        """If so, `released` is called with the path once that is over."""
        if not self._hung:
            return False
        with self._lock:
            if covered := self._covers(path):
                self._refused.add(path)
            return covered

    def is_blocked(self, path: str) -> bool:
        if not self._hung and not self.failing:
            return False
        with self._lock:
            silent = self.failing | {hung for hung, _ in self._hung}
            return self._covers(path) or not silent.isdisjoint(lineage(path))

    def _covers(self, path: str) -> bool:
        if any(hung == path for hung, _ in self._hung):
            return True
        devices = Counter(device for _, device in set(self._hung) if device is not None)
        dead = {device for device, hangs in devices.items() if hangs >= HANGS_A_DEVICE}
        return bool(dead) and self._device_of(path) in dead


_Call = tuple[Callable[[], Any], Future[Any]]


class Guard:
    """Runs calls on another thread and waits only a moment for each."""

    def __init__(self, hangs: Hangs) -> None:
        self._hangs = hangs
        self._idle: list[SimpleQueue[_Call | None]] = []
        self._late: dict[Hashable, tuple[Future[Any], float]] = {}

    def call(self, path: str, question: Hashable, work: Callable[[], _T]) -> _T:
        """An answer that comes late is kept for the same question, or a slow mount gives none."""
        future: Future[_T]
        if self._hangs.refuses(path):
            raise Blocked(f"{path}: the file system is not answering")
        if self._late and (late := self._late.pop((path, question), None)):
            future, came = late
            if time.monotonic() - came < _LATE_ANSWER_SECONDS:
                return future.result()
        calls, future = self._idle_thread(), Future()
        calls.put((work, future))
        with suppress(TimeoutError):
            future.exception(PATIENCE_SECONDS)
        if future.done():
            self._idle.append(calls)
            return future.result()
        calls.put(None)
        self._hangs.begin(path)
        future.add_done_callback(lambda _: self._keep(path, question, future))
        raise Blocked(f"{path}: the file system is not answering")

    def stop(self) -> None:
        while self._idle:
            self._idle.pop().put(None)

    def _idle_thread(self) -> SimpleQueue[_Call | None]:
        try:
            return self._idle.pop()
        except IndexError:
            calls: SimpleQueue[_Call | None] = SimpleQueue()
            # Not an executor's thread, which the interpreter would wait for at exit.
            threading.Thread(target=_serve, args=[calls], name="reader", daemon=True).start()
            return calls

    def _keep(self, path: str, question: Hashable, future: Future[Any]) -> None:
        now = time.monotonic()
        for key, (_, came) in list(self._late.items()):
            if now - came >= _LATE_ANSWER_SECONDS:
                self._late.pop(key, None)
        self._late[path, question] = (future, now)
        self._hangs.end(path)


def _serve(calls: SimpleQueue[_Call | None]) -> None:
    for work, future in iter(calls.get, None):
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
