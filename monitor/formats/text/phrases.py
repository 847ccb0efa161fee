"""Sorts the numbers of a hand-written line into counters and metrics, by the words before them."""

import re
from enum import Enum, auto
from functools import lru_cache

from monitor.formats.names import loss_kind
from monitor.formats.numbers import parse_count
from monitor.formats.text.fields import Field, fields_in
from monitor.formats.text.statement import Statement, Unit
from monitor.model.values import EPOCH

MAX_KEY_WORDS = 6

# In order of trust, for a line with several counters.
_COUNTERS = (
    (
        Unit.GLOBAL_STEP,
        r"(?:global|total|optim\w*|opt)[ _-]?(?:step|iter(?:ation)?)|gstep|updates?",
    ),
    (Unit.STEP, r"steps?"),
    (Unit.STEP, r"iter(?:ation)?s?|iter_num|itr?|tick"),
    (Unit.BATCH, r"(?:mini-?)?batch(?:es|[ _]id\w?|[ _]num)?"),
)
_UNNAMED = len(_COUNTERS)
_NO_COUNTER = re.compile(
    r"(?:\b|_)(?:per|max|min|warmup|num|number|every|time|ms|s|secs?|save|log(?:ging)?"
    r"|accum\w*|skipped|micro|start|remaining|sampling|inference|size|decay|n)[ _/-]\S{1,12}$"
    r"|total[ _](?:steps|iter(?:ation)?s|batches|epochs)$|(?:loss|acc\w*)[_/]\w+$|eval_steps"
)
_REMARK = re.compile(
    r"(?:\b|_)(?:best|improv\w*|final|lowest|previous|decreased|increased|from|threshold|patience"
    r"|expected|should|initial|saving|saved)(?:\b|_)"
)
_STEP_TIMES = frozenset({"dt", "step time", "step_time", "iter time", "iter_time", "step_avg"})
_EPOCH_AND_BATCH = re.compile(
    r"^\[ *+(\d{1,6}), *+(\d{1,12})\]|^\[(\d{1,6}/\d{1,6})\] ?\[(?= *+\d)"
)
_FILE_NAME = re.compile(r"(?<!\S)\S{1,400}\.(?:ckpt|pth?|h5|hdf5|bin|png|safetensors)\b")


class _Means(Enum):
    EPOCH = auto()
    STEP_TIME = auto()
    METRIC = auto()
    REMARK = auto()


@lru_cache(maxsize=2048)
def _meaning(key: str) -> _Means | int:
    """A number is a counter's place in the order of trust."""
    words = key.lower()
    if words in _STEP_TIMES:
        return _Means.STEP_TIME
    if _REMARK.search(words):
        return _Means.REMARK
    if _NO_COUNTER.search(words):
        return _Means.METRIC
    if re.search(r"(?:^|[ _/])(?:epochs?|ep)$", words):
        return _Means.EPOCH
    for trust, (_, pattern) in enumerate(_COUNTERS):
        if re.search(f"(?:^|[ _/])(?:{pattern})$", words):
            return trust
    unnamed = re.fullmatch(r"(?:(?:train|val|test|eval|progress)[a-z]*)?", words)
    return _UNNAMED if unnamed and not loss_kind(key) else _Means.METRIC


def numbers_in(body: str) -> list[Field]:
    if found := _EPOCH_AND_BATCH.match(body):
        body = f"epoch {found[1] or found[3]} batch {found[2] or ''}{body[found.end() :]}"
    return fields_in(_FILE_NAME.sub("", body))


def take_apart(fields: list[Field]) -> Statement:
    """Its metrics still have the line's own names."""
    said, trust, loss_ahead = Statement({}), _UNNAMED, ""
    for field in fields:
        key, count = field.key or loss_ahead, parse_count(field.value)
        meaning = _meaning(key)
        counts = not field.unit and (field.size is not None or meaning != _UNNAMED)
        if meaning is _Means.EPOCH and counts and EPOCH not in said.metrics:
            said.epoch, said.epochs, said.metrics[EPOCH] = count, field.size, field.value
        elif isinstance(meaning, int) and counts and count is not None:
            if meaning < trust or meaning == trust == _UNNAMED:
                same_count = said.size if count == said.index else None
                said.index, said.size, trust = count, field.size or same_count, meaning
        else:
            _keep(said, key, field, meaning)
            key = ""
        # In `Average loss at step 100: 0.5` the loss is named before the step.
        head, loss, _ = key.lower().rpartition("loss")
        loss_ahead = key[: len(head + loss)]
    said.unit = _COUNTERS[trust][0] if trust < _UNNAMED else Unit.BATCH
    if EPOCH in said.metrics and said.epoch is None:
        said.unit = Unit.GLOBAL_STEP  # beside a fraction of an epoch
    return said


def _keep(said: Statement, key: str, field: Field, meaning: _Means | int) -> None:
    if meaning is _Means.STEP_TIME and field.unit:
        said.step_seconds = field.seconds
    elif key and field.words <= MAX_KEY_WORDS and meaning is not _Means.REMARK:
        # A name that comes again is the evaluation's: `train: loss 1.2 | val: loss 1.3`.
        said.metrics.setdefault(f"eval_{key}" if key in said.metrics else key, field.value)
