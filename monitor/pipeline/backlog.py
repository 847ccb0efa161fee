"""The order in which files that were already there are read."""

import heapq
import re
import sys
from itertools import count

from monitor.model.files import CheckpointSeen, FileKind
from monitor.model.paths import lineage
from monitor.pipeline.followed_file import FollowedFile
from monitor.tracking import layout

HEAVY_BYTES = 8 * 2**20
"""A log with this much unread waits for all the lighter jobs."""

Item = FollowedFile | CheckpointSeen
_Entry = tuple[bool, int, list[str], int, int, Item]
_RANKS = {FileKind.LOG: 0, FileKind.METRICS: 3, FileKind.EVENTS: 4, FileKind.TABLE: 5}
_STATE_FILES, _CONFIGS, _CHECKPOINTS = 2, 6, 7


class Backlog:
    """Console logs come first, since they say what the attempts were; checkpoints come last."""

    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._taken: _Entry | None = None
        self._serial = count()
        self._queued: set[FollowedFile] = set()
        self._heavy: dict[str, set[FollowedFile]] = {}

    def __bool__(self) -> bool:
        return bool(self._heap)

    def __contains__(self, file: FollowedFile) -> bool:
        return file in self._queued

    def add_all(self, items: list[Item]) -> None:
        files = [item for item in items if isinstance(item, FollowedFile)]
        for file in files:
            if file.seen.size - file.cursor.offset > HEAVY_BYTES:
                self._heavy.setdefault(file.folder, set()).add(file)
        for item in items:
            if isinstance(item, CheckpointSeen):
                path = item.checkpoint.path or item.root
                self._push(self.is_heavy(path), _CHECKPOINTS, path, 0, item)
            elif item not in self._queued:
                self._queued.add(item)
                self._push_file(item)

    def take(self) -> Item:
        """It counts as waiting until it is `done`."""
        self._taken = heapq.heappop(self._heap)
        return self._taken[-1]

    def put_back(self) -> None:
        if self._taken is not None:
            heapq.heappush(self._heap, self._taken)

    def done(self, item: Item) -> None:
        if isinstance(item, FollowedFile):
            self._queued.discard(item)
            self._heavy.get(item.folder, set()).discard(item)

    def only_heavy(self) -> bool:
        return not self._heap or self._heap[0][0]

    def is_heavy(self, folder: str, keys: list[str] | None = None) -> bool:
        """Whether this folder, or the job in it with these logs, waits for a big file."""
        if keys is not None:
            here = self._heavy.get(folder, ())
            return any(file.kind is not FileKind.LOG or file.key in keys for file in here)
        return any(self._heavy.get(above) for above in lineage(folder))

    def _push_file(self, file: FollowedFile) -> None:
        if file.kind is FileKind.LOG:
            heavy = self.is_heavy(file.folder, [file.key])
            rank = 1 if layout.is_copy(file.key) or layout.is_a_chore(file.key) else 0
            # Of `.out` and `.err`, the one with the bar, or else the bigger, tells the attempts.
            weight = sys.maxsize if file.has_bar else file.seen.size
            launch = layout.launch_of(file.path, file.key)
            self._push(heavy, rank, f"{file.folder}/{launch}", -weight, file)
            return
        is_state = file.key == layout.STATE_KEY
        rank = _RANKS.get(file.kind, _STATE_FILES if is_state else _CONFIGS)
        self._push(self.is_heavy(file.folder), rank, file.path, 0, file)

    def _push(self, heavy: bool, rank: int, name: str, size: int, item: Item) -> None:
        natural = [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
        heapq.heappush(self._heap, (heavy, rank, natural, size, next(self._serial), item))
