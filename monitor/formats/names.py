"""One name for a metric, whatever the framework calls it."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

from monitor.model.values import (
    EPOCH,
    EVAL_LOSS,
    GRAD_NORM,
    LEARNING_RATE,
    LOSS,
    LOSS_SCALE,
    REWARD,
)

_WORD = re.compile(r"(?i:train|e?val|valid|test)(?=loss)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_EVALUATION = frozenset(
    {"eval", "evaluation", "val", "valid", "validation", "validate", "dev", "test", "testing"}
    | {"vali", "va", "te", "tst", "cv", "holdout", "heldout", "validating", "evaluating", "vld"}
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
    | {"alpha", "beta", "gamma", "margin", "temperature", "threshold", "rate", "count", "num"}
    | {"delta", "diff", "change", "gap", "patience", "target", "prev", "previous", "lowest"}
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

# What people call a loss without the word. The first kind is seldom anything else.
_LOSS_BY_FORMULA = re.compile(
    r"\b(?:xent|nll|cost|cross ?entropy|ce|bce|r?mse|elbo|objective|criterion|huber|nelbo"
    r"|smooth l|focal|hinge|ctc|triplet|info ?nce)\b"
)
_LOSS_BY_HABIT = re.compile(
    r"(?:[lL]_\w+|[GD]_(?!lr|acc|step|iter|norm|grad|time)\w+|err[GD]|Loss[GD]|L|J)$"
    r"|(?i:(?:train\w{0,3}[ _/])?(?:mae|l1|obj|err|error|recon|ls|los|total|bp[bcd])"
    r"(?:[ _/]tra?i?n)?)$"
)
_REWARDS = tuple(
    re.compile(words)
    for words in (
        r"rewards?$|critic rewards mean$|(?:rollout )?ep rew mean$",
        r"critic score mean$|(?:charts )?episodic (?:return|reward)$",
        r"(?:\w+ )?(?:episode|ep) (?:reward|return|ret|rew)s?(?: mean| avg)?$",
        r"(?:mean|avg|average) returns?$|returns? (?:mean|avg)$",
        r"(?:mean|avg|average) (?:rewards?|rew)(?: score)?$|rewards? (?:mean|avg)$"
        r"|objective scores$",
        r"(?:total|cumulative|running) (?:reward|return)(?: during)?$|returns?$",
    )
)
_OF_THE_POLICY = re.compile(r"(?:actor|policy)[/_]")
_TRANSLATIONS = tuple(
    (re.compile(words, re.IGNORECASE), english)
    for words, english in (
        (r"第 ?(\S{1,3}) ?(?:轮|个?epoch|周期)", r" epoch \1 "),
        (r"第 ?(\S{1,3}) ?(?:步|次迭代|批次?)", r" step \1 "),
        (
            r"\b(?:[ée]poque|[ée]poca|epoche|epoka|эпоха|dönem|devir)\b"
            r"|轮次|轮数|周期|エポック|에포크|에폭",
            " epoch ",
        ),
        (
            r"\b(?:schritt|[ée]tape|pass?o|krok|шаг|adım|langkah|stap|bước)\b|训练次数|步数|步骤|ステップ|스텝",
            " step ",
        ),
        (
            r"\b(?:itération|iteraci[óo]n|iteração|iterazione|итерация)\b|迭代(?:次数)?|反復",
            " iter ",
        ),
        (r"\b(?:lote|батч)\b|批次|バッチ|배치", " batch "),
        (
            r"\b(?:p[ée]rdida|perda|perdita|perte|strata|verlies|kay[ıi]p|kaybı"
            r"|kerugian|mất mát|втрат[аи]|потер[ияь]|лосс)\b|verlust\b",
            " loss ",
        ),
        (r"损失值?|損失|손실", " loss "),
        (
            r"\b(?:entra[îi]nement|entrenamiento|treino|treinamento|обучени[ея]|eğitim|trening)\b",
            " train ",
        ),
        (r"训练集?(?:上?的)?|訓練|훈련", " train "),
        (
            r"\b(?:validaci[óo]n|validação|validazione|validierungs?|валидаци[яи]|doğrulama|walidacj[ai]|validatie|validasi)\b",
            " val ",
        ),
        (r"验证集?(?:上?的)?|検証|검증", " val "),
        (r"(?:整体)?测试集?(?:上?的)?|テスト", " test "),
        (r"学习率|学習率|\blernrate\b", " lr "),
        (r"平均", " mean "),
        (r"保存|已保存", " saving "),
        (r"最[佳好优]的?", " best "),
        (r"\b(?:fehler|erreur|errore|erro|ошибка)\b|误差|誤差", " error "),
    )
)
_MAY_BE_FOREIGN = re.compile(
    r"[^\0-\x7f]|(?i:epo(?:que|ca|che|ka)|schritt|etape|pass?o|krok|itera[cz]|lote|per[dt][aei]"
    r"|strata|verlust|entrainement|entrenam|trein|valida[cz]|validier|lernrate"
    r"|fehler|erreur|erro(?:e|re)?\b|verlies|kayip|kerugian|langkah|stap|devir|trening|walida|validat?[is][ie])"
)
CUES = (
    *("loss", "step", "iter", "epoch", "batch", "update", "tick ", "episod", "round ", "reward"),
    *("return", "val", "test", "train", "cost", "xent", "nll", "mse", "elbo", "entropy", "norm"),
    *(
        "objective",
        "criterion",
        "bce",
        "huber",
        "rdida",
        "perd",
        "perte",
        "verlust",
        "strata",
        "kay",
    ),
    *("损失", "損失", "손실", "потер", "лосс", "轮", "poca", "poque", "эпоха"),
)
"""One of these words is in nearly every line that holds a reading, in some letter case."""


class Sureness(IntEnum):
    """How surely a number is the loss. The lower of two wins."""

    WHOLE = 0
    """It is called the loss, or the total loss."""
    PART = 1
    """It is called some loss, such as `loss_bbox`."""
    FORMULA = 2
    """It has the name of a loss function, such as `xent`."""
    HABIT = 3
    """It has a name that often stands for a loss, such as `l_pix`."""
    BEHAVIOUR = 4
    """It only falls as a loss does."""


def in_english(text: str) -> str:
    """Puts the English words for the loss, the counters and the splits in place of others."""
    if _MAY_BE_FOREIGN.search(text):
        for words, english in _TRANSLATIONS:
            text = words.sub(english, text)
    return text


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
def sureness(key: str) -> Sureness | None:
    """How surely the key names a loss, whether of training or of evaluation."""
    if common_name(key) in (LOSS, EVAL_LOSS):
        return Sureness.WHOLE
    if loss_kind(key):
        return Sureness.PART
    words = words_of(key)
    if not _NO_LOSS.isdisjoint(words):
        return None
    if _LOSS_BY_FORMULA.search(" ".join(words)):
        return Sureness.FORMULA
    return Sureness.HABIT if _LOSS_BY_HABIT.match(key) else None


@lru_cache(maxsize=4096)
def subject_of(key: str) -> str:
    """What a key measures, apart from the data that it is measured on: `rmse` for `rmse_val`."""
    return " ".join(w for w in words_of(key) if w not in _EVALUATION and w not in _TRAINING)


@lru_cache(maxsize=4096)
def is_training(key: str) -> bool:
    return not _TRAINING.isdisjoint(words_of(key))


@lru_cache(maxsize=4096)
def reward_rank(key: str) -> int | None:
    """The lower, the more surely the key is the mean reward or episode return."""
    subject = subject_of(key)
    rank = next((rank for rank, words in enumerate(_REWARDS) if words.match(subject)), None)
    return None if rank is None else rank + len(_REWARDS) * is_evaluation(key)


@lru_cache(maxsize=512)
def second_names(keys: tuple[str, ...]) -> dict[str, str]:
    """The standard names that some keys answer to beside their own, as `actor/lr` does."""
    names = {}
    rewards = [(rank, key) for key in keys if (rank := reward_rank(key)) is not None]
    if rewards:
        names[REWARD] = min(rewards, key=lambda ranked: ranked[0])[1]
    for key in keys:
        if found := _OF_THE_POLICY.match(key):
            name = common_name(key[found.end() :])
            if name in (LEARNING_RATE, GRAD_NORM):
                names.setdefault(name, key)
    return {name: key for name, key in names.items() if name not in keys}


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
