"""fairseq and metaseq, in their simple and JSON formats. The step is `num_updates`."""

import math
import re

from msgspec import field

from monitor.formats.names import with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority
from monitor.formats.text.fields import values_in
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import numbers_of, parse_mapping
from monitor.model.events import Phase, Reading
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_INNER = re.compile(r"epoch (\d{1,9}): +\d+ / \d+ ")
_CHECKPOINT = re.compile(r"(?i)(saved|loaded) checkpoint (\S+) \(epoch \d+ @ (\d{1,15}) updates")
_SUBSET = re.compile(r"on '(\w+)' subset")
_UPDATES = "num_updates"
_USUAL_LOG_INTERVAL = 100
_MAX_AVERAGES = 100


class Fairseq(Format):
    name = "fairseq"
    cues = (_UPDATES, "updates", "begin validation")

    averages: list[Reading] = field(default_factory=list)
    """Of the first epochs, until it is known whether lines from within an epoch will come."""

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _CHECKPOINT.search(body):
            if found[1].lower() == "saved":
                log.saved(line, found[2], int(found[3]))
                log.activity(line, Phase.SAVING, done=True)
            else:
                log.may_launch(line, int(found[3]), found[2])
        elif body.startswith("begin validation"):
            log.activity(line, Phase.EVALUATING)
        elif body.startswith("Preparing to save checkpoint"):
            log.activity(line, Phase.SAVING)
        elif _UPDATES in body and "loss" in body:
            stated = _from_json(body) if body.startswith("{") else _from_simple(body)
            return stated is not None and self._take(*stated, line, log)
        else:
            return False
        return True

    def close(self, log: Log) -> None:
        log.events += self.averages
        self.averages = []

    def _take(self, values: dict[str, float], subset: str, line: Line, log: Log) -> bool:
        """`subset` is empty for a line from within an epoch, and `train` for an epoch's means."""
        step = parse_count(values.pop(_UPDATES))
        if step is None:
            return True
        if subset not in ("", "train"):
            log.note(line, _scores(values, subset), step)
        elif log.leads(self.name, Authority.FRAMEWORK):
            if subset:
                self._take_average(with_common_names(values), step, line, log)
            else:
                self.averages = []
                log.take_step(line, step, None, with_common_names(values))
        return True

    def _take_average(self, metrics: dict[str, float], step: int, line: Line, log: Log) -> None:
        if log.step_losses:
            self.averages = []
        else:
            self.averages.append(Reading(metrics, step, at=line.at, line=line.text))
            interval = log.config.logging_steps or _USUAL_LOG_INTERVAL
            bad_news = not math.isfinite(metrics.get(LOSS, 0))
            if step > interval or bad_news or len(self.averages) >= _MAX_AVERAGES:
                self.close(log)
        log.take_step(line, step, None, {})


def _from_json(body: str) -> tuple[dict[str, float], str] | None:
    values = numbers_of(parse_mapping(body)) if "}" in body else {}
    key = next((key for key in values if key.endswith(_UPDATES)), None)
    if key is None:
        return None
    subset = key.removesuffix(_UPDATES)
    return {name.removeprefix(subset): value for name, value in values.items()}, subset.rstrip("_")


def _from_simple(body: str) -> tuple[dict[str, float], str] | None:
    inner, subset = _INNER.search(body), _SUBSET.search(body)
    values = values_in(body[inner.end() :] if inner else body)
    if _UPDATES not in values:
        return None
    if inner:
        values[EPOCH] = float(inner[1])
    return values, subset[1] if subset else "" if inner else "train"


def _scores(values: dict[str, float], subset: str) -> dict[str, float]:
    values = {key.removeprefix("valid_"): value for key, value in values.items()}
    scores = {f"{subset}_{key}": value for key, value in values.items() if key != EPOCH}
    if LOSS in values and not subset.startswith("test"):
        scores[EVAL_LOSS] = scores.pop(f"{subset}_{LOSS}")
    return scores
