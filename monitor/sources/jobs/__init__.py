"""Dead or hung? A log cannot tell, so the operating system and the scheduler are asked."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs.local import LogWriters, NamedJob
from monitor.sources.jobs.scheduled import ScheduledJobs

LOOK_SECONDS = 1.0
NAMED_LOOK_SECONDS = 0.25

_UNKNOWN = JobReport()


class JobWatcher:
    """Works in the background, and calls `wake` when `take` has news. No call blocks.

    Raises TrainmonError for a wrong `pid`.
    """

    def __init__(self, *, pid: int | None, exit_file: str | None, wake: Callable[[], None]) -> None:
        self._named = NamedJob(pid, exit_file) if pid is not None or exit_file else None
        self._wake = wake
        self._writers = LogWriters()
        self._scheduled = ScheduledJobs(self._tell)
        self._lock = threading.Lock()
        self._is_stopped = False
        self._requested = threading.Event()
        self._requests: dict[int, Sequence[str] | None] = {}
        self._named_runs: set[int] = set()
        self._told: dict[int, JobReport | None] = {}
        """None where the report is to be told again, changed or not."""
        self._untaken: dict[int, JobReport] = {}

    def start(self) -> None:
        threading.Thread(target=self._watch_locally, name="jobs", daemon=True).start()
        self._scheduled.start()

    def stop(self) -> None:
        self._is_stopped = True
        self._requested.set()
        self._scheduled.stop()

    def track(self, run_id: int, logs: Sequence[str], written: float) -> None:
        """Call it again when the run's logs change or a new attempt begins, for a new report."""
        is_named = self._named is not None and self._named.may_have_written(written)
        with self._lock:
            (self._named_runs.add if is_named else self._named_runs.discard)(run_id)
            self._requests[run_id] = None if is_named else list(logs)
            self._told[run_id] = None if run_id in self._told else _UNKNOWN
            self._untaken.pop(run_id, None)
            self._scheduled.track(run_id, () if is_named else logs, written)
        self._requested.set()

    def forget(self, run_id: int) -> None:
        with self._lock:
            self._requests[run_id] = None
            self._named_runs.discard(run_id)
            self._told.pop(run_id, None)
            self._untaken.pop(run_id, None)
            self._scheduled.forget(run_id)

    def take(self) -> dict[int, JobReport]:
        """The reports that changed since the last call."""
        with self._lock:
            news, self._untaken = self._untaken, {}
        return news

    def refresh(self, run_id: int) -> bool:
        """Whether a newer report than the one last taken is on its way."""
        if self._scheduled.refresh(run_id):
            return True
        with self._lock:
            is_untold = self._report(run_id) != (self._told.get(run_id) or _UNKNOWN)
            return is_untold or run_id in self._untaken

    def named_job_is_gone(self) -> bool:
        return self._named is not None and self._named.report.liveness is Liveness.GONE

    def _watch_locally(self) -> None:
        while not self._is_stopped:
            self._requested.clear()
            with self._lock:
                requests, self._requests = self._requests, {}
            for run_id, logs in requests.items():
                if logs is None:
                    self._writers.forget(run_id)
                else:
                    self._writers.track(run_id, logs)
            changed = self._writers.look(time.monotonic()) | requests.keys()
            pause = LOOK_SECONDS
            if self._named is not None and self._named.report.liveness is Liveness.ALIVE:
                pause = NAMED_LOOK_SECONDS
                if self._named.look(time.monotonic()):
                    changed.update(self._named_runs)
            self._tell(changed)
            self._requested.wait(min(pause, self._writers.next_look() - time.monotonic()))
        self._writers.close()

    def _tell(self, run_ids: Iterable[int]) -> None:
        with self._lock:
            news = {
                run_id: report
                for run_id in run_ids
                if run_id in self._told
                and run_id not in self._requests
                and (report := self._report(run_id)) != self._told[run_id]
            }
            self._told.update(news)
            self._untaken.update(news)
        if news:
            self._wake()

    def _report(self, run_id: int) -> JobReport:
        if self._named is not None and run_id in self._named_runs:
            return self._named.report
        local = self._writers.reports.get(run_id, _UNKNOWN)
        scheduled = self._scheduled.report(run_id)
        # SLURM reuses its ids, so a process that is plainly writing the log outranks an ending.
        is_stale = scheduled.liveness is Liveness.GONE and local.liveness is Liveness.ALIVE
        return local if is_stale or scheduled.liveness is Liveness.UNKNOWN else scheduled
