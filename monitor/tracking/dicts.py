"""Places the Trainer's dicts, and notices when their steps must be worked out again.

With unbuffered stdout, a dict sits beside the bar of its step. Otherwise it can only be counted.
Which of the two holds, and what the logging interval is, may come out late.
"""

from collections.abc import Callable

from msgspec import structs

from monitor.model.events import Batch, Progress
from monitor.model.run import Attempt
from monitor.model.signals import Fidelity, Record
from monitor.model.values import EPOCH, LOSS
from monitor.tracking.attempts import Attempts
from monitor.tracking.bars import Bars
from monitor.tracking.context import Context
from monitor.tracking.logging_interval import ENOUGH_EVIDENCE, add_evidence
from monitor.tracking.recorder import Recorder
from monitor.tracking.state import AttemptState, FileState
from monitor.tracking.stepless import TOOK_THE_BARS_STEP
from monitor.tracking.steps import DictStepMap, is_second_print


class TrainerDicts:
    def __init__(
        self, context: Context, attempts: Attempts, bars: Bars, recorder: Recorder
    ) -> None:
        self._context, self._state, self._run = context, context.state, context.run
        self._attempts, self._bars, self._recorder = attempts, bars, recorder

    def place(self, file: FileState, batch: Batch, start: int) -> int:
        """Places the dict at `start` and all that plainly follow from it. Returns the next row."""
        if (stop := self._end_of_stretch(file, batch, start)) > start:
            self._place_stretch(file, batch.part(start, stop))
            return stop
        row = batch.part(start, start + 1)
        bar = None
        if row.counters:
            bar = Progress(row.counters[0], row.size, row.elapsed[0] if row.elapsed else None)
            self.place_bar(file, bar)
        metrics = _metrics_of(row, 0)
        (self._place_loss if LOSS in metrics else self._place_evaluation)(file, row, metrics)
        if bar is not None:
            self.place_bar(file, structs.replace(bar, logged=LOSS in metrics))
        return start + 1

    def place_bar(self, file: FileState, bar: Progress) -> None:
        """Places any training bar, and takes from it what it shows of the logging interval."""
        attempt, details = self._context.attempt_of(file)
        evidence, current = details.interval, file.current
        is_after_a_burst = current.dicts and evidence.bursts and not current.bar_is_new
        if is_after_a_burst and not (bar.provisional or evidence.wiped_at):
            fitted = evidence.fit(bar.counter - (attempt.resumed_from or 0))
            if fitted not in (None, evidence.fitted) and evidence.fits < ENOUGH_EVIDENCE:
                evidence.fitted, evidence.fits = fitted, evidence.fits + 1
                self.revise(attempt, details)
        step = self._bars.place(file, bar)
        attempt, details = self._context.attempt_of(file)
        # The last step is wiped for the closing summary, whether or not it is logged.
        is_last = attempt.finished or step == attempt.total_steps
        if bar.logged and step > details.interval.last_wipe and not (bar.provisional or is_last):
            details.interval.last_wipe = step
            details.interval.wipes += 1
            if add_evidence(details.interval.wiped_at, step):
                self.revise(attempt, details)

    def revise(self, attempt: Attempt, details: AttemptState) -> None:
        """Takes the rule that the evidence now gives, and asks for a recount if it is new."""
        evidence, total = details.interval, self._run.planned_steps(attempt)
        if attempt.number > 1:
            self._learn_from_attempt_before(attempt, details)
        if total and (details.stated_step or 0) > total:
            total = None
        rule = evidence.rule(attempt, self._run.config, total)
        if rule != details.dict_steps.rule:
            details.dict_steps.change_rule(rule, evidence.dicts)
            if evidence.dicts or evidence.evals:
                self._context.update.recount.add(attempt.number)
                self.end_recount(attempt.number)

    def begin_recount(self, number: int) -> Callable[[Record], int | None]:
        """Call the result on each of the attempt's counted records in turn, then `end_recount`."""
        details = self._state.attempts[number - 1]
        step_map = details.dict_steps = DictStepMap(details.dict_steps.rule)

        def step_of(record: Record) -> int | None:
            if record.bar_step == TOOK_THE_BARS_STEP:
                return None if details.losses_are_buffered else record.step
            return step_map.advance(record.metrics, record.bar_step)

        return step_of

    def end_recount(self, number: int) -> None:
        attempt, details = self._run.attempts[number - 1], self._state.attempts[number - 1]
        known = [step for step in (details.stated_step, _counted_step(details)) if step is not None]
        attempt.step = max(known, default=None)

    def _end_of_stretch(self, file: FileState, batch: Batch, start: int) -> int:
        """The first row from `start` on that is not a dict beside its bar, just when one is due."""
        (attempt, details), current = self._context.attempt_of(file), file.current
        evidence, rule = details.interval, details.dict_steps.rule
        due = details.dict_steps.expected()
        is_routine = (
            len(evidence.wiped_at) == len(evidence.bar_steps) == ENOUGH_EVIDENCE
            and not (rule.by_count or attempt.failure or attempt.finished)
            and attempt is self._run.attempt
            and current.dicts == evidence.dicts
            and batch.metrics.keys() == current.last_dict.keys()
            and batch.size == attempt.total_steps
        )
        epochs, last_epoch = batch.metrics.get(EPOCH), current.last_dict.get(EPOCH, 0.0)
        if not (is_routine and batch.counters and epochs and due and rule.interval):
            return start
        for row in range(start, len(batch)):
            if batch.counters[row] != due or due == rule.total or epochs[row] < last_epoch:
                return row
            due, last_epoch = (due // rule.interval + 1) * rule.interval, epochs[row]
        return len(batch)

    def _place_stretch(self, file: FileState, rows: Batch) -> None:
        details, current = self._context.attempt_of(file)[1], file.current
        steps = rows.counters or []
        evidence, step_map = details.interval, details.dict_steps
        current.dicts = evidence.dicts = evidence.dicts + len(rows)
        evidence.last_wipe, evidence.wipes = steps[-1], evidence.wipes + len(rows)
        current.last_dict = step_map.last_dict = _metrics_of(rows, -1)
        step_map.step, step_map.epoch = steps[-1], current.last_dict[EPOCH]
        current.bar, current.bar_is_new = steps[-1], True
        current.elapsed = rows.elapsed[-1] if rows.elapsed else None
        if not rows.times and rows.elapsed and (offset := current.clock_offset) is not None:
            rows = structs.replace(rows, times=[offset + elapsed for elapsed in rows.elapsed])
        ticks = self._recorder.reach(file, rows, steps, sure=True)
        self._recorder.keep(file, rows, steps, Fidelity.COUNTED, ticks=ticks, bar_steps=steps)

    def _place_loss(self, file: FileState, row: Batch, metrics: dict[str, float]) -> None:
        current, details = file.current, self._context.attempt_of(file)[1]
        bar_moved = current.bar_is_new and (current.bar or 0) > (details.dict_steps.step or 0)
        if not bar_moved and metrics[LOSS] and metrics == current.last_dict:
            return  # Another node or a callback printed the same dict.
        if is_second_print(metrics, current.last_dict):
            if current.dicts == details.interval.dicts:
                self._place_second_print(file, row, details.dict_steps.step)
            return
        self._find_attempt(file, row, metrics.get(EPOCH))
        (attempt, details), current = self._context.attempt_of(file), file.current
        evidence, bar = details.interval, current.bar if current.bar_is_new else None
        current.bar_is_new, current.last_dict = False, metrics
        current.dicts += 1
        self._recorder.note_training(file, row)
        if current.dicts <= evidence.dicts:
            return
        is_news = evidence.dicts < 3
        if is_news and EPOCH in metrics:
            evidence.epochs.append(metrics[EPOCH])
        if bar is None and evidence.dicts and not evidence.bursts:
            is_news = evidence.bursts = True
        elif bar is not None and not evidence.bursts:
            is_news |= add_evidence(evidence.bar_steps, bar)
        if is_news:
            self.revise(attempt, details)
        evidence.dicts += 1
        step = details.dict_steps.advance(metrics, bar)
        if step is not None and (current.bar is None or step > (current.step or 0)):
            current.step = step
        if (_counted_step(details) or 0) > (attempt.step or 0):
            self._attempts.advance(file, step, row.lines[0])
        elif step is None:
            self._context.update.moved = True
        self._keep(file, row, step, bar)

    def _place_second_print(self, file: FileState, row: Batch, step: int | None) -> None:
        if step is not None:
            self._keep(file, row, step, None)
            return
        # With no step to make the two dicts one, only what the first did not say is kept.
        known = file.current.last_dict
        news = {name: column for name, column in row.metrics.items() if name not in known}
        self._recorder.keep(file, structs.replace(row, metrics=news), None, Fidelity.PRINTED)

    def _place_evaluation(self, file: FileState, row: Batch, metrics: dict[str, float]) -> None:
        self._attempts.catch_up(file, None)
        (attempt, details), current = self._context.attempt_of(file), file.current
        evidence, bar = details.interval, current.bar
        current.evals += 1
        if current.evals <= evidence.evals:
            return
        if evidence.dicts == evidence.evals == 0:
            self.revise(attempt, details)
        evidence.evals += 1
        if not attempt.trained and bar is not None and bar == attempt.total_steps:
            # Before training, the bar beside an evaluation is the evaluation's own.
            bar = attempt.resumed_from or 0
            self._attempts.forget_doubtful_bar(file)
        self._context.update.moved = True
        self._keep(file, row, details.dict_steps.advance(metrics, bar), bar)

    def _keep(self, file: FileState, row: Batch, step: int | None, bar: int | None) -> None:
        offset, elapsed = file.current.clock_offset, file.current.elapsed
        if not row.times and bar is not None and offset is not None and elapsed is not None:
            row = structs.replace(row, times=[offset + elapsed])
        steps, bars = None if step is None else [step], None if bar is None else [bar]
        self._recorder.keep(file, row, steps, Fidelity.COUNTED, bar_steps=bars)

    def _find_attempt(self, file: FileState, row: Batch, epoch: float | None) -> None:
        if epoch is not None and epoch < file.current.last_dict.get(EPOCH, epoch):
            self._attempts.restart(file, row.time_of(0), row.lines[0])
        while file.current.number < len(self._run.attempts):
            current, details = file.current, self._context.attempt_of(file)[1]
            step_map, step = details.dict_steps, None
            if current.dicts == details.interval.dicts:
                # A killed job loses what was in its buffer, and the epoch then shows the leap.
                rough = step_map.step_at(epoch) if (step_map.epoch or 0) >= 0.1 else None
                step = max(step_map.expected() or 0, int(0.9 * (rough or 0)))
            self._attempts.catch_up(file, step)
            if file.current is current:
                return

    def _learn_from_attempt_before(self, attempt: Attempt, details: AttemptState) -> None:
        evidence, earlier = details.interval, self._state.attempts[attempt.number - 2].dict_steps
        interval = earlier.rule.interval or 0
        step = earlier.step_at(next(iter(evidence.epochs), None))
        if attempt.resumed_from:
            fits = interval > 1 and not any(wipe % interval for wipe in evidence.wiped_at)
            evidence.inherited = interval if fits else None
        elif interval and step and not (evidence.bar_steps or evidence.wiped_at):
            evidence.origin = max(0, round(step / interval) - 1) * interval


def _metrics_of(batch: Batch, row: int) -> dict[str, float]:
    return {name: column[row] for name, column in batch.metrics.items()}


def _counted_step(details: AttemptState) -> int | None:
    """A bar that is wiped for each dict knows better than a count how far the run is."""
    return None if details.interval.wiped_at else details.dict_steps.step
