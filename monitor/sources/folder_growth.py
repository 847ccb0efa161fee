"""Whether a silent job is still writing files, as in a long evaluation or save.

Unlike a process's own reads and writes, this can be seen from another host. It errs towards
silence: files that also grow while the job steps, and folders that a busy run shares, do not count.
"""

import math
import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from monitor.model.paths import lineage

QUIET_SECONDS = 20.0
"""A run that moved more recently than this is taken to be stepping."""
LOOK_SECONDS = 15.0
_LONGEST_BETWEEN_SURVEYS = 3600.0
_ROUTINE_SECONDS = 90.0
"""A file that was written this lately while the job was stepping is one that always grows."""
_MAX_ENTRIES = 2000
# A job that hangs may go on writing warnings and system metrics.
_NO_WORK = (".log", ".out", ".err", ".wandb", "wandb")

_Files = dict[str, tuple[int, float]]


@dataclass
class _Run:
    folder: str
    logs: Collection[str]
    moved: float
    sampled_from: float = math.inf
    grew: float | None = None
    files: _Files | None = None
    routine: set[str] = field(default_factory=set)
    survey: tuple[float, set[str]] | None = None
    """The files that were growing at that time. They are routine if the job stepped after it."""
    survey_due: float = -math.inf
    survey_every: float = LOOK_SECONDS


class FolderGrowth:
    """Looks on its own thread, which starts with the first question. No call blocks."""

    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}
        self._thread: threading.Thread | None = None

    def age(self, run_id: int, folder: str, logs: Collection[str], silence: float) -> float | None:
        """Seconds since a file grew in the folder of a run that is so long silent, if one has."""
        now = time.monotonic()
        run = self._runs.setdefault(run_id, _Run(folder, logs, now))
        run.folder, run.logs, run.moved = folder, logs, now - silence
        if self._thread is None:
            self._thread = threading.Thread(target=self._keep_looking, name="growth", daemon=True)
            self._thread.start()
        return None if run.grew is None or run.grew < run.moved else now - run.grew

    def sample_in(self, run_id: int, seconds: float) -> None:
        """From then on, a silent run's files are looked at."""
        self._runs[run_id].sampled_from = time.monotonic() + seconds

    def forget(self, run_id: int) -> None:
        self._runs.pop(run_id, None)

    def look(self, now: float) -> None:
        runs = list(self._runs.values())
        for run in runs:
            if run.survey and run.moved > run.survey[0]:
                run.routine, run.survey = run.survey[1], None
        stepping = [run for run in runs if now - run.moved <= QUIET_SECONDS]
        for run in stepping:
            run.files = None
            if now >= run.survey_due:
                lately = time.time() - _ROUTINE_SECONDS
                run.survey = now, {p for p, (_, written) in _files(run).items() if written > lately}
                run.survey_every = min(2 * run.survey_every, _LONGEST_BETWEEN_SURVEYS)
                run.survey_due = now + run.survey_every
        # A run that is itself stepping is among those in its own folder.
        busy_folders = {folder for run in stepping for folder in lineage(run.folder)}
        for run in runs:
            if now >= run.sampled_from and run.folder not in busy_folders:
                before, run.files = run.files, _files(run)
                if before is not None and _has_grown(before, run.files, run.routine):
                    run.grew = now

    def _keep_looking(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            self.look(time.monotonic())


def _has_grown(before: _Files, after: _Files, routine: set[str]) -> bool:
    sizes = ((path, size) for path, (size, _) in after.items() if path not in routine)
    return any(size > before.get(path, (0, 0))[0] for path, size in sizes)


def _files(run: _Run) -> _Files:
    """The size and time of each file, nearest first, up to a limit."""
    files: _Files = {}
    folders, entries = [run.folder], 0
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                if (entries := entries + 1) > _MAX_ENTRIES:
                    return files
                if entry.name.startswith(".") or entry.name.endswith(_NO_WORK):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.path not in run.logs:
                    status = entry.stat(follow_symlinks=False)
                    files[entry.path] = status.st_size, status.st_mtime
    return files
