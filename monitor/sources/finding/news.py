"""Sightings that wait for the collector. A newer one of the same thing replaces the older."""

import threading
from collections.abc import Callable

from monitor.model.files import CheckpointSeen, FileSkipped, Sighting


class News:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._waiting: dict[tuple[str, str | None], Sighting] = {}

    def tell(self, sighting: Sighting) -> None:
        key = _subject(sighting)
        with self._lock:
            self._waiting.pop(key, None)
            self._waiting[key] = sighting
        self._wake()

    def take(self) -> list[Sighting]:
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        return list(waiting.values())


def _subject(sighting: Sighting) -> tuple[str, str | None]:
    if isinstance(sighting, CheckpointSeen):
        return "checkpoint", sighting.checkpoint.path
    if isinstance(sighting, FileSkipped):
        return sighting.reason, sighting.path
    return "file", sighting.path
