"""Follows the training bar."""

from msgspec import structs

from monitor.model.events import Batch, Progress
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.endings import Endings
from monitor.tracking.recorder import Recorder
from monitor.tracking.state import FileState
from monitor.tracking.steps import StepMap


class Bars:
    def __init__(
        self, context: Context, attempts: Attempts, endings: Endings, recorder: Recorder
    ) -> None:
        self._context, self._attempts = context, attempts
        self._endings, self._recorder = endings, recorder

    def place(self, file: FileState, bar: Progress) -> int:
        """Returns the step that the bar shows."""
        row, before = _as_row(bar), file.current
        step, step_map = self._step_of(file, row, bar.counter)
        if bar.provisional and step <= (before.step or 0):
            return step
        if bar.sure and bar.counter and before.used and step < (before.bar or 0) // 2:
            self._attempts.restart(file, bar.at, bar.line)
        self._attempts.enter_at(file, step, bar.at, is_bar=bar.elapsed is not None)
        (attempt, details), current = self._context.attempt_of(file), file.current
        if current is not before:
            step, step_map = self._step_of(file, row, bar.counter)
        if bar.parting and attempt.failure is not None:
            current.step = current.bar = details.stated_step = step
            if step > (attempt.step or 0):
                self._endings.move_failure(attempt, step)
            return step
        total = step_map.planned_steps(row, self._context.run.config)
        if not bar.sure and attempt.trained and total != attempt.total_steps:
            self._context.update.moved = True
            return step
        if not bar.sure and not attempt.trained:
            details.doubtful_bar_source = file.source_id
        if not bar.provisional:
            current.step_map = step_map
            current.bar, current.bar_is_new, current.elapsed = step, True, bar.elapsed
        if bar.at is None and current.clock_offset is not None and bar.elapsed is not None:
            row.times = [current.clock_offset + bar.elapsed]
        self._recorder.plan(file, row, step_map)
        is_sure = bar.sure and step > (attempt.resumed_from or 0)
        self._recorder.reach(file, row, [step], sure=is_sure, timed=not bar.provisional)
        return step

    def _step_of(self, file: FileState, row: Batch, counter: int) -> tuple[int, StepMap]:
        step_map = structs.replace(file.current.step_map)
        has_ended = self._endings.was_announced(self._context.attempt_of(file)[0])
        return step_map.advance(row, 0, counter, may_wrap=not has_ended), step_map


def _as_row(bar: Progress) -> Batch:
    return Batch(
        metrics={},
        lines=[bar.line],
        unit=bar.unit,
        size=bar.size,
        epochs=None if bar.epoch is None else [bar.epoch],
        planned_epochs=bar.planned_epochs,
        first_epoch=bar.first_epoch,
        times=None if bar.at is None else [bar.at],
        elapsed=None if bar.elapsed is None else [bar.elapsed],
    )
