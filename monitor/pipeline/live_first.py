"""Picks out the files of live jobs, which must not wait behind thousands of old logs."""

import heapq
import time
from bisect import bisect_left
from collections.abc import Collection, Iterable
from posixpath import join

from monitor.grouping import layout
from monitor.model.files import FileKind, FileSeen
from monitor.model.paths import is_within
from monitor.pipeline.backlog import Backlog

CROWD = 200
"""Fewer files than this are soon read, so they keep the order that groups them best."""
LIVE_SECONDS = 600.0
AT_ONCE = 25
HEAD_START_SECONDS = 1.0
"""Live jobs may get this much more time than the other files. After that, the two take turns."""
_MOST_FILES_OF_A_JOB = 100
_SETTINGS = (".json", ".yaml", ".yml", ".toml")


class LiveFirst:
    """Takes job folders in turn, the one that was written last first."""

    def __init__(self) -> None:
        self.backlog = Backlog()
        self.paths: set[str] = set()
        """All that have been put first."""
        self.runs: set[int] = set()
        """Their runs, until they are settled."""
        self.lead = 0.0
        """How many more seconds have gone to these jobs than to the other files."""
        self._by_folder: dict[str, dict[str, str]] = {}
        """By the outermost job folder, the live files in it with their own job folders."""

    def __bool__(self) -> bool:
        return bool(self._by_folder or self.backlog or self.runs)

    def has_turn(self) -> bool:
        """A job that was begun is finished, so that its files are read in the right order."""
        is_begun = bool(self.backlog or self.runs)
        return is_begun or (bool(self._by_folder) and self.lead < HEAD_START_SECONDS)

    def choose(self, changed: Iterable[FileSeen]) -> None:
        since = time.time() - LIVE_SECONDS
        fresh = (
            seen
            for seen in changed
            if seen.modified > since
            and seen.path not in self.paths
            and not seen.path.endswith(_SETTINGS)
        )
        latest = heapq.nlargest(AT_ONCE, fresh, key=lambda seen: seen.modified)
        folders = {s.path: layout.job_folder(s.path, s.root, FileKind.LOG) for s in latest}
        for path, folder in reversed(folders.items()):
            # A job's console log, which may lie above its other files, is to be read before them.
            outermost = min((f for f in folders.values() if is_within(folder, f)), key=len)
            self._by_folder[outermost] = self._by_folder.pop(outermost, {}) | {path: folder}

    def take_folders(self, known: Collection[str]) -> set[str]:
        """The next live files, and the other files of their jobs among the `known`.

        Returns nothing while the last ones' light files are still being read.
        """
        if not (self._by_folder and self.backlog.only_heavy()):
            return set()
        # Each admission costs a look at all known files, so a crowd of live jobs goes in together.
        count = len(self._by_folder) if len(self._by_folder) > AT_ONCE else 1
        live = dict(each for _ in range(count) for each in self._by_folder.popitem()[1].items())
        paths = (live.keys() | _beside(live, known)) - self.paths
        self.paths |= paths
        return paths


def _beside(live: dict[str, str], known: Collection[str]) -> set[str]:
    """The known files in these job folders. In a crowded one, only those named like a live file."""
    ordered, found = sorted(known), set()
    stems = {path.rpartition(".")[0] for path in live}
    for prefix in {join(folder, "") for folder in live.values()}:
        # In sorted order, the paths that begin with "a/" lie between "a/" and "a0".
        inside = ordered[bisect_left(ordered, prefix) : bisect_left(ordered, f"{prefix[:-1]}0")]
        is_crowded = len(inside) > _MOST_FILES_OF_A_JOB
        found |= {path for path in inside if not is_crowded or path.rpartition(".")[0] in stems}
    return found
