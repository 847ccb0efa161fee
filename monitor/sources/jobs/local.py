"""Follows the jobs that run on this machine."""

import contextlib
import math
import os
import time
from collections.abc import Sequence

import psutil

from monitor.model.errors import TrainmonError
from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs.exits import ProcessExits
from monitor.sources.jobs.processes import Outputs, is_alive

HANDOVER_SECONDS = 0.7
"""A script's next command gets this long to open the log that the last one wrote."""
_FIRST_SEARCH_GAP = 1.0
_LONGEST_SEARCH_GAP = 30.0
_SEARCH_SHARE = 0.0003
"""Of one core, for looking through all processes while nothing is happening."""

_ALIVE = JobReport(Liveness.ALIVE)


class NamedProcess:
    """The one process that `--pid` points at."""

    def __init__(self, pid: int) -> None:
        self.pid, self.report = pid, _ALIVE
        self.ended = math.inf
        """On the monotonic clock."""
        self._written_until = math.inf
        try:
            self._process = psutil.Process(pid)
        except (psutil.Error, ValueError, OverflowError):
            raise TrainmonError(f"--pid {pid}: no such process on this machine") from None

    def may_have_written(self, when: float) -> bool:
        """What is written after the process has ended is the work of another launch."""
        return when <= self._written_until

    def look(self) -> bool:
        """Whether it has ended."""
        if not is_alive(self._process):
            self.ended, self._written_until = time.monotonic(), time.time()
            self.report = JobReport(Liveness.GONE, detail=f"process {self.pid} is gone")
        return self.report.liveness is Liveness.GONE


class LogWriters:
    """For each run, watches one process that writes its log, and seeks another when that ends."""

    def __init__(self) -> None:
        self.reports: dict[int, JobReport] = {}
        """Has no entry for a run whose writers were never seen."""
        self.job_ids: dict[int, str] = {}
        """The SLURM job that each run's writer is part of."""
        self._ended: dict[int, float] = {}
        self._logs: dict[int, list[str]] = {}
        self._exits = ProcessExits()
        self._lost: dict[int, tuple[float, int]] = {}
        """When each run was found to have lost its last writer, and which that was."""
        self._searched = self._next_search = -math.inf
        self._gap = _FIRST_SEARCH_GAP

    def track(self, run_id: int, logs: Sequence[str]) -> None:
        self._logs[run_id] = [os.path.realpath(log) for log in logs]
        if run_id not in self._exits and run_id not in self._lost:
            # The next launch may be on another machine, where we would never see it.
            self.reports.pop(run_id, None)
            self.job_ids.pop(run_id, None)
            self._gap = _FIRST_SEARCH_GAP
            self._next_search = min(self._next_search, self._searched + self._gap)

    def forget(self, run_id: int) -> None:
        self._exits.discard(run_id)
        for table in (self.reports, self.job_ids, self._ended, self._logs, self._lost):
            table.pop(run_id, None)

    def close(self) -> None:
        for run_id in list(self._logs):
            self.forget(run_id)

    def pids(self) -> dict[int, int]:
        return dict(self._exits.pids)

    def ended(self, run_id: int) -> float:
        """When the run's last writer was seen to end, on the monotonic clock."""
        return self._ended.get(run_id, math.inf)

    def next_look(self) -> float:
        """When there is a search to make, even if no process ends."""
        unseen = len(self._exits) < len(self._logs)
        waits = [since + HANDOVER_SECONDS for since, _ in self._lost.values()]
        return min([self._next_search if unseen else math.inf, *waits])

    def look(self, now: float) -> set[int]:
        """The runs whose report has changed."""
        for run_id, pid in self._exits.take_ended().items():
            self._lost[run_id], self._ended[run_id] = (now, pid), now
        return self._search(now) if now >= self.next_look() else set()

    def _search(self, now: float) -> set[int]:
        began = time.thread_time()
        outputs = Outputs()
        changed = set()
        for run_id in [run_id for run_id in self._logs if run_id not in self._exits]:
            since, pid = self._lost.get(run_id, (math.inf, 0))
            if process := outputs.job_of(self._logs[run_id]):
                self._exits.add(run_id, process)
                self.reports[run_id] = _ALIVE
                with contextlib.suppress(psutil.Error, KeyError):
                    self.job_ids[run_id] = process.environ()["SLURM_JOB_ID"]
            elif now >= since + HANDOVER_SECONDS:
                detail = f"process {pid}, which wrote the log, is gone"
                self.reports[run_id] = JobReport(Liveness.GONE, detail=detail)
                self._gap = _FIRST_SEARCH_GAP
            else:
                continue
            self._lost.pop(run_id, None)
            changed.add(run_id)
        longest = max(_LONGEST_SEARCH_GAP, (time.thread_time() - began) / _SEARCH_SHARE)
        self._gap = min(2 * self._gap, longest)
        self._searched, self._next_search = now, now + self._gap
        return changed
