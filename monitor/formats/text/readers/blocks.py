"""OLMo and Composer, which print a step's heading and then one metric a line."""

import math
import re

from msgspec import field

from monitor.formats.names import with_common_names
from monitor.formats.numbers import NUMBER, parse_count, parse_number
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.events import Phase
from monitor.model.values import EVAL_LOSS, LOSS

_OLMO = re.compile(r"\[step=([\d,]{1,20}?)/([\d,]{1,20}?|\?+)(?:,[a-z][^\]]{0,100})?\]$")
_COMPOSER = re.compile(r"(?:\[epoch=(\d{1,9})\])?\[batch=(\d{1,15})(?:/(\d{1,15}))?\]:$")
_COMPOSER_BY_AMOUNT = re.compile(r"\[(?:token|sample)=\d{1,20}/\d{1,20}\]:$")
_EVALUATION = re.compile(r"\[(?:Eval batch|eval_step)=\d|Eval metrics:?$|Running evaluation for ")
_METRIC = re.compile(rf"(?:Train |(Eval) )?([\w/][^=:]{{0,200}})(?:=|: )({NUMBER})$")
_COMPOSER_LOSS = {"loss/train/total": LOSS}
_BATCHES_BEFORE = "time/batch"
_MAX_METRICS = 200


class Blocks(Format):
    name = "OLMo or Composer"
    cues = (
        *("[step=", "batch=", "[token=", "[sample="),
        *("eval_step=", "eval metrics", "running evaluation", "eval/"),
    )

    heading: Line | None = None
    position: Position | None = None
    values: dict[str, float] = field(default_factory=dict)

    def read(self, line: Line, log: Log) -> bool:
        metric = _METRIC.match(line.body) if line.inner[:1] in " \t" else None
        value = parse_number(metric[3]) if metric else None
        if metric and value is not None and (self.heading or metric[2].startswith("eval/")):
            self._open(self.heading or line, self.position, log)
            if len(self.values) < _MAX_METRICS:
                self.values[("eval " if metric[1] else "") + metric[2]] = value
            if "loss" in metric[2].lower() and not math.isfinite(value):
                self.close(log)  # bad news does not wait for the next line
            return True
        self.close(log)
        text = line.text[-200:]
        if found := _OLMO.search(text):
            self._open(line, Position(parse_count(found[1]) or 0, parse_count(found[2])), log)
        elif found := _COMPOSER.search(text):
            position = Position(int(found[2]), parse_count(found[3]))
            if found[1]:
                position.epoch, position.first_epoch = int(found[1]), 1
                position.epochs = parse_count(log.config.epochs)
            self._open(line, position, log)
        elif _COMPOSER_BY_AMOUNT.search(text):
            self._open(line, Position(0), log)
        elif _EVALUATION.search(text):
            log.activity(line, Phase.EVALUATING)
            self._open(line, None, log)
        else:
            return False
        return True

    def close(self, log: Log) -> None:
        heading, position, values = self.heading, self.position, self.values
        if heading is None:
            return
        self.heading, self.position, self.values = None, None, {}
        log.listen(self.name, False)
        if position is None:
            losses = [key for key in values if re.search(r"(?i)loss|CrossEntropy", key)]
            log.note(heading, {EVAL_LOSS if [k] == losses[:1] else k: v for k, v in values.items()})
        elif log.leads(self.name, Authority.FRAMEWORK):
            if not position.index and _BATCHES_BEFORE in values:
                position = Position((parse_count(values[_BATCHES_BEFORE]) or 0) + 1)
            named = {_COMPOSER_LOSS.get(key, key): value for key, value in values.items()}
            log.take_position(heading, position, with_common_names(named))

    def _open(self, heading: Line, position: Position | None, log: Log) -> None:
        self.heading, self.position = heading, position
        log.listen(self.name, True)
