"""Sorts the numbers of a hand-written line into counters and metrics, by the words before them."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from monitor.formats.names import is_evaluation, loss_kind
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
_FILE_NAME = re.compile(r"(?<!\S)\S{1,400}\.(?:ckpt|pth?|h5|hdf5|bin|png|safetensors)\b")
_FILE_ENDING = re.compile(r"\.[chpbs]")
_HITS = re.compile(r"([Aa]cc[\w@]{0,10}[ :=]{1,3}[\d.]{1,20} ?%) ?\(\d++/\d++\)")
_RUNNING_MEANS = re.compile(r"\], \w{1,20}_loss\[[^\]]{1,500}\]")
_SPLIT = re.compile(
    r"(?<![\w/.])(?:train(?:ing)?|e?val|vali|valid(?:ation)?|evaluation|test(?:ing)?|dev)(?![\w/])"
)
_WORD = re.compile(r"[^\W\d][\w/@-]*")


class _Means(Enum):
    EPOCH = auto()
    STEP_TIME = auto()
    METRIC = auto()
    REMARK = auto()


class _Wording(NamedTuple):
    """What the words before a number say, beyond its name."""

    split: str
    """Such as `train` or `val`."""
    subject: str
    """The last word that is no split."""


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


@lru_cache(maxsize=2048)
def _wording(gap: str) -> _Wording:
    words = gap.lower()
    splits, others = _SPLIT.findall(words), _WORD.findall(_SPLIT.sub("", words))
    return _Wording(splits[-1] if splits else "", others[-1] if others else "")


def numbers_in(body: str) -> list[Field]:
    if "%" in body:
        body = _HITS.sub(r"\1", body)
    if "loss[" in body:
        body = _RUNNING_MEANS.sub("]", body)
    fields = fields_in(_FILE_NAME.sub("", body) if _FILE_ENDING.search(body) else body)
    _share_names(fields)
    return fields


def _share_names(fields: list[Field]) -> None:
    """A word may stand for several numbers: `Loss: train 1 val 2`, `Val Acc: 0.8 Loss: 2`."""
    split = subject = ""
    heads = False
    for field in fields:
        wording = _wording(field.gap)
        if wording.subject:
            # In `Loss: 0.5, Train: 0.9, Val: 0.8` the last two are accuracies.
            subject = wording.subject if wording.split else ""
        if wording.split:
            split, heads = wording.split, wording.split not in field.key.lower()
        elif not heads and "|" in field.gap:
            split = ""  # it belonged to one metric, as in `val acc 0.8 | aux loss 0.1`
        if not split:
            continue
        if field.key.lower() == split:
            if subject and field.size is None and _meaning(subject) is _Means.METRIC:
                field.key = f"{split} {subject}"
        elif _is_loss_of(split, field.key):
            field.key = f"{split} {field.key}"


@lru_cache(maxsize=512)
def _is_loss_of(split: str, key: str) -> bool:
    unassigned = not (is_evaluation(key) or "train" in key.lower())
    return is_evaluation(split) and unassigned and loss_kind(key) is not None


def take_apart(fields: list[Field]) -> Statement:
    """Its metrics still have the line's own names."""
    said, trust, loss_ahead = Statement({}), _UNNAMED, ""
    for field in fields:
        key = field.key or loss_ahead
        meaning, loss_ahead = _meaning(key), ""
        if field.unit == "K" and isinstance(meaning, int) and meaning < trust:
            said.in_thousands, field = True, Field(key, field.value * 1000)
        counts = not field.unit and (field.size is not None or meaning != _UNNAMED)
        if meaning is _Means.EPOCH and counts and EPOCH not in said.metrics:
            said.epoch, said.epochs = parse_count(field.value), field.size
            said.metrics[EPOCH] = field.value
        elif (
            isinstance(meaning, int) and counts and (count := parse_count(field.value)) is not None
        ):
            if meaning < trust or meaning == trust == _UNNAMED:
                same_count = said.size if count == said.index else None
                said.index, said.size, trust = count, field.size or same_count, meaning
                said.counter = key.rpartition(" ")[2].lower()
        else:
            _keep(said, key, field, meaning)
            continue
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
        said.metrics.setdefault(f"eval_{key}" if key in said.metrics else key, field.value)
