"""Folds the events of one run's files into its state."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from monitor.model.config import RunConfig
from monitor.model.events import (
    Activity,
    Configured,
    Event,
    Failure,
    Finish,
    Launch,
    Overflow,
    Phase,
    Progress,
    Reading,
    Saved,
)
from monitor.model.files import FileKind
from monitor.model.run import Checkpoint
from monitor.model.signals import CheckpointChanged, Record, Signal
from monitor.model.stored import EventKind, RunEvent
from monitor.model.values import LOSS
from monitor.tracking import checkpoints
from monitor.tracking.attempts import Course
from monitor.tracking.cruise import Cruise
from monitor.tracking.dicts import DictPlacer
from monitor.tracking.fate import FLUSH_SECONDS
from monitor.tracking.frontier import Frontier
from monitor.tracking.overflows import place_overflow
from monitor.tracking.readings import Placer
from monitor.tracking.state import Authority, Lane, Stint, TrackerState
from monitor.tracking.state_files import unread_history
from monitor.tracking.yields import Outlet, Yield

NO_FILE = 0
"""Stands for the operating system or the scheduler where a source id is due."""


class Tracker:
    def __init__(self, state: TrackerState, observe: Callable[[Sequence[Signal]], None]) -> None:
        self.state, self.run = state, state.run
        self._outlet = Outlet(observe)
        self.course = Course(state, self._outlet)
        self._fate, self._arrival = self.course.fate, self.course.arrival
        self._placer = Placer(self.course)
        self.dicts = DictPlacer(self._placer)
        self.tellers = self._placer.tellers
        self._cruise = Cruise(self.course, self.tellers)

    def join(self, source_id: int, kind: FileKind, group: str, *, relaunch: bool = False) -> None:
        """`relaunch`: unless it is the partner of a known file, this is a later launch's log."""
        lanes = self.state.lanes
        if source_id in lanes or kind is FileKind.DOCUMENT:
            return
        partners = [lane for lane in lanes.values() if lane.group == group and lane.kind is kind]
        first = partners[0].first_attempt if partners else 1
        if relaunch and not partners:
            attempt = self.run.attempt
            if attempt.trained or attempt.failure or attempt.finished:
                self.course.begin(None)
            first = self.run.attempt.number
        lanes[source_id] = Lane(source_id, kind, group, first, Stint(first))

    def rewind(self, source_id: int, written: float) -> None:
        """The file was overwritten from its start."""
        lane = self.state.lanes[source_id]
        self._arrival.written, self._arrival.live = written, True
        self._fate.release(lane)
        if lane.kind is FileKind.TABLE:
            lane.reread_to, lane.reread_from = lane.stint.step, written
        elif lane.stint.used and (lane.has_steps or not self.state.has_console()):
            self.course.restart(lane, None)
        else:
            lane.stint = Stint(self.run.attempt.number)

    def revive(self, events: Sequence[Event], written: float) -> None:
        """The job was gone, so a fresh error is from a launch that died at once."""
        ledger = self.state.ledgers[-1]
        is_late = (
            written > max(ledger.failure_written, ledger.progress_written or 0) + FLUSH_SECONDS
        )
        sign = next(
            (e for e in events if isinstance(e, Failure | Launch | Progress | Reading)), None
        )
        if is_late and isinstance(sign, Failure) and not (sign.final or sign.echo):
            self.course.begin(sign.at)

    def feed(self, source_id: int, events: Sequence[Event], written: float, *, live: bool) -> None:
        self._arrival.written, self._arrival.live = written, live
        lane = self.state.lanes[source_id]
        self._fold(lane, self._cruise.unusual(lane, events), Authority.LOG)

    def settle(self, last_lines: Mapping[int, Sequence[str]]) -> None:
        """All the files have been read to their ends, which are given by source id."""
        self._fate.place_held(last_lines)
        pending = self._outlet.pending
        pending.sift |= self.tellers.review()
        self.update_checkpoints(checkpoints.in_batches(self.state))
        pending.replay |= pending.sift or self.state.replay_due or self.state.frontier.missed
        self.state.replay_due = self.state.frontier.missed = False

    def feed_document(
        self, source_id: int, events: Sequence[Event], written: float, *, live: bool
    ) -> None:
        self._arrival.written, self._arrival.live = written, False
        steps = [e.step for e in events if isinstance(e, Reading | Progress) and e.step is not None]
        lane = Lane(source_id, FileKind.DOCUMENT, "")
        if not steps:
            self._fold(lane, events, Authority.CONFIG_FILE)
            return
        for attempt, event in unread_history(self.course, events, max(steps), live=live):
            lane.stint = Stint(attempt)
            self._fold(lane, [event], Authority.STATE_FILE)

    def end(self, ending: Failure | Finish) -> None:
        """The job is gone, by the word of the operating system or the scheduler."""
        if isinstance(ending, Failure):
            self._fate.fail(NO_FILE, self.run.attempt, ending, self._arrival.written)
        else:
            self._fate.mark_finished(self.run.attempt, None)

    def see_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._arrival.live and checkpoints.is_far_behind(self.run, checkpoint):
            self.state.counts_batches = True
        self.update_checkpoints(checkpoints.found(self.run, checkpoint))

    def abandon_saves(self) -> None:
        self.update_checkpoints(checkpoints.abandoned(self.run))

    def update_checkpoints(self, changed: Iterable[Checkpoint], at: float | None = None) -> None:
        for checkpoint in changed:
            self._outlet.flush()
            known = self.run.checkpoints.get(checkpoint.name)
            self.run.checkpoints[checkpoint.name] = checkpoint
            self._outlet.pending.checkpoints[checkpoint.name] = checkpoint
            if known is None or known.status is not checkpoint.status:
                self._outlet.pending.events.append(
                    RunEvent(
                        EventKind.CHECKPOINT,
                        checkpoint.attempt,
                        checkpoint.step,
                        at,
                        {"name": checkpoint.name, "status": checkpoint.status.value},
                    )
                )
            self._outlet.send(CheckpointChanged(checkpoint))

    def flush(self) -> None:
        self._outlet.flush()

    def retrace(self, batches: Iterable[Sequence[Signal]]) -> Iterator[Sequence[Signal]]:
        """Passes a replay through, and takes from it how far each metric has been judged."""
        frontier = self.state.frontier = Frontier(doubted=self.state.frontier.doubted)
        for batch in batches:
            for signal in batch:
                if isinstance(signal, Record) and signal.attempt == self.run.attempt.number:
                    frontier.admit(signal)
            yield batch

    def take(self) -> Yield:
        taken = self._outlet.take()
        self.run.seconds_per_step = self.state.pace.seconds_per_step()
        return taken

    def _fold(self, lane: Lane, events: Iterable[Event], authority: Authority) -> None:
        placer, run = self._placer, self.run
        for event in events:
            if lane.held and isinstance(event, Reading | Progress | Launch | Finish):
                self._fate.release(lane)
            if isinstance(event, Reading):
                if event.step is not None:
                    placer.stated(lane, event, event.step)
                elif event.counted:
                    self.dicts.place(lane, event)
                else:
                    placer.unstated(lane, event)
                settled = True
            elif isinstance(event, Progress):
                self._fold_bar(lane, event)
                settled = not event.provisional
            else:
                self._fold_other(lane, event, authority)
                settled = True
            attempt = run.attempts[lane.stint.attempt - 1]
            if settled and not attempt.finished:
                self.course.finish_if_done(attempt, event.at)
        self.dicts.revise(*self.course.of(lane))

    def _fold_bar(self, lane: Lane, bar: Progress) -> None:
        stint = lane.stint
        if stint.dicts and not (stint.bar_is_new or bar.provisional):
            self.dicts.end_burst(lane, bar.step)
        self._placer.progress(lane, bar)
        if bar.logged and not bar.provisional:
            self.dicts.mark(lane, bar.step)

    def _fold_other(self, lane: Lane, event: Event, authority: Authority) -> None:
        self._set_clocks(lane, event)
        match event:
            case Overflow():
                place_overflow(self.course, lane, event)
            case Activity():
                self._fold_activity(lane, event)
            case Saved():
                self._fold_activity(lane, Activity(Phase.SAVING, done=event.deleted))
                changed = checkpoints.named(self.run, event, lane.stint.step, lane.stint.attempt)
                self.update_checkpoints(changed, event.at)
            case Launch():
                self.course.launch(lane, event)
            case Configured():
                self._configure(event.config, authority)
            case Finish():
                self.course.catch_up(lane, event.step)
                lane.stint.used = True
                self._fate.finish(lane.source_id, self.course.of(lane)[0], event)
            case Failure():
                self._fold_failure(lane, event)

    def _set_clocks(self, lane: Lane, event: Event) -> None:
        if event.at is None:
            return
        self.state.pace.see_time(event.at)
        if lane.stint.elapsed is not None and lane.stint.clock_offset is None:
            lane.stint.clock_offset = event.at - lane.stint.elapsed

    def _fold_activity(self, lane: Lane, event: Activity) -> None:
        attempt = self.run.attempt
        behind = lane.stint.step is not None and lane.stint.step + 1 < (attempt.step or 0)
        if lane.kind is FileKind.DOCUMENT or (behind and not self._arrival.live):
            return
        self._outlet.pending.moved = True
        self.run.phase = None if event.done else event.phase
        if not event.provisional:
            self.state.pace.announce(event.phase, attempt.step)

    def _fold_failure(self, lane: Lane, failure: Failure) -> None:
        if self._arrival.live and lane.stint.attempt != self.run.attempt.number:
            lane.stint = Stint(self.run.attempt.number)
        lane.stint.used = True
        if lane.has_steps or lane.stint.bar is not None or (self._arrival.live and not lane.held):
            attempt = self.course.of(lane)[0]
            self._fate.fail(lane.source_id, attempt, failure, self._arrival.written)
        else:
            self._fate.hold(lane, failure)

    def _configure(self, config: RunConfig, authority: Authority) -> None:
        layers = self.state.configs
        layers[authority] = layers[authority].updated(config)
        merged = RunConfig()
        for layer in layers:
            merged = merged.updated(layer)
        if merged == self.run.config:
            return
        self._outlet.flush()
        schedule_changed = _schedule(merged) != _schedule(self.run.config)
        self.run.config = merged
        for attempt, ledger in zip(self.run.attempts, self.state.ledgers, strict=True):
            self.dicts.revise(attempt, ledger)
        self.state.replay_due |= schedule_changed and LOSS in self.state.frontier.last


def _schedule(config: RunConfig) -> RunConfig:
    """The settings that bear on how past readings are judged."""
    return structs.replace(
        config, save_steps=None, logging_steps=None, eval_steps=None, output_dir=None
    )
