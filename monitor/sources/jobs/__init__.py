"""Dead or hung? A log cannot tell, so the operating system and the scheduler are asked."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs import slurm
from monitor.sources.jobs.local import LogWriters, NamedJob

LOOK_SECONDS = 1.0
NAMED_LOOK_SECONDS = 0.25
SLURM_SECONDS = 10.0
SLURM_RETRY_SECONDS = 60.0

_UNKNOWN = JobReport()


class JobWatcher:
    """Works in the background, and calls `wake` when `take` has news. No call blocks.

    A `pid` or an `exit_file` speaks for every run. Raises TrainmonError for a wrong `pid`.
    """

    def __init__(self, *, pid: int | None, exit_file: str | None, wake: Callable[[], None]) -> None:
        self._named = NamedJob(pid, exit_file) if pid is not None or exit_file else None
        self._wake = wake
        self._writers = LogWriters()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._local_news = threading.Event()
        self._slurm_news = threading.Event()
        self._requests: dict[int, Sequence[str] | None] = {}
        self._told: dict[int, JobReport] = {}
        self._untaken: dict[int, JobReport] = {}
        self._slurm_jobs: dict[int, str] = {}
        self._slurm_reports: dict[int, JobReport] = {}
        self._to_ask: set[int] = set()

    def start(self) -> None:
        threading.Thread(target=self._watch_locally, name="jobs", daemon=True).start()
        if self._named is None and shutil.which("squeue"):
            threading.Thread(target=self._watch_slurm, name="slurm", daemon=True).start()

    def stop(self) -> None:
        for event in (self._stopped, self._local_news, self._slurm_news):
            event.set()

    def track(self, run_id: int, logs: Sequence[str]) -> None:
        """Call it again when the run's logs change or a new attempt begins."""
        with self._lock:
            self._requests[run_id] = list(logs)
            self._told.setdefault(run_id, _UNKNOWN)
            job, known = slurm.job_of(logs), self._slurm_reports.get(run_id, _UNKNOWN)
            if job != self._slurm_jobs.get(run_id) or known.liveness is Liveness.GONE:
                self._slurm_reports.pop(run_id, None)
            if job:
                self._slurm_jobs[run_id] = job
                self._to_ask.add(run_id)
                self._slurm_news.set()
        self._local_news.set()

    def forget(self, run_id: int) -> None:
        with self._lock:
            self._requests[run_id] = None
            self._to_ask.discard(run_id)
            for table in (self._told, self._untaken, self._slurm_jobs, self._slurm_reports):
                table.pop(run_id, None)

    def take(self) -> dict[int, JobReport]:
        """The reports that changed since the last call."""
        with self._lock:
            news, self._untaken = self._untaken, {}
        return news

    def _watch_locally(self) -> None:
        while not self._stopped.is_set():
            self._local_news.clear()
            with self._lock:
                requests, self._requests = self._requests, {}
            if self._named is None:
                pause = self._look_at_writers(requests)
            else:
                pause = self._look_at_named(self._named, requests)
            self._local_news.wait(pause)

    def _look_at_named(self, job: NamedJob, requested: Iterable[int]) -> float:
        before = job.report
        job.look(time.monotonic())
        self._tell(requested if job.report is before else list(self._told))
        return NAMED_LOOK_SECONDS

    def _look_at_writers(self, requests: dict[int, Sequence[str] | None]) -> float:
        for run_id, logs in requests.items():
            if logs is None:
                self._writers.forget(run_id)
            else:
                self._writers.track(run_id, logs)
        self._tell(self._writers.look(time.monotonic()) | requests.keys())
        return min(LOOK_SECONDS, self._writers.next_look() - time.monotonic())

    def _watch_slurm(self) -> None:
        while self._slurm_news.wait() and not self._stopped.is_set():
            with self._lock:
                asked = {run_id: self._slurm_jobs[run_id] for run_id in self._to_ask}
                known = {job: self._slurm_reports.get(run, _UNKNOWN) for run, job in asked.items()}
                self._to_ask.clear()
                self._slurm_news.clear()
            answers = slurm.ask(known) if known else {}
            self._note_answers(asked, answers)
            self._stopped.wait(SLURM_RETRY_SECONDS if answers is None else SLURM_SECONDS)

    def _note_answers(self, asked: dict[int, str], answers: dict[str, JobReport] | None) -> None:
        """With no answer, what was known stands. Ended and unheard-of jobs are asked no more."""
        changed = []
        with self._lock:
            for run_id, job in asked.items():
                if self._slurm_jobs.get(run_id) != job:
                    continue
                if answers is not None and answers[job] != self._slurm_reports.get(run_id):
                    self._slurm_reports[run_id] = answers[job]
                    changed.append(run_id)
                if answers is None or answers[job].liveness in (Liveness.ALIVE, Liveness.WAITING):
                    self._to_ask.add(run_id)
            if self._to_ask:
                self._slurm_news.set()
        self._tell(changed)

    def _tell(self, run_ids: Iterable[int]) -> None:
        with self._lock:
            news = {
                run_id: report
                for run_id in run_ids
                if run_id in self._told and (report := self._report(run_id)) != self._told[run_id]
            }
            self._told.update(news)
            self._untaken.update(news)
        if news:
            self._wake()

    def _report(self, run_id: int) -> JobReport:
        if self._named is not None:
            return self._named.report
        local = self._writers.reports.get(run_id, _UNKNOWN)
        scheduled = self._slurm_reports.get(run_id, _UNKNOWN)
        # SLURM reuses its ids, so a process that is plainly writing the log outranks an ending.
        is_stale = scheduled.liveness is Liveness.GONE and local.liveness is Liveness.ALIVE
        return local if is_stale or scheduled.liveness is Liveness.UNKNOWN else scheduled
