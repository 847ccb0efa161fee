"""Progress bars, and the metrics that Lightning, torchtune and others put in them."""

import math
import re

from monitor.formats.names import is_evaluation, is_step_key, with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.bar import Bar, Role, parse_bar, split_after_bars
from monitor.formats.text.clock import Clock
from monitor.formats.text.counter import Authority
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line, decode, make_line
from monitor.formats.text.log import Log
from monitor.formats.text.plain_bar import skim_plain_bar
from monitor.formats.text.training_bar import LEADER
from monitor.model.events import Event, Reading
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_TORCHTUNE = re.compile(r"(\d{1,9})\|(\d{1,15})\|Loss: ")
_WARM_UP_MOVES = 3
_EMPTY_MEAN_BATCHES = 256


def _claim(bar: Bar, log: Log) -> Authority:
    """How much a bar looks like the training bar."""
    if bar.role not in (Role.UNLABELLED, Role.TRAINING, Role.OTHER):
        return Authority.NONE
    if bar.values and LOSS in with_common_names(bar.values):
        return Authority.LOOP
    if bar.role is Role.OTHER:
        return Authority.NONE
    announced = bar.total and bar.total in (log.config.total_steps, log.config.max_steps)
    if log.bar.is_glimpsed_by(bar, log):
        return Authority.BAR
    return Authority.BAR if bar.role is Role.TRAINING or announced else Authority.GUESS


def _encloses_training(bar: Bar, log: Log) -> bool:
    """A bar of epochs, known by the training bar below it having gone round as many times."""
    inner = log.bar
    if bar.nested or not (inner.nested and inner.total) or bar.total == inner.total:
        return False
    counts_epochs = bar.role in (Role.UNLABELLED, Role.EPOCHS, Role.TRAINING)
    return counts_epochs and math.ceil(inner.step / inner.total) == bar.total


def provisional_event(tail: bytes, log: Log) -> Event | None:
    """What the newest bar shows, of those that wait for more bytes."""
    for record in reversed(tail[1:].rsplit(b"\r", 2)[-2:]):
        if b"]" in record:
            line = make_line(next(split_after_bars(decode(record)), ""), Clock())
            if bar := parse_bar(line.body, nested=line.nested):
                return log.bar.peek(bar, line, log, _claim(bar, log))
    return None


class Tqdm(Format):
    name = "tqdm"
    cues = ("it/s", "s/it", "%|", "/s]", "/s,", "━━━━━")

    step: int | None = None
    loss: float | None = None
    """As last drawn: a postfix stays until it is set again, and Lightning draws it twice a step."""
    told: bool = False
    by_epoch: bool = False
    """The loss has only changed as an epoch ended, so its redraws are no readings."""
    evaluation: float | None = None
    evaluated: bool = False

    def read(self, line: Line, log: Log) -> bool:
        bar = parse_bar(line.body, nested=line.nested)
        if bar is None:
            return False
        if "v_num" in bar.values or "v_num=" in line.body:
            log.recognise("Lightning")
        self.evaluated = self.evaluated or bar.role is Role.EVALUATING
        if self._states_its_step(bar, line, log):
            return True
        claim = _claim(bar, log)
        if log.bar.see(bar, line, log, claim):
            if bar.values:
                self._read_postfix(bar, line, log)
            elif bar.role is Role.UNLABELLED:
                log.skimmer = self.name
        elif bar.role is Role.EPOCHS:
            self._read_epochs(bar, line, log)
        if bar.complete and not log.finished and _encloses_training(bar, log):
            log.finish(line)
        return True

    def skim(self, data: bytes, start: int, end: int, log: Log) -> int:
        bar = log.bar
        if log.leader != LEADER or bar.moves < _WARM_UP_MOVES or not bar.total or bar.labelled:
            return start
        is_plain = not (bar.counter.per_epoch or bar.epoch is not None or bar.side_is_last)
        if not is_plain or log.held or log.failed:
            return start
        return skim_plain_bar(data, start, end, bar.total, log)

    def _states_its_step(self, bar: Bar, line: Line, log: Log) -> bool:
        """torchtune and fairseq show the optimizer's step, where the bar counts batches."""
        tune = _TORCHTUNE.match(bar.label)
        step = int(tune[2]) if tune else parse_count(bar.values.get("num_updates"))
        if step is None or bar.role is Role.EVALUATING:
            return False
        name = "torchtune" if tune else "fairseq"
        log.recognise(name)
        stated, self.step = self.step, step
        if log.leads(name, Authority.FRAMEWORK) and step != stated:
            epochs = log.config.epochs if tune else None
            total = int(epochs * bar.total) if epochs and bar.total else None
            log.take_step(line, step, total, _metrics(bar))
        return True

    def _read_postfix(self, bar: Bar, line: Line, log: Log) -> None:
        metrics, step = _metrics(bar), log.bar.step
        loss = metrics.get(LOSS)
        if loss is not None and "Lightning" in log.formats and self._is_placeholder(bar, loss):
            return
        again = step == self.step
        self.told = self.told and again
        evaluation = metrics.get(EVAL_LOSS)
        if evaluation is not None and self._is_new_evaluation(evaluation):
            self.evaluation, self.evaluated = evaluation, False
            scores = {key: value for key, value in metrics.items() if is_evaluation(key)}
            self.told = self.told or log.held is not None
            log.note(line, scores, step)
        changed = loss is not None and repr(loss) != repr(self.loss)
        if changed:
            self.by_epoch = bar.complete and (self.by_epoch or self.loss is None)
        # Only a NaN is worth hearing of again.
        repeats = again and not (self.by_epoch and math.isfinite(loss or 0))
        if loss is not None and not self.told and (changed or repeats):
            metrics = {key: value for key, value in metrics.items() if not is_evaluation(key)}
            log.held, log.step_losses = Reading(metrics, step, at=line.at, line=line.text), True
            if not math.isfinite(loss):
                log.release()
                self.told = True
        self.step, self.loss = step, loss

    def _is_placeholder(self, bar: Bar, loss: float) -> bool:
        """Lightning 1 shows the mean of no losses as nan, until its first optimizer step."""
        unset = self.loss is None and math.isnan(loss) and "loss" in bar.values
        return bar.count == 0 or (unset and bar.count <= _EMPTY_MEAN_BATCHES)

    def _is_new_evaluation(self, value: float) -> bool:
        return repr(value) != repr(self.evaluation) or (self.evaluated and math.isnan(value))

    def _read_epochs(self, bar: Bar, line: Line, log: Log) -> None:
        metrics = _metrics(bar)
        if LOSS in metrics and not log.step_losses and repr(metrics[LOSS]) != repr(self.loss):
            self.loss = metrics[LOSS]
            log.note(line, metrics)
        if bar.complete and self.loss is not None and not log.finished:
            log.finish(line)


def _metrics(bar: Bar) -> dict[str, float]:
    values = {key: v for key, v in bar.values.items() if key != "v_num" and not is_step_key(key)}
    metrics = with_common_names(values)
    if bar.epoch is not None:
        metrics.setdefault(EPOCH, float(bar.epoch))
    return metrics
