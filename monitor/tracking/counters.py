"""Places the rows that print a counter: in an attempt, and at their steps.

A leading row moves its file's counter, and a side row, such as an evaluation, only refers to it.
A stray is a line from elsewhere, such as `[reference] step 4000 | loss 1.1`. A stretch is a series
of rows that need no decision, and so are placed together.
"""

from math import inf, isfinite
from operator import sub

from msgspec import structs

from monitor.model.events import GLOBAL_UNITS, Batch
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.signals import Fidelity
from monitor.model.values import EVAL_LOSS, LOSS, MAX_STEP
from monitor.tracking import order
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.corrections import Corrections
from monitor.tracking.endings import Endings
from monitor.tracking.logging_interval import ENOUGH_EVIDENCE, add_evidence
from monitor.tracking.recorder import Recorder
from monitor.tracking.state import FileAttempt, FileState
from monitor.tracking.stepless import end_of_finite_losses
from monitor.tracking.steps import StepMap

_FIDELITY = {FileKind.LOG: Fidelity.PRINTED, FileKind.EVENTS: Fidelity.SINGLE}


class CountedRows:
    def __init__(
        self,
        context: Context,
        attempts: Attempts,
        endings: Endings,
        recorder: Recorder,
        corrections: Corrections,
    ) -> None:
        self._context, self._state, self._run = context, context.state, context.run
        self._attempts, self._endings, self._recorder = attempts, endings, recorder
        self._corrections = corrections

    def place(self, file: FileState, batch: Batch, counters: list[int], start: int) -> int:
        """Places the row at `start` and all that plainly follow from it.

        Returns the next row to place. That is `start` again if earlier rows had to move first.
        """
        step, step_map = self._step_of(file, batch, start)
        attempt = self._context.attempt_of(file)[0]
        if self._is_known_row(file, batch, start, step):
            return start + 1
        if file.counts_other_units or step > MAX_STEP:
            self._context.update.moved |= LOSS in batch.metrics
            stop = end_of_finite_losses(batch, start) if file.counts_other_units else start + 1
            self._keep(file, batch.part(start, stop), None)
            return stop
        if not order.leads(file, attempt, batch, step):
            return self._place_side_rows(file, batch, counters, start, step)
        if missed := file.current.step_map.steps_missed(step_map):
            self._corrections.shift(file, missed)
            return start
        if file.current.doubtful_row and self._decide_doubtful_row(file, step, batch.template):
            return start
        if order.follows_a_stray(file, attempt, batch, step):
            self._corrections.withdraw(file, file.current.template or 0)
            self._context.update.replay = True
            return start
        if order.may_be_stray(file, attempt, batch, step):
            self._hold(file, batch.part(start, start + 1), step)
            return start + 1
        return self._place_leading(file, batch, counters, start, step, step_map)

    def end_doubt(self, file: FileState) -> None:
        """No row follows the one that waits, so it counts if it looks like those before it."""
        row = file.current.doubtful_row
        if row is not None:
            self._release(file, is_stray=row.template != file.current.template)

    def _step_of(self, file: FileState, batch: Batch, row: int) -> tuple[int, StepMap]:
        """The row's step, and the file's step map as it is if the row is accepted."""
        assert batch.counters
        step_map, counter = file.current.step_map, batch.counters[row]
        if not batch.leads:
            return step_map.look_up(batch, row, counter), step_map
        has_ended = self._endings.was_announced(self._context.attempt_of(file)[0])
        is_same_counter = step_map.per_epoch or batch.template == file.current.template
        step_map, may_wrap = structs.replace(step_map), bool(is_same_counter) and not has_ended
        return step_map.advance(batch, row, counter, may_wrap=may_wrap), step_map

    def _place_leading(
        self, file: FileState, batch: Batch, counters: list[int], start: int, step: int, to: StepMap
    ) -> int:
        before, has_loss = file.current.step_map, LOSS in batch.metrics
        at = batch.time_of(start)
        if has_loss and file.kind is FileKind.EVENTS and file.last_at is None:
            self._continue_earlier_event_file(file, at)
        if order.starts_over(file, self._context.attempt_of(file)[0], batch, step):
            self._attempts.restart(file, at, batch.lines[start])
        self._attempts.enter_at(file, step, at)
        self._check_doubtful_bar(file, step, to.planned_steps(batch, self._run.config))
        current = file.current
        if current.step_map is not before:
            step, to = self._step_of(file, batch, start)
        current.step_map = to
        current.follow(batch.template)
        self._recorder.plan(file, batch, to)
        last = current.loss_steps[-1] if current.loss_steps else current.step
        current.widest_gap = max(current.widest_gap, 0 if last is None else step - last)
        stop = start + 1
        if last is None or step > last:
            stop = self._end_of_stretch(file, batch, counters, start, step)
        rows, shift = batch.part(start, stop), step - counters[start]
        steps = [counter + shift for counter in counters[start:stop]]
        if len(steps) > 1:
            gaps = map(sub, steps[1:], steps)
            current.widest_gap = max(current.widest_gap, *gaps)
            to.move_to(batch, stop - 1, counters[stop - 1], counters[stop - 2])
            to.epoch = batch.epochs[stop - 1] if batch.epochs else to.epoch
        if has_loss:
            self._note_loss_steps(file, rows, steps)
        ticks = self._recorder.reach(file, rows, steps, sure=steps[-1] > 0 or has_loss)
        self._recorder.keep(file, rows, steps, _fidelity(file), ticks=ticks)
        return stop

    def _end_of_stretch(
        self, file: FileState, batch: Batch, counters: list[int], start: int, step: int
    ) -> int:
        """The first row after `start` that needs a decision, as a fall or a new epoch does."""
        (attempt, details), current = self._context.attempt_of(file), file.current
        if not attempt.trained or details.stepless_nan_source or file.reread_to is not None:
            return start + 1
        planned = self._run.planned_steps(attempt) or 0
        if attempt.failure or attempt.finished or attempt is not self._run.attempt:
            highest: float = attempt.step or 0
        else:
            highest = planned - 2 if step <= planned else MAX_STEP
        highest -= step - counters[start]
        widest = inf if file.kind is FileKind.DOCUMENT else order.LEAP * current.widest_gap
        is_global = batch.unit in GLOBAL_UNITS or current.step_map.per_epoch is False
        epochs = None if is_global else batch.epochs
        last = counters[start]
        for row in range(start + 1, len(counters)):
            if not 0 < counters[row] - last <= widest or counters[row] > highest:
                return row
            if epochs and epochs[row] != epochs[start]:
                return row
            last = counters[row]
        return len(counters)

    def _place_side_rows(
        self, file: FileState, batch: Batch, counters: list[int], start: int, step: int
    ) -> int:
        """Places rows that do not move the file's counter, such as evaluations."""
        # An event file may log its rate by step and its loss by epoch, so that rate shows nothing.
        shows_progress = EVAL_LOSS in batch.metrics or file.kind is not FileKind.EVENTS
        if shows_progress and order.leaps(file, step):
            self._keep_stray(file, batch.part(start, start + 1), step)
            return start + 1
        self._attempts.enter_at(file, step, batch.time_of(start))
        self._check_doubtful_bar(file, step, None)
        attempt, highest = self._context.attempt_of(file)[0], MAX_STEP
        if attempt.finished and file.kind is not FileKind.LOG and step - 1 == attempt.step:
            step -= 1  # Lightning files a test after its fit under the next step.
        if shows_progress or attempt is not self._run.attempt:
            highest = min(file.current.step or 0, attempt.step or 0)
        stop, shift, epochs = start + 1, step - counters[start], batch.epochs
        while stop < len(counters) and counters[stop - 1] < counters[stop] <= highest - shift:
            if epochs and epochs[stop] != epochs[start]:
                break
            stop += 1
        rows, steps = batch.part(start, stop), [each + shift for each in counters[start:stop]]
        if shows_progress:
            self._recorder.reach(file, rows, steps, sure=step > 0)
        self._keep(file, rows, steps)
        return stop

    def _check_doubtful_bar(self, file: FileState, step: int, total: int | None) -> None:
        """A bar that is far ahead of the first stated step was counting something else."""
        attempt, details = self._context.attempt_of(file)
        if details.doubtful_bar_source != file.source_id or attempt.trained:
            return
        is_ahead = (attempt.step or 0) > step + 1 or attempt.step == attempt.total_steps
        if is_ahead or total not in (None, attempt.total_steps):
            self._attempts.forget_doubtful_bar(file)

    def _hold(self, file: FileState, row: Batch, step: int) -> None:
        """Only a finite loss has to wait. A NaN must alert now, whatever its step."""
        self._context.update.moved = True
        if not _has_finite_loss(row):
            self._keep(file, row, [step])
            row = structs.replace(row, metrics={})
        file.current.doubtful_row = structs.replace(row, lines=[row.lines[0]])

    def _decide_doubtful_row(self, file: FileState, step: int, template: int) -> bool:
        """It was a stray if the next row goes on from the rows before it. Returns if it was not."""
        current = file.current
        assert current.doubtful_row
        doubtful, last = self._step_of(file, current.doubtful_row, 0)[0], current.step or 0
        is_stray = last <= step <= doubtful if doubtful > last else step > last
        is_stray |= current.doubtful_row.template != template == current.template
        gap = current.widest_gap
        self._release(file, is_stray=is_stray)
        if not is_stray and file.current is current:
            # The lines may have grown rarer, but one leap says nothing of that.
            current.widest_gap = max(gap, step - doubtful)
        return not is_stray

    def _release(self, file: FileState, *, is_stray: bool) -> None:
        row, file.current.doubtful_row = file.current.doubtful_row, None
        assert row
        step, step_map = self._step_of(file, row, 0)
        if is_stray:
            self._keep_stray(file, row, step)
        else:
            self._place_leading(file, row, row.counters or [], 0, step, step_map)

    def _keep_stray(self, file: FileState, row: Batch, step: int) -> None:
        """A stray's finite loss is no part of the training curve, so its row is left out."""
        if not _has_finite_loss(row):
            self._keep(file, row, [step])

    def _keep(self, file: FileState, rows: Batch, steps: list[int] | None) -> None:
        self._recorder.keep(file, rows, steps, _fidelity(file))

    def _note_loss_steps(self, file: FileState, rows: Batch, steps: list[int]) -> None:
        last_few = slice(-order.LATE_LINES - 1, None)
        file.current.loss_steps = sorted({*file.current.loss_steps, *steps[last_few]})[last_few]
        evidence = self._context.attempt_of(file)[1].interval.loss_steps
        for step in steps[: ENOUGH_EVIDENCE - len(evidence)]:
            add_evidence(evidence, step)
        if file.kind is FileKind.EVENTS:
            file.last_at = rows.time_of(-1)

    def _continue_earlier_event_file(self, file: FileState, at: float | None) -> None:
        """Each launch opens a new event file, which goes on from the last one."""
        ended = [
            other
            for other in self._state.files.values()
            if other.kind is FileKind.EVENTS and other.last_at and at and other.last_at < at
        ]
        if ended:
            last = max(ended, key=lambda other: other.last_at or 0).current
            file.current = FileAttempt(last.number, loss_steps=list(last.loss_steps))

    def _is_known_row(self, file: FileState, batch: Batch, row: int, step: int) -> bool:
        """A table that gains a column is rewritten at once. A relaunch's differs, or grows."""
        if file.kind is not FileKind.TABLE:
            return False
        own = (step, batch.metrics[LOSS][row]) if LOSS in batch.metrics else None
        first = own and (file.first_loss or own)
        if file.reread_to is not None and step <= file.reread_to:
            differs = first is not None and step <= first[0] and own != first
            if not differs and self._context.written < file.reread_written + FLUSH_SECONDS:
                return True
            self._attempts.restart(file, batch.time_of(row))
            first = file.first_loss = own
        file.reread_to, file.first_loss = None, first or file.first_loss
        return False


def _has_finite_loss(row: Batch) -> bool:
    return LOSS in row.metrics and isfinite(row.metrics[LOSS][0])


def _fidelity(file: FileState) -> Fidelity:
    return _FIDELITY.get(file.kind, Fidelity.EXACT)
