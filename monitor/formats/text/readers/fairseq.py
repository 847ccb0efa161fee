"""fairseq and metaseq, in their simple and JSON formats. The step is `num_updates`."""

import re

from monitor.formats.names import with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority
from monitor.formats.text.fields import values_in
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import numbers_of, parse_mapping
from monitor.model.events import Phase
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_INNER = re.compile(r"epoch (\d{1,9}): +\d+ / \d+ ")
_CHECKPOINT = re.compile(r"(?i)(saved|loaded) checkpoint (\S+) \(epoch \d+ @ (\d{1,15}) updates")
_SUBSET = re.compile(r"on '(\w+)' subset")
_UPDATES = "num_updates"


class Fairseq(Format):
    name = "fairseq"
    cues = (_UPDATES, "updates", "begin validation")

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
            return _read_json(line, log) if body.startswith("{") else _read_simple(line, log)
        else:
            return False
        return True


def _read_json(line: Line, log: Log) -> bool:
    values = numbers_of(parse_mapping(line.body)) if "}" in line.body else {}
    key = next((key for key in values if key.endswith(_UPDATES)), None)
    if key is None:
        return False
    subset = key.removesuffix(_UPDATES)
    values = {name.removeprefix(subset): value for name, value in values.items()}
    _take(values, subset.rstrip("_"), line, log)
    return True


def _read_simple(line: Line, log: Log) -> bool:
    inner, subset = _INNER.search(line.body), _SUBSET.search(line.body)
    values = values_in(line.body[inner.end() :] if inner else line.body)
    if _UPDATES not in values:
        return False
    if inner:
        values[EPOCH] = float(inner[1])
    _take(values, subset[1] if subset else "" if inner else "train", line, log)
    return True


def _take(values: dict[str, float], subset: str, line: Line, log: Log) -> None:
    """`subset` is empty for a line from within an epoch, and `train` for an epoch's averages."""
    step = parse_count(values.pop(_UPDATES))
    if step is None:
        return
    if subset not in ("", "train"):
        metrics = {f"{subset}_{key}": value for key, value in values.items() if key != EPOCH}
        if LOSS in values and not subset.startswith("test"):
            metrics[EVAL_LOSS] = metrics.pop(f"{subset}_{LOSS}")
        log.note(line, metrics, step)
    elif not log.leads(Fairseq.name, Authority.FRAMEWORK):
        return
    elif not subset:
        log.take_step(line, step, None, with_common_names(values))
    elif log.step_losses:
        log.take_step(line, step, None, {})
    else:
        log.take_step(line, step, None, with_common_names(values))
        log.step_losses = False
