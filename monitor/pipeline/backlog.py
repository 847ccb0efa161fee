"""The order in which files that were already there are read."""

import heapq
import re
import sys
from itertools import count, pairwise

from monitor.grouping import file_names, layout
from monitor.model.files import CheckpointSeen, FileKind
from monitor.model.paths import lineage
from monitor.pipeline.followed_file import FollowedFile

HEAVY_BYTES = 8 * 2**20
"""A log with this much unread waits for all the lighter jobs."""
STATE_FILES_READ = 10
"""Of a job's state files, this many at either end are read even if later ones repeat them."""

Item = FollowedFile | CheckpointSeen
_Position = tuple[int, int]
_Entry = tuple[bool, int, _Position, list[str], int, int, Item]
"""Sorts by: is it heavy, its kind's turn, where it resumes, its name, its weight and a serial."""
_START = (0, 0)
_TURNS = {FileKind.METRICS: 3, FileKind.EVENTS: 4, FileKind.TABLE: 5}
_STATE_FILES, _CONFIGS, _CHECKPOINTS = 2, 6, 7


class Backlog:
    """Console logs come first, since they say what the attempts were; checkpoints come last.

    A log that proves to resume waits for those that began at an earlier step, whatever its name.
    """

    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._taken: _Entry | None = None
        self._serial = count()
        self._queued: set[FollowedFile] = set()
        self._heavy: dict[str, set[FollowedFile]] = {}
        self._resumed_from: dict[str, _Position] = {}
        self._next_state_files: dict[FollowedFile, FollowedFile] = {}

    def __len__(self) -> int:
        return len(self._heap)

    def __contains__(self, file: FollowedFile) -> bool:
        return file in self._queued

    def add_all(self, items: list[Item]) -> None:
        files = [item for item in items if isinstance(item, FollowedFile)]
        for file in files:
            if file.seen.size - file.cursor.offset > HEAVY_BYTES:
                self._heavy.setdefault(file.folder, set()).add(file)
        self._pair_state_files([file for file in files if file.key == layout.STATE_KEY])
        for item in items:
            if isinstance(item, CheckpointSeen):
                path = item.checkpoint.path or item.root
                self._push(self.is_heavy(path), _CHECKPOINTS, path, item)
            elif item not in self._queued:
                self._queued.add(item)
                self._push_file(item)

    def take(self) -> Item:
        """The item still counts as waiting until `done` is called for it."""
        self._taken = heapq.heappop(self._heap)
        return self._taken[-1]

    def put_back(self) -> None:
        if self._taken is None:
            return
        heapq.heappush(self._heap, self._taken)
        file = self._taken[-1]
        if isinstance(file, FollowedFile) and file.resume and file.resume.is_midway:
            self._postpone(_launch(file), file.resume.position)

    def done(self, item: Item) -> None:
        if isinstance(item, FollowedFile):
            self._queued.discard(item)
            self._heavy.get(item.folder, set()).discard(item)
        if not self._heap:
            self._resumed_from.clear()

    def only_heavy(self) -> bool:
        return not self._heap or self._heap[0][0]

    def next_series(self) -> str | None:
        """A name that the next item shares with others, if it is a checkpoint or a rank's log."""
        if self.only_heavy():
            return None
        item = self._heap[0][-1]
        if isinstance(item, CheckpointSeen):
            return "checkpoints"
        return _launch(item) if item.kind is FileKind.LOG and item.rank is not None else None

    def next_state_file(self, file: FollowedFile) -> FollowedFile | None:
        """Each state file repeats the whole history, so reading them all takes quadratic time."""
        return self._next_state_files.pop(file, None)

    def _pair_state_files(self, files: list[FollowedFile]) -> None:
        by_job: dict[tuple[str, int | None], list[FollowedFile]] = {}
        for file in sorted(files, key=lambda file: _natural(file.path)):
            by_job.setdefault((file.folder, file.rank), []).append(file)
        for own in by_job.values():
            self._next_state_files.update(pairwise(own[STATE_FILES_READ:-STATE_FILES_READ]))

    def is_heavy(self, folder: str, keys: list[str] | None = None) -> bool:
        """Whether this folder, or the job in it with these logs, waits for a big file."""
        if keys is not None:
            here = self._heavy.get(folder, ())
            return any(self._bears_on(file, keys) for file in here)
        return any(self._heavy.get(above) for above in lineage(folder))

    def _bears_on(self, file: FollowedFile, keys: list[str]) -> bool:
        if file.kind is not FileKind.LOG or file.key in keys:
            return True
        resumes = _launch(file) in self._resumed_from
        return resumes and any(_may_follow(key, file.key) for key in keys)

    def _postpone(self, launch: str, start: _Position) -> None:
        if launch in self._resumed_from:
            return
        self._resumed_from[launch] = start
        name = _natural(launch)
        files = [entry[-1] for entry in self._heap if entry[3] == name]
        self._heap = [entry for entry in self._heap if entry[3] != name]
        heapq.heapify(self._heap)
        for file in files:
            if isinstance(file, FollowedFile):
                self._push_file(file)

    def _push_file(self, file: FollowedFile) -> None:
        if file.kind is not FileKind.LOG:
            turn = _TURNS.get(file.kind, _STATE_FILES if file.key == layout.STATE_KEY else _CONFIGS)
            self._push(self.is_heavy(file.folder), turn, file.path, file)
            return
        launch = _launch(file)
        start = self._resumed_from.get(launch, _START)
        big = self._heavy.get(file.folder, set())
        if start != _START and any(_may_follow(other.key, file.key) for other in big):
            big.add(file)
        heavy = self.is_heavy(file.folder, [file.key])
        turn = 1 if layout.is_copy(file.key) or file_names.is_a_chore(file.key) else 0
        # Of `.out` and `.err`, the one with the bar, or else the bigger, tells the attempts.
        weight = sys.maxsize if file.has_bar else file.seen.size
        self._push(heavy, turn, launch, file, start, weight)

    def _push(
        self,
        heavy: bool,
        turn: int,
        name: str,
        item: Item,
        start: _Position = _START,
        weight: int = 0,
    ) -> None:
        entry = (heavy, turn, start, _natural(name), -weight, next(self._serial), item)
        heapq.heappush(self._heap, entry)


def _launch(file: FollowedFile) -> str:
    return f"{file.folder}/{layout.launch_of(file.key, file.path)}"


def _may_follow(earlier_key: str, key: str) -> bool:
    return file_names.succession(earlier_key, key) > file_names.Succession.UNRELATED


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
