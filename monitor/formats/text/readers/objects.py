"""One JSON object or Python dict a line: JSON Lines files, and loops that print their metrics."""

import re

from msgspec import field, structs

from monitor.formats.names import (
    common_name,
    is_evaluation,
    is_step_key,
    step_key_among,
    with_common_names,
)
from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.records import is_counter
from monitor.formats.text.clock import Clock, duration
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.loop import Loop
from monitor.formats.text.mappings import numbers_of, parse_mapping
from monitor.formats.text.statement import Statement, Unit, as_evaluation
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_OPENING = re.compile(r"[^{]{0,60}(?=\{ ?['\"])")
_WRAPPER = re.compile(r"^(?:metrics|data|logs?|values|scalars)/")
_EPOCH_AND_STEP = re.compile(r'"step": \[(\d{1,9}), (\d{1,15})\]')  # NVIDIA's DLLogger
_TOTALS = ("total_steps", "max_steps", "total_iters", "max_iters", "num_steps")
_TIMES = ("timestamp", "_timestamp", "time", "wall_time", "datetime", "ts", "date")
_MODES = ("mode", "split", "phase", "stage", "type", "event")
_TAGS = ("tag", "name", "key", "metric")
_NO_METRICS = frozenset({"percentage", "rank", "pid", *_TOTALS, *_TIMES})
_WITHIN_AN_EPOCH = ("step", "iter", "iteration", "it", "itr")
_MAX_CHARS = 65536
_UNIX_TIMES = (1e9, 1e10)


class Objects(Format):
    name = "JSON Lines"
    cues = ('{"', "{'", '{ "')

    loop: Loop = field(default_factory=Loop)
    clock: Clock = field(default_factory=Clock)

    def read(self, line: Line, log: Log) -> bool:
        opening = _OPENING.match(line.body)
        if not opening or log.trainer:
            return False
        body = line.body[opening.end() :]
        if re.search(r"(?i)(?:step|epoch|iter)\W*\d", opening[0]):
            return False
        # ms-swift ends its file by repeating all of it in one record.
        if not body.endswith("}") or len(body) > _MAX_CHARS or '"log_history": [' in body:
            return False
        if "[" in body:
            body = _EPOCH_AND_STEP.sub(r'"epoch": \1, "step": \2', body)
        values = {_WRAPPER.sub("", key): value for key, value in parse_mapping(body).items()}
        line = structs.replace(line, at=self._time(values) or line.at)
        if is_evaluation(opening[0]) and "train" not in opening[0].lower():
            values.setdefault("mode", "eval")
        return self._read(values, line, log)

    def _read(self, values: dict[str, object], line: Line, log: Log) -> bool:
        tag = next((values[key] for key in _TAGS if isinstance(values.get(key), str)), None)
        if tag and "value" in values:
            values[str(tag)] = values.pop("value")
        sizes = _take_sizes(values)
        numbers = numbers_of(values)
        step_key = step_key_among(tuple(numbers))
        index = parse_count(numbers[step_key]) if step_key else None
        if "train_runtime" in numbers and LOSS not in numbers:
            log.finish(line, index)
            return True
        said = _statement(values, numbers, index)
        said.size, said.epochs = said.size or sizes.get(step_key or ""), sizes.get(EPOCH)
        if step_key not in _WITHIN_AN_EPOCH:
            said.unit = Unit.GLOBAL_STEP
        goes_on = log.leader == self.name and (index or 0) >= log.counter.index
        only_steps = not log.step_losses and len(said.metrics) > 1
        has_loss = LOSS in said.metrics or EVAL_LOSS in said.metrics
        if not (has_loss or (index is not None and (goes_on or only_steps))):
            return False
        self.loop.take(said, self.name, line, log)
        return True

    def _time(self, values: dict[str, object]) -> float | None:
        for key in _TIMES:
            seconds = parse_number(values.get(key))
            if seconds is not None and _UNIX_TIMES[0] < seconds < _UNIX_TIMES[1]:
                return seconds
            if key in values and (stamp := self.clock.find(str(values[key]))):
                return stamp[0]
        return None


def _take_sizes(values: dict[str, object]) -> dict[str, int | None]:
    """Leaves the 10 of a counter such as `"iter": "10/50"`, and returns the 50."""
    if "global_step/max_steps" in values:
        values["global_step"] = values.pop("global_step/max_steps")
    sizes = {}
    for key, value in values.items():
        if isinstance(value, str) and "/" in value and is_counter(key):
            values[key], _, size = value.partition("/")
            sizes[key] = parse_count(size)
    return sizes


def _statement(
    values: dict[str, object], numbers: dict[str, float], index: int | None
) -> Statement:
    own = {k: v for k, v in numbers.items() if k not in _NO_METRICS and not is_step_key(k)}
    evaluation = any(is_evaluation(str(values.get(key, ""))[:40]) for key in _MODES)
    metrics = as_evaluation(own) if evaluation else with_common_names(own)
    whole_epochs = not any(isinstance(values[k], float) for k in own if common_name(k) == EPOCH)
    total = next((parse_count(numbers[key]) for key in _TOTALS if key in numbers), None)
    return Statement(
        metrics,
        None if evaluation and "iter" in numbers else index,
        total,
        parse_count(metrics.get(EPOCH)) if whole_epochs and not total else None,
        elapsed=duration(str(values.get("elapsed_time"))),
    )
