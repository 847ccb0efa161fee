"""Picks out the files of live jobs, which must not wait behind thousands of old logs."""

import heapq
import time
from collections.abc import Collection, Iterable

from monitor.grouping import layout
from monitor.model.files import FileKind, FileSeen
from monitor.model.paths import is_within

CROWD = 200
"""Fewer files than this are soon read, so they keep the order that groups them best."""
LIVE_SECONDS = 600.0
AT_ONCE = 25
_MOST_FILES_OF_A_JOB = 100
_SETTINGS = (".json", ".yaml", ".yml", ".toml")


def live_files(changed: Iterable[FileSeen], known: Collection[str]) -> set[str]:
    """Those that were written last, and the other files of their jobs among the `known`."""
    since = time.time() - LIVE_SECONDS
    fresh = (
        seen for seen in changed if seen.modified > since and not seen.path.endswith(_SETTINGS)
    )
    paths: set[str] = set()
    for seen in heapq.nlargest(AT_ONCE, fresh, key=lambda seen: seen.modified):
        folder = layout.job_folder(seen.path, seen.root, FileKind.LOG)
        beside = [path for path in known if is_within(path, folder)]
        if len(beside) > _MOST_FILES_OF_A_JOB:
            stem = seen.path.rpartition(".")[0]
            beside = [path for path in beside if path.rpartition(".")[0] == stem]
        paths.update(beside, [seen.path])
    return paths
