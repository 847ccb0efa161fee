"""Turns the events of one run's files into its state, and says in an `Update` what changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf

from msgspec import structs

from monitor.model import events as said
from monitor.model.clues import Clue
from monitor.model.config import RunConfig
from monitor.model.events import Batch, Event, Failure, Finish, Launch, Phase, Progress, Unit
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.run import Checkpoint
from monitor.model.signals import CheckpointChanged, Rows, Signal
from monitor.model.stored import EventKind, RunEvent
from monitor.model.values import EVAL_LOSS, LOSS
from monitor.tracking import (
    attempts,
    checkpoints,
    clues,
    corrections,
    counters,
    dicts,
    duplicates,
    endings,
    overflows,
    overview,
    progress,
    records,
    state_files,
    stepless,
    undated_errors,
    wall_clock,
)
from monitor.tracking.causes import is_own_error
from monitor.tracking.context import SCHEDULER, Context
from monitor.tracking.state import (
    REMEMBERED_ATTEMPTS,
    ConfigSource,
    FileAttempt,
    FileState,
    Judged,
    TrackerState,
)
from monitor.tracking.update import Update

_DUMP_SETTINGS = 8
"""A job prints this many settings at once only when it is launched."""


class Tracker:
    """`feed` and `feed_document` yield their updates. After any other method, call `take`."""

    def __init__(self, state: TrackerState) -> None:
        self.state, self._ctx = state, Context(state)

    def take(self) -> Update:
        update, self._ctx.update = self._ctx.update, Update()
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
        run = self.state
        if source_id in run.files or kind is FileKind.DOCUMENT:
            return
        alike = [file for file in run.files.values() if file.kind is kind]
        partners = [file for file in alike if file.launch == launch]
        first, current = 1, FileAttempt()
        if partners:
            first = partners[0].first_attempt
        elif relaunch:
            if run.attempt.trained or run.attempt.has_ended:
                attempts.begin(self._ctx, None)
            first = run.attempt.number
            current = next((file.current for file in reversed(alike) if file.has_steps), current)
        run.files[source_id] = FileState(source_id, kind, launch, first, current, rank)
        run.files[source_id].enter(first)

    def leave(self, source_id: int) -> None:
        """The file no longer tells of this run. What it has told stays."""
        self.state.files.pop(source_id, None)

    def rewind(self, source_id: int, written: float) -> None:
        """The file was overwritten from its start."""
        ctx, file = self._ctx, self.state.files[source_id]
        ctx.file, ctx.written, ctx.live = file, written, True
        undated_errors.release(ctx)
        if file.kind is FileKind.TABLE:
            file.reread_to, file.reread_written = file.current.step, written
            return
        if file.current.used and (file.has_steps or not self.state.has_console()):
            attempts.restart(ctx, None)
        else:
            file.enter(self.state.attempt.number)
        file.offset, file.overwritten_in = -1, file.current.number

    def revive(self, events: Sequence[Event], written: float) -> None:
        """The job was gone, so a fresh error is from a launch that died at once."""
        attempt = self.state.attempt
        last_written = max(attempt.ending.failure_written, attempt.progress_written or 0)
        sign = next((e for e in events if isinstance(e, Failure | Launch | Progress | Batch)), None)
        is_late = written > last_written + FLUSH_SECONDS
        if is_late and isinstance(sign, Failure) and is_own_error(sign):
            attempts.begin(self._ctx, sign.at)

    def feed(
        self, source_id: int, events: Iterable[Event], written: float, *, live: bool
    ) -> Iterator[Update]:
        """While the caller holds an update, the run is just as that update left it."""
        ctx, file = self._ctx, self.state.files[source_id]
        ctx.file, ctx.written, ctx.live, file.written = file, written, live, written
        yield from self._apply(events, ConfigSource.LOG)

    def feed_document(
        self, source_id: int, events: Sequence[Event], written: float, *, live: bool
    ) -> Iterator[Update]:
        """The events are all that a config or a state file holds."""
        ctx, file = self._ctx, FileState(source_id, FileKind.DOCUMENT, "")
        ctx.file, ctx.written, ctx.live = file, written, False
        steps = [max(e.counters) for e in events if isinstance(e, Batch) and e.counters]
        steps += [event.counter for event in events if isinstance(event, Progress)]
        if not steps:
            yield from self._apply(events, ConfigSource.CONFIG_FILE)
            return
        author = state_files.find_author(ctx, max(steps), live=live)
        for number, event in state_files.unread_history(self.state, events, author):
            file.current = FileAttempt(number)
            yield from self._apply([event], ConfigSource.STATE_FILE)

    def settle(self, last_lines: Mapping[int, Sequence[str]]) -> None:
        """All the files have been read to their ends, whose lines are given by source id."""
        ctx, run = self._ctx, self.state
        for file in run.files.values():
            if file.undated_errors:
                ctx.file = file
                undated_errors.place(ctx, last_lines.get(file.source_id, ()))
        clues.signal_changes(ctx)
        duplicates.review(ctx)
        self.update_checkpoints(checkpoints.in_batches(run))
        wall_clock.see_files(run, live=ctx.live)
        ctx.update.replay, run.replay_due = ctx.update.replay or run.replay_due, False

    def conclude(self) -> None:
        """Nothing more will be written."""
        for file in self.state.files.values():
            if file.current.doubtful_row is not None:
                self._ctx.file = file
                counters.flush_doubtful_row(self._ctx)
                progress.finish_if_done(self._ctx, None)
        self.finish_if_closed()
        self.abandon_saves()

    def finish_if_closed(self) -> bool:
        """No step has followed, so new closing words were the last, unless planned work is left."""
        attempt = self.state.attempt
        may_have_closed = attempt.ending.may_have_closed and not attempt.has_ended
        if has_closed := may_have_closed and not overview.work_left(self.state, inf):
            self.end(Finish())
        return has_closed

    def end(self, ending: Failure | Finish) -> None:
        """The job is gone, by the word of the operating system or the scheduler."""
        self._ctx.file = FileState(SCHEDULER, FileKind.DOCUMENT, "")
        self._ctx.file.enter(self.state.attempt.number)
        if isinstance(ending, Failure):
            endings.fail(self._ctx, ending)
        else:
            endings.finish(self._ctx, ending)

    def expect_restart(self, job_id: str, line: str) -> None:
        """A job is queued to go on from the newest attempt."""
        attempts.record_restart(self._ctx, None, line)
        self.state.attempt.successor = job_id

    def begin_attempt(self, line: str) -> None:
        """The job is about to be launched again, so what any file says next is that launch's."""
        attempts.begin(self._ctx, None, line)
        for file in self.state.files.values():
            file.undated_errors, file.undated_clues = [], {}
            file.enter(self.state.attempt.number)

    def see_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._ctx.live and checkpoints.is_far_behind(self.state, checkpoint):
            self.state.counts_batches = True
        self.update_checkpoints(checkpoints.found(self.state, checkpoint))

    def abandon_saves(self) -> None:
        self.update_checkpoints(checkpoints.abandoned(self.state))

    def update_checkpoints(self, changed: Iterable[Checkpoint], at: float | None = None) -> None:
        for new in changed:
            known, update = self.state.checkpoints.get(new.name), self._ctx.update
            self.state.checkpoints[new.name] = update.checkpoints[new.name] = new
            if known is None or known.status is not new.status:
                event = RunEvent(EventKind.CHECKPOINT, new.attempt, new.step, at, {})
                event.data.update(name=new.name, status=new.status.value)
                update.events.append(event)
            update.signals.append(CheckpointChanged(new))

    def retrace(self, replay: Iterable[Sequence[Signal]]) -> Iterator[Sequence[Signal]]:
        """Passes a replay through, and takes from it how far each metric has been judged."""
        run, was_due = self.state, self.state.replay_due
        run.judged = Judged(had_late_nan=run.judged.had_late_nan)
        for signals in replay:
            for rows in signals:
                if isinstance(rows, Rows) and rows.attempt == run.attempt.number:
                    list(records.unjudged(run, rows))
            yield signals
        run.replay_due = was_due

    def _apply(self, events: Iterable[Event], source: ConfigSource) -> Iterator[Update]:
        ctx, run = self._ctx, self.state
        for event in events:
            is_hint = isinstance(event, said.LaunchHint) and not run.has_console()
            may_train = is_hint or isinstance(event, Batch | Progress | Launch | Finish)
            if ctx.file.undated_errors and may_train:
                undated_errors.release(ctx)
                yield self.take()
            if isinstance(event, Clue):
                clues.note(ctx, event)
            elif isinstance(event, said.LaunchHint):
                ctx.current.may_be_relaunched |= ctx.current.used
            elif isinstance(event, Batch):
                for batch in corrections.split(ctx, event):
                    yield from self._apply_batch(batch)
            else:
                if isinstance(event, Progress):
                    dicts.place_bar(ctx, event)
                else:
                    self._apply_event(event, source)
                yield self.take()
                progress.finish_if_done(ctx, event.at)
        dicts.revise(ctx, ctx.attempt)
        corrections.end(ctx)
        clues.signal_changes(ctx)
        run.seconds_per_step, run.seconds_timed = run.pace.seconds_per_step(), run.pace.seconds
        yield self.take()

    def _apply_batch(self, batch: Batch) -> Iterator[Update]:
        ctx, row = self._ctx, 0
        if duplicates.is_superseded(ctx.run, batch):
            return
        if EVAL_LOSS in batch.metrics:
            duplicates.note_evaluation(ctx, batch)
            endings.note_evaluation(ctx)
        if ctx.update.replay:
            yield self.take()
        if batch.offsets:
            ctx.file.offset = max(ctx.file.offset, batch.offsets[-1])
        if batch.counters and batch.rounded_to > 1 and batch.leads:
            exact = ctx.current.step_map.unrounded(batch.counters, batch.rounded_to)
            batch = structs.replace(batch, counters=exact)
        place = counters.place if batch.counters else stepless.place
        place = dicts.place if batch.unit is Unit.LOGGING_INTERVAL else place
        while row < len(batch):
            row = place(ctx, batch, row)
            yield self.take()
            progress.finish_if_done(ctx, batch.time_of(max(row - 1, 0)))

    def _apply_event(self, event: Event, source: ConfigSource) -> None:
        ctx = self._ctx
        if isinstance(event, Launch | Finish | Failure | said.Stopping):
            counters.flush_doubtful_row(ctx)
        _set_clocks(ctx, event.at)
        match event:
            case said.Overflow():
                overflows.place(ctx, event)
            case said.Activity():
                _note_activity(ctx, event)
            case said.Saved():
                _note_activity(ctx, said.Activity(Phase.SAVING, done=event.deleted))
                self.update_checkpoints(checkpoints.named(ctx.run, event, ctx.current), event.at)
            case Launch():
                attempts.launch(ctx, event)
            case said.Configured():
                _configure(ctx, event.config, source)
                is_dump = ctx.file.kind is FileKind.LOG and len(event.settings) >= _DUMP_SETTINGS
                ctx.current.may_be_relaunched |= is_dump and ctx.current.used
            case Finish() | said.Stopping() | Failure() | said.Chatter():
                _note_ending(ctx, event)
            case said.Closing():
                endings.note_closing(ctx, event)
            case said.Retraction():
                corrections.retract(ctx, event)
            case said.Renaming():
                corrections.rename(ctx, event)
        if event.at is not None and ctx.file.kind is FileKind.LOG:
            ctx.attempt.times.see(event.at)


def _set_clocks(ctx: Context, at: float | None) -> None:
    if at is not None:
        ctx.run.pace.see_time(at)
        if ctx.current.elapsed is not None and ctx.current.clock_offset is None:
            ctx.current.clock_offset = at - ctx.current.elapsed


def _note_activity(ctx: Context, event: said.Activity) -> None:
    newest, step = ctx.run.attempt, ctx.current.step
    is_behind = step is not None and step + 1 < (newest.step or 0)
    if ctx.file.kind is FileKind.DOCUMENT or (is_behind and not ctx.live):
        return
    ctx.update.moved, ctx.run.phase = True, None if event.done else event.phase
    if not event.provisional:
        ctx.run.pace.announce(event.phase, newest.step)
        newest.timesheet.announce(event.phase, newest.step or 0, event.at)


def _note_ending(ctx: Context, event: Finish | said.Stopping | Failure | said.Chatter) -> None:
    file = ctx.file
    if isinstance(event, said.Chatter):
        endings.note_chatter(ctx, event)
        return
    if isinstance(event, Finish) or (ctx.live and not ctx.is_newest):
        attempts.catch_up(ctx, event.step if isinstance(event, Finish) else None)
    elif isinstance(event, Failure) and attempts.is_next_launchs_error(ctx, event):
        attempts.restart(ctx, event.at)
    file.ending_written, file.current.used = ctx.written, True
    if isinstance(event, Finish):
        endings.finish(ctx, event)
    elif isinstance(event, said.Stopping):
        endings.stop_early(ctx, event)
    elif file.has_steps or file.current.bar is not None or (ctx.live and not file.undated_errors):
        endings.fail(ctx, event)
    else:
        undated_errors.hold(ctx, event)


def _configure(ctx: Context, config: RunConfig, source: ConfigSource) -> None:
    run, merged = ctx.run, RunConfig()
    run.configs[source] = run.configs[source].updated(config)
    for layer in run.configs:
        merged = merged.updated(layer)
    if merged != run.config:
        run.replay_due |= _schedule(merged) != _schedule(run.config) and LOSS in run.judged.last
        run.config = merged
        for attempt in run.attempts[-REMEMBERED_ATTEMPTS:]:
            dicts.revise(ctx, attempt)


def _schedule(config: RunConfig) -> RunConfig:
    """The settings that bear on how past readings are judged."""
    others = ("save_steps", "logging_steps", "eval_steps", "output_dir", "time_limit", "ends_at")
    return structs.replace(config, **dict.fromkeys(others))
