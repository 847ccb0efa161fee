"""Turns the events of one run's files into its state, and says in an `Update` what changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from monitor.model.clues import Clue
from monitor.model.config import RunConfig
from monitor.model.events import (
    Activity,
    Batch,
    Chatter,
    Configured,
    Event,
    Failure,
    Finish,
    Launch,
    Overflow,
    Phase,
    Progress,
    Renaming,
    Retraction,
    Saved,
    Stopping,
    Unit,
)
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.run import Checkpoint
from monitor.model.signals import CheckpointChanged, Rows, Signal
from monitor.model.stored import EventKind
from monitor.model.values import LOSS
from monitor.tracking import checkpoints, state_files, wall_clock
from monitor.tracking.attempts import Attempts
from monitor.tracking.bars import Bars
from monitor.tracking.causes import is_own_error
from monitor.tracking.clues import Clues
from monitor.tracking.context import Context
from monitor.tracking.corrections import Corrections
from monitor.tracking.counters import CountedRows
from monitor.tracking.dicts import TrainerDicts
from monitor.tracking.duplicates import Duplicates
from monitor.tracking.endings import SCHEDULER, Endings
from monitor.tracking.overflows import place_overflow
from monitor.tracking.recorder import Recorder
from monitor.tracking.state import ConfigSource, FileAttempt, FileState, Judged, TrackerState
from monitor.tracking.stepless import SteplessRows
from monitor.tracking.undated_errors import UndatedErrors
from monitor.tracking.update import Correction, Update


class Tracker:
    """`feed` and `feed_document` yield their updates. After any other method, call `take`."""

    def __init__(self, state: TrackerState) -> None:
        self.state, self.run = state, state.run
        context = self._context = Context(state)
        endings = self._endings = Endings(context)
        attempts = self._attempts = Attempts(context, endings)
        self._clues = Clues(context)
        self._undated = UndatedErrors(context, endings, self._clues)
        self._duplicates = Duplicates(context, attempts)
        recorder = Recorder(context, attempts, self._duplicates)
        self._corrections = Corrections(context, attempts)
        self._counted = CountedRows(context, attempts, endings, recorder, self._corrections)
        self._stepless = SteplessRows(context, attempts, endings, recorder)
        bars = Bars(context, attempts, endings, recorder)
        self.dicts = TrainerDicts(context, attempts, bars, recorder)

    def take(self) -> Update:
        update, self._context.update = self._context.update, Update()
        return update

    def join(
        self,
        source_id: int,
        kind: FileKind,
        launch: str,
        *,
        relaunch: bool = False,
        rank: int | None = None,
    ) -> None:
        """With `relaunch`, a file that is no partner of a known one is a later launch's log."""
        files = self.state.files
        if source_id in files or kind is FileKind.DOCUMENT:
            return
        alike = [file for file in files.values() if file.kind is kind]
        partners = [file for file in alike if file.launch == launch]
        first, current = partners[0].first_attempt if partners else 1, FileAttempt()
        if relaunch and not partners:
            attempt = self.run.attempt
            if attempt.trained or attempt.failure or attempt.finished or attempt.stopped_early:
                self._attempts.begin(None)
            first = self.run.attempt.number
            current = next((file.current for file in reversed(alike) if file.has_steps), current)
        files[source_id] = FileState(source_id, kind, launch, first, current, rank)
        files[source_id].enter(first)

    def rewind(self, source_id: int, written: float) -> None:
        """The file was overwritten from its start."""
        file = self.state.files[source_id]
        self._context.written, self._context.live = written, True
        self._undated.release(file)
        if file.kind is FileKind.TABLE:
            file.reread_to, file.reread_written = file.current.step, written
            return
        if file.current.used and (file.has_steps or not self.state.has_console()):
            self._attempts.restart(file, None)
        else:
            file.enter(self.run.attempt.number)
        file.offset, file.overwritten_in = -1, file.current.number

    def revive(self, events: Sequence[Event], written: float) -> None:
        """The job was gone, so a fresh error is from a launch that died at once."""
        details = self.state.attempts[-1]
        last_written = max(details.ending.failure_written, details.progress_written or 0)
        sign = next((e for e in events if isinstance(e, Failure | Launch | Progress | Batch)), None)
        is_late = written > last_written + FLUSH_SECONDS
        if is_late and isinstance(sign, Failure) and is_own_error(sign):
            self._attempts.begin(sign.at)

    def feed(
        self, source_id: int, events: Iterable[Event], written: float, *, live: bool
    ) -> Iterator[Update]:
        """While the caller holds an update, the run is just as that update left it."""
        self._context.written, self._context.live = written, live
        self.state.files[source_id].written = written
        yield from self._apply(self.state.files[source_id], events, ConfigSource.LOG)

    def feed_document(
        self, source_id: int, events: Sequence[Event], written: float, *, live: bool
    ) -> Iterator[Update]:
        """The events are all that a config or a state file holds."""
        self._context.written, self._context.live = written, False
        file = FileState(source_id, FileKind.DOCUMENT, "")
        steps = [max(e.counters) for e in events if isinstance(e, Batch) and e.counters]
        steps += [event.counter for event in events if isinstance(event, Progress)]
        if not steps:
            yield from self._apply(file, events, ConfigSource.CONFIG_FILE)
            return
        author = state_files.find_author(self._context, self._attempts, max(steps), live=live)
        for number, event in state_files.unread_history(self._context, events, author):
            file.current = FileAttempt(number)
            yield from self._apply(file, [event], ConfigSource.STATE_FILE)

    def settle(self, last_lines: Mapping[int, Sequence[str]]) -> None:
        """All the files have been read to their ends, whose lines are given by source id."""
        state, update = self.state, self._context.update
        for file in state.files.values():
            if file.undated_errors:
                self._undated.place(file, last_lines.get(file.source_id, ()))
        self._clues.tell()
        if self._duplicates.review():
            update.corrections.append(Correction(self._duplicates.without_duplicates))
            update.replay = True
        self.update_checkpoints(checkpoints.in_batches(state))
        wall_clock.see_files(state, live=self._context.live)
        update.replay, state.replay_due = update.replay or state.replay_due, False

    def conclude(self) -> None:
        """Nothing more will be written."""
        for file in self.state.files.values():
            if file.current.doubtful_row is not None:
                self._counted.end_doubt(file)
                self._attempts.finish_if_done(file, None)
        self.abandon_saves()

    def end(self, ending: Failure | Finish) -> None:
        """The job is gone, by the word of the operating system or the scheduler."""
        if isinstance(ending, Failure):
            self._endings.fail(SCHEDULER, self.run.attempt, ending, self._context.written)
        else:
            self._endings.finish(SCHEDULER, self.run.attempt, ending)

    def expect_restart(self, job_id: str, line: str) -> None:
        """A job is queued to go on from the newest attempt."""
        if self.run.attempt.successor is None:
            self._attempts.record_restart(None, line)
        self.run.attempt.successor = job_id

    def begin_attempt(self, line: str) -> None:
        """The job is about to be launched again, so what any file says next is that launch's."""
        self._attempts.begin(None, line)
        for file in self.state.files.values():
            file.undated_errors, file.undated_clues = [], {}
            file.enter(self.run.attempt.number)

    def see_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._context.live and checkpoints.is_far_behind(self.run, checkpoint):
            self.state.counts_batches = True
        self.update_checkpoints(checkpoints.found(self.run, checkpoint))

    def abandon_saves(self) -> None:
        self.update_checkpoints(checkpoints.abandoned(self.run))

    def update_checkpoints(self, changed: Iterable[Checkpoint], at: float | None = None) -> None:
        for checkpoint in changed:
            name, status, update = checkpoint.name, checkpoint.status, self._context.update
            known = self.run.checkpoints.get(name)
            self.run.checkpoints[name] = update.checkpoints[name] = checkpoint
            if known is None or known.status is not status:
                where = (checkpoint.attempt, checkpoint.step, at)
                self._context.record(EventKind.CHECKPOINT, *where, name=name, status=status.value)
            update.signals.append(CheckpointChanged(checkpoint))

    def retrace(self, replay: Iterable[Sequence[Signal]]) -> Iterator[Sequence[Signal]]:
        """Passes a replay through, and takes from it how far each metric has been judged."""
        was_due = self.state.replay_due
        self.state.judged = Judged(had_late_nan=self.state.judged.had_late_nan)
        for signals in replay:
            for rows in signals:
                if isinstance(rows, Rows) and rows.attempt == self.run.attempt.number:
                    list(self._duplicates.unjudged(rows))
            yield signals
        self.state.replay_due = was_due

    def _apply(
        self, file: FileState, events: Iterable[Event], source: ConfigSource
    ) -> Iterator[Update]:
        for event in events:
            if isinstance(event, Clue):
                self._clues.note(file, event)
                continue
            if file.undated_errors and isinstance(event, Batch | Progress | Launch | Finish):
                self._undated.release(file)
                yield self.take()
            if isinstance(event, Batch):
                for batch in self._corrections.split(event):
                    yield from self._apply_batch(file, batch)
                continue
            self._apply_event(file, event, source)
            yield self.take()
            if not (isinstance(event, Progress) and event.provisional):
                self._attempts.finish_if_done(file, event.at)
        self.dicts.revise(*self._context.attempt_of(file))
        self._corrections.end()
        self._clues.tell()
        self.run.seconds_per_step = self.state.pace.seconds_per_step()
        self.run.seconds_timed = self.state.pace.seconds
        yield self.take()

    def _apply_batch(self, file: FileState, batch: Batch) -> Iterator[Update]:
        if self._context.update.replay:
            yield self.take()
        if batch.offsets:
            file.offset = max(file.offset, batch.offsets[-1])
        if batch.counters and batch.rounded_to > 1 and batch.leads:
            counters = file.current.step_map.unrounded(batch.counters, batch.rounded_to)
            batch = structs.replace(batch, counters=counters)
        row = 0
        while row < len(batch):
            if batch.unit is Unit.LOGGING_INTERVAL:
                row = self.dicts.place(file, batch, row)
            elif batch.counters:
                row = self._counted.place(file, batch, batch.counters, row)
            else:
                row = self._stepless.place(file, batch, row)
            yield self.take()
            self._attempts.finish_if_done(file, batch.time_of(row - 1))

    def _apply_event(self, file: FileState, event: Event, source: ConfigSource) -> None:
        if isinstance(event, Progress):
            self.dicts.place_bar(file, event)
            return
        if isinstance(event, Launch | Finish | Failure | Stopping):
            self._counted.end_doubt(file)
        self._set_clocks(file, event.at)
        match event:
            case Overflow():
                self._attempts.catch_up(file, event.step)
                place_overflow(self._context, file, event)
            case Activity():
                self._note_activity(file, event)
            case Saved():
                self._note_activity(file, Activity(Phase.SAVING, done=event.deleted))
                self.update_checkpoints(checkpoints.named(self.run, event, file.current), event.at)
            case Launch():
                self._attempts.launch(file, event)
            case Configured():
                self._configure(event.config, source)
            case Finish() | Stopping() | Failure() | Chatter():
                self._note_ending(file, event)
            case Retraction() | Renaming():
                self._corrections.apply(file, event)
        if event.at is not None and file.kind is FileKind.LOG:
            self._context.attempt_of(file)[0].times.see(event.at)

    def _set_clocks(self, file: FileState, at: float | None) -> None:
        if at is not None:
            self.state.pace.see_time(at)
            if file.current.elapsed is not None and file.current.clock_offset is None:
                file.current.clock_offset = at - file.current.elapsed

    def _note_activity(self, file: FileState, event: Activity) -> None:
        attempt, step = self.run.attempt, file.current.step
        is_behind = step is not None and step + 1 < (attempt.step or 0)
        if file.kind is FileKind.DOCUMENT or (is_behind and not self._context.live):
            return
        self._context.update.moved = True
        self.run.phase = None if event.done else event.phase
        if not event.provisional:
            self.state.pace.announce(event.phase, attempt.step)
            self.state.attempts[-1].timesheet.announce(event.phase, attempt.step or 0, event.at)

    def _note_ending(self, file: FileState, event: Finish | Stopping | Failure | Chatter) -> None:
        context, source_id = self._context, file.source_id
        if isinstance(event, Chatter):
            self._undated.chatter(file, event)
            self._endings.chatter(source_id, context.attempt_of(file)[0], event)
            return
        file.ending_written = context.written
        if isinstance(event, Finish):
            self._attempts.catch_up(file, event.step)
        elif context.live and file.current.number != self.run.attempt.number:
            file.enter(self.run.attempt.number)
        elif isinstance(event, Failure) and self._attempts.is_next_launchs_error(file, event):
            self._attempts.restart(file, event.at)
        attempt, file.current.used = context.attempt_of(file)[0], True
        is_dated = file.has_steps or file.current.bar is not None
        if isinstance(event, Finish):
            self._endings.finish(source_id, attempt, event)
        elif isinstance(event, Stopping):
            self._endings.stop_early(source_id, attempt, event)
        elif is_dated or (context.live and not file.undated_errors):
            self._endings.fail(source_id, attempt, event, context.written)
        else:
            self._undated.hold(file, event)

    def _configure(self, config: RunConfig, source: ConfigSource) -> None:
        layers, merged = self.state.configs, RunConfig()
        layers[source] = layers[source].updated(config)
        for layer in layers:
            merged = merged.updated(layer)
        if merged == self.run.config:
            return
        schedule_changed = _schedule(merged) != _schedule(self.run.config)
        self.run.config = merged
        for attempt, details in zip(self.run.attempts, self.state.attempts, strict=True):
            self.dicts.revise(attempt, details)
        self.state.replay_due |= schedule_changed and LOSS in self.state.judged.last


def _schedule(config: RunConfig) -> RunConfig:
    """The settings that bear on how past readings are judged."""
    others = ("save_steps", "logging_steps", "eval_steps", "output_dir", "time_limit", "ends_at")
    return structs.replace(config, **dict.fromkeys(others))
