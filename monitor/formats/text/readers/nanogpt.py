"""nanoGPT, whose `iter` lines are training and whose `step` lines are evaluation; and its kin."""

import re

from monitor.formats.names import with_common_names
from monitor.formats.numbers import NUMBER
from monitor.formats.settings_keys import config_from
from monitor.formats.text.counter import Authority
from monitor.formats.text.fields import fields_in, values_in, values_of
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import numbers_of
from monitor.model.values import EVAL_LOSS, LOSS

_ITERATION = re.compile(r"iter (\d{1,15}): (?=loss \S+, (?:.{0,200} )?time)")
_ESTIMATE = re.compile(r"step (\d{1,15}): (?=train loss \S+, val loss )")
_SPEEDRUN = re.compile(r"step:(\d{1,15})/(\d{1,15}) (?=(?:\w{1,30}:\S++ ){0,6}train_time:)")
_LLM_C = re.compile(rf"s:(\d{{1,15}}) (trl|tel):({NUMBER})")
_SETTING = re.compile(
    r"(?:Overriding: )?(max_iters|log_interval|learning_rate) ?= ?([\d.e_-]+) *(?:#|$)"
)


class NanoGpt(Format):
    name = "nanoGPT"
    cues = (
        *("iter ", "val loss", "overriding", "max_iters", "log_interval", "learning_rate ="),
        *("train_time:", " trl:", " tel:"),
    )

    overriding: bool = False

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _ITERATION.match(body):
            fields = fields_in(body[found.end() :])
            seconds = next((field.seconds for field in fields if field.key == "time"), None)
            metrics = with_common_names(values_of([f for f in fields if f.key != "time"]))
            if log.leads(self.name, Authority.FRAMEWORK):
                log.take_step(line, int(found[1]), None, metrics, step_seconds=seconds)
        elif found := _ESTIMATE.match(body):
            estimates = values_of(fields_in(body[found.end() :]))
            if "val loss" in estimates:
                estimates[EVAL_LOSS] = estimates.pop("val loss")
            log.note(line, estimates, int(found[1]))
        elif found := _SPEEDRUN.match(body):
            values = values_of([f for f in fields_in(body[found.end() :]) if not f.unit])
            self._take(with_common_names(values), int(found[1]), int(found[2]), line, log)
        elif found := _LLM_C.match(body):
            loss = numbers_of({LOSS if found[2] == "trl" else EVAL_LOSS: found[3]})
            rest = with_common_names(values_in(body[found.end() :]))
            self._take(loss | rest, int(found[1]), None, line, log)
        elif body.startswith("Overriding config with "):
            self.overriding = True
            log.may_launch(line)
        elif (found := _SETTING.match(body)) and (self.overriding or body.startswith("Over")):
            log.configure(line, config_from({found[1]: found[2]}))
        else:
            return False
        return True

    def _take(
        self, metrics: dict[str, float], step: int, total: int | None, line: Line, log: Log
    ) -> None:
        if log.leads(self.name, Authority.FRAMEWORK):
            log.take_step(line, step, total, metrics)
