"""Keras 2 and 3. Its loss is the running mean of the epoch."""

import re

from monitor.formats.names import is_evaluation, with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.fields import values_in
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.events import Phase
from monitor.model.values import EPOCH, LOSS

_BATCH = re.compile(
    r"(\d{1,15})/(\d{1,15}|Unknown) ++(?:\[[=>.]++\] - |━++ |- (?=\d++s\b)|(?=\d++s \d))"
)
_EPOCH_ONLY = re.compile(r"-? ?\d++s - (?=\w{1,60}: )")
_SAVING = re.compile(r"Epoch \d+: (?:.{0,200}, )?saving model to (.{1,1000})")
_STOPPED = re.compile(r"Epoch \d+: early stopping")


class Keras(Format):
    name = "Keras"
    cues = ("loss: ", "/step", "epoch ", "eta: ")

    ended_epoch: int | None = None

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _BATCH.match(body):
            self._read_batch(int(found[1]), parse_count(found[2]), body[found.end() :], line, log)
        elif (found := _EPOCH_ONLY.match(body)) and log.epoch is not None:
            log.note(line, _metrics(body) | {EPOCH: float(log.epoch)})
            if log.epoch == log.epochs:
                log.finish(line)
        elif found := _SAVING.match(body):
            log.saved(line, found[1])
        elif _STOPPED.match(body):
            log.finish(line)
        else:
            return False
        return True

    def _read_batch(self, index: int, size: int | None, rest: str, line: Line, log: Log) -> None:
        metrics, counter = _metrics(rest), log.counter
        # `evaluate` and `predict` draw the same bar, under no heading of their own.
        same_epoch = log.leader == self.name and log.epoch == counter.epoch
        other_bar = same_epoch and (index < counter.index or counter.size not in (None, size))
        if LOSS not in metrics or other_bar or (same_epoch and self.ended_epoch == log.epoch):
            if index <= 1 or index == size:
                log.activity(line, Phase.EVALUATING)
            return
        if not log.leads(self.name, Authority.FRAMEWORK):
            return
        self.ended_epoch = log.epoch if any(map(is_evaluation, metrics)) else -1
        if log.epoch is not None:
            metrics[EPOCH] = float(log.epoch)
        log.take_position(line, Position(index, size, log.epoch, log.epochs, 1), metrics)


def _metrics(text: str) -> dict[str, float]:
    pairs = " - ".join(part for part in text.split(" - ") if ": " in part and "ETA" not in part)
    return with_common_names(values_in(pairs))
