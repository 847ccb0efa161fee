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
_HEADING = re.compile(r"Epoch (\d{1,9})/(\d{1,9})")
_EPOCH_ONLY = re.compile(r"-? ?\d++s - (?=\w{1,60}: )")
_SAVING = re.compile(r"Epoch \d+: (?:.{0,200}, )?saving model to (.{1,1000})")
_STOPPED = re.compile(r"Epoch \d+: early stopping")
_RANKS_APART = 10
"""In batches: how far one rank may get before a slower one prints the heading."""


class Keras(Format):
    name = "Keras"
    cues = ("loss: ", "/step", "epoch ", "eta: ")

    ended: bool = False
    """The epoch's last line has been read."""

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _BATCH.match(body):
            self._read_batch(found, line, log)
        elif (found := _EPOCH_ONLY.match(body)) and log.epoch is not None:
            log.note(line, _metrics(body) | {EPOCH: float(log.epoch)})
            if log.epoch == log.epochs:
                log.finish(line)
        elif found := _SAVING.match(body):
            log.saved(line, found[1])
        elif _STOPPED.match(body):
            log.finish(line)
        else:
            if found := _HEADING.fullmatch(body):
                self._read_heading(int(found[1]), int(found[2]), line, log)
            return False
        return True

    def _read_batch(self, found: re.Match[str], line: Line, log: Log) -> None:
        index, size, rest = int(found[1]), parse_count(found[2]), line.body[found.end() :]
        metrics, counter = _metrics(rest), log.counter
        # `evaluate` and `predict` draw the same bar, under no heading of their own.
        same_epoch = log.leader == self.name and log.epoch == counter.epoch
        if same_epoch and self.ended and log.epoch is None and LOSS in metrics:
            self._begin_again(size == counter.size, log)
        other_bar = self.ended or index < counter.index or counter.size not in (None, size)
        if LOSS not in metrics or (same_epoch and other_bar):
            if index <= 1 or index == size:
                log.activity(line, Phase.EVALUATING)
            return
        if not log.leads(self.name, Authority.FRAMEWORK):
            return
        # Keras 3 draws its last line twice, the second time with the epoch's own figures.
        last = index == size and "━" not in found[0] and not rest.startswith("ETA")
        self.ended = last or any(map(is_evaluation, metrics))
        if log.epoch is not None:
            metrics[EPOCH] = float(log.epoch)
        log.take_position(line, Position(index, size, log.epoch, log.epochs, 1), metrics)

    def _read_heading(self, epoch: int, epochs: int, line: Line, log: Log) -> None:
        """The same epoch once more is another `fit` of one epoch, or else another launch."""
        if log.leader != self.name or epoch != log.counter.epoch or line.rank:
            return
        if epochs == 1 and not log.failed:
            self._begin_again(self.ended, log)
        elif self.ended or log.failed or log.counter.index > _RANKS_APART:
            log.launch(line)

    def _begin_again(self, surely: bool, log: Log) -> None:
        if surely:
            log.counter.next_epoch()
            self.ended = False


def _metrics(text: str) -> dict[str, float]:
    pairs = " - ".join(part for part in text.split(" - ") if ": " in part and "ETA" not in part)
    return with_common_names(values_in(pairs))
