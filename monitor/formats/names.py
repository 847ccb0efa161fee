"""One name for a metric, whatever the framework calls it."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from monitor.model.values import EPOCH, EVAL_LOSS, GRAD_NORM, LEARNING_RATE, LOSS, LOSS_SCALE

_WORD = re.compile(r"(?i:train|e?val|valid|test)(?=loss)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_EVALUATION = frozenset(
    {"eval", "evaluation", "val", "valid", "validation", "validate", "dev", "test", "testing"}
    | {"vali", "va", "te", "tst"}
)
_TRAINING = frozenset({"train", "training", "trn", "tr", "trainer"})
# Words that say how a value was gathered or where it is filed, and not what it is.
_FILLER = frozenset(
    {"step", "iter", "batch", "epoch", "total", "global", "reduced", "avg", "average"}
    | {"mean", "running", "current", "cur", "optim", "optimizer", "metrics", "samples", "overall"}
    | {"tot", "all", "sum"}
)
_WHOLE_LOSSES = frozenset({"loss", "losses", "lm loss", "ce loss", "cross entropy loss"})
_NO_LOSS = frozenset(
    {"scale", "scaler", "scaling", "weight", "weights", "coef", "coeff", "lambda", "ppl", "best"}
    | {"min", "max", "std", "var", "time", "tokens", "vs", "ratio", "factor", "type", "fn"}
    | {"alpha", "beta", "gamma", "margin", "temperature", "threshold", "rate"}
)
_SPELLINGS = {
    LEARNING_RATE: ("lr", "learning rate", "learningrate", "last lr", "lrate"),
    GRAD_NORM: ("grad norm", "gradnorm", "gnorm", "gradient norm", "grads norm", "g norm"),
    LOSS_SCALE: (
        *("loss scale", "lossscale", "loss scaler", "loss scaling", "grad scale", "grad scaler"),
        *("amp scale", "scaler", "scaler scale", "grad scaler scale", "gradscaler"),
        "fp 16 grad scale",
    ),
}
_BY_SPELLING = {spelling: name for name, all_ in _SPELLINGS.items() for spelling in all_}
_STEP_KEYS = frozenset(
    {"step", "steps", "global step", "global steps", "current steps", "current step", "iter"}
    | {"iters", "iteration", "iterations", "num updates", "it", "itr", "iter num", "opt step"}
    | {"optimizer step", "update step", "gstep", "completed steps"}
    | {"timesteps", "total timesteps", "time total timesteps"}
)


def words_of(key: str) -> list[str]:
    """`train/CrossEntropyLoss` gives train, cross, entropy, loss."""
    return [word.lower() for word in _WORD.findall(key)]


@lru_cache(maxsize=4096)
def common_name(key: str) -> str | None:
    """The common name that this key plainly stands for, if any."""
    words = words_of(key)
    evaluation = not _EVALUATION.isdisjoint(words)
    words = [word for word in words if word not in _EVALUATION and word not in _TRAINING]
    if words in (["epoch"], ["epochs"]):
        return EPOCH
    if words[-1:] == ["value"]:
        del words[-1]  # `loss_value` is the loss, but `value_loss` is a critic's
    core = " ".join(word for word in words if word not in _FILLER)
    if core in _WHOLE_LOSSES or core == "loss loss":
        return EVAL_LOSS if evaluation else LOSS
    if evaluation:
        return None
    # Lightning's monitor writes `lr-AdamW`, and Composer `lr-DecoupledAdamW/group0`.
    return LEARNING_RATE if key.startswith("lr-") else _BY_SPELLING.get(core)


@lru_cache(maxsize=4096)
def loss_kind(key: str) -> str | None:
    """`loss` or `eval_loss` if the key names a loss or a part of one, such as `loss_bbox`."""
    words = words_of(key)
    if not any(word.endswith(("loss", "losses")) for word in words) or _NO_LOSS.intersection(words):
        return None
    return EVAL_LOSS if is_evaluation(key) or "vloss" in words else LOSS


@lru_cache(maxsize=4096)
def is_evaluation(key: str) -> bool:
    return not _EVALUATION.isdisjoint(words_of(key))


@lru_cache(maxsize=4096)
def is_test(key: str) -> bool:
    return not {"test", "testing"}.isdisjoint(words_of(key))


@lru_cache(maxsize=4096)
def is_step_key(key: str) -> bool:
    return " ".join(word for word in words_of(key) if word not in _TRAINING) in _STEP_KEYS


def _distance(key: str) -> int:
    """Among keys for one name, a total beats a part and a step's value beats a mean."""
    words = set(words_of(key))
    return (
        4 * bool(words & {"lm", "ce", "entropy"})
        + 2 * bool(words & {"epoch", "avg", "average", "mean", "running", "test"})
        + ("total" not in words)
    )


def _is_total(key: str) -> bool:
    return key.lower().endswith("/total_loss")


@lru_cache(maxsize=512)
def common_names(keys: tuple[str, ...]) -> tuple[str, ...]:
    """The name for each of some keys that were logged together.

    One key at most gets each common name, and the rest keep their own. Of several named losses
    with no total, the first is the loss.
    """
    names = list(keys)
    for name in (LOSS, EVAL_LOSS, LEARNING_RATE, GRAD_NORM, LOSS_SCALE, EPOCH):
        if name in keys:
            continue
        rivals = sorted((key for key in keys if common_name(key) == name), key=_distance)
        parts = [key for key in keys if loss_kind(key) == name]
        if rivals := rivals or [key for key in parts if _is_total(key)] or parts:
            names[keys.index(rivals[0])] = name
    return tuple(names)


def with_common_names(metrics: Mapping[str, float]) -> dict[str, float]:
    return dict(zip(common_names(tuple(metrics)), metrics.values(), strict=True))


@lru_cache(maxsize=512)
def step_key_among(keys: tuple[str, ...]) -> str | None:
    """Of several counters, the one most likely to count optimizer steps across epochs."""
    counters = [key for key in keys if is_step_key(key)]
    return min(counters, key=lambda key: ("global" not in key, "step" not in key), default=None)


class FirstEvaluation(Struct, omit_defaults=True):
    """Of evaluation sets that are logged in turn, the first gives `eval_loss` throughout."""

    key: str | None = None

    def named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        keys = tuple(metrics)
        names = list(common_names(keys))
        if EVAL_LOSS in names and (key := keys[names.index(EVAL_LOSS)]) != EVAL_LOSS:
            self.key = self.key or key
            if key != self.key:
                names[names.index(EVAL_LOSS)] = key
        elif EVAL_LOSS in names:
            self.key = EVAL_LOSS
        return dict(zip(names, metrics.values(), strict=True))
