"""OpenMMLab: MMEngine, and MMCV before it."""

import re

from monitor.formats.names import with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.fields import values_in
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.statement import as_evaluation
from monitor.model.events import Phase
from monitor.model.values import EPOCH, EVAL_LOSS

_HEAD = re.compile(
    r"(?P<unit>Epoch|Iter)(?:\((?P<mode>\w{1,10})\))? ++(?:\[(?P<epoch>\d{1,9})\] ?)?"
    r"\[ *+(?P<index>\d{1,15})(?:/(?P<size>\d{1,15}))?\]\s"
)
_EPOCHS = re.compile(r"workflow: .{1,200}, max: (\d{1,9}) epochs|max_epochs ?= ?(\d{1,9})\b")
_SAVING = re.compile(r"Saving checkpoint at (\d{1,15}) (epoch|iter)")
_RESUMED = re.compile(
    r"resumed epoch:? \d+, iter:? (\d{1,15})|resumed from .{1,300}, iter (\d{1,15})"
)


class MmEngine(Format):
    name = "MMEngine"
    cues = ("epoch", "iter")

    epochs: int | None = None

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        head = _HEAD.match(body)
        if head and (head["mode"] or ("lr: " in body and "data_time: " in body)):
            self._read_metrics(head, line, log)
        elif found := _SAVING.match(body):
            log.saved(
                line, f"{found[2]}_{found[1]}.pth", int(found[1]) if found[2] == "iter" else None
            )
            if found[2] == "epoch" and int(found[1]) == self.epochs:
                log.finish(line)
        elif found := _RESUMED.match(body):
            log.launch(line, int(found[1] or found[2]))
        else:
            if found := _EPOCHS.search(body):
                self.epochs = int(found[1] or found[2])
            return False
        return True

    def _read_metrics(self, head: re.Match[str], line: Line, log: Log) -> None:
        values = values_in(line.body[head.end() :])
        seconds = values.pop("time", None)
        index, size = int(head["index"]), parse_count(head["size"])
        if head["mode"] not in (None, "train"):
            log.activity(line, Phase.EVALUATING)
            if size in (None, index):
                scores = as_evaluation(values)
                log.note(line, scores if EVAL_LOSS in scores else values)
        elif log.leads(self.name, Authority.FRAMEWORK):
            metrics, position = with_common_names(values), Position(index, size)
            if head["epoch"] and head["unit"] == "Epoch":
                position = Position(index, size, int(head["epoch"]), self.epochs, 1)
                metrics[EPOCH] = float(head["epoch"])
            log.take_position(line, position, metrics, seconds)
