"""What follows once rows have their steps: the attempt moves on, and the rows are handed over."""

from bisect import bisect_right
from collections.abc import Sequence

from monitor.model.events import Batch, Phase
from monitor.model.files import FileKind
from monitor.model.signals import Fidelity, Rows, Ticks
from monitor.model.values import EVAL_LOSS, LOSS, LOSS_SCALE
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.duplicates import Duplicates
from monitor.tracking.state import FileState
from monitor.tracking.steps import StepMap


class Recorder:
    def __init__(self, context: Context, attempts: Attempts, duplicates: Duplicates) -> None:
        self._context, self._state, self._run = context, context.state, context.run
        self._attempts, self._duplicates = attempts, duplicates

    def reach(
        self, file: FileState, batch: Batch, steps: list[int], *, sure: bool, timed: bool = True
    ) -> list[Ticks]:
        """The file has shown these rising steps, which are `sure` if they must be training's."""
        (attempt, details), current, last = self._context.attempt_of(file), file.current, steps[-1]
        if current.step is None or last > current.step:
            current.step = last
        if sure:
            current.used = file.has_steps = True
            if not attempt.trained:
                self._attempts.confirm_training(attempt, steps[0])
            self.note_times(file, batch)
        if details.stated_step is None or last > details.stated_step:
            details.stated_step = last
            if attempt.step is None or last > attempt.step:
                self._attempts.advance(file, last, batch.lines[-1] if attempt.failure else "")
        if not timed or attempt is not self._run.attempt:
            return []
        start = bisect_right(steps, attempt.resumed_from or 0)
        ticks = self._state.pace.advance(file.source_id, steps, batch, start, details.timesheet)
        details.timesheet.has_bar |= not batch.metrics
        for each in ticks:
            details.timesheet.add(each.step, each.steps, each.seconds, each.pause, self._run)
        self._context.update.signals += ticks
        return ticks

    def plan(self, file: FileState, batch: Batch, step_map: StepMap) -> None:
        """Takes the attempt's planned steps from the row that the step map is at."""
        attempt = self._context.attempt_of(file)[0]
        total = step_map.planned_steps(batch, self._run.config)
        if step_map.per_epoch:
            attempt.epoch_steps = batch.size or step_map.epoch_length or attempt.epoch_steps
        was_one_epochs = total is None and batch.size == attempt.total_steps
        if total == attempt.total_steps or not (total or was_one_epochs):
            return
        if attempt.total_steps is None or file.kind is FileKind.LOG:
            if attempt.step == attempt.total_steps and not 0 < (total or 0) <= (attempt.step or 0):
                attempt.finished = False
            attempt.total_steps = total

    def note_training(self, file: FileState, batch: Batch) -> None:
        """A training loss shows progress even when nothing tells its step."""
        attempt = self._context.attempt_of(file)[0]
        file.current.used = file.has_steps = True
        self.note_times(file, batch)
        if not attempt.trained:
            self._attempts.confirm_training(attempt, attempt.step)
            self._attempts.finish_if_done(file, None)
        if not attempt.step:
            self._attempts.advance(file, attempt.step, batch.lines[-1] if attempt.failure else "")

    def note_times(self, file: FileState, batch: Batch) -> None:
        # An event file's clock is in UTC, and a console's may not be.
        if batch.times and (file.kind is FileKind.LOG or not self._state.has_console()):
            times = self._context.attempt_of(file)[0].times
            times.first_step = times.first_step or batch.times[0]
            times.last_step = max(times.last_step or 0, batch.times[-1])
            times.see(batch.times[0])
            times.see(batch.times[-1])

    def keep(
        self,
        file: FileState,
        batch: Batch,
        steps: Sequence[int] | None,
        fidelity: Fidelity,
        *,
        ticks: Sequence[Ticks] = (),
        bar_steps: Sequence[int] | None = None,
    ) -> None:
        """Stores the rows, and gives the detectors those that are news."""
        if not batch.metrics:
            return
        rows = Rows(
            dict(batch.metrics),
            steps or [None] * len(batch),
            fidelity,
            batch.times,
            batch.lines,
            attempt=file.current.number,
            source_id=file.source_id,
            step_seconds=batch.step_seconds,
            bar_steps=bar_steps,
            offsets=batch.offsets,
            template=batch.template,
        )
        pace = self._state.pace
        if not rows.step_seconds and pace.source_id == file.source_id and LOSS in rows.metrics:
            rows.step_seconds = pace.step_lengths(rows.steps, ticks)
        self._duplicates.note(file, rows)
        if steps is None and fidelity is not Fidelity.COUNTED:
            rows.metrics = {
                name: column
                for name, column in rows.metrics.items()
                if not self._duplicates.is_duplicate(rows.attempt, rows.source_id, name, column[0])
            }
        if rows.metrics:
            self._context.update.rows.append(rows)
            self._tell_detectors(rows)

    def _tell_detectors(self, rows: Rows) -> None:
        if rows.attempt != len(self._run.attempts):
            # At rest the console is read first, and it may have lost these losses in a buffer.
            self._state.replay_due |= not self._context.live and LOSS in rows.metrics
            return
        if self._context.restated_to is not None or self._duplicates.are_out_of_order(rows):
            return
        for news in self._duplicates.unjudged(rows):
            self._context.update.signals.append(news)
            if LOSS_SCALE in news.metrics:
                self._run.loss_scale = news.metrics[LOSS_SCALE][-1]
            if EVAL_LOSS in news.metrics and LOSS not in rows.metrics:
                step, runtimes = news.steps[-1], rows.metrics.get("eval_runtime")
                self._state.pace.announce(Phase.EVALUATING, step)
                timesheet = self._state.attempts[-1].timesheet
                timesheet.announce(
                    Phase.EVALUATING, step or 0, None, runtimes[-1] if runtimes else None
                )
