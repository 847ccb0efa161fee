"""Tells what a trainer measured from the rows of a data set, by their keys."""

from collections.abc import Collection

from monitor.formats.names import common_name, is_step_key, loss_kind, sureness, words_of
from monitor.formats.numbers import parse_number
from monitor.model.values import EPOCH

_SAMPLE_KEYS = frozenset(
    {"prompt", "completion", "messages", "conversations", "text", "instruction", "input"}
    | {"output", "question", "answer", "response", "chosen", "rejected", "input_ids", "sentence"}
)
_SCORE_WORDS = frozenset(
    {"acc", "accuracy", "reward", "rewards", "ppl", "perplexity", "bleu", "wer", "auc", "kl"}
    | {"mse", "mae", "rmse", "psnr", "dice", "iou", "entropy", "nll", "elbo", "return"}
)


def is_counter(key: str) -> bool:
    return is_step_key(key) or common_name(key) == EPOCH


def is_short_counter(key: str) -> bool:
    """Such a name may count anything, so it shows training only beside a loss."""
    return key.lower() in ("i", "ep", "idx")


def is_metric(key: str) -> bool:
    if is_counter(key):
        return False
    return bool(common_name(key) or loss_kind(key)) or is_score(key)


def is_score(key: str) -> bool:
    return not _SCORE_WORDS.isdisjoint(words_of(key))


def names_measurements(keys: Collection[str]) -> bool:
    """A `loss` among many other fields may be an insurer's, but any number beside a step counts."""
    if any(map(is_counter, keys)):
        return len(keys) > 1
    fields = [key for key in keys if not is_short_counter(key)]
    if len(fields) < len(keys):
        losses = [key for key in fields if sureness(key) is not None]
    else:
        losses = [key for key in fields if loss_kind(key)]
    metrics = sum(key in losses or is_metric(key) for key in fields)
    return bool(losses) and 2 * metrics >= len(fields)


def is_measurement(record: object) -> bool:
    if not isinstance(record, dict):
        return False
    numeric = []
    for key, value in record.items():
        if parse_number(value) is not None:
            numeric.append(str(key))
        elif str(key).lower() in _SAMPLE_KEYS:
            return False
        elif isinstance(value, dict):
            numeric += [str(inner) for inner in value if parse_number(value[inner]) is not None]
    return names_measurements(numeric)
