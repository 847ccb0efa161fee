"""What happens inside one transaction: a chunk, a document or a checkpoint joins its run.

Records, the cursor, all state and the alerts' changes commit together, so a kill at any moment
loses and doubles nothing.
"""

from collections.abc import Callable, Container, Iterable, Sequence

from sqlalchemy import Connection

from monitor.model.events import Event
from monitor.model.files import CheckpointSeen, Cursor, FileKind, Note
from monitor.model.stored import Source
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.roster import Roster
from monitor.pipeline.watched_run import WatchedRun
from monitor.store.writer import Writer
from monitor.tracking import layout, leftovers


class Ingest:
    def __init__(
        self,
        connection: Connection,
        writer: Writer,
        roster: Roster,
        files_of: Callable[[int], Iterable[FollowedFile]],
        caught_up: Container[int],
    ) -> None:
        self.connection, self.writer, self._roster = connection, writer, roster
        self._files_of, self._caught_up = files_of, caught_up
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
        run = self._run_of(file, events)
        if run is not None and self._roster.learn(run, file, events):
            self._merge_all(run)
        if run is not None and run.id in self._roster.runs:
            earlier = self._roster.resumed_run(run, events)
            if earlier is not None:
                self._merge(run, earlier, relaunch=True)
        if file in self.read_again:
            return
        if run is not None:
            self._feed(run, file, events, written, overwritten)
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
        run = self._roster.runs.get(file.run_id or 0)
        key = f"{file.label}!" if keep else file.label
        if run is not None and notes != run.memory.file_notes.get(key, []):
            self.touch(run).memory.file_notes[key] = notes

    def checkpoint(self, seen: CheckpointSeen) -> bool:
        """Whether it belongs to a run."""
        run = self._roster.owner_of_checkpoint(self.writer, seen)
        if run is not None:
            self.touch(run).tracker.see_checkpoint(seen.checkpoint)
        return run is not None

    def adopt(self, file: FollowedFile) -> None:
        """Tries again to find a run for a file that has none."""
        if file.run_id is not None:
            return
        if file.kind is FileKind.LOG:
            self._adopt_quiet_log(file)
        elif file.unclaimed and self._run_of(file, file.unclaimed):
            self.events(file, file.unclaimed, file.cursor, file.seen.modified)

    def _adopt_quiet_log(self, file: FollowedFile) -> None:
        """A log that has said nothing we know joins its job's run, or stands for a job itself."""
        run = self._roster.owner(self.writer, file, ())
        if run is None and self._roster.deserves_a_run(file):
            run = self._roster.found_by_log(self.writer, file)
        if run is not None:
            self._attach(file, run)
            self._roster.learn(run, file, ())
            self.note(file, file.notes())
            self._merge_all(run)

    def _source(self, file: FollowedFile) -> Source:
        if file.source is None:
            home = self._roster.home(file.path, file.folder)
            file.source = self.writer.add_source(home, file.path, file.label, file.kind)
            self._roster.sources[file.path] = file.source
        return file.source

    def _run_of(self, file: FollowedFile, events: Sequence[Event]) -> WatchedRun | None:
        if file.run_id is not None:
            return self.touch(self._roster.runs[file.run_id])
        run = self._roster.owner(self.writer, file, events)
        if run is not None:
            file.is_backlog &= not (file.is_new and run.id in self._caught_up)
            is_console = file.kind is FileKind.LOG and not layout.is_copy(file.key)
            file.is_outdated = not is_console and leftovers.is_left_over(
                run.memory.tracker, run.job.likeness, events, file.seen.modified
            )
            self._attach(file, run, relaunch=self._roster.is_own_launch(file))
        return run

    def _attach(self, file: FollowedFile, run: WatchedRun, *, relaunch: bool = False) -> None:
        source = self._source(file)
        source.run_id = self.touch(run).id
        self.attached.append(file)
        run.tracker.join(
            source.id, file.kind, layout.launch_of(file.path, file.key), relaunch=relaunch
        )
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
            events = leftovers.history_in(tracker.state, events)
        if file.kind is FileKind.DOCUMENT:
            tracker.feed_document(source_id, events, written, live=live)
            return
        if overwritten:
            tracker.rewind(source_id, written)
        elif run.memory.end is not None and live:
            tracker.revive(events, written)
        tracker.feed(source_id, events, written, live=live)

    def _merge_all(self, run: WatchedRun) -> None:
        runs = self._roster.runs
        for absorbed, survivor in list(self._roster.grouping.mergers(run.job)):
            if absorbed.run_id in runs and survivor.run_id in runs:
                self._merge(runs[absorbed.run_id], runs[survivor.run_id], relaunch=False)

    def _merge(self, absorbed: WatchedRun, survivor: WatchedRun, *, relaunch: bool) -> None:
        """The absorbed run's files are read again as the survivor's; proof comes early."""
        files = [
            *self._files_of(absorbed.id),
            *(f for f in self.attached if f.run_id == absorbed.id),
        ]
        self._roster.drop(absorbed)
        self.touched.pop(absorbed.id, None)
        self.absorbed.append(absorbed.id)
        self.touch(survivor).store_findings(self.connection, self.writer)
        self.writer.save_alerts(survivor.id, survivor.judge.take_changes(), history=True)
        self.writer.merge_runs(absorbed.id, survivor.id)
        self._roster.pass_on_name(absorbed, survivor)
        survivor.reload_alerts(self.connection)
        survivor.job.shelves += absorbed.job.shelves
        self._roster.grouping.add(survivor.job)
        for source in self._roster.sources.values():
            if source.run_id == absorbed.id:
                source.run_id = survivor.id
                survivor.tracker.join(
                    source.id,
                    source.kind,
                    layout.launch_of(source.path, layout.job_key(source.path, source.kind)),
                    relaunch=relaunch and source.kind is FileKind.LOG,
                )
        for file in dict.fromkeys(files):
            file.forget()
            self.writer.save_source(self._source(file))
            self.read_again.append(file)
        for checkpoint in absorbed.state.checkpoints.values():
            if checkpoint.path is not None:
                survivor.tracker.see_checkpoint(checkpoint)
