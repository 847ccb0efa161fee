"""What happens inside one transaction: a chunk, a document or a checkpoint joins its run.

Records, the cursor, all state and the alerts' changes commit together, so a kill at any moment
loses and doubles nothing.
"""

from collections.abc import Callable, Container, Iterable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from monitor.grouping import layout, leftovers, resumes
from monitor.grouping.mergers import mergers
from monitor.model.events import Configured, Event
from monitor.model.files import CheckpointSeen, Cursor, FileKind, Note
from monitor.model.readings import batched
from monitor.model.stored import Source
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.placement import Placement
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.watched_run import WatchedRun
from monitor.store.writer import Writer


class Ingest:
    def __init__(
        self,
        connection: Connection,
        writer: Writer,
        registry: RunRegistry,
        placement: Placement,
        files_of: Callable[[int], Iterable[FollowedFile]],
        caught_up: Container[int],
    ) -> None:
        self.connection, self.writer, self._registry = connection, writer, registry
        self._placement, self._files_of, self._caught_up = placement, files_of, caught_up
        self.touched: dict[int, WatchedRun] = {}
        self.is_midway = False
        """More of the file in hand is waiting."""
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
        events = list(batched(events))
        run = self._run_of(file, events)
        if run is not None:
            self._learn(run, file, events)
        if file in self.read_again:
            return
        if run is not None:
            self._feed(run, file, events, written, overwritten)
        if run is not None and events:
            self.writer.mark_moved(run.id, written)
        for event in events:
            if isinstance(event, Configured) and event.settings:
                self.writer.save_settings(source, event.settings)
        if file.kind is FileKind.DOCUMENT:
            file.unclaimed = events if run is None else ()
            self.note(file, [])
        else:
            source.state = file.parser.dump()
            source.recent_lines = tuple(file.parser.recent_lines())
            self.note(file, file.notes())
        source.cursor = cursor
        self.writer.save_source(source)

    def note(self, file: FollowedFile, notes: list[Note], *, keep: bool = False) -> None:
        """Replaces what was noted of the file before, unless that was noted to `keep`."""
        run = self._registry.runs.get(file.run_id or 0)
        key = f"{file.label}!" if keep else file.label
        if run is not None and notes != run.memory.file_notes.get(key, []):
            self.touch(run).memory.file_notes[key] = notes

    def checkpoint(self, seen: CheckpointSeen) -> bool:
        """Whether it belongs to a run."""
        run = self._placement.owner_of_checkpoint(self.writer, seen)
        if run is not None:
            self.touch(run).tracker.see_checkpoint(seen.checkpoint)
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
        run.tracker.join(source.id, file.kind, _launch(run, file), relaunch=relaunch)
        self.writer.save_source(source)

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
            first_loss_step = next(iter(tracker.state.attempts[-1].interval.loss_steps), None)
            events = leftovers.history_in(run.state, first_loss_step, events)
        if file.kind is FileKind.DOCUMENT:
            updates = tracker.feed_document(source_id, events, written, live=live)
            run.apply(updates, self.connection, self.writer)
            return
        if overwritten:
            tracker.rewind(source_id, written)
        elif run.memory.end is not None and live:
            tracker.revive(events, written)
        updates = tracker.feed(source_id, events, written, live=live)
        run.apply(updates, self.connection, self.writer)

    def _learn(self, run: WatchedRun, file: FollowedFile, events: Sequence[Event]) -> None:
        """Notes what the events show of which job this is, and merges runs that prove to be one."""
        job, jobs, runs = run.job, self._registry.jobs, self._registry.runs
        news = file in self.attached or (bool(events) and not job.spoke)
        job.spoke |= bool(events)
        news |= job.likeness.absorb(self._source(file).id, events)
        if file.kind is FileKind.LOG:
            news |= job.learn_from_log(file.key, events)
        has_resumed = False
        if file.kind is FileKind.LOG or not job.keys:
            job.written = max(job.written, file.seen.modified)
            before = replace(job.origin)
            job.origin.absorb(events)
            has_resumed = job.origin.step > 0 and job.origin != before and not job.pinned
        if news:
            self._registry.update(job)
            for absorbed, survivor in list(mergers(jobs, job)):
                if absorbed.run_id in runs and survivor.run_id in runs:
                    self._merge(runs[absorbed.run_id], runs[survivor.run_id], relaunch=False)
        if has_resumed and run.id in runs:
            self._merge_into_earlier(run)

    def _merge_into_earlier(self, run: WatchedRun) -> None:
        runs = self._registry.runs
        job = resumes.resumed_job(
            self._registry.jobs, run.job, lambda each: runs[each.run_id].state
        )
        if job is None:
            return
        earlier, files = runs[job.run_id], self._all_files(run)
        is_known = resumes.is_newest_launch(job, earlier.state, run.job)
        self._merge(run, earlier, relaunch=not is_known)
        for file in files if is_known else ():
            file.is_backlog = False  # so that it joins the newest attempt

    def _merge(self, absorbed: WatchedRun, survivor: WatchedRun, *, relaunch: bool) -> None:
        """The absorbed run's files are read again as the survivor's; proof comes early."""
        files, kept = self._all_files(absorbed), self._all_files(survivor)
        self._registry.drop(absorbed)
        self.touched.pop(absorbed.id, None)
        self.absorbed.append(absorbed.id)
        self.touch(survivor).store_findings(self.connection, self.writer)
        self.writer.save_alerts(survivor.id, survivor.detectors.take_changes(), history=True)
        self.writer.merge_runs(absorbed.id, survivor.id)
        if not (absorbed.job.origin.step and survivor.id in self._caught_up):
            self._placement.rename_merged(survivor, [*kept, *files], absorbed)
        survivor.reload_alerts(self.connection)
        survivor.job.take_over(absorbed.job)
        self._registry.update(survivor.job)
        launches = {file.path: _launch(survivor, file) for file in files}
        for source in self._registry.sources.values():
            if source.run_id == absorbed.id:
                source.run_id = survivor.id
                is_launch = relaunch and (source.kind is FileKind.LOG or not survivor.job.keys)
                launch = launches.get(source.path, source.path)
                survivor.tracker.join(source.id, source.kind, launch, relaunch=is_launch)
        for file in files:
            if absorbed.job.stands_in_for:
                file.disown()
            else:
                file.forget()
            self.writer.save_source(self._source(file))
            self.read_again.append(file)
        for checkpoint in absorbed.state.checkpoints.values():
            if checkpoint.path is not None:
                survivor.tracker.see_checkpoint(checkpoint)

    def _all_files(self, run: WatchedRun) -> list[FollowedFile]:
        joined = (file for file in (*self.attached, *self.read_again) if file.run_id == run.id)
        return list(dict.fromkeys([*self._files_of(run.id), *joined]))


def _is_left_over(run: WatchedRun, events: Sequence[Event], written: float) -> bool:
    state = run.memory.tracker
    progress = state.attempts[-1].progress_written
    if progress is None or not state.has_console():
        return False
    age, ran_for = progress - written, state.pace.seconds
    return leftovers.is_left_over(run.state, run.job.likeness, events, age, ran_for)


def _launch(run: WatchedRun, file: FollowedFile) -> str:
    launch = layout.launch_of(file.path, file.key)
    return f"{file.folder}/{launch}" if file.folder in run.job.annexes else launch
