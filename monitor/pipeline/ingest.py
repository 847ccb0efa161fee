"""What happens inside one transaction: a chunk, a document or a checkpoint joins its run.

Records, the cursor, all state and the alerts' changes commit together, so a kill at any moment
loses and doubles nothing.
"""

import time
from collections.abc import Container, Sequence

from sqlalchemy import Connection

from monitor.grouping import layout, leftovers, merges
from monitor.grouping.job import Job
from monitor.grouping.leftovers import SAME_LAUNCH_SECONDS
from monitor.grouping.merges import Merge, Reason
from monitor.model.events import Configured, Event
from monitor.model.files import CheckpointSeen, Cursor, FileKind, Note
from monitor.model.stored import Place, Source
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.merging import KnownRuns, launch_name, merge_runs
from monitor.pipeline.placement import Placement
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.watched_run import WatchedRun
from monitor.store.runs import logs
from monitor.store.runs.writer import Writer


class Ingest:
    def __init__(
        self,
        connection: Connection,
        registry: RunRegistry,
        placement: Placement,
        caught_up: Container[int],
    ) -> None:
        self.connection, self.writer = connection, Writer(connection, time.time())
        self._registry, self._placement, self._caught_up = registry, placement, caught_up
        self.touched: dict[int, WatchedRun] = {}
        self.is_midway = False
        """More of the file in hand is waiting."""
        self.must_commit = False
        self.must_save = False
        """The store has been changed, so the runs that were touched cannot be saved later."""
        self.places: set[Place] = set()
        """The job folders whose leases this transaction has checked."""
        self.attached: list[FollowedFile] = []
        self.read_again: list[FollowedFile] = []
        self.absorbed: list[int] = []

    def touch(self, run: WatchedRun) -> WatchedRun:
        self.touched[run.id] = run
        return run

    def events(
        self,
        file: FollowedFile,
        events: Sequence[Event],
        cursor: Cursor,
        written: float,
        *,
        overwritten: bool = False,
    ) -> None:
        source = self._source(file)
        run = self._run_of(file, events)
        if run is not None:
            run = self._learn(run, file, events)
            self._feed(run, file, events, written, overwritten)
            run.moved_at = max(run.moved_at, written if events else 0.0)
        for event in events:
            if isinstance(event, Configured) and event.settings:
                self.writer.save_settings(source, event.settings)
        if file.kind is FileKind.DOCUMENT:
            file.unclaimed = events if run is None else ()
            self.note(file, [])
        else:
            source.recent_lines = tuple(file.parser.recent_lines())
            self.note(file, file.notes())
        source.cursor = cursor
        if run is None or file.is_backlog or file.kind is FileKind.DOCUMENT or self.is_midway:
            self._save_file(file)
        else:
            run.unsaved_files.add(file)

    def save(self, run: WatchedRun, *, is_history: bool) -> None:
        self._save_files(run)
        run.store(self.connection, self.writer)
        run.save(self.writer, is_history=is_history)

    def release_if_reused(self, file: FollowedFile) -> bool:
        """A file that is written anew after its job has ended finds its run anew."""
        run = self._registry.runs.get(file.run_id or 0)
        if run is None or not (run.state.has_console() and self._registry.has_ended(run.job)):
            return False
        if file.kind is FileKind.LOG and not self._placement.next_writer_of_log(run.job, file):
            return False  # It is the same run's next attempt.
        self.forget_offsets(file)
        run.tracker.leave(self._source(file).id)
        self._read_again(file)
        return True

    def forget_offsets(self, file: FollowedFile) -> None:
        """The file begins anew, so its earlier readings no longer point into it."""
        if file.source and (run := self._registry.runs.get(file.run_id or 0)):
            self.touch(run).store(self.connection, self.writer)
            logs.forget_offsets(self.connection, run.id, file.source.id)

    def note(self, file: FollowedFile, notes: list[Note], *, keep: bool = False) -> None:
        """Replaces what was noted of the file before, unless that was noted to `keep`."""
        run = self._registry.runs.get(file.run_id or 0)
        key = f"{file.label}!" if keep else file.label
        if run is not None and notes != run.file_notes.get(key, []):
            self.touch(run).file_notes[key] = notes

    def checkpoint(self, seen: CheckpointSeen) -> bool:
        """Whether it belongs to a run."""
        run = self._placement.owner_of_checkpoint(self.writer, seen)
        if run is not None:
            self.touch(run).tracker.see_checkpoint(seen.checkpoint)
            run.apply([run.tracker.take()], self.connection, self.writer)
        return run is not None

    def unowned_file(self, file: FollowedFile) -> None:
        """Tries again to find a run for a file that has none."""
        if file.run_id is not None:
            return
        if file.kind is not FileKind.LOG:
            if file.unclaimed and self._run_of(file, file.unclaimed):
                self.events(file, file.unclaimed, file.cursor, file.seen.modified)
        elif run := self._placement.owner_of_quiet_log(self.writer, file):
            self._attach(file, run)
            self.note(file, file.notes())
            self._learn(run, file, ())

    def _save_files(self, run: WatchedRun) -> None:
        while run.unsaved_files:
            self._save_file(run.unsaved_files.pop())

    def _save_file(self, file: FollowedFile) -> None:
        source, self.must_save = self._source(file), True
        if file.kind is not FileKind.DOCUMENT:
            source.state = file.parser.dump()
        self.writer.save_source(source)

    def _source(self, file: FollowedFile) -> Source:
        if file.source is None:
            home = self._registry.home(file.path, file.folder)
            file.source = self.writer.add_source(home, file.path, file.label, file.kind)
            self._registry.sources[file.path] = file.source
        return file.source

    def _run_of(self, file: FollowedFile, events: Sequence[Event]) -> WatchedRun | None:
        if file.run_id is not None:
            return self.touch(self._registry.runs[file.run_id])
        run = self._placement.owner(self.writer, file, events)
        if run is not None:
            file.is_backlog &= not (file.is_new and run.id in self._caught_up)
            is_console = file.kind is FileKind.LOG and not layout.is_copy(file.key)
            file.is_outdated = not is_console and _is_left_over(run, events, file.seen.modified)
            self._attach(file, run, relaunch=self._placement.is_own_launch(file))
        return run

    def _attach(self, file: FollowedFile, run: WatchedRun, *, relaunch: bool = False) -> None:
        source = self._source(file)
        source.run_id = self.touch(run).id
        self.attached.append(file)
        launch = launch_name(run.job, file.folder, layout.launch_of(file.key, file.path))
        run.tracker.join(source.id, file.kind, launch, relaunch=relaunch, rank=file.rank)
        self.writer.save_source(source)
        self.must_save = True

    def _feed(
        self,
        run: WatchedRun,
        file: FollowedFile,
        events: Sequence[Event],
        written: float,
        overwritten: bool,
    ) -> None:
        tracker, source_id, live = run.tracker, self._source(file).id, not file.is_backlog
        if file.is_outdated and not live:
            first_loss_step = next(iter(run.state.attempt.interval.loss_steps), None)
            events = leftovers.history_in(run.state, first_loss_step, events)
        if file.kind is FileKind.DOCUMENT:
            updates = tracker.feed_document(source_id, events, written, live=live)
            run.apply(updates, self.connection, self.writer)
            return
        if overwritten:
            tracker.rewind(source_id, written)
        elif run.end is not None and live:
            tracker.revive(events, written)
        updates = tracker.feed(source_id, events, written, live=live)
        run.apply(updates, self.connection, self.writer)

    def _learn(self, run: WatchedRun, file: FollowedFile, events: Sequence[Event]) -> WatchedRun:
        """Merges the runs that these events prove to be one, and returns the file's run."""
        job, source = run.job, self._source(file)
        log_key = file.key if file.kind is FileKind.LOG else None
        has_news = job.learn(source.id, log_key, events, file.seen.modified)
        has_news |= file in self.attached
        if has_news:
            self._registry.update(job)
        is_starting = job.written - job.first_written < SAME_LAUNCH_SECONDS
        if is_starting and (log_key is not None or not job.log_keys):
            self.merge_with_earlier_launch(job)
        # A log that all of a chain's launches append to goes with the whole chain, so it is last.
        job = self._registry.runs[source.run_id or run.id].job
        if has_news or job is not run.job:
            for merge in list(merges.of_one_launch(self._registry.jobs, job)):
                # A new log does not continue what its artifacts showed of an earlier launch.
                file.is_backlog &= not (file.is_new and merge.absorbed in self._caught_up)
                self._merge(merge)
        return self._registry.runs[source.run_id or run.id]

    def merge_with_earlier_launch(self, job: Job) -> None:
        runs = KnownRuns(self.connection, self._registry, self._store_rows)
        if merge := merges.with_earlier_launch(self._registry.jobs, job, runs):
            self._merge(merge)

    def _store_rows(self, run: WatchedRun) -> None:
        if run.id in self.touched or run.id in self._registry.unsaved:
            self.touch(run).store(self.connection, self.writer)

    def _merge(self, merge: Merge) -> None:
        runs = self._registry.runs
        if merge.absorbed not in runs or merge.survivor not in runs:
            return
        absorbed, survivor = runs[merge.absorbed], self.touch(runs[merge.survivor])
        moved, kept = self._all_files(absorbed), self._all_files(survivor)
        sources = [
            s for s in self._registry.sources.values() if s.run_id in (absorbed.id, survivor.id)
        ]
        self._save_files(absorbed)
        self._registry.drop(absorbed)
        self.touched.pop(absorbed.id, None)
        self.absorbed.append(absorbed.id)
        merge_runs(self.connection, self.writer, absorbed, survivor, sources, merge.reason)
        self._registry.update(survivor.job)
        if merge.reason is not Reason.PLACEHOLDER:
            self._placement.rename_merged(self.writer, survivor, [*kept, *moved], absorbed)
            self.attached += moved
            return
        for file in moved:
            self._read_again(file)

    def _read_again(self, file: FollowedFile) -> None:
        file.disown()
        self.writer.save_source(self._source(file))
        self.read_again.append(file)

    def _all_files(self, run: WatchedRun) -> list[FollowedFile]:
        joined = (file for file in self.attached if file.run_id == run.id)
        return list(dict.fromkeys([*self._registry.files_of(run.id), *joined]))


def _is_left_over(run: WatchedRun, events: Sequence[Event], written: float) -> bool:
    state, progress = run.state, run.state.attempt.progress_written
    if progress is None or not state.has_console():
        return False
    age, ran_for = progress - written, state.pace.seconds
    return leftovers.is_left_over(run.state, run.job.losses, events, age, ran_for)
