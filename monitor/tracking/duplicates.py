"""Makes one curve of what several files say, and gives the detectors each value once.

Values at the same step are duplicates. So are those that no step joins: a script may print with no
step what it writes to an event file with one, or log by epoch there what it prints by batch. Taken
together, they would be a loss that falls twice.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from math import isfinite
from typing import cast

from msgspec import structs

from monitor.model.files import FileKind
from monitor.model.signals import Fidelity, Record, Rows
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.state import FileAttempt, FileState
from monitor.tracking.units import ENOUGH_LOSSES

_MORE_THAN_A_LAG = 4
"""A file that is written in bursts may be at half of another's step, but hardly at a quarter."""


class Duplicates:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context, self._state, self._attempts = context, context.state, attempts

    def note(self, file: FileState, rows: Rows) -> None:
        """Gathers the evidence on which files tell of which metrics, and in what units."""
        details, current, metrics = self._context.attempt_of(file)[1], file.current, rows.metrics
        losses = metrics.get(LOSS, ())
        has_nan = not isfinite(sum(losses)) and not all(map(isfinite, losses))
        current.metrics.update(metrics)
        if rows.steps[0] is None:
            if has_nan and not details.last_loss_is_nan:
                details.stepless_nan_source = file.source_id
            elif has_nan or (losses and details.stepless_nan_source == file.source_id):
                details.stepless_nan_source = None
            return
        steps = cast(list[int], rows.steps)
        if rows.fidelity is not Fidelity.COUNTED:
            if EPOCH in metrics:
                current.epoch_length.see(steps, metrics[EPOCH])
            if losses:
                current.loss_profile.see(steps, losses)
        for name in metrics.keys() - details.metric_sources.keys():
            details.metric_sources[name] = file.source_id
            others = (other for other in self._state.files.values() if other is not file)
            self._state.has_duplicates |= any(name in other.current.metrics for other in others)
        if losses:
            details.last_loss_is_nan = not isfinite(losses[-1])
            if has_nan or details.stepless_nan_source == file.source_id:
                details.stepless_nan_source = None
            if details.metric_sources[LOSS] != file.source_id and not self._context.live:
                self._state.has_duplicates |= self._may_fall_again(steps, rows)

    def is_duplicate(self, attempt: int, source_id: int, name: str, value: float) -> bool:
        """Whether a value with no step repeats what another file gives with steps."""
        details = self._state.attempts[attempt - 1]
        if name == LOSS and details.stepless_nan_source == source_id and not isfinite(value):
            return False
        return details.metric_sources.get(name, source_id) != source_id

    def without_duplicates(self, record: Record) -> Record:
        file = self._state.files.get(record.source_id)
        if file is not None and file.counts_other_units:
            record = structs.replace(record, step=None)
        if record.step is not None or record.fidelity is Fidelity.COUNTED:
            return record  # A Trainer dict with no step may yet get one.
        own = {
            name: value
            for name, value in record.metrics.items()
            if not self.is_duplicate(record.attempt, record.source_id, name, value)
        }
        return structs.replace(record, metrics=own)

    def are_out_of_order(self, rows: Rows) -> bool:
        """The detectors are to hear of such rows in a replay, among another file's values."""
        nan_source = self._state.attempts[rows.attempt - 1].stepless_nan_source
        return self._state.has_duplicates or nan_source not in (None, rows.source_id)

    def unjudged(self, rows: Rows) -> Iterator[Rows]:
        """The parts of these rows, whose steps rise, that the detectors have not had."""
        if rows.steps[0] is None:
            yield rows
            return
        judged, steps = self._state.judged, cast(list[int], rows.steps)
        # A stray line far beyond the run's step must not make all later values look old.
        reached = min(steps[-1], self._context.run.attempt.step or steps[-1])
        by_first_new_row = defaultdict(list)
        for name in rows.metrics:
            last = judged.last.get(name, -1)
            by_first_new_row[bisect_right(steps, last)].append(name)
            judged.last[name] = max(last, reached)
            if steps[0] < judged.first.setdefault(name, steps[0]):
                judged.first[name], self._state.replay_due = steps[0], True
        for start, names in sorted(by_first_new_row.items()):
            for name in (LOSS, EVAL_LOSS):
                if name in names and not isfinite(sum(rows.metrics[name])):
                    yield from self._late_nans(rows, name, start, reached)
            if start < len(steps):
                yield rows.part(start, len(steps), names)

    def review(self) -> bool:
        """Returns whether the stored records must go through `without_duplicates`."""
        state = self._state
        if (console := state.console_with_losses()) is not None:
            for file in state.files.values():
                if file.kind is not FileKind.LOG and _counts_other_units(file, console.current):
                    self._set_aside(file, console)
        has_duplicates, state.has_duplicates = state.has_duplicates, False
        return has_duplicates

    def _late_nans(self, rows: Rows, name: str, first_new: int, reached: int) -> Iterator[Rows]:
        """A loss that is not finite is news at any step: one rank or data set may have it alone."""
        judged, steps = self._state.judged, cast(list[int], rows.steps)
        told_to = judged.last_non_finite.get(name, -1)
        broken = [row for row, loss in enumerate(rows.metrics[name]) if not isfinite(loss)]
        for row in broken:
            if row < first_new and steps[row] > told_to:
                # One replay puts it among the other values, which tells the last good step.
                self._state.replay_due |= not judged.had_late_nan
                judged.had_late_nan = True
                yield rows.part(row, row + 1, [name])
        if broken:
            judged.last_non_finite[name] = max(told_to, min(steps[broken[-1]], reached))

    def _may_fall_again(self, steps: list[int], rows: Rows) -> bool:
        """The loss goes on from the console's last step, far higher. Only the rest can show why."""
        console, judged_to = self._state.console_with_losses(), self._state.judged.last.get(LOSS)
        if console is None or console.current.loss_steps[-1] != judged_to:
            return False
        beyond = rows.metrics[LOSS][bisect_right(steps, judged_to) :]
        return bool(beyond) and console.current.loss_profile.has_been_under(beyond[0])

    def _set_aside(self, file: FileState, console: FileState) -> None:
        state = self._state
        file.counts_other_units = state.has_duplicates = True
        state.counts_batches |= console.current.epoch_length.exceeds(file.current.epoch_length)
        for details in state.attempts:
            details.metric_sources |= dict.fromkeys(console.current.metrics, console.source_id)
        self._attempts.take_back_steps(file, console)


def _counts_other_units(file: FileState, console: FileAttempt) -> bool:
    own, epochs = file.current, console.epoch_length
    if file.counts_other_units or own.step is None:
        return False
    counts_epochs = len(own.loss_steps) >= ENOUGH_LOSSES and epochs.is_counted_by(own.step)
    if counts_epochs or epochs.exceeds(own.epoch_length):
        return True
    if own.number != console.number or not own.loss_steps:
        return False
    # It may count samples, or calls to the logger: one fall of the loss takes far more of them.
    few, many = sorted((own, console), key=lambda each: each.loss_steps[-1])
    is_far = many.loss_steps[-1] >= _MORE_THAN_A_LAG * few.loss_steps[-1]
    return is_far and few.loss_profile.falls_sooner_than(many.loss_profile)
