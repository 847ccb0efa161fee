"""Ended runs leave memory, so that a daemon does not grow with its history.

They stay in the store, and come back when one of their files changes or a new one appears near it.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from posixpath import dirname
from typing import NamedTuple

from monitor.model.paths import lineage
from monitor.model.run import Status
from monitor.model.stored import Place
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.watched_run import WatchedRun

KEPT_IN_MEMORY = 100
"""This many ended runs stay in memory, since a job's last files often come after its end."""
RESUMABLE_SECONDS = 7 * 86400.0
"""A run that broke off stays for this long, so that a new log can be found to go on from it."""
_FEW = 3
"""A new file says nothing about the runs of a folder that has more than these."""


class Unloaded(NamedTuple):
    run_id: int
    place: Place
    folders: tuple[str, ...]
    paths: list[str]


class EndedRuns:
    def __init__(self) -> None:
        self._by_path: dict[str, Unloaded] = {}
        self._by_folder: defaultdict[str, dict[int, Unloaded]] = defaultdict(dict)

    def add(self, run: WatchedRun, files: Iterable[FollowedFile]) -> None:
        paths = [file.path for file in files if not file.is_gone]
        folders = tuple({*run.job.folders, *(folder for folder, _ in run.job.artifact_sets)})
        unloaded = Unloaded(run.id, run.place, folders, paths)
        self._by_path |= dict.fromkeys(unloaded.paths, unloaded)
        for folder in folders if unloaded.paths else ():
            self._by_folder[folder][run.id] = unloaded

    def take_near(self, path: str) -> list[Unloaded]:
        """The runs that must be loaded again before this path is looked at."""
        if not self._by_path:
            return []
        near = [self._by_folder.get(folder, {}) for folder in lineage(dirname(path))]
        found = {run_id: run for runs in near if len(runs) <= _FEW for run_id, run in runs.items()}
        if own := self._by_path.get(path):
            found[own.run_id] = own
        for run in found.values():
            self._remove(run)
        return list(found.values())

    def file_is_gone(self, path: str) -> None:
        if run := self._by_path.pop(path, None):
            run.paths.remove(path)
            if not run.paths:
                self._remove(run)

    def _remove(self, run: Unloaded) -> None:
        for path in run.paths:
            self._by_path.pop(path, None)
        for folder in run.folders:
            self._by_folder[folder].pop(run.run_id, None)
            if not self._by_folder[folder]:
                del self._by_folder[folder]


def to_unload(runs: Iterable[tuple[WatchedRun, Sequence[FollowedFile]]]) -> list[WatchedRun]:
    now, ended = time.time(), []
    for run, files in runs:
        is_gone = all(file.is_gone for file in files)
        is_old = now - run.job.written > RESUMABLE_SECONDS
        broke_off = run.status in (Status.FAILED, Status.CANCELLED, Status.UNFINISHED)
        if not run.job.pinned and (
            run.status is Status.FINISHED or (broke_off and (is_gone or is_old))
        ):
            ended.append(run)
    return sorted(ended, key=lambda run: run.job.written)[: -KEPT_IN_MEMORY or None]
