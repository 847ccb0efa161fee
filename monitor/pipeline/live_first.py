"""Picks out the files of live jobs, which must not wait behind thousands of old logs."""

import heapq
import time
from collections.abc import Collection, Iterable

from monitor.grouping import layout
from monitor.model.files import FileKind, FileSeen
from monitor.model.paths import is_within
from monitor.pipeline.backlog import Backlog

CROWD = 200
"""Fewer files than this are soon read, so they keep the order that groups them best."""
LIVE_SECONDS = 600.0
AT_ONCE = 25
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
        self._by_folder: dict[str, set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_folder or self.backlog or self.runs)

    def choose(self, changed: Iterable[FileSeen], known: Collection[str]) -> None:
        """Those that were written last, and the other files of their jobs among the `known`."""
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
            paths = self._by_folder.pop(outermost, set())
            self._by_folder[outermost] = paths | {path, *_beside(path, folder, known)}

    def take_folders(self) -> set[str]:
        """Returns nothing while the last ones' light files are still being read."""
        if not (self._by_folder and self.backlog.only_heavy()):
            return set()
        # Each admission costs a look at all known files, so a crowd of live jobs goes in together.
        count = len(self._by_folder) if len(self._by_folder) > AT_ONCE else 1
        paths = {path for _ in range(count) for path in self._by_folder.popitem()[1]} - self.paths
        self.paths |= paths
        return paths


def _beside(path: str, folder: str, known: Collection[str]) -> list[str]:
    beside = [each for each in known if is_within(each, folder)]
    if len(beside) <= _MOST_FILES_OF_A_JOB:
        return beside
    return [each for each in beside if each.rpartition(".")[0] == path.rpartition(".")[0]]
