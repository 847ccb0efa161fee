"""What only a daemon can judge: silence, and whether the job still lives."""

import math
import time
from dataclasses import dataclass, field
from posixpath import dirname

from msgspec import structs
from sqlalchemy import Connection

from monitor.daemon.clock import AwakeClock
from monitor.daemon.endings import end_attempt, note_end, note_job, note_own_launch
from monitor.daemon.kept_checkpoints import KeptCheckpoints
from monitor.daemon.last_output import LastOutput, last_output
from monitor.daemon.receipt_check import ReceiptCheck
from monitor.daemon.restarts import Restarter
from monitor.grouping.layout import STATE_KEY
from monitor.model.alerts import Kind
from monitor.model.files import FileKind
from monitor.model.jobs import JobReport, Liveness
from monitor.model.run import CheckpointStatus
from monitor.model.signals import Live
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.reader import AT_REST_SECONDS
from monitor.pipeline.supervisor import Supervisor
from monitor.pipeline.watched_run import End, WatchedRun
from monitor.sources.folder_growth import QUIET_SECONDS, FolderGrowth
from monitor.sources.follower import Follower
from monitor.sources.jobs import JobWatcher
from monitor.sources.jobs.queue import Clues
from monitor.tracking import wall_clock

DISK_SECONDS = 15.0
DISK_AGAIN_SECONDS = 2.0
"""The answer right after a save may be one that was cached during it."""
REPORT_SECONDS = 0.5
FIRST_ANSWER_SECONDS = 0.1
FRESH_SECONDS = 3.0
"""SLURM is asked again before a verdict is given on an answer that is older than this."""
SAMPLED_SECONDS = 150.0
"""Signs of work postpone a stall only briefly, so they are sought from this long before one."""
LAST_LINE_SECONDS = 10.0
"""A parser holds a step back in case more of it comes, which a finished job won't send later."""
LAST_SAVE_SECONDS = 5.0
"""A crash may be read before the next look at a save that ended just ahead of it."""


@dataclass
class Watch:
    """One run's timers, on the awake clock."""

    moved: float
    """When the run last made progress."""
    failed: float | None = None
    verdict_since: float | None = None
    """Set while a stall or crash is due. SLURM must have answered since this time to confirm it."""
    due: float = math.inf
    report: JobReport = field(default_factory=JobReport)
    tracked: tuple[int, list[str], bool] | None = None
    has_moved: bool = False
    """Whether it has made progress since the daemon started."""
    files: list[FollowedFile] = field(default_factory=list)
    scheduled: JobReport | None = None
    must_announce_history: bool = False
    awaits_successor: bool = False
    has_last_line: bool = False
    receipt_check: ReceiptCheck = field(default_factory=ReceiptCheck)
    free_bytes: int | None = None
    disk_due: float = -math.inf
    saves: int = 0
    """How many whole checkpoints there were when the disk was last asked about."""


class LiveSupervisor(Supervisor):
    at_rest = False

    def __init__(
        self,
        follower: Follower,
        jobs: JobWatcher,
        kept: KeptCheckpoints,
        clock: AwakeClock,
        launched: float | None,
    ) -> None:
        """`launched` is when `trainmon run` started the job, if it did."""
        super().__init__()
        self._follower, self._jobs, self._clock = follower, jobs, clock
        self._kept_checkpoints, self._folder_growth = kept, FolderGrowth()
        self.launched, self.started_the_job = launched, launched is not None
        self.began = -math.inf if self.started_the_job else time.time()
        self._watches: dict[int, Watch] = {}
        self._scheduled_jobs: dict[int, JobReport] = {}
        self.next_due = math.inf
        self.restarter: Restarter | None = None

    def catch_up(self, run: WatchedRun, files: list[FollowedFile]) -> None:
        wall, notes = time.time(), run.state.attempts[-1]
        newest = _last_written(files)
        if wall - newest > AT_REST_SECONDS:
            run.conclude(run.end or End.AT_REST)
        else:
            if run.end is End.AT_REST:
                run.end = None
            run.is_own_job = self.started_the_job
            run.is_newborn = self.is_history(run.id) and all(file.is_new for file in files)
        now, known = self._clock(), self._watches.get(run.id)
        written = newest if files else run.job.written  # Its files may be out of reach for now.
        if run.state.phase is None:
            written = notes.progress_written or written
        moved = now - max(0.0, wall - written)
        watch = self._watches[run.id] = known or Watch(moved)
        watch.moved = max(watch.moved, moved)
        watch.must_announce_history = wall - newest <= AT_REST_SECONDS
        # The time of an error in a file with no steps is unknown, so its grace starts now.
        file = run.state.files.get(notes.ending.failure_source or 0)
        if run.state.attempt.failure and watch.failed is None and file and file.has_steps:
            watch.failed = now - max(0.0, wall - notes.ending.failure_written)

    def review(
        self, connection: Connection, run: WatchedRun, files: list[FollowedFile], *, moved: bool
    ) -> None:
        watch, now, attempt = self._watches[run.id], self._clock(), run.state.attempt
        if moved:
            run.detectors.moved(now - watch.moved, run.state)
            watch.moved, watch.has_moved, watch.has_last_line = now, True, False
        is_relaunched = watch.tracked is not None and watch.tracked[0] != attempt.number
        if attempt.failure is None or watch.failed is None or is_relaunched:
            watch.failed = now if attempt.failure else None
        watch.due, watch.files = math.inf, files
        if watch.scheduled:
            self._scheduled_jobs[run.id] = watch.scheduled
        self._kept_checkpoints.review(run)
        if self.launched is not None and run.end is None:
            note_own_launch(run, self.launched)
        if run.end is None and self._is_under_way(run, watch, files):
            self._judge(run, watch, files, moved=moved)
        elif self._awaits_last_line(run):
            self._look_again(watch, watch.moved + LAST_LINE_SECONDS)
        if self.restarter:
            self.restarter.review(run)
        if watch.must_announce_history:
            self._announce_history(run, watch)
        if not self.started_the_job:
            watch.receipt_check.review(connection, run, _logs(files), _last_written(files), now)
            if watch.receipt_check.is_pending:
                self._look_again(watch, watch.receipt_check.due)

    def _announce_history(self, run: WatchedRun, watch: Watch) -> None:
        """What is still firing waits for SLURM's first answer, so that it can name the job."""
        is_firing = any(alert.firing for alert in run.detectors.alerts)
        if is_firing and run.state.job is None and self._jobs.refresh(run.id, AT_REST_SECONDS):
            self._look_again(watch, self._clock() + FIRST_ANSWER_SECONDS)
        else:
            run.announce_history, watch.must_announce_history = True, False
            started = run.state.job and run.state.job.started_at
            run.history_is_news = self.started_the_job or (started or -math.inf) > self.began

    def _is_under_way(self, run: WatchedRun, watch: Watch, files: list[FollowedFile]) -> bool:
        """Brings the attempt's job up to date, and says whether there is anything to judge."""
        self._track(run, watch, files)
        report, attempt = self._report(run), run.state.attempt
        note_job(run, report)
        if report.job and report.is_output:
            watch.receipt_check.job_id = report.job.id
        if attempt is not run.state.attempt:
            # The detectors have yet to hear of the new attempt, and would judge the old one's end.
            self._look_again(watch, self._clock())
            return False
        if report.liveness is Liveness.GONE and not watch.awaits_successor:
            self._look_again(watch, self._clock() + REPORT_SECONDS)
        is_finished = attempt.finished and attempt.failure is None
        return report.liveness in (Liveness.ALIVE, Liveness.UNKNOWN) and not is_finished

    def _report(self, run: WatchedRun) -> JobReport:
        report = self._watches[run.id].report
        return self.restarter.seen_as(run, report) if self.restarter else report

    def _judge(self, run: WatchedRun, watch: Watch, files: list[FollowedFile], moved: bool) -> None:
        now = self._clock()
        if any(self._follower.is_blocked(file.path) for file in files):
            watch.moved = now  # We cannot see the log, so its silence proves nothing.
        if self._is_abandoned(watch, files, now) and not moved:
            self._stop_watching(run, End.AT_REST)
            return
        job, silence = run.state.job, now - watch.moved
        # The queue also holds jobs that train nothing, which may be quiet for hours.
        may_be_a_chore = self._jobs.follows_queue and not run.job.has_events
        is_alive = watch.report.liveness is Liveness.ALIVE and not may_be_a_chore
        paths = {file.path for file in files}
        output = LastOutput() if moved else last_output(files, silence)
        live = Live(
            silence=silence,
            failure_age=None if watch.failed is None else now - watch.failed,
            job_alive=is_alive or None,
            free_bytes=self._free_bytes(run, watch, now),
            io_age=self._jobs.activity.age(run.id),
            files_age=self._folder_growth.age(run.id, run.place.folder, paths, silence),
            output_age=output.age,
            last_line=output.line,
            is_new_task=output.is_new_task,
            time_left=job.ends_at - time.time() if job and job.ends_at and is_alive else None,
        )
        if run.detectors.patience(live, run.state) != 0:
            watch.verdict_since = None
        elif self._awaits_report(run, watch, now):
            self._look_again(watch, now + REPORT_SECONDS)
            return
        elif not is_alive and run.tracker.finish_if_closed():
            return
        else:
            culprit = self._jobs.culprit(run.id, is_dying=watch.failed is not None)
            live = structs.replace(live, culprit=culprit)
        run.detectors.watch(live, run.state)
        if run.is_firing(Kind.STALL):
            wall_clock.see_hang(run.state, time.time())
        self._give_up_on_saves(run, watch, now)
        patience = run.detectors.patience(live, run.state)
        patience = math.inf if patience is None else patience
        sample_in = max(QUIET_SECONDS - silence, patience - SAMPLED_SECONDS)
        self._jobs.activity.sample_in(run.id, sample_in)
        self._folder_growth.sample_in(run.id, sample_in)
        rest = AT_REST_SECONDS - silence % AT_REST_SECONDS + 1
        self._look_again(watch, now + max(min(rest, patience), 0.05))

    def _give_up_on_saves(self, run: WatchedRun, watch: Watch, now: float) -> None:
        if run.is_firing(Kind.CRASH) and watch.failed is not None:
            if now < (settled := watch.failed + LAST_SAVE_SECONDS):
                self._look_again(watch, settled)
            elif not _is_saved_to_by_another(run):
                run.tracker.abandon_saves()
        elif run.is_firing(Kind.STALL):
            run.tracker.abandon_saves()

    def _look_again(self, watch: Watch, when: float) -> None:
        watch.due = min(watch.due, when)
        self.next_due = min(self.next_due, watch.due)

    def _awaits_report(self, run: WatchedRun, watch: Watch, now: float) -> bool:
        """A job that looks stalled or crashed may have been cancelled, or be back in the queue."""
        if watch.verdict_since is None:
            watch.verdict_since = max(now - FRESH_SECONDS, watch.failed or -math.inf)
        return self._jobs.refresh(run.id, now - watch.verdict_since)

    def _is_abandoned(self, watch: Watch, files: list[FollowedFile], now: float) -> bool:
        """Its files are gone, or are a day old with no job known to be there."""
        if self.started_the_job:
            return False
        is_old = now - watch.moved > AT_REST_SECONDS < time.time() - _last_written(files)
        is_alive = watch.report.liveness is Liveness.ALIVE
        return (is_old and not is_alive) or all(file.is_gone for file in files)

    def drop(self, run_id: int) -> None:
        super().drop(run_id)
        self._watches.pop(run_id, None)
        self._kept_checkpoints.forget(run_id)
        self._jobs.forget(run_id)
        self._folder_growth.forget(run_id)

    def take_reports(self) -> None:
        now = self._clock()
        for run_id, report in self._jobs.take().items():
            watch = self._watches.get(run_id)
            if watch and (report != watch.report or watch.awaits_successor):
                if watch.report.liveness is Liveness.WAITING or watch.awaits_successor:
                    watch.moved = now
                watch.report, watch.due, self.next_due = report, now, now
                watch.awaits_successor = False
                watch.scheduled = report if report.folder else watch.scheduled
        for run_id in self._kept_checkpoints.take_news():
            if run_id in self._watches:
                self._watches[run_id].due = self.next_due = now

    def due(self) -> list[int]:
        now = self._clock()
        if now < self.next_due:
            return []
        due = [run_id for run_id, watch in self._watches.items() if watch.due <= now]
        for run_id in due:
            self._watches[run_id].due = now + 1  # in case it cannot be reviewed just yet
        self.next_due = min((watch.due for watch in self._watches.values()), default=math.inf)
        return due

    def act(self, run: WatchedRun) -> None:
        """Carries out what a transaction that is now committed has decided."""
        if self.restarter and run.id in self._watches:
            self.restarter.act(run)
            if self.restarter.has_stopped:
                self._look_again(self._watches[run.id], self._clock() + 0.05)

    def is_gone(self, run: WatchedRun) -> bool:
        was_stopped = self.restarter is not None and self.restarter.has_stopped
        return self._report(run).liveness is Liveness.GONE or bool(was_stopped and run.end)

    def take_last_line(self, run: WatchedRun) -> bool:
        """True once in a finished run's silence, when what its parsers hold back is to be read."""
        watch = self._watches[run.id]
        is_due = self._awaits_last_line(run) and self._clock() >= watch.moved + LAST_LINE_SECONDS
        watch.has_last_line |= is_due
        return is_due

    def _awaits_last_line(self, run: WatchedRun) -> bool:
        attempt, watch = run.state.attempt, self._watches[run.id]
        is_unannounced = attempt.finished and attempt.ending.finish_source is None
        return is_unannounced and run.end is None and not watch.has_last_line

    def has_ended(self, run: WatchedRun) -> bool:
        is_stopping = self.restarter is not None and self.restarter.is_stopping(run)
        return run.end is not None and not is_stopping

    def take_scheduled_jobs(self) -> dict[int, JobReport]:
        """For each run reviewed since the last call, the last report with its job's folders."""
        reviewed, self._scheduled_jobs = self._scheduled_jobs, {}
        return reviewed

    def end_job(self, run: WatchedRun) -> None:
        """The job is gone, and all that it wrote has been read."""
        watch, report = self._watches[run.id], self._report(run)
        if report.liveness is Liveness.GONE:
            note_end(run, report, is_witnessed=watch.has_moved or self.started_the_job)
            watch.awaits_successor = (
                end_attempt(run, report, watch.files) and not self.started_the_job
            )
            if not watch.awaits_successor:
                self._stop_watching(run, End.JOB_GONE)
        if self.restarter and self.restarter.has_stopped:
            self.restarter.finish(run)
            watch.moved = self._clock()

    def _stop_watching(self, run: WatchedRun, end: End) -> None:
        run.conclude(end)
        watch = self._watches[run.id]
        watch.report, watch.tracked = JobReport(), None
        self._jobs.forget(run.id)
        self._folder_growth.forget(run.id)

    def _track(self, run: WatchedRun, watch: Watch, files: list[FollowedFile]) -> None:
        attempt, logs = run.state.attempt, _logs(files)
        # A log that was quiet at first may have found a writer since.
        tracked = (attempt.number, logs, watch.has_moved)
        if tracked == watch.tracked:
            return
        if watch.tracked is not None and watch.tracked[0] != attempt.number:
            watch.report, watch.awaits_successor = JobReport(), False
        watch.tracked = tracked
        known = frozenset([attempt.job.id] if attempt.job else [])
        self._jobs.track(run.id, Clues(logs, _last_written(files), known))
        if attempt.job is None and time.time() - _last_written(files) < FRESH_SECONDS:
            self._jobs.refresh(run.id, 0)  # An early alert and its actions need the job's id.

    def _free_bytes(self, run: WatchedRun, watch: Watch, now: float) -> int | None:
        whole = [c for c in run.state.checkpoints.values() if c.status is CheckpointStatus.WHOLE]
        is_new = len(whole) != watch.saves
        if whole and (is_new or now >= watch.disk_due):
            watch.free_bytes = self._follower.free_bytes(dirname(whole[-1].path or ""))
            watch.saves = len(whole)
            watch.disk_due = now + (DISK_AGAIN_SECONDS if is_new else DISK_SECONDS)
            if is_new:
                watch.due = watch.disk_due
        return watch.free_bytes


def _logs(files: list[FollowedFile]) -> list[str]:
    return [file.path for file in files if file.kind is FileKind.LOG]


def _is_saved_to_by_another(run: WatchedRun) -> bool:
    """A dead job writes nothing, so a save that goes on is that of a job which we cannot see."""
    saves = (c for c in run.state.checkpoints.values() if c.status is CheckpointStatus.WRITING)
    died = max(run.job.written, run.state.attempts[-1].ending.failure_written)
    return any((save.modified or 0) > died + LAST_SAVE_SECONDS for save in saves)


def _last_written(files: list[FollowedFile]) -> float:
    """When the job last wrote. Configs do not count, since they may be edited long after it."""
    written = [f for f in files if f.kind is not FileKind.DOCUMENT or f.key == STATE_KEY] or files
    return max((file.seen.modified for file in written), default=-math.inf)
