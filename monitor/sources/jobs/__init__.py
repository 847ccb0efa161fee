"""Dead or hung? A log cannot tell, so the operating system and the scheduler are asked."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable

from msgspec import structs

from monitor.model.alerts import Culprit
from monitor.model.events import Cause
from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs import ranks, slurm
from monitor.sources.jobs.activity import DiskActivity
from monitor.sources.jobs.local import LogWriters, NamedProcess
from monitor.sources.jobs.processes import Outputs
from monitor.sources.jobs.queue import Clues
from monitor.sources.jobs.relayed import RelayedJob
from monitor.sources.jobs.scheduled import ScheduledJobs
from monitor.sources.settings import SlurmSettings

LOOK_SECONDS = 1.0
NAMED_LOOK_SECONDS = 0.25
LAST_WORD_SECONDS = 10.0
"""How long before SLURM's SIGKILL, which takes us too, a job that lingers is called gone."""

_UNKNOWN = JobReport()


class JobWatcher:
    """Works in the background, and calls `wake` when `take` has news. Only `culprit` blocks.

    Raises TrainmonError for a wrong `pid`.
    """

    def __init__(
        self,
        settings: SlurmSettings,
        *,
        pid: int | None = None,
        relayed: RelayedJob | None = None,
        wake: Callable[[], None],
    ) -> None:
        if relayed:
            # One settings file serves every command, and other jobs are not this one's business.
            settings = settings.model_copy(update={"follow": False})
        self._named = None if pid is None else NamedProcess(pid)
        self._relayed, self._wake = relayed, wake
        self._writers, self.activity = LogWriters(), DiskActivity()
        self.own_job = os.environ.get("SLURM_JOB_ID") if relayed else None
        self._asks_slurm = relayed is None or self.own_job is not None
        self.scheduled = ScheduledJobs(settings, self.own_job, self._hear_from_slurm)
        self.follows_queue = settings.follow
        self._last_word_due = math.inf
        self._lock = threading.Lock()
        self._is_stopped = False
        self._requested = threading.Event()
        self._requests: dict[int, Clues | None] = {}
        self._clues: dict[int, Clues] = {}
        self._named_runs: set[int] = set()
        self._told: dict[int, JobReport | None] = {}
        """None where the report is to be told again, changed or not."""
        self._untaken: dict[int, JobReport] = {}

    def start(self) -> None:
        if self._asks_slurm:
            self.scheduled.start()
        if self._relayed:
            self._relayed.start(self._hear_from_relay)
        threading.Thread(target=self._watch_locally, name="jobs", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._requested.set()
        self.scheduled.stop()

    def track(self, run_id: int, clues: Clues) -> None:
        """Call it again when the run's logs change or a new attempt begins, for a new report."""
        is_named = self._named is not None and self._named.may_have_written(clues.written)
        with self._lock:
            (self._named_runs.add if is_named else self._named_runs.discard)(run_id)
            self._requests[run_id] = None if is_named or self._relayed else clues
            self._clues[run_id] = clues
            self._told[run_id] = None if run_id in self._told else _UNKNOWN
            self._untaken.pop(run_id, None)
            self.scheduled.track(run_id, clues)
        self._requested.set()

    def forget(self, run_id: int) -> None:
        with self._lock:
            self._requests[run_id] = None
            self._named_runs.discard(run_id)
            for table in (self._clues, self._told, self._untaken):
                table.pop(run_id, None)
            self.activity.forget(run_id)
            self.scheduled.forget(run_id)

    def take(self) -> dict[int, JobReport]:
        """The reports that changed since the last call."""
        with self._lock:
            news, self._untaken = self._untaken, {}
        return news

    def refresh(self, run_id: int, age: float) -> bool:
        """Whether a newer report is on its way, given that SLURM's may be `age` seconds old."""
        if self.scheduled.refresh(run_id, time.monotonic() - age):
            return True
        with self._lock:
            is_untold = self._report(run_id) != (self._told.get(run_id) or _UNKNOWN)
            return is_untold or run_id in self._untaken

    def culprit(self, run_id: int, *, is_dying: bool) -> Culprit | None:
        """The run's one rank on this machine that cannot run. This may take a moment."""
        if self._relayed is not None:
            root = self._relayed.status.pid
            return ranks.find_culprit(lambda: [root], is_dying=is_dying)
        if self._named is not None and run_id in self._named_runs:
            roots = [self._named.pid]
        elif run_id in self._writers.reports:
            roots = []
        else:
            return None
        logs = self._clues[run_id].logs

        def pids() -> list[int]:
            writers = Outputs().writers_of(map(os.path.realpath, logs))
            return roots + [writer.pid for writer in writers]

        return ranks.find_culprit(pids, is_dying=is_dying)

    def _watch_locally(self) -> None:
        while not self._is_stopped:
            self._requested.clear()
            with self._lock:
                requests, self._requests = self._requests, {}
            for run_id, clues in requests.items():
                if clues is None:
                    self._writers.forget(run_id)
                else:
                    self._writers.track(run_id, clues.logs)
            changed = self._writers.look(time.monotonic()) | requests.keys()
            self._pass_on_job_ids(changed)
            pause, pids = LOOK_SECONDS, self._writers.pids()
            if self._relayed is not None:
                self._await_sigkill(self._relayed)
                pids = dict.fromkeys(list(self._told), self._relayed.status.pid)
                changed.update(pids)
                pause = NAMED_LOOK_SECONDS if self._relayed.status.signal else pause
            elif self._named is not None and self._named.report.liveness is Liveness.ALIVE:
                pause = NAMED_LOOK_SECONDS
                pids |= dict.fromkeys(list(self._named_runs), self._named.pid)
                if self._named.look():
                    changed.update(self._named_runs)
            self._tell(changed)
            self.activity.look(pids, time.monotonic())
            self._requested.wait(min(pause, self._writers.next_look() - time.monotonic()))
        self._writers.close()

    def _pass_on_job_ids(self, run_ids: Iterable[int]) -> None:
        """SLURM does not know of `> train.log` in a job's script, but the writer knows its job."""
        with self._lock:
            for run_id in run_ids:
                clues, job_id = self._clues.get(run_id), self._writers.job_ids.get(run_id)
                if clues and job_id and job_id not in clues.ids:
                    self._clues[run_id] = structs.replace(clues, ids=clues.ids | {job_id})
                    self.scheduled.track(run_id, self._clues[run_id])

    def _await_sigkill(self, job: RelayedJob) -> None:
        if self.own_job and job.status.signal and self._last_word_due == math.inf:
            self._last_word_due = job.changed + max(slurm.kill_wait() - LAST_WORD_SECONDS, 2)

    def _hear_from_relay(self) -> None:
        self._requested.set()
        self._wake()

    def _hear_from_slurm(self, run_ids: Iterable[int]) -> None:
        self._tell(run_ids)
        if self.follows_queue:
            self._wake()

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
        if self._relayed is not None:
            return self._relayed_report(run_id, self._relayed)
        if self._named is not None and run_id in self._named_runs:
            local, ended = self._named.report, self._named.ended
        else:
            local, ended = self._writers.reports.get(run_id, _UNKNOWN), self._writers.ended(run_id)
        is_gone = local.liveness is Liveness.GONE
        is_due = is_gone and self.scheduled.refresh(run_id, ended)
        scheduled = self.scheduled.report(run_id)
        if is_due:
            return JobReport(Liveness.ENDING, job=scheduled.job)
        # A job's script may go on after the command that wrote this log.
        is_outlasted = is_gone and scheduled.liveness is Liveness.ALIVE and not scheduled.is_output
        if is_outlasted or scheduled.liveness is Liveness.UNKNOWN:
            return _with_job(local, scheduled)
        return scheduled

    def _relayed_report(self, run_id: int, job: RelayedJob) -> JobReport:
        status = job.status
        local = structs.replace(job.report(), launch=status.launch)
        is_gone = local.liveness is Liveness.GONE
        is_due = (is_gone or bool(status.signal)) and self.scheduled.refresh(run_id, job.changed)
        scheduled = self.scheduled.report(run_id)
        if not is_due and scheduled.liveness not in (Liveness.ENDING, Liveness.GONE):
            return _with_job(local, scheduled)
        is_clear = is_gone and scheduled.liveness is Liveness.GONE
        if is_due or not (is_clear or time.monotonic() >= self._last_word_due):
            return JobReport(Liveness.ENDING, job=scheduled.job, launch=status.launch)
        # With no accounting, a job that is COMPLETING while we still run in it was cancelled.
        cause = scheduled.cause or Cause.CANCELLED
        return structs.replace(scheduled, liveness=Liveness.GONE, cause=cause, launch=status.launch)


def _with_job(local: JobReport, scheduled: JobReport) -> JobReport:
    return structs.replace(local, job=scheduled.job, successor=scheduled.successor)
