"""Places the rows that print no counter. They go to the step at which their file stands."""

from math import isfinite

from monitor.model.events import Batch, Finish
from monitor.model.signals import Fidelity
from monitor.model.values import COMMON_METRICS, EVAL_LOSS, LOSS
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.endings import Endings
from monitor.tracking.recorder import Recorder
from monitor.tracking.state import FileState
from monitor.tracking.steps import planned_epochs

TOOK_THE_BARS_STEP = -1
"""As a record's `bar_step`, this marks a reading whose step is withdrawn if stdout is buffered."""


class SteplessRows:
    def __init__(
        self, context: Context, attempts: Attempts, endings: Endings, recorder: Recorder
    ) -> None:
        self._context, self._run = context, context.run
        self._attempts, self._endings, self._recorder = attempts, endings, recorder

    def place(self, file: FileState, batch: Batch, start: int) -> int:
        """Places the row at `start` and all that plainly follow from it. Returns the next row."""
        self._attempts.catch_up(file, None)
        is_training = LOSS in batch.metrics and batch.leads
        if is_training and batch.epochs:
            self._note_epoch(file, batch, start, batch.epochs[start])
        rows = batch.part(start, self._end_of_stretch(file, batch, start))
        current, details = file.current, self._context.attempt_of(file)[1]
        step = self._step_of_loss(file, rows) if LOSS in rows.metrics else current.step
        if step is None or details.losses_are_buffered:
            self._keep_without_steps(file, rows)
        elif current.bar is not None and len(current.loss_steps) <= 1:
            self._recorder.keep(
                file, rows, [step], Fidelity.COUNTED, bar_steps=[TOOK_THE_BARS_STEP]
            )
        else:
            self._recorder.keep(file, rows, [step], Fidelity.PRINTED)
        if rows.epochs:
            self._end_epoch(file, rows, rows.epochs[-1])
        return start + len(rows)

    def _end_of_stretch(self, file: FileState, batch: Batch, start: int) -> int:
        attempt = self._context.attempt_of(file)[0]
        if file.current.step is not None or batch.epochs or not attempt.trained or attempt.failure:
            return start + 1
        return end_of_finite_losses(batch, start)

    def _step_of_loss(self, file: FileState, rows: Batch) -> int | None:
        (attempt, details), current = self._context.attempt_of(file), file.current
        elsewhere = self._context.state.files.get(details.doubtful_bar_source or 0, file)
        if elsewhere is not file and details.had_other_bars and not attempt.trained:
            self._attempts.forget_doubtful_bar(elsewhere)  # That file draws a bar an epoch.
        self._recorder.note_training(file, rows)
        self._context.update.moved = True
        if current.step is None:
            return None
        if current.loss_steps[-1:] != [current.step]:
            current.loss_steps = [*current.loss_steps[-1:], current.step]
            return current.step
        # If the very first losses come together, stdout is buffered and the bar tells nothing.
        if len(current.loss_steps) == 1 and current.bar is not None:
            if not details.losses_are_buffered:
                self._context.update.recount.add(attempt.number)
            details.losses_are_buffered = True
        return None

    def _keep_without_steps(self, file: FileState, rows: Batch) -> None:
        details, own = self._context.attempt_of(file)[1], file.current.stepless
        name = next((name for name in COMMON_METRICS if name in rows.metrics), "")
        # Another file of the launch may have given the first of these losses already.
        known = details.stepless.get(name, 0) - own.get(name, 0) if name in (LOSS, EVAL_LOSS) else 0
        own[name] = own.get(name, 0) + len(rows)
        if known < len(rows):
            details.stepless[name] = own[name]
            self._recorder.keep(file, rows.part(max(known, 0), len(rows)), None, Fidelity.PRINTED)

    def _note_epoch(self, file: FileState, batch: Batch, row: int, epoch: int) -> None:
        """Epochs that go back belong to another training: the next fold, model or try."""
        last = file.current.summary_epoch
        if last is not None and epoch < last - (epoch > 1):
            self._attempts.restart(file, batch.time_of(row), batch.lines[row])
        file.current.several_an_epoch |= epoch == file.current.summary_epoch
        file.current.summary_epoch = epoch
        file.current.follow(batch.template)

    def _end_epoch(self, file: FileState, rows: Batch, epoch: int) -> None:
        """A line has summed up an epoch, and the last epoch's summary finishes the attempt."""
        current, attempt = file.current, self._context.attempt_of(file)[0]
        step_map, planned = current.step_map, planned_epochs(rows, self._run.config)
        step_map.learn_numbering(rows, epoch)
        step_map.epoch_was_summed_up = True
        # From 0, some scripts print the number of epochs and some the last one's: `0/25`, `0/24`.
        is_last = planned is not None and planned - 1 + step_map.first_epoch <= epoch <= planned
        has_length = step_map.size or step_map.epoch_length
        is_mid_epoch = current.several_an_epoch or (has_length and not step_map.is_at_the_end)
        if is_last and attempt.trained and not is_mid_epoch and attempt.failure is None:
            self._endings.finish(file.source_id, attempt, Finish(at=rows.time_of(-1)))


def end_of_finite_losses(batch: Batch, start: int) -> int:
    """A loss with no step that is not finite goes alone, since it is never taken for a copy."""
    losses = batch.metrics.get(LOSS, ())
    broken = (row for row in range(start, len(losses)) if not isfinite(losses[row]))
    return max(next(broken, len(batch)), start + 1)
