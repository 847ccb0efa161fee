"""What a scalar's tag means, by the habits of the frameworks that write them."""

import re
from functools import lru_cache
from pathlib import PurePath
from typing import Literal, NamedTuple

from monitor.formats.lightning import counts_own_batches
from monitor.formats.names import common_name, is_evaluation, words_of

_MAX_TAG_CHARS = 200
_EVALUATION_FOLDERS = frozenset({"validation", "valid", "val", "eval"})
_KERAS_EPOCH = re.compile(r"epoch_(?!time|duration)([a-z_\d]+)")


class Meaning(NamedTuple):
    key: str
    axis: Literal["steps", "epochs", "samples"] = "steps"


@lru_cache(maxsize=4096)
def meaning_of(tag: str, file_name: str, *, by_trainer: bool) -> Meaning | None:
    """None for a tag that repeats another against a different axis, or measures nothing."""
    if "vs" in words_of(tag) or tag == "hp_metric" or counts_own_batches(tag):
        return None
    meaning = _plain_meaning(tag[:_MAX_TAG_CHARS], by_trainer)
    if _holds_evaluation(PurePath(file_name), tag) and not is_evaluation(meaning.key):
        return meaning._replace(key=f"eval_{meaning.key}")
    return meaning


def _plain_meaning(tag: str, by_trainer: bool) -> Meaning:
    group, _, leaf = tag.partition("/")
    if by_trainer and group in ("train", "eval") and leaf:
        # Back to the keys of the Trainer's own dicts, so that the copies meet.
        return Meaning(leaf if group == "train" else f"eval_{leaf}")
    if tag.startswith("Train/Samples/"):
        return Meaning(tag, "samples")
    if _KERAS_EPOCH.fullmatch(tag):
        return Meaning(tag, "epochs")
    # Megatron-DeepSpeed says everything twice: `lm-loss-training/lm loss`.
    if common_name(leaf) and set(words_of(leaf)) <= set(words_of(group)):
        return Meaning(f"eval_{leaf}" if is_evaluation(group) else leaf)
    return Meaning(tag)


def _holds_evaluation(file: PurePath, tag: str) -> bool:
    """Keras, fairseq and torch's `add_scalars` reuse one tag, in a folder for each split."""
    folder = file.parent.name.lower()
    split = folder.removeprefix(tag.lower().replace("/", "_") + "_")
    return split in _EVALUATION_FOLDERS or (split != folder and is_evaluation(split))
