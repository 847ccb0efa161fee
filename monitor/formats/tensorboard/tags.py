"""What a scalar's tag means, by the habits of the frameworks that write them."""

import re
from functools import lru_cache
from pathlib import PurePath
from typing import Literal, NamedTuple

from monitor.formats.lightning import counts_own_batches
from monitor.formats.names import common_name, is_evaluation, words_of
from monitor.formats.records import EVALUATION_NAMES

_MAX_TAG_CHARS = 200
_KERAS_EPOCH = re.compile(r"epoch_(?!time|duration)([a-z_\d]+)")
# Megatron logs each value again against samples, and Keras its evaluations against iterations.
_COPY = re.compile(r"[ _]vs[ _](?:samples|tokens|gigaflos|iterations|wall)|^hp_metric$")
_BOTH_SPLITS = re.compile(r"train\w*\W+(?:vs|and)\W+\w+\W*", re.IGNORECASE)


class Meaning(NamedTuple):
    key: str
    axis: Literal["steps", "epochs", "samples"] = "steps"


@lru_cache(maxsize=8192)
def is_copy(tag: str) -> bool:
    """The tag repeats another against a different axis, or measures nothing."""
    return bool(_COPY.search(tag)) or counts_own_batches(tag)


@lru_cache(maxsize=8192)
def meaning_of(tag: str, file_name: str, by_trainer: bool) -> Meaning:
    # Keras, fairseq and torch's `add_scalars` reuse one tag, in a folder for each split.
    folder = PurePath(file_name).parent.name.lower()
    split = folder.removeprefix(tag.lower().replace("/", "_") + "_")
    if split != folder:
        tag = _BOTH_SPLITS.sub("", tag) or tag
    meaning = _plain_meaning(tag[:_MAX_TAG_CHARS], by_trainer)
    is_eval_folder = split in EVALUATION_NAMES or (split != folder and is_evaluation(split))
    if is_eval_folder and not is_evaluation(meaning.key):
        return meaning._replace(key=f"eval_{meaning.key}")
    return meaning


def _plain_meaning(tag: str, by_trainer: bool) -> Meaning:
    group, _, leaf = tag.partition("/")
    if by_trainer and group in ("train", "eval") and leaf:
        # These are the keys of the Trainer's printed dicts, so that the two copies meet.
        return Meaning(leaf if group == "train" else f"eval_{leaf}")
    if tag.startswith("Train/Samples/"):
        return Meaning(tag, "samples")
    if _KERAS_EPOCH.fullmatch(tag):
        return Meaning(tag, "epochs")
    # Megatron-DeepSpeed says everything twice: `lm-loss-training/lm loss`.
    if common_name(leaf) and set(words_of(leaf)) <= set(words_of(group)):
        return Meaning(f"eval_{leaf}" if is_evaluation(group) else leaf)
    return Meaning(tag)
