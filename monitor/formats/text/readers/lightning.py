"""PyTorch Lightning's messages. Its bar is read with the other bars."""

import re

from monitor.formats.names import common_name
from monitor.formats.numbers import NUMBER, value_of
from monitor.formats.text.counter import Authority
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.files import Note
from monitor.model.values import EVAL_LOSS

_BANNER = re.compile(r"GPU available: \w+|LOCAL_RANK: \d+ - CUDA_VISIBLE|\S+ \S? *Trainable params")
_FINISHED = re.compile(
    r"`Trainer\.fit` stopped: |Monitored metric .{1,400}Signaling Trainer to stop"
)
_RESTORING = re.compile(r"Restoring states from the checkpoint (?:path|file) at (\S+)")
_STEP_IN_NAME = re.compile(r"step=(\d{1,15})")
_SAVING = re.compile(
    r"Epoch \d+, global step (\d{1,15}): (?:.{0,300}saving model to ['\"]?([^'\" ]+))?"
)
_REACHED = re.compile(rf": '?([\w/]{{1,100}})'? reached ({NUMBER})")
_BEST = re.compile(r"Metric \S+ improved")


class Lightning(Format):
    name = "Lightning"
    cues = (
        *("gpu available", "cuda_visible", "trainable params", "trainer.fit", "metric "),
        *("from the checkpoint", "global step"),
    )

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if _FINISHED.match(body):
            log.finish(line)
        elif found := _RESTORING.match(body):
            step = _STEP_IN_NAME.search(found[1])
            log.may_launch(line, int(step[1]) if step else None, found[1])
        elif found := _SAVING.match(body):
            _read_checked(int(found[1]), line, log)
            if found[2]:
                log.saved(line, found[2], int(found[1]))
        else:
            return bool(_BANNER.match(body) or _BEST.match(body))
        return True

    def notes(self, log: Log) -> list[Note]:
        if self.name not in log.formats or log.moves:
            return []
        return [
            Note(
                "bar_not_written",
                "Lightning has drawn no bar here. Its Rich bar writes nothing to a file.",
                "Pass callbacks=[TQDMProgressBar()] or logger=CSVLogger(…) to the Trainer.",
            )
        ]


def _read_checked(step: int, line: Line, log: Log) -> None:
    """With no bar, a verbose checkpoint callback is all that shows progress."""
    if log.leader in ("", Lightning.name) and log.leads(Lightning.name, Authority.HINT):
        log.take_step(line, step, None, {})
        found = _REACHED.search(line.body)
        if found and common_name(found[1]) == EVAL_LOSS:
            log.note(line, {EVAL_LOSS: value_of(found[2])}, step)
