"""What the keys of a record stand for, whether it is a table's row, a JSON object or an event."""

import re
from collections.abc import Mapping
from functools import lru_cache

from monitor.formats.names import (
    common_name,
    is_evaluation,
    is_step_key,
    loss_kind,
    second_names,
    subject_of,
    sureness,
    words_of,
)
from monitor.formats.numbers import parse_number
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

EVALUATION_NAMES = frozenset({"validation", "valid", "val", "eval"})
"""A file or folder so named holds evaluations. A whole run may be called `test` or `dev`."""
SPLIT_KEYS = frozenset({"split", "phase", "mode", "stage", "set", "subset", "type", "kind"})
"""The value of such a key says whether its record is of training or of evaluation."""

_SAMPLE_KEYS = frozenset(
    {"prompt", "completion", "messages", "conversations", "text", "instruction", "input"}
    | {"output", "question", "answer", "response", "chosen", "rejected", "input_ids", "sentence"}
)
_SCORE_WORDS = frozenset(
    {"acc", "accuracy", "reward", "rewards", "ppl", "perplexity", "bleu", "wer", "auc", "kl"}
    | {"mse", "mae", "rmse", "psnr", "dice", "iou", "entropy", "nll", "elbo", "return"}
)
_BATCH = re.compile(r"batch(?: idx| id| num)?|minibatch")
_ROUND = re.compile(r"episode|update|round|frame|generation")
# Such a name may count anything, so it is no reason to read a file, nor one not to.
_INDEXES = frozenset({"i", "ep", "idx"})


def is_score(key: str) -> bool:
    return not _SCORE_WORDS.isdisjoint(words_of(key))


def is_metric(key: str) -> bool:
    return common_name(key) not in (None, EPOCH) or sureness(key) is not None or is_score(key)


@lru_cache(maxsize=512)
def counter_among(keys: tuple[str, ...]) -> str | None:
    """The key of the step. Batches serve beside an epoch, and episodes beside a metric."""
    if steps := [key for key in keys if is_step_key(key)]:
        # W&B's own `Step` counts calls to `log`, so a `global_step` beside it is the better one.
        return min(steps, key=lambda key: ("global" not in key.lower(), key.lower() != "step"))
    has_epoch = EPOCH in map(common_name, keys)
    words = _BATCH if has_epoch else _ROUND
    counters = (key for key in keys if words.fullmatch(" ".join(words_of(key))))
    return next(counters, None) if has_epoch or any(map(is_metric, keys)) else None


@lru_cache(maxsize=512)
def aliases_among(names: tuple[str, ...]) -> dict[str, str]:
    """For each standard name that is missing, such as `loss`, the metric that stands for it."""
    # RLlib files each of its metrics under this prefix.
    plain = {name.removeprefix("ray/tune/"): name for name in names}
    aliases = {alias: plain[name] for alias, name in second_names(tuple(plain)).items()}
    ranks = {name: rank for name in names if (rank := sureness(name)) is not None}
    losses = sorted(ranks, key=ranks.__getitem__)
    training = [name for name in losses if not is_evaluation(name)]
    if training and LOSS not in names:
        aliases[LOSS] = training[0]
        subject = subject_of(training[0])
        twins = [name for name in losses if is_evaluation(name) and subject_of(name) == subject]
        if twins and EVAL_LOSS not in names:
            aliases[EVAL_LOSS] = twins[0]
    return aliases


@lru_cache(maxsize=512)
def names_measurements(keys: tuple[str, ...]) -> bool:
    """A `loss` among many other fields may be an insurer's, but any number beside a step counts."""
    if counter_among(keys) or EPOCH in map(common_name, keys):
        return len(keys) > 1
    fields = [key for key in keys if key.lower() not in _INDEXES]
    # A table of results has an `rmse` too, but it does not number its rows.
    is_numbered = len(fields) < len(keys)
    has_loss = any(sureness(key) is not None if is_numbered else loss_kind(key) for key in fields)
    return has_loss and 2 * sum(map(is_metric, fields)) >= len(fields)


def flattened(record: Mapping[object, object]) -> dict[str, object]:
    """`{"train": {"loss": 1}}` becomes `{"train/loss": 1}`."""
    flat: dict[str, object] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key}/{inner}": each for inner, each in value.items()}
        else:
            flat[str(key)] = value
    return flat


def is_measurement(record: object) -> bool:
    """Tells what a trainer measured from a row of a data set."""
    if not isinstance(record, dict):
        return False
    numeric = [key for key, value in flattened(record).items() if parse_number(value) is not None]
    if any(str(key).lower() in _SAMPLE_KEYS and key not in numeric for key in record):
        return False
    return names_measurements(tuple(key.rpartition("/")[2] for key in numeric))
