"""What a line of named numbers states, once its steps are told apart from its metrics."""

from enum import IntEnum

from msgspec import Struct

from monitor.formats.names import common_name, is_evaluation, with_common_names
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.events import Launch, Phase
from monitor.model.values import EPOCH, EVAL_LOSS, LEARNING_RATE, LOSS


def as_evaluation(values: dict[str, float]) -> dict[str, float]:
    """Names the values of a line that is about evaluation as a whole."""
    return with_common_names(
        {
            key if is_evaluation(key) or _is_training(key) else f"eval_{key}": value
            for key, value in values.items()
        }
    )


def _is_training(key: str) -> bool:
    return "train" in key.lower() or common_name(key) in (EPOCH, LEARNING_RATE)


class Unit(IntEnum):
    """What a counter's name says that it counts."""

    BATCH = 0
    STEP = 1
    """Across epochs, until it is seen to start again."""
    GLOBAL_STEP = 2


class Statement(Struct, omit_defaults=True):
    metrics: dict[str, float]
    index: int | None = None
    size: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    unit: Unit = Unit.STEP
    step_seconds: float | None = None
    elapsed: float | None = None


class Loop(Struct, omit_defaults=True):
    """Places the statements of a trainer whose habits are not known beforehand."""

    last_summary: str = ""
    last_epoch: int = 0

    def take(self, said: Statement, name: str, line: Line, log: Log) -> None:
        if EVAL_LOSS in said.metrics and LOSS not in said.metrics:
            self._take_evaluation(said, line, log)
        elif said.index is None:
            self._take_summary(said, line, log)
        else:
            self._take_step(said, said.index, name, line, log)

    def _take_step(self, said: Statement, index: int, name: str, line: Line, log: Log) -> None:
        metrics = said.metrics
        if (step := log.bar.step_for(index, log)) is not None:
            log.take_step(line, step, None, metrics)
        elif log.leads(name, Authority.LOOP if LOSS in metrics else Authority.HINT):
            step, total = _place(said, index, log)
            log.take_step(
                line, step, total, metrics, step_seconds=said.step_seconds, elapsed=said.elapsed
            )
        elif EVAL_LOSS in metrics:
            log.note(line, {key: value for key, value in metrics.items() if is_evaluation(key)})

    def _take_evaluation(self, said: Statement, line: Line, log: Log) -> None:
        index, counter = said.index, log.counter
        own_counter = said.size is not None and said.size != counter.size
        behind = index is not None and not counter.offset and index + 1 < (log.step or 0)
        if (own_counter or behind) and log.step is not None:
            log.activity(line, Phase.EVALUATING)  # one batch of many
        elif self._is_new(said, log):
            log.note(line, said.metrics, None if counter.offset or log.bar.moves else index)

    def _take_summary(self, said: Statement, line: Line, log: Log) -> None:
        if not self._is_new(said, log):
            return
        metrics = said.metrics
        if log.step_losses or log.trainer:
            log.note(line, {key: value for key, value in metrics.items() if is_evaluation(key)})
        else:
            epoch = (log.epoch if said.epoch is None else said.epoch) or 0
            if epoch <= 1 < self.last_epoch and log.step is None:
                log.events.append(Launch(at=line.at, line=line.text))  # a new fold, or a new try
                log.finished = log.failed = False
            self.last_epoch = epoch
            log.bar.confirm_by_epoch(line, log)
            log.note(line, metrics)
        if said.epoch and said.epoch == said.epochs and not log.finished:
            log.finish(line)

    def _is_new(self, said: Statement, log: Log) -> bool:
        """Every rank may print it, and so may two handlers of one logger."""
        summary = f"{log.step} {log.epoch} {said.index} {said.metrics}"[:300]
        is_new, self.last_summary = summary != self.last_summary, summary
        unnumbered = said.epoch is None and said.index is None and log.epoch is None
        return is_new or (unnumbered and LOSS in said.metrics)


def _place(said: Statement, index: int, log: Log) -> tuple[int, int | None]:
    counter, size = log.counter, said.size
    planned = size is not None and size in (log.config.total_steps, log.config.max_steps)
    if said.unit is Unit.GLOBAL_STEP or planned:
        return counter.place(Position(index, size))
    epoch, epochs = log.epoch if said.epoch is None else said.epoch, said.epochs or log.epochs
    at_the_end = (
        size is not None and index < counter.index and counter.index + counter.stride >= size
    )
    if epoch is None and said.unit is Unit.BATCH and at_the_end and not log.finished:
        counter.next_epoch()
    step, total = counter.place(Position(index, size, epoch, epochs))
    runs_on = said.unit is Unit.STEP and not (counter.per_epoch or epochs)
    return step, size if runs_on else total
