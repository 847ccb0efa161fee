"""Asks SLURM from a thread of its own, and no more often than it should be asked."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable

from msgspec import structs

from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs import slurm
from monitor.sources.jobs.queue import Clues, Queue
from monitor.sources.jobs.slurm import SlurmJob
from monitor.sources.settings import SlurmSettings

RETRY_SECONDS = 60.0
AWAY_SECONDS = 600.0
"""A controller that restarts is back sooner than this."""
HURRIED_SHARE = 0.1
"""Of `poll_seconds`: how soon after one call a verdict that is waiting may cause the next."""
COMPLETING_SECONDS = 120.0
"""A job on a broken node can be COMPLETING for hours, and its ending must not wait for that."""
OWN_JOB_SECONDS = 600.0
"""Each task of a large array may have a monitor, and SLURM signals it when something happens."""

_UNKNOWN = JobReport()

log = logging.getLogger(__name__)


class ScheduledJobs:
    """Calls `tell` with the runs that it has heard of. `own_job` is the job that we run inside."""

    def __init__(
        self, settings: SlurmSettings, own_job: str | None, tell: Callable[[Iterable[int]], None]
    ) -> None:
        self._settings, self._own_job, self._tell = settings, own_job, tell
        self._queue = Queue(settings, is_inside=own_job is not None)
        self._lock = threading.Condition()
        self._runs: dict[int, Clues] = {}
        self._reports: dict[int, JobReport] = {}
        self._asked: dict[int, float] = {}
        """When the call began that each run's report comes from, on the monotonic clock."""
        self._ending_since: dict[int, float] = {}
        self._is_answering = self._is_hurried = self._is_stopped = False
        self._answered = time.monotonic()
        self.jobs: list[SlurmJob] = []
        """All that the last answer told of."""

    def start(self) -> None:
        if slurm.is_installed():
            self._is_answering = True
            threading.Thread(target=self._keep_asking, name="slurm", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            self._lock.notify()

    def track(self, run_id: int, clues: Clues) -> None:
        with self._lock:
            if self._own_job is None:
                self.forget(run_id)
                self._runs[run_id] = clues
            elif run_id not in self._runs:
                self._runs[run_id] = Clues((), 0, frozenset([self._own_job]))
                self._is_hurried = True
            self._lock.notify()

    def forget(self, run_id: int) -> None:
        with self._lock:
            for table in (self._runs, self._reports, self._asked, self._ending_since):
                table.pop(run_id, None)

    def report(self, run_id: int) -> JobReport:
        return self._reports.get(run_id, _UNKNOWN)

    def problem(self) -> str | None:
        """Why a job that started now would not be seen."""
        is_away = time.monotonic() - self._answered > AWAY_SECONDS + self._settings.poll_seconds
        return "squeue is not answering" if self._settings.follow and is_away else None

    def refresh(self, run_id: int, since: float) -> bool:
        """Has a report from before that monotonic time renewed. Whether one is on its way."""
        with self._lock:
            is_old = run_id in self._runs and self._asked.get(run_id, -math.inf) < since
            if is_coming := self._is_answering and is_old:
                self._is_hurried = True
                self._lock.notify()
            return is_coming

    def _keep_asking(self) -> None:
        while (runs := self._next_question()) is not None:
            asked = time.monotonic()
            try:
                reports = self._ask(runs)
            except Exception:
                log.exception("internal error while asking SLURM")
                reports = None
            with self._lock:
                if self._is_answering and reports is None and self._settings.follow:
                    log.warning("squeue does not answer, so new jobs are not seen; trying again")
                self._is_answering = reports is not None
                self._answered = asked if self._is_answering else self._answered
                for run_id, report in (reports or {}).items():
                    if self._runs.get(run_id) is runs[run_id]:
                        self._note(run_id, report, asked)
            self._tell(runs)
            self._pause()

    def _next_question(self) -> dict[int, Clues] | None:
        with self._lock:
            self._lock.wait_for(lambda: self._is_stopped or self._is_hurried or self._has_doubts())
            self._is_hurried = False
            return None if self._is_stopped else dict(self._runs)

    def _has_doubts(self) -> bool:
        """A daemon that has no job to follow leaves the controller alone."""
        is_unasked = len(self._asked) < len(self._runs)
        return self._settings.follow or is_unasked or any(r.job for r in self._reports.values())

    def _ask(self, runs: dict[int, Clues]) -> dict[int, JobReport] | None:
        if not self._queue.update(runs.values()):
            return None
        self.jobs = [entry.job for entry in self._queue.entries.values()]
        return {run_id: self._queue.report_on(clues) for run_id, clues in runs.items()}

    def _note(self, run_id: int, report: JobReport, asked: float) -> None:
        if report.liveness is not Liveness.ENDING:
            self._ending_since.pop(run_id, None)
        elif asked - self._ending_since.setdefault(run_id, asked) > COMPLETING_SECONDS:
            report = structs.replace(report, liveness=Liveness.GONE)
        self._reports[run_id], self._asked[run_id] = report, asked

    def _pause(self) -> None:
        usual = self._settings.poll_seconds
        shortest = usual * HURRIED_SHARE
        with self._lock:
            pause = max(usual, OWN_JOB_SECONDS) if self._own_job else usual
            if not self._is_answering:
                shortest = pause = max(usual, RETRY_SECONDS)
            elif self._ending_since:
                pause = min(usual, time.monotonic() - max(self._ending_since.values()))
            self._lock.wait_for(lambda: self._is_stopped, shortest)
            self._lock.wait_for(lambda: self._is_stopped or self._is_hurried, pause - shortest)
