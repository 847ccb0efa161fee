"""The followed files that have grown, and when each run's are to be read."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from monitor.model.files import FileKind
from monitor.pipeline.followed_file import FollowedFile

MANY_LOGS = 16
REST_FACTOR = 20
"""A run with many logs rests this many times as long as it took to read, so its lines gather."""
LONGEST_REST = 4.0
SAVE_SECONDS_A_FILE = 0.02
"""Saving costs more than reading a line, so runs are saved less often when many files grow."""
LONGEST_UNSAVED = 5.0


_Files = dict[FollowedFile, None]


class _Rest(NamedTuple):
    until: float
    unread: _Files


class Growth:
    def __init__(self) -> None:
        self._unread: dict[int | None, _Files] = {}
        self._rests: dict[int | None, _Rest] = {}
        self._grew_at: dict[str, float] = {}
        """By path, oldest first."""

    def add(self, file: FollowedFile) -> None:
        self._unread.setdefault(file.run_id, {})[file] = None
        self._grew_at.pop(file.path, None)
        self._grew_at[file.path] = time.monotonic()

    def includes_any(self, files: Iterable[FollowedFile]) -> bool:
        waiting = [*self._unread.values(), *(rest.unread for rest in self._rests.values())]
        return not set().union(*waiting).isdisjoint(files)

    def next_due(self) -> float:
        ends = (rest.until for rest in self._rests.values() if rest.unread)
        return 0.0 if self._unread else min(ends, default=math.inf)

    def take_due(
        self, unusual: Callable[[Sequence[FollowedFile]], list[FollowedFile]]
    ) -> dict[int | None, list[FollowedFile]]:
        """Returns the files by their run. Of a run that rests, only the `unusual` ones are due."""
        self.end_rests(time.monotonic())
        grown, self._unread = self._unread, {}
        due = {run_id: list(files) for run_id, files in grown.items()}
        for run_id in grown.keys() & self._rests.keys():
            self._rests[run_id].unread.update(grown[run_id])
            due[run_id] = unusual(due[run_id])
        return {run_id: files for run_id, files in due.items() if files}

    def rest(self, run_id: int, files: Iterable[FollowedFile], read_seconds: float) -> None:
        logs = sum(file.kind is FileKind.LOG for file in files)
        if logs > MANY_LOGS and run_id not in self._rests and run_id not in self._unread:
            until = time.monotonic() + min(REST_FACTOR * read_seconds, LONGEST_REST)
            self._rests[run_id] = _Rest(until, {})

    def end_rests(self, by: float = math.inf) -> None:
        for run_id in [run_id for run_id, rest in self._rests.items() if rest.until <= by]:
            if unread := self._rests.pop(run_id).unread:
                self._unread.setdefault(run_id, {}).update(unread)

    def save_delay(self) -> float:
        """Seconds for which a run that has only gained readings may stay unsaved."""
        lately, grew_at = time.monotonic() - LONGEST_UNSAVED, self._grew_at
        while grew_at and grew_at[oldest := next(iter(grew_at))] < lately:
            del grew_at[oldest]
        files = len(grew_at)
        return min(files * SAVE_SECONDS_A_FILE, LONGEST_UNSAVED) if files > MANY_LOGS else 0.0
