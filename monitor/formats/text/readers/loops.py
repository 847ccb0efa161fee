"""Hand-written loops, and trainers that print like one: torchtitan, torchtune, NeMo and others.

It would sooner miss a line than take a setting, a sample or a remark for a reading.
"""

import re

from msgspec import field

from monitor.formats.names import common_name, loss_kind, with_common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.counter import Authority
from monitor.formats.text.fields import Field, fields_in
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.statement import Loop, Statement, as_evaluation
from monitor.model.events import Activity, Phase
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

# In order of trust, for a line with several counters.
_COUNTERS = (
    r"(?:global|total|optim\w*|opt)[ _-]?(?:step|iter(?:ation)?)|gstep|updates?|num_updates",
    r"steps?",
    r"iter(?:ation)?s?|iter_num|itr?|tick",
    r"(?:mini-?)?batch(?:es|[ _]id\w?|[ _]num)?",
)
_COUNTER = re.compile("(?i)(?:^|[ _/])(?:" + "|".join(f"({words})" for words in _COUNTERS) + ")$")
_NO_COUNTER = re.compile(
    r"(?i)(?:\b|_)(?:per|max|min|warmup|num|number|every|time|ms|s|secs?|best|save|log(?:ging)?"
    r"|accum\w*|skipped|micro|start|remaining|sampling|inference|size|decay|n)[ _/-]\S{1,12}$"
    r"|total[ _](?:steps|iter(?:ation)?s|batches|epochs)$|(?:loss|acc\w*)_\w+$|eval_steps"
)
_EPOCH = re.compile(r"(?i)(?:^|[ _/])(?:epochs?|ep)$")
_REMARK = re.compile(
    r"(?i)\b(?:best|improv\w*|final|lowest|previous|decreased|increased|from|threshold|patience"
    r"|expected|should|initial|saving|saved)\b"
)
_ASIDE = re.compile(r"^(?:wandb|\+\+*|#|export|python\d?|torchrun|usage|File)\b|\s--\w|\\n|^['\"]")
_EVALUATION = re.compile(
    r"(?i)(?<![\w/.])(?:e?val|valid(?:at(?:e|ion|ing))?|evaluat(?:e|ion|ing)|test(?:ing)?|dev)\b"
)
_PAIR = re.compile(r"\[ *+(\d{1,6}), *+(\d{1,12})\]")
_STEP_TIMES = frozenset({"dt", "step time", "step_time", "iter time", "iter_time", "step_avg"})
_DIGITS = re.compile(r"[\d\s.,+-]+")
_MAX_KEY_WORDS = 6
_MAX_CHARS = 8000


class Loops(Format):
    name = "training loop"
    cues = ("loss", "step", "iter", "epoch", "tick ", "batch ", "valid", "eval", "test")

    loop: Loop = field(default_factory=Loop)
    plain_loss: bool = False
    """Some line has had a loss by that very name, so a lone part of it is no stand-in."""
    shape: str = ""
    count: int = 0
    """Of the last line that had a counter and no loss. It is trusted once it has risen."""

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if len(body) > _MAX_CHARS or _ASIDE.search(body):
            return False
        fields = fields_in(_PAIR.sub(r"epoch \1 step \2", body, 1))
        said, values = _take_apart(fields)
        if log.trainer or (log.authority >= Authority.FRAMEWORK and log.leader != self.name):
            if said.index is None and said.epoch is not None:
                log.epoch, log.epochs = said.epoch, said.epochs
            if log.trainer or LOSS in with_common_names(values):
                return False
        if not fields or any(field.words > _MAX_KEY_WORDS + 4 for field in fields):
            return False
        said.metrics = self._name(values, body)
        if LOSS in said.metrics or EVAL_LOSS in said.metrics:
            if not _is_reading(said, values, line):
                return False
            self.loop.take(said, self.name, line, log)
            return True
        return self._read_lossless(said, line, log)

    def _name(self, values: dict[str, float], body: str) -> dict[str, float]:
        first_loss = re.search(r"(?i)loss", body)
        head = body[: first_loss.start()] if first_loss else body
        if _EVALUATION.search(head) and not re.search(r"(?i)\btrain", head):
            return as_evaluation(values)
        values = _mark_later_evaluation(values)
        plain = any(common_name(key) == LOSS for key in values)
        self.plain_loss = self.plain_loss or plain
        if self.plain_loss and not plain:
            values = {key: value for key, value in values.items() if loss_kind(key) != LOSS}
        return with_common_names(values)

    def _read_lossless(self, said: Statement, line: Line, log: Log) -> bool:
        if _EVALUATION.search(line.body):
            if log.step is not None and log.phase is not Phase.EVALUATING:
                log.activity(line, Phase.EVALUATING)
            elif log.step is not None:
                log.stirred = Activity(Phase.EVALUATING, provisional=True, line=line.text)
            return False
        if said.index is None:
            if said.epoch is not None and (said.epochs or len(line.body.split()) <= 6):
                log.epoch, log.epochs = said.epoch, said.epochs or log.epochs
            return False
        shape = _DIGITS.sub("", line.body)[:12]
        known = log.leader == "counter" and shape == self.shape
        risen = shape == self.shape and said.index > self.count
        if log.leader != "counter":
            self.shape, self.count = shape, said.index
        if not (known or risen) or log.step_losses or not (said.metrics or (said.size or 0) > 20):
            return False
        if log.authority is Authority.BAR:
            return False
        said.metrics = {}
        self.loop.take(said, "counter", line, log)
        return True


def _take_apart(fields: list[Field]) -> tuple[Statement, dict[str, float]]:
    """The counters of a line, and its other numbers."""
    said, values, trust, pending = Statement({}), dict[str, float](), len(_COUNTERS) + 2, ""
    for item in fields:
        key, count = item.key or pending, parse_count(item.value)
        usable = not _NO_COUNTER.search(key) and not item.unit and not _REMARK.search(key)
        counter = _COUNTER.search(key) if usable and count is not None else None
        pending = ""
        if usable and _EPOCH.search(key) and EPOCH not in values and not loss_kind(key.split()[-1]):
            said.epoch, said.epochs, values[EPOCH] = count, item.size, item.value
            said.is_global = count is None
            pending = _loss_before(key)
        elif counter or (item.size and count is not None and not loss_kind(key) and _is_bare(key)):
            rank = (counter.lastindex or 0) if counter else len(_COUNTERS) + 1
            if rank < trust or (rank == trust and not counter):
                said.index, said.size, trust = count, item.size, rank
            pending = _loss_before(key)
        elif key.lower() in _STEP_TIMES and item.unit:
            said.step_seconds = item.seconds
        elif key and item.words <= _MAX_KEY_WORDS and not _REMARK.search(key):
            while key in values and len(key) < 100:
                key += "'"
            values[key] = item.value
    said.is_global = said.is_global or trust == 1
    return said, values


def _is_bare(key: str) -> bool:
    return not key or bool(re.fullmatch(r"(?i)(?:train|val|test|eval|progress)\w*", key))


def _loss_before(key: str) -> str:
    """In `Average loss at step 100: 0.5` the loss is named before the step."""
    found = re.match(r"(?i)(.{0,40}loss)\b", key)
    return found[1] if found else ""


def _mark_later_evaluation(values: dict[str, float]) -> dict[str, float]:
    """A second `loss` in a line is the evaluation's, as in `train: loss 1.2 | val: loss 1.3`."""
    return {f"eval_{key[:-1]}" if key.endswith("'") else key: v for key, v in values.items()}


def _is_reading(said: Statement, values: dict[str, float], line: Line) -> bool:
    if said.index is not None or said.epoch is not None:
        return True
    if EVAL_LOSS in said.metrics and LOSS not in said.metrics:
        return "=" not in line.body or not line.inner[:1].isspace()
    # With no counter beside it, only a loss that is plainly a measured one.
    named = any(common_name(key) == LOSS for key in values)
    measured = not said.metrics[LOSS].is_integer() or ".00" in line.body
    return named and measured and not line.inner[:1].isspace()
