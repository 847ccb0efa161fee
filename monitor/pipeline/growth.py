"""The followed files that have grown, and when each run's are to be read."""

import math
import time
from collections.abc import Iterable

from monitor.model.files import FileKind
from monitor.pipeline.followed_file import FollowedFile

MANY_LOGS = 16
REST_SECONDS_A_LOG = 0.002
"""A run with many logs rests after it is read, so that its ranks' lines are read together."""
LONGEST_REST = 0.8
SAVE_SECONDS_A_FILE = 0.02
"""Saving costs more than reading a line, so runs are saved less often when many files grow."""
LONGEST_UNSAVED = 5.0


class Growth:
    def __init__(self) -> None:
        self._unread: dict[int | None, dict[FollowedFile, None]] = {}
        self._rest_until: dict[int | None, float] = {}
        self._grew_at: dict[str, float] = {}
        """By path, oldest first."""

    def add(self, file: FollowedFile) -> None:
        self._unread.setdefault(file.run_id, {})[file] = None
        self._grew_at.pop(file.path, None)
        self._grew_at[file.path] = time.monotonic()

    def includes_any(self, files: Iterable[FollowedFile]) -> bool:
        return not set().union(*self._unread.values()).isdisjoint(files)

    def next_due(self) -> float:
        return min((self._rest_until.get(run_id, 0.0) for run_id in self._unread), default=math.inf)

    def take_due(self) -> dict[int | None, Iterable[FollowedFile]]:
        """Returns the files by their run."""
        now = time.monotonic()
        self._rest_until = {run: until for run, until in self._rest_until.items() if until > now}
        due = [run_id for run_id in self._unread if run_id not in self._rest_until]
        return {run_id: self._unread.pop(run_id) for run_id in due}

    def rest(self, run_id: int, files: Iterable[FollowedFile]) -> None:
        logs = sum(file.kind is FileKind.LOG for file in files)
        if logs > MANY_LOGS and run_id not in self._unread:
            rest = min(logs * REST_SECONDS_A_LOG, LONGEST_REST)
            self._rest_until[run_id] = time.monotonic() + rest

    def end_rests(self) -> None:
        self._rest_until.clear()

    def save_delay(self) -> float:
        """Seconds for which a run that has only gained readings may stay unsaved."""
        lately, grew_at = time.monotonic() - LONGEST_UNSAVED, self._grew_at
        while grew_at and grew_at[oldest := next(iter(grew_at))] < lately:
            del grew_at[oldest]
        files = len(grew_at)
        return min(files * SAVE_SECONDS_A_FILE, LONGEST_UNSAVED) if files > MANY_LOGS else 0.0
