"""The ImageNet style of timm, Swin, DETR and MAE: `Train: [3/300][50/1251] loss 4.5 (4.6)`.

The figure in brackets is the epoch's mean, which one overflow spoils until the epoch ends.
"""

import re

from monitor.formats.names import with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.fields import Field, fields_in, values_of
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.statement import as_evaluation
from monitor.model.events import Phase
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_TRAIN = re.compile(
    r"(?:Train(?:ing)?(?: Epoch)?|Epoch):? *+\[?(\d{1,9})(?:/(\d{1,9}))?\]?\s*+"
    r"\[ *+(\d{1,15})/ *+(\d{1,15})(?: \( *+\d++%\))?\]"
)
_TEST = re.compile(
    r"(?:Test|Val|Valid|Validation|Eval)(?: \(EMA\))?:?\s++\[ *+(\d{1,15})/ *+(\d{1,15})\]"
)
_CLOSING_AVERAGES = ("Averaged stats:", "* Acc@1", "* Prec@1")


class Meters(Format):
    name = "timm, Swin or DETR"
    cues = ("train", "epoch", "test", "val", "averaged stats", "* acc@1", "* prec@1")

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _TRAIN.match(body):
            fields = fields_in(body[found.end() :])
            if not any(field.mean is not None for field in fields):
                return False
            self._read_batch(found, fields, line, log)
        elif found := _TEST.match(body):
            log.activity(line, Phase.EVALUATING)
            if int(found[1]) >= int(found[2]) - 1 and "(EMA)" not in body:
                _read_means(fields_in(body[found.end() :]), line, log)
        elif body.startswith(_CLOSING_AVERAGES):
            if log.phase is Phase.EVALUATING:
                _read_means(fields_in(body), line, log)
        else:
            return False
        return True

    def _read_batch(self, head: re.Match[str], fields: list[Field], line: Line, log: Log) -> None:
        if not log.leads(self.name, Authority.FRAMEWORK):
            return
        epoch, index, size = int(head[1]), int(head[3]), int(head[4])
        timer = next((field for field in fields if field.key.lower() == "time"), None)
        metrics = with_common_names(values_of([field for field in fields if field is not timer]))
        metrics[EPOCH] = float(epoch)
        epochs = parse_count(head[2]) or parse_count(log.config.epochs)
        # They count epochs from 0, but some copies from 1.
        first = log.counter.first_epoch if log.counter.epoch is not None else int(epoch == 1)
        log.take_position(line, Position(index, size, epoch, epochs, first), metrics)


def _read_means(fields: list[Field], line: Line, log: Log) -> None:
    means = {f.key: f.value if f.mean is None else f.mean for f in fields if f.key}
    scores = as_evaluation(means)
    if EVAL_LOSS in scores and LOSS not in scores:
        log.note(line, scores)
        log.phase = None
