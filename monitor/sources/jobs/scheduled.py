"""Follows the jobs that SLURM runs, without asking its controller too often."""

import math
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs import slurm

ASK_SECONDS = 10.0
RETRY_SECONDS = 60.0
HURRIED_SECONDS = 1.0
FRESH_SECONDS = 3.0

_UNKNOWN = JobReport()


class ScheduledJobs:
    """Asks from a thread of its own, and calls `tell` there with the runs that it has heard of."""

    def __init__(self, tell: Callable[[Iterable[int]], None]) -> None:
        self._tell = tell
        self._lock = threading.Condition()
        self._jobs: dict[int, str] = {}
        self._written: dict[int, float] = {}
        self._ended: dict[str, float] = {}
        """When each job was first heard to have ended, by the wall clock."""
        self._reports: dict[int, JobReport] = {}
        self._heard: dict[int, float] = {}
        """When SLURM last spoke of each run. Ended and unheard-of jobs are asked about no more."""
        self._is_answering = self._is_hurried = self._is_stopped = False

    def start(self) -> None:
        if shutil.which("squeue"):
            self._is_answering = True
            threading.Thread(target=self._keep_asking, name="slurm", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            self._lock.notify()

    def track(self, run_id: int, logs: Sequence[str], written: float) -> None:
        job = slurm.job_of(logs)
        with self._lock:
            if job != self._jobs.get(run_id) or self.report(run_id).liveness is Liveness.GONE:
                self.forget(run_id)
            if job:
                self._jobs[run_id], self._written[run_id] = job, written
                self._heard.setdefault(run_id, -math.inf)
                self._lock.notify()

    def forget(self, run_id: int) -> None:
        with self._lock:
            for table in (self._jobs, self._written, self._reports, self._heard):
                table.pop(run_id, None)

    def report(self, run_id: int) -> JobReport:
        return self._reports.get(run_id, _UNKNOWN)

    def refresh(self, run_id: int) -> bool:
        """Has an old report renewed ahead of time. Whether a new one is on its way."""
        with self._lock:
            age = time.monotonic() - self._heard.get(run_id, math.inf)
            if is_coming := self._is_answering and age > FRESH_SECONDS:
                self._is_hurried = True
                self._lock.notify()
            return is_coming

    def _keep_asking(self) -> None:
        while asked := self._next_question():
            answers = slurm.ask({job: self.report(run_id) for run_id, job in asked.items()})
            with self._lock:
                self._is_answering, self._is_hurried = answers is not None, False
                for run_id, job in asked.items():
                    if answers is not None and self._jobs.get(run_id) == job:
                        self._note(run_id, job, answers[job])
            self._tell(asked)
            pause = ASK_SECONDS if self._is_answering else RETRY_SECONDS
            with self._lock:
                self._lock.wait_for(lambda: self._is_stopped, min(HURRIED_SECONDS, pause))
                self._lock.wait_for(
                    lambda: self._is_stopped or self._is_hurried, pause - HURRIED_SECONDS
                )

    def _next_question(self) -> dict[int, str]:
        with self._lock:
            self._lock.wait_for(lambda: self._heard or self._is_stopped)
            return {} if self._is_stopped else {run: self._jobs[run] for run in self._heard}

    def _note(self, run_id: int, job: str, report: JobReport) -> None:
        if report.liveness in (Liveness.ALIVE, Liveness.WAITING):
            self._ended.pop(job, None)
            self._reports[run_id], self._heard[run_id] = report, time.monotonic()
            return
        self._heard.pop(run_id, None)
        # What is written after a job's end is the work of a launch that SLURM has not told us of.
        is_outlived = self._written[run_id] > self._ended.get(job, math.inf)
        self._ended.setdefault(job, time.time())
        self._reports[run_id] = _UNKNOWN if is_outlived else report
