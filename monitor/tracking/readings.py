"""Places each reading and bar at its step in its attempt."""

from monitor.model.events import Phase, Progress, Reading
from monitor.model.files import FileKind
from monitor.model.run import Attempt
from monitor.model.signals import Fidelity, Record
from monitor.model.values import COMMON_METRICS, EVAL_LOSS, LOSS, LOSS_SCALE
from monitor.tracking.attempts import Course
from monitor.tracking.cadence import ENOUGH_ANCHORS
from monitor.tracking.fate import FLUSH_SECONDS
from monitor.tracking.state import Lane, Ledger, Stint
from monitor.tracking.tellers import Tellers

LATE_LINES = 3
"""One rank's line may come after this many later ones from the others."""
BESIDE_THE_BAR = -1
"""As `bar_step`: no Trainer dict, but a reading that took the bar's step on trust."""
_FIDELITY = {FileKind.LOG: Fidelity.PRINTED, FileKind.EVENTS: Fidelity.SINGLE}


def fidelity_of(lane: Lane) -> Fidelity:
    """Of the readings whose steps this file states."""
    return _FIDELITY.get(lane.kind, Fidelity.EXACT)


class Placer:
    def __init__(self, course: Course) -> None:
        self.course, self.state, self.run = course, course.state, course.run
        self.outlet, self.tellers = course.outlet, Tellers(course)

    def stated(self, lane: Lane, reading: Reading, step: int) -> None:
        if lane.kind is FileKind.TABLE and self._is_known_row(lane, reading, step):
            return
        if lane.is_off_axis:
            self.outlet.pending.moved |= LOSS in reading.metrics
            self.keep(lane, reading, None, fidelity_of(lane))
            return
        metrics = reading.metrics
        if LOSS in metrics:
            self._watch_for_restart(lane, reading, step)
        attempt, ledger = self._enter(lane, step, reading.at, is_bar=False)
        if LOSS in metrics:
            self._note_loss_step(lane.stint, ledger, step)
        elif attempt.finished and lane.kind is not FileKind.LOG and step - 1 == attempt.step:
            step -= 1  # Lightning files a test after its fit under the next step
        if ledger.doubtful_source == lane.source_id and not attempt.trained:
            self._judge_doubtful_bar(lane, reading, step)
        self._reach(lane, attempt, ledger, step, reading, reading.step_seconds)
        self.keep(lane, reading, step, fidelity_of(lane))

    def unstated(self, lane: Lane, reading: Reading) -> None:
        """A reading with no step: it goes where its file stands, unless it is a training loss."""
        self.course.catch_up(lane, None)
        stint = lane.stint
        attempt, ledger = self.course.of(lane)
        step = stint.step
        if LOSS in reading.metrics:
            elsewhere = self.state.lanes.get(ledger.doubtful_source or 0, lane)
            if elsewhere is not lane and ledger.other_bars and not attempt.trained:
                self.course.forget_doubtful_bar(elsewhere)  # a bar an epoch, and no run's total
            self.show_life(lane, attempt, ledger, reading.line)
            if step is not None and stint.loss_steps[-1:] == [step]:
                self._notice_burst(stint, attempt, ledger)
                step = None  # the steps have stopped showing, and this is another reading
            elif step is not None:
                stint.loss_steps = [*stint.loss_steps[-1:], step]
        if ledger.adrift:
            step = None
        if step is None:
            sort = next((name for name in COMMON_METRICS if name in reading.metrics), "")
            count = stint.stepless[sort] = stint.stepless.get(sort, 0) + 1
            if sort in (LOSS, EVAL_LOSS) and count <= ledger.stepless.get(sort, 0):
                return
            ledger.stepless[sort] = count
            self.keep(lane, reading, None, Fidelity.PRINTED)
        elif stint.bar is not None and len(stint.loss_steps) <= 1:
            self.keep(lane, reading, step, Fidelity.COUNTED, BESIDE_THE_BAR)
        else:
            self.keep(lane, reading, step, Fidelity.PRINTED)

    def _notice_burst(self, stint: Stint, attempt: Attempt, ledger: Ledger) -> None:
        """If the very first losses come together, stdout is buffered and the bar tells nothing."""
        if len(stint.loss_steps) == 1 and stint.bar is not None and not ledger.adrift:
            ledger.adrift = True
            self.outlet.pending.recount.add(attempt.number)

    def progress(self, lane: Lane, bar: Progress) -> None:
        step = bar.step
        if bar.provisional and step <= (lane.stint.step or 0):
            return
        attempt, ledger = self._enter(lane, step, bar.at, is_bar=bar.elapsed is not None)
        stint = lane.stint
        if bar.parting and attempt.failure is not None:
            stint.step = stint.bar = ledger.stated_step = step
            self.course.fate.failed_after(attempt, step)
            return
        if not bar.sure and attempt.trained and bar.total_steps != attempt.total_steps:
            self.outlet.pending.moved = True
            return
        if not bar.provisional:
            stint.bar, stint.bar_is_new, stint.elapsed = step, True, bar.elapsed
        if bar.at is None and stint.clock_offset is not None and bar.elapsed is not None:
            bar.at = stint.clock_offset + bar.elapsed
        if not bar.sure and not attempt.trained:
            ledger.doubtful_source = lane.source_id
        self._reach(lane, attempt, ledger, step, bar, None)

    def show_life(self, lane: Lane, attempt: Attempt, ledger: Ledger, line: str) -> None:
        """A training loss shows progress even when nothing tells its step."""
        lane.stint.used = lane.has_steps = True
        if not attempt.trained:
            self.course.confirm_training(attempt, attempt.step)
            self.course.finish_if_done(attempt, None)
        if not attempt.step:
            self.course.advance(lane.source_id, attempt, ledger, attempt.step, line)

    def keep(
        self,
        lane: Lane,
        reading: Reading,
        step: int | None,
        fidelity: Fidelity,
        bar_step: int | None = None,
    ) -> None:
        metrics, pace = reading.metrics, self.state.pace
        if not metrics:
            return
        seconds = reading.step_seconds
        if seconds is None and pace.source_id == lane.source_id and LOSS in metrics:
            seconds = pace.report()
        attempt = lane.stint.attempt
        record = Record(
            metrics,
            step,
            attempt,
            lane.source_id,
            fidelity,
            reading.at,
            seconds,
            bar_step,
            reading.line,
        )
        self.tellers.note(lane, record)
        if step is None and not (record := self.tellers.without_copies(record)).metrics:
            return
        self.outlet.pending.records.append(record)
        if attempt != len(self.run.attempts):
            # At rest the console is read first; its losses may have been lost in a buffer.
            self.state.replay_due |= not self.course.arrival.live and LOSS in metrics
            return
        news = None if self.tellers.is_out_of_order(record) else self.state.frontier.admit(record)
        if news is None:
            return
        self.outlet.stretch.append(news)
        if LOSS_SCALE in news.metrics:
            self.run.loss_scale = metrics[LOSS_SCALE]
        if EVAL_LOSS in news.metrics and LOSS not in metrics:
            pace.announce(Phase.EVALUATING, step)

    def _enter(
        self, lane: Lane, step: int, at: float | None, *, is_bar: bool
    ) -> tuple[Attempt, Ledger]:
        attempts = self.run.attempts
        if lane.stint.attempt < len(attempts):
            self.course.catch_up(lane, step)
        index = lane.stint.attempt - 1
        attempt, ledger = attempts[index], self.state.ledgers[index]
        unusual = attempt.failure is not None or not lane.stint.used
        if unusual and self.course.relaunched_unannounced(lane, step, at, is_bar=is_bar):
            self.course.restart(lane, at)
            return self.course.of(lane)
        return attempt, ledger

    def _reach(
        self,
        lane: Lane,
        attempt: Attempt,
        ledger: Ledger,
        step: int,
        event: Reading | Progress,
        step_seconds: float | None,
    ) -> None:
        stint = lane.stint
        if stint.step is None or step > stint.step:
            stint.step = step
        if event.total_steps and event.total_steps != attempt.total_steps:
            self._plan(lane, attempt, event.total_steps)
        if isinstance(event, Reading):
            sure, settled = step > 0 or LOSS in event.metrics, True
        else:
            sure = event.sure and step > (attempt.resumed_from or 0)
            settled = not event.provisional
        if sure:
            stint.used = lane.has_steps = True
            if not attempt.trained:
                self.course.confirm_training(attempt, step)
        if ledger.stated_step is None or step > ledger.stated_step:
            ledger.stated_step = step
            if attempt.step is None or step > attempt.step:
                self.course.advance(lane.source_id, attempt, ledger, step, event.line)
        if not settled or attempt is not self.run.attempts[-1]:
            return
        if step > (attempt.resumed_from or 0):
            tick = self.state.pace.advance(
                lane.source_id,
                step,
                event.at,
                event.elapsed,
                step_seconds,
                event.line,
                self.run.time_spent,
            )
            if tick is not None:
                self.outlet.stretch.append(tick)

    def _plan(self, lane: Lane, attempt: Attempt, total: int) -> None:
        if attempt.total_steps is None or lane.kind is FileKind.LOG:
            self.outlet.flush()
            if attempt.step == attempt.total_steps and total > (attempt.step or 0):
                attempt.finished = False  # that was one epoch's end
            attempt.total_steps = total

    def _is_known_row(self, lane: Lane, reading: Reading, step: int) -> bool:
        """A table that gains a column is rewritten at once; a relaunch's differs or grows."""
        loss = reading.metrics.get(LOSS)
        first = None if loss is None else lane.first_loss or (step, loss)
        if lane.reread_to is not None and step <= lane.reread_to:
            differs = first is not None and step <= first[0] and (step, loss) != first
            if not differs and self.course.arrival.written < lane.reread_from + FLUSH_SECONDS:
                return True
            self.course.restart(lane, reading.at)
            first = lane.first_loss = None if loss is None else (step, loss)
        lane.reread_to, lane.first_loss = None, first or lane.first_loss
        return False

    def _watch_for_restart(self, lane: Lane, reading: Reading, step: int) -> None:
        if lane.kind is FileKind.EVENTS:
            self._continue_earlier_writer(lane, reading.at)
        recent = lane.stint.loss_steps
        if not recent or step > recent[-1]:
            return
        attempt, _ = self.course.of(lane)
        ended = attempt.failure is not None and step < recent[-1]
        rewound = step < recent[0] or (step == recent[0] and len(recent) > LATE_LINES)
        if ended or rewound or (step < recent[-1] and lane.kind is FileKind.EVENTS):
            self.course.restart(lane, reading.at, reading.line)

    def _continue_earlier_writer(self, lane: Lane, at: float | None) -> None:
        """Each launch opens a new event file, which goes on from the last one."""
        if lane.last_at is None and at is not None:
            ended = [
                (other.last_at, other.stint)
                for other in self.state.lanes.values()
                if other.kind is FileKind.EVENTS and other.last_at and other.last_at < at
            ]
            if ended:
                _, stint = max(ended, key=lambda pair: pair[0])
                lane.stint = Stint(stint.attempt, loss_steps=list(stint.loss_steps))
        lane.last_at = at

    def _note_loss_step(self, stint: Stint, ledger: Ledger, step: int) -> None:
        recent = stint.loss_steps
        if not recent or step > recent[-1]:
            recent.append(step)
            if len(recent) > LATE_LINES + 1:
                del recent[0]
        cadence = ledger.cadence
        if len(cadence.stated) < ENOUGH_ANCHORS:
            cadence.note(cadence.stated, step)

    def _judge_doubtful_bar(self, lane: Lane, reading: Reading, step: int) -> None:
        """A bar that is far ahead of the first stated step was counting something else."""
        attempt, _ = self.course.of(lane)
        other_total = reading.total_steps not in (None, attempt.total_steps)
        if other_total or (attempt.step or 0) > step + 1 or attempt.step == attempt.total_steps:
            self.course.forget_doubtful_bar(lane)
