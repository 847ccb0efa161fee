"""The followed files that have grown, and when each run's are to be read."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from monitor.model.files import FileKind
from monitor.pipeline.followed_file import FollowedFile

FEW_FILES = 4
"""When more than these wait, a glance at each finds those that should go first."""
MANY_LOGS = 16
REST_FACTOR = 20
"""A run with many logs rests this many times as long as it took to read, so its lines gather."""
LONGEST_REST = 4.0
SAVE_SECONDS_PER_FILE = 0.02
"""Saving costs more than reading a line, so runs are saved less often when many files grow."""
LONGEST_UNSAVED = 5.0


_Files = dict[FollowedFile, None]


class _Rest(NamedTuple):
    until: float
    unread: _Files


class Growth:
    def __init__(
        self, with_unusual_lines: Callable[[list[FollowedFile]], list[FollowedFile]]
    ) -> None:
        self._with_unusual_lines = with_unusual_lines
        self._new: _Files = {}
        self._due: dict[int | None, _Files] = {}
        self._rests: dict[int | None, _Rest] = {}
        self._grew_at: dict[str, float] = {}
        """When each path last grew, oldest first."""

    def add(self, file: FollowedFile) -> None:
        self._new[file] = None
        self._grew_at.pop(file.path, None)
        self._grew_at[file.path] = time.monotonic()

    def includes_any(self, files: Iterable[FollowedFile]) -> bool:
        waiting = [self._new, *self._due.values(), *(rest.unread for rest in self._rests.values())]
        return not set().union(*waiting).isdisjoint(files)

    def next_due(self) -> float:
        ends = (rest.until for rest in self._rests.values() if rest.unread)
        return 0.0 if self._new or self._due else min(ends, default=math.inf)

    def take_due(
        self, seconds: float, urgent: Collection[int]
    ) -> Iterator[tuple[int | None, list[FollowedFile]]]:
        """Yields files by their run: the urgent and the unusual, and then others for that long."""
        self._end_rests(urgent)
        new, self._new = self._new, {}
        is_behind = len(new) + len(self._due) > FEW_FILES
        would_wait = [file for file in new if is_behind or file.run_id in self._rests]
        unusual = dict.fromkeys(self._with_unusual_lines(would_wait))
        for file in new:
            if file.run_id in self._rests and file not in unusual:
                self._rests[file.run_id].unread[file] = None
            else:
                self._due.setdefault(file.run_id, {})[file] = None
        for run_id in dict.fromkeys(
            [*(file.run_id for file in unusual), *self._due.keys() & urgent]
        ):
            yield run_id, list(self._due.pop(run_id))
        until = time.monotonic() + seconds
        for run_id in list(self._due):
            yield run_id, list(self._due.pop(run_id))
            if time.monotonic() > until:
                return

    def rest(self, run_id: int, files: Iterable[FollowedFile], read_seconds: float) -> None:
        logs = sum(file.kind is FileKind.LOG for file in files)
        if logs > MANY_LOGS and run_id not in self._rests:
            until = time.monotonic() + min(REST_FACTOR * read_seconds, LONGEST_REST)
            self._rests[run_id] = _Rest(until, {})

    def _end_rests(self, urgent: Collection[int]) -> None:
        now = time.monotonic()
        for run_id in [
            run for run, rest in self._rests.items() if rest.until <= now or run in urgent
        ]:
            if unread := self._rests.pop(run_id).unread:
                self._due.setdefault(run_id, {}).update(unread)

    def save_delay(self) -> float:
        """The least time between two saves of a run that has only gained readings."""
        lately, grew_at = time.monotonic() - LONGEST_UNSAVED, self._grew_at
        while grew_at and grew_at[oldest := next(iter(grew_at))] < lately:
            del grew_at[oldest]
        files = len(grew_at)
        return min(files * SAVE_SECONDS_PER_FILE, LONGEST_UNSAVED) if files > MANY_LOGS else 0.0
