"""The collector's loop in a daemon: read what is new, then judge what is silent."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from monitor.daemon.clock import AwakeClock
from monitor.daemon.health import Health
from monitor.daemon.job_files import JobFiles
from monitor.daemon.kept_checkpoints import KeptCheckpoints
from monitor.daemon.restarts import Restarter
from monitor.daemon.supervisor import LiveSupervisor
from monitor.daemon.target import Target
from monitor.model.errors import TrainmonError
from monitor.model.files import FileSkipped, Sighting
from monitor.model.jobs import Liveness
from monitor.model.paths import is_within
from monitor.model.run import CheckpointStatus
from monitor.model.stored import Place
from monitor.pipeline.collector import Collector
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.reader import Reader
from monitor.settings import Settings
from monitor.sources.finding.targets import is_there
from monitor.sources.follower import Follower
from monitor.sources.jobs import JobWatcher
from monitor.store.engine.database import Database
from monitor.store.engine.errors import LeaseLost, RunGone, StoreUnavailable
from monitor.store.fleet.places import mark_unwatched
from monitor.store.runs import recall

LONGEST_WAIT = 2.0
SHORTEST_SLICE = 0.05
LONGEST_CATCH_UP = 30.0
"""A verdict waits this long at most for new files, which may tell how the job ended."""
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class CollectorLoop:
    def __init__(
        self, target: Target, settings: Settings, database: Database, ownership: Ownership
    ) -> None:
        self._target, self._settings, self._database = target, settings, database
        self._ownership = ownership
        self._wake, self._stopping = threading.Event(), False
        self._clock = AwakeClock()
        self._follower = Follower(target.paths, settings.follow, wake=self._wake.set)
        self._jobs = JobWatcher(
            settings.slurm, pid=target.pid, relayed=target.job, wake=self._wake.set
        )
        self._kept_checkpoints = KeptCheckpoints(settings.keep_checkpoints, self._wake.set)
        self.restarter = None
        if target.job and target.restart:
            self.restarter = Restarter(target.job, target.restart, self._wake.set)
        self._supervisor = LiveSupervisor(
            self._follower, self._jobs, self._kept_checkpoints, self._clock, target.launched
        )
        self._supervisor.restarter = self.restarter
        self._reader = Reader(self._follower, at_rest=False)
        self._reader.earlier_ends |= target.earlier_ends
        self._collector = self._new_collector()
        self._health = Health(self._follower, database.label)
        self._retried = self._clock()
        self._recalled = False
        self.has_ended = False
        """Whether the job that `trainmon run` started has had its last verdict."""
        self._job_files = JobFiles(self._follower, self._jobs)
        self._wanted_paths, self._wanted_settings = target.paths, settings
        self.before_new_paths: list[Callable[[Sequence[str]], None]] = []
        """These are called on the collector's thread, while nothing is being read."""

    def run(self, on_ready: Callable[[], None]) -> None:
        """Until `stop`, or until the job that `trainmon run` started is gone."""
        self._follower.start()
        self._jobs.start()
        self._kept_checkpoints.start()
        try:
            pause = 0.0
            while not (self._stopping or self._follower.await_survey(pause)):
                pause = self._try_turn(self._read_live_jobs)
            on_ready()
            while not self._stopping:
                self._wake.clear()
                if (pause := self._try_turn(self._turn)) > 0:
                    self._wake.wait(pause)
            with suppress(LeaseLost, RunGone, StoreUnavailable):
                self._collector.save_all()
        finally:
            self._kept_checkpoints.stop()
            self._jobs.stop()
            self._follower.stop()

    def set_paths(self, paths: Sequence[str]) -> None:
        """Any thread may call this. Runs that are left out keep their history."""
        self._wanted_paths = list(dict.fromkeys(map(os.path.abspath, paths)))
        self._wake.set()

    def set_settings(self, settings: Settings) -> None:
        """Any thread may call this. The runs are then loaded again, as after a restart."""
        self._wanted_settings = settings
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def problem(self) -> str | None:
        """Why a line that was written now would not be read and stored."""
        paths = [*self._target.paths, *self._collector.files]
        return self._health.problem(paths) or self._jobs.scheduled.problem()

    def follows(self, run_id: int) -> bool:
        """Asks the database, since another collector may have taken over while we were paused."""
        if run_id not in self._supervisor.caught_up:
            return False  # What is still to be read may show that the trouble is over.
        while True:
            with suppress(StoreUnavailable):
                return self._ownership.holds(run_id)
            if self._stopping:
                return False
            time.sleep(RETRY_SECONDS)

    def unread(self) -> list[FileSkipped]:
        return self._collector.skips.troubles()

    def stats(self) -> dict[str, float]:
        return {
            "read_bytes_total": self._reader.bytes_read,
            "skipped_chunks_total": self._reader.pieces_skipped,
            "files_followed": len(self._collector.files),
            "files_on_standby": len(self._collector.claims),
        }

    def _try_turn(self, turn: Callable[[], float]) -> float:
        """Returns the seconds until there is more to do. After a failure it reloads all runs."""
        self._health.note_turn()
        try:
            return turn()
        except (LeaseLost, RunGone) as error:
            log.info("%s", error)
        except Exception as error:
            if isinstance(error, TrainmonError) and not isinstance(error, StoreUnavailable):
                raise
            self._health.note_failure(error)
        time.sleep(RETRY_SECONDS)
        self._reload_runs()
        return 0

    def _notice(self, sightings: Sequence[Sighting]) -> None:
        self._collector.notice(self._target.news_in(sightings))

    def _read_live_jobs(self) -> float:
        """Old files wait until all are found, so that they are read in the best order."""
        self._notice(self._follower.take())
        busy = self._collector.work(only_live=True)
        self._check_due_runs()
        return 0 if busy else SHORTEST_SLICE

    def _turn(self) -> float:
        if self._wanted_paths != self._target.paths:
            self._change_paths(self._wanted_paths)
        if self._wanted_settings is not self._settings:
            self._collector.save_all()
            before, self._settings = self._settings, self._wanted_settings
            if self._settings != before:
                self._reload_runs()
        collector, now = self._collector, self._clock()
        self._notice(self._follower.take())
        if now - self._retried >= RETRY_SECONDS:
            self._retried = now
            collector.admission.try_again()
        busy = self._work_a_while()
        self._check_due_runs()
        for run in collector.registry.runs.values() if self.restarter else ():
            self._supervisor.act(run)
        self._follow_job_files()
        if busy:
            return 0
        if not self._recalled:
            self._recall_runs_without_files()
            for run_id in self._supervisor.caught_up - collector.registry.runs.keys():
                self._supervisor.drop(run_id)  # Another collector has taken it over.
            return 0
        self._stop_if_job_is_over()
        self._health.note_all_read()
        if of_ended_jobs := self._job_files.prune(collector.registry, now):
            collector.unwatch(of_ended_jobs)
        return min(LONGEST_WAIT, self._supervisor.next_due - self._clock(), collector.until_due())

    def _change_paths(self, paths: Sequence[str]) -> None:
        self._collector.save_all()
        for prepare in self.before_new_paths:
            prepare(paths)
        before, self._target = self._target.paths, replace(self._target, paths=paths)
        for path in paths:
            if path not in before:
                log.info("watching %s%s", path, "" if is_there(path) else " (not there yet)")
                self._follower.add(path)
        if removed := [path for path in before if path not in paths]:
            log.info("no longer watching %s", ", ".join(removed))
            self._collector.unwatch(removed)
        self._reload_runs()

    def _work_a_while(self) -> bool:
        """New lines come first, and then the other work gets at least as much time as they took.

        A big file gets only a chunk a turn, or live lines would queue up behind it.
        """
        began = time.monotonic()
        busy = self._collector.work()
        now = time.monotonic()
        until = now + max(now - began, SHORTEST_SLICE)
        while busy and self._collector.has_light_work() and time.monotonic() < until:
            busy = self._notice_and_work()
        return busy

    def _notice_and_work(self) -> bool:
        self._notice(self._follower.take())
        return self._collector.work()

    def _check_due_runs(self) -> None:
        self._supervisor.take_reports()
        collector = self._collector
        due = [run_id for run_id in self._supervisor.due() if run_id in collector.registry.runs]
        if not due:
            return
        # Events can be lost or late, so look before calling anything silent or dead.
        paths = [file.path for run_id in due for file in collector.registry.files_of(run_id)]
        for due_run in (collector.registry.runs[run_id] for run_id in due):
            saves = due_run.state.checkpoints.values()
            paths += [c.path for c in saves if c.path and c.status is CheckpointStatus.WRITING]
            if self._supervisor.is_gone(due_run):
                paths += self._target.paths if due_run.job.pinned else [due_run.job.folder]
                paths += self._job_files.output_folders
        self._notice(self._follower.sweep_now(paths))
        until = time.monotonic() + LONGEST_CATCH_UP
        while collector.has_new_files() and time.monotonic() < until:
            self._notice_and_work()
        collector.read_growth(urgent=due)
        for run_id in due:
            run = collector.registry.runs.get(run_id)
            if run is None or not collector.is_up_to_date(run):
                continue
            with collector.transactions.piece(run.place) as ingest:
                ingest.touch(run)
                is_gone = self._supervisor.is_gone(run)
                if is_gone or self._supervisor.take_last_line(run):
                    for file in collector.registry.files_of(run_id):
                        self._reader.read_tail(file, ingest)
                    run.store_findings(ingest.connection, ingest.writer)
                if is_gone:
                    self._supervisor.end_job(run)

    def _stop_if_job_is_over(self) -> None:
        collector, job = self._collector, self._target.job
        if job is None:
            return
        runs, is_gone = collector.registry.runs, job.report().liveness is Liveness.GONE
        if is_gone and not runs:
            # A job whose output is no log, or could not be copied, has no run to end.
            self._notice(self._follower.sweep_now(self._target.paths))
            while collector.work():
                pass
        all_ended = all(map(self._supervisor.has_ended, runs.values()))
        self.has_ended = all_ended and bool(runs or is_gone)
        self._stopping |= is_gone and self.has_ended

    def _follow_job_files(self) -> None:
        registry, reviewed = self._collector.registry, self._supervisor.take_scheduled_jobs()
        self._job_files.follow_queue(registry, reviewed)
        if job := self._target.job:
            for run in registry.runs.values():
                self._job_files.follow_outputs(job.folder, run.job.outputs)

    def _recall_runs_without_files(self) -> None:
        """Runs whose files were deleted, or are no longer watched, would look alive for ever."""
        self._recalled = True
        if self._target.launched is not None:
            return
        roots = [os.path.abspath(path) for path in self._target.paths]
        with self._database.read() as connection:
            volumes = {self._ownership.place(root).volume for root in roots}
            places: list[Place] = [
                place
                for volume in volumes
                for place in recall.open_places(connection, volume)
                if any(is_within(place.folder, root) for root in roots)
            ]
            unwatched = self._ownership.held(connection) - self._collector.registry.places
            if self._jobs.follows_queue:
                # These jobs may have ended and left the queue while we were down.
                logs = recall.logs_of_scheduled_jobs(connection, unwatched)
                self._job_files.follow(logs)
                places += set(logs.values())
        if self._jobs.follows_queue:
            # A run that is loaded before its log is seen would be taken for one with no files.
            self._collector.notice(self._follower.catch_up())
        self._collector.claims.add_places(places)
        if unwatched := unwatched.difference(places):
            with self._database.write() as connection:
                mark_unwatched(connection, unwatched)
                self._ownership.release(connection, unwatched)

    def _reload_runs(self) -> None:
        earlier = self._collector
        self._ownership.forget()
        self._collector, self._recalled = self._new_collector(), False
        self._collector.skips.by_path |= earlier.skips.by_path
        # What kind a file is does not depend on the store, so it need not be found out again.
        self._collector.admission.kinds = earlier.admission.kinds
        self._collector.claims.recalled = earlier.claims.recalled
        self._collector.claims.stored_logs = earlier.claims.stored_logs
        self._collector.notice(earlier.sightings.values())

    def _new_collector(self) -> Collector:
        return Collector(
            self._database,
            self._follower,
            self._settings,
            self._ownership,
            self._supervisor,
            self._reader,
        )
