"""Places the statements of a trainer whose habits are not known beforehand."""

from msgspec import Struct, field

from monitor.formats.names import is_evaluation
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.statement import Statement, Unit
from monitor.model.events import Launch, Phase
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_LEAST_ROUND_PLAN = 1000
_SUMMARIES_KEPT = 3
_HALF_A_THOUSAND = 500


class Loop(Struct, omit_defaults=True):
    summaries: list[str] = field(default_factory=list)
    rank: int | None = None
    """The one whose summaries are followed."""
    last_epoch: int | None = None
    """Of the last summary with a training loss."""
    from_zero: bool = False
    several_an_epoch: bool = False
    epoch_ended: bool = False
    """A line has summed up an epoch since the last step."""
    counter: str | None = None
    """The word for the step, in the lines that hold a training loss alone."""
    averaged: bool = False
    opening: tuple[int, float] | None = None
    """The first step of this launch, and its loss."""
    loss: float = 0
    evaluation: float | None = None

    def take(self, said: Statement, name: str, line: Line, log: Log) -> None:
        if said.epoch == 0 or log.epoch == 0:
            self.from_zero = True
        if EVAL_LOSS in said.metrics and LOSS not in said.metrics:
            self._take_evaluation(said, line, log)
        elif said.index is None:
            self._take_summary(said, line, log)
        elif self._sums_up_steps(said, log):
            log.note(line, _scores(said.metrics))
        elif log.leader == name and _counts_another_set(said, said.index, log):
            log.activity(line, Phase.EVALUATING)
        else:
            self._take_step(said, said.index, name, line, log)
        if said.index is None and said.epoch is not None:
            self.epoch_ended = True

    def end_epoch(self, said: Statement, line: Line, log: Log) -> None:
        """For a summary with no loss in it."""
        self.epoch_ended = True
        if log.step is None or _at_the_end(log):
            self._finish_after_last_epoch(said, line, log)

    def _sums_up_steps(self, said: Statement, log: Log) -> bool:
        """A mean, or a loss beside an evaluation's, for steps that have had lines of their own."""
        sums_up = EVAL_LOSS in said.metrics or (said.averaged and not self.averaged)
        if not sums_up or self.counter is None or not log.step_losses:
            return False
        told = said.index == log.counter.index and said.epoch in (None, log.counter.epoch)
        return told or said.counter != self.counter

    def _take_step(self, said: Statement, index: int, name: str, line: Line, log: Log) -> None:
        metrics = said.metrics
        if LOSS in metrics and EVAL_LOSS not in metrics:
            self.counter, self.averaged = said.counter, said.averaged
        elif LOSS in metrics and self._is_still_on_show(metrics[EVAL_LOSS]):
            metrics = {key: value for key, value in metrics.items() if not is_evaluation(key)}
        self.evaluation = said.metrics.get(EVAL_LOSS)
        if (step := log.bar.step_for(index, log)) is not None:
            log.take_step(line, step, None, metrics)
        elif log.leads(name, Authority.LOOP if LOSS in metrics else Authority.HINT):
            step, total = self._place(said, index, log)
            if metrics and log.epoch is not None:
                metrics.setdefault(EPOCH, float(log.epoch))
            log.take_step(
                line, step, total, metrics, step_seconds=said.step_seconds, elapsed=said.elapsed
            )
        elif EVAL_LOSS in metrics:
            log.note(line, _scores(metrics))
        self.epoch_ended = False
        if LOSS in metrics:
            self.loss = metrics[LOSS]
            if self.opening is None or (log.step or 0) <= self.opening[0]:
                self.opening = (index, self.loss)

    def _is_still_on_show(self, evaluation: float) -> bool:
        """Some loops repeat the last evaluation on every line, perhaps with fewer digits."""
        last = self.evaluation
        return bool(self.counter) and last is not None and evaluation in (last, round(last, 3))

    def _place(self, said: Statement, index: int, log: Log) -> tuple[int, int | None]:
        counter, size = log.counter, said.size
        if said.in_thousands and abs(counter.index + counter.stride - index) <= _HALF_A_THOUSAND:
            index = counter.index + counter.stride
        planned = size is not None and size in (log.config.total_steps, log.config.max_steps)
        if said.unit is Unit.GLOBAL_STEP or planned:
            return counter.place(Position(index, size))
        epoch, epochs = log.epoch if said.epoch is None else said.epoch, said.epochs or log.epochs
        if epoch is None and index < counter.index and not (log.finished or log.failed):
            ran_out = said.unit is Unit.BATCH and _at_the_end(log)
            if ran_out or self.epoch_ended or self._learns_on(said, index, log):
                counter.next_epoch()
        if counter.epoch is None and _is_early_in_a_late_epoch(index, size, epoch, epochs):
            counter.per_epoch = True
        step, total = counter.place(Position(index, size, epoch, epochs))
        if said.unit is not Unit.STEP or counter.per_epoch or epochs:
            return step, total
        # Until the first epoch ends, only a round number looks like a plan and not like its length.
        is_round = size is not None and size >= _LEAST_ROUND_PLAN and size % 100 == 0
        return step, size if is_round else total

    def _learns_on(self, said: Statement, index: int, log: Log) -> bool:
        """The counter is back at its start, but the loss is not."""
        if self.opening is None or said.size or index > self.opening[0]:
            return False
        loss = said.metrics.get(LOSS, self.opening[1])
        return bool(log.counter.per_epoch) or abs(loss - self.loss) < abs(loss - self.opening[1])

    def _take_evaluation(self, said: Statement, line: Line, log: Log) -> None:
        index, counter = said.index, log.counter
        own_counter = said.size is not None and said.size != counter.size
        behind = index is not None and not counter.offset and index + 1 < (log.step or 0)
        if (own_counter or behind) and log.step is not None:
            log.activity(line, Phase.EVALUATING)  # one batch of many
        elif self._is_new(said, line, log):
            self.evaluation = said.metrics[EVAL_LOSS]
            own_step = counter.offset or log.bar.moves or own_counter
            log.note(line, said.metrics, None if own_step else index)
            if counter.per_epoch and _at_the_end(log):
                self._finish_after_last_epoch(said, line, log)

    def _take_summary(self, said: Statement, line: Line, log: Log) -> None:
        if not self._is_new(said, line, log):
            return
        metrics = said.metrics
        epoch = log.epoch if said.epoch is None else said.epoch
        afterword = epoch is None and self.last_epoch is not None
        if log.step_losses or log.trainer or afterword:
            log.note(line, _scores(metrics))
        else:
            if (epoch or 0) <= 1 < (self.last_epoch or 0) and log.step is None:
                log.events.append(Launch(at=line.at, line=line.text))  # a new fold, or a new try
                log.finished = log.failed = False
            if epoch is not None and epoch == self.last_epoch and LOSS in metrics:
                self.several_an_epoch = True
            self.last_epoch = epoch
            log.bar.confirm_by_epoch(line, log, numbered=epoch is not None)
            log.note(line, metrics)
        if said.epochs and said.epochs > 2 and said.epoch == int(not self.from_zero):
            log.bar.spans_first_of(said.epochs, line, log)
        self._finish_after_last_epoch(said, line, log)

    def _finish_after_last_epoch(self, said: Statement, line: Line, log: Log) -> None:
        epoch = log.epoch if said.epoch is None else said.epoch
        if epochs := said.epochs or log.epochs:
            # From 0, some print the number of epochs and some the last one's: `0/25`, `0/24`.
            last = epochs - (self.from_zero and epochs % 5 == 0)
        else:
            # A lone bar that is full before the first summary is out may have counted the epochs.
            by_bar = log.bar.total if log.bar.may_repeat and log.bar.moves == 1 else None
            last = (parse_count(log.config.epochs) or by_bar or 0) - self.from_zero
        unsure = self.several_an_epoch and not log.step_losses
        if epoch and epoch == last and not (log.finished or unsure):
            log.finish(line)

    def _is_new(self, said: Statement, line: Line, log: Log) -> bool:
        """Every rank may print it, and so may two handlers of one logger."""
        if line.rank is not None and LOSS in said.metrics:
            self.rank = line.rank if self.rank is None else self.rank
            if line.rank != self.rank:
                return False
        place = f"{log.step} {log.epoch} {said.epoch} {said.index} "
        summary = f"{place}{said.metrics}"[:200]
        is_new = summary not in self.summaries
        here = [earlier for earlier in self.summaries if earlier.startswith(place)]
        self.summaries = [*here[1 - _SUMMARIES_KEPT :], summary]
        unnumbered = said.epoch is None and said.index is None and log.epoch is None
        return is_new or (unnumbered and LOSS in said.metrics)


def _scores(metrics: dict[str, float]) -> dict[str, float]:
    return {key: value for key, value in metrics.items() if is_evaluation(key)}


def _at_the_end(log: Log) -> bool:
    """The epoch has no room for another line."""
    counter = log.counter
    return counter.size is not None and counter.index + counter.stride >= counter.size


def _counts_another_set(said: Statement, index: int, log: Log) -> bool:
    """Many loops print a validation's batches just as they print training's, but for the size."""
    counter = log.counter
    if not said.size or not counter.size or said.size == counter.size or log.failed:
        return False
    epoch = log.epoch if said.epoch is None else said.epoch
    same_epoch = epoch is not None and epoch == counter.epoch
    paused = log.phase is Phase.EVALUATING or (same_epoch and _at_the_end(log))
    return paused and said.size < counter.size and (same_epoch or index < counter.index)


def _is_early_in_a_late_epoch(
    index: int, size: int | None, epoch: int | None, epochs: int | None
) -> bool:
    """As a resumed run is, if its counter starts again with each epoch."""
    if not (size and epoch and epochs):
        return False
    return epoch > 1 and 2 * index * epochs < size * (epoch - 1)
