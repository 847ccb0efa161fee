"""Follows the jobs that run on this machine."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from monitor.model.errors import TrainmonError
from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs.processes import Outputs, is_alive
from monitor.sources.jobs.witnesses import Witnesses

HANDOVER_SECONDS = 0.7
"""A script's next command gets this long to open the log that the last one wrote."""
EXIT_FILE_SECONDS = 5.0
"""The relay notes the exit code only once it has copied the last output."""
_FIRST_SEARCH_GAP = 1.0
_LONGEST_SEARCH_GAP = 30.0
_SEARCH_SHARE = 0.0003
"""Of one core, for looking through all processes while nothing is happening."""

_ALIVE = JobReport(Liveness.ALIVE)


class NamedJob:
    """The one job that the user, or `trainmon run`, pointed at."""

    def __init__(self, pid: int | None, exit_file: str | None) -> None:
        self._pid, self._exit_file = pid, exit_file
        self._missing_since: float | None = None
        self._process: psutil.Process | None = None
        self._ended = math.inf
        self.report = _ALIVE
        try:
            self._process = None if pid is None else psutil.Process(pid)
        except (psutil.Error, ValueError, OverflowError):
            if exit_file is None:
                raise TrainmonError(f"--pid {pid}: no such process on this machine") from None

    def may_have_written(self, when: float) -> bool:
        """What is written after the end of `--pid` is the work of another launch."""
        return self._exit_file is not None or when <= self._ended

    def look(self, now: float) -> bool:
        """Whether it has ended."""
        if (code := self._exit_code()) is not None:
            how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
            self.report = JobReport(Liveness.GONE, code, detail=f"the job {how}")
        elif self._pid is not None and not (self._process and is_alive(self._process)):
            self._missing_since = self._missing_since or now
            if self._exit_file is None or now - self._missing_since >= EXIT_FILE_SECONDS:
                self.report = JobReport(Liveness.GONE, detail=f"process {self._pid} is gone")
                self._ended = time.time()
        return self.report.liveness is Liveness.GONE

    def _exit_code(self) -> int | None:
        try:
            return int(Path(self._exit_file).read_bytes()) if self._exit_file else None
        except (OSError, ValueError):
            return None


class LogWriters:
    """For each run, watches one process that writes its log, and seeks another when that ends."""

    def __init__(self) -> None:
        self.reports: dict[int, JobReport] = {}
        """Has no entry for a run whose writers were never seen."""
        self._logs: dict[int, list[str]] = {}
        self._witnesses = Witnesses()
        self._bereft: dict[int, tuple[float, int]] = {}
        """When each run was found to have lost its last writer, and which that was."""
        self._searched = self._next_search = -math.inf
        self._gap = _FIRST_SEARCH_GAP

    def track(self, run_id: int, logs: Sequence[str]) -> None:
        self._logs[run_id] = [os.path.realpath(log) for log in logs]
        if run_id not in self._witnesses and run_id not in self._bereft:
            # The next launch may be on another machine, where we would never see it.
            self.reports.pop(run_id, None)
            self._gap = _FIRST_SEARCH_GAP
            self._next_search = min(self._next_search, self._searched + self._gap)

    def forget(self, run_id: int) -> None:
        self._witnesses.discard(run_id)
        for table in (self.reports, self._logs, self._bereft):
            table.pop(run_id, None)

    def close(self) -> None:
        for run_id in list(self._logs):
            self.forget(run_id)

    def next_look(self) -> float:
        """When there is a search to make, whatever the witnesses do."""
        unseen = len(self._witnesses) < len(self._logs)
        waits = [since + HANDOVER_SECONDS for since, _ in self._bereft.values()]
        return min([self._next_search if unseen else math.inf, *waits])

    def look(self, now: float) -> set[int]:
        """The runs whose report has changed."""
        for run_id, pid in self._witnesses.take_ended().items():
            self._bereft[run_id] = (now, pid)
        return self._search(now) if now >= self.next_look() else set()

    def _search(self, now: float) -> set[int]:
        began = time.thread_time()
        outputs = Outputs()
        changed = set()
        for run_id in [run_id for run_id in self._logs if run_id not in self._witnesses]:
            since, pid = self._bereft.get(run_id, (math.inf, 0))
            if process := outputs.job_of(self._logs[run_id]):
                self._witnesses.add(run_id, process)
                self.reports[run_id] = _ALIVE
            elif now >= since + HANDOVER_SECONDS:
                detail = f"process {pid}, which wrote the log, is gone"
                self.reports[run_id] = JobReport(Liveness.GONE, detail=detail)
                self._gap = _FIRST_SEARCH_GAP
            else:
                continue
            self._bereft.pop(run_id, None)
            changed.add(run_id)
        longest = max(_LONGEST_SEARCH_GAP, (time.thread_time() - began) / _SEARCH_SHARE)
        self._gap = min(2 * self._gap, longest)
        self._searched, self._next_search = now, now + self._gap
        return changed
