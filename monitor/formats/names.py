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

_WORD = re.compile(
    r"(?i:train|e?val|valid|test)(?=loss)|(?!(?<=')s\b)[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
)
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
    | {"timesteps", "total timesteps", "total env interacts"}
)

# What people call a loss without the word. The first kind is seldom anything else.
_LOSS_BY_FORMULA = re.compile(
    r"\b(?:xent|nll|cost|cross ?ent(?:ropy)?|ce|bce|r?mse|elbo|objective|criterion|huber|nelbo"
    r"|smooth l|focal|hinge|ctc|triplet|info ?nce|bp[bcd])\b"
)
_LOSS_BY_HABIT = re.compile(
    r"[lL]_\w+|[GD]_(?!lr|acc|step|iter|norm|grad|time)\w+|err[GD]|Loss[GD]|[LJGD]"
)
_SHORT_FOR_LOSS = frozenset(
    {"mae", "l 1", "l 2", "obj", "err", "error", "recon", "ls", "los", "total", "ppl", "perplexity"}
    | {"tot"}
)
_REWARDS = tuple(
    re.compile(words)
    for words in (
        r"rew(?:ards?)?$|critic rewards mean$|(?:rollout )?ep ?rew ?mean$",
        r"critic score mean$|(?:charts )?episodic (?:return|reward)s?$",
        r"(?!m(?:ax|in) |std |best )(?:\w+ )?"
        r"(?:episode|ep) (?:reward|return|ret|rew|score)s?(?: mean| avg)?$",
        r"(?:mean|avg|average) returns?$|returns? (?:mean|avg)$",
        r"(?:mean|avg|average) (?:rewards?|rew)(?: score)?$|rewards? (?:mean|avg)$"
        r"|objective scores$",
        r"(?:total|cum+ulative|running) (?:reward|return)(?: during)?$|(?:rollout )?returns?$"
        r"|rewards? sum$",
        r"(?=.*\b(?:mean|avg|average)\b)(?:\w+ ){1,4}(?:reward|return)s?$",
    )
)
_TRAINING_LOSS = re.compile(r"(?i)t(?:r|rain)?[\W_]*loss")
_DISCRIMINATORS_LOSS = re.compile(
    r"(?i)(?:^|/)(?:d(?:is|isc\w*)?[_ ]?loss|loss[/_ ]?d(?:is|isc\w*)?)$"
)
_OF_THE_POLICY = re.compile(r"(?:actor|policy)[/_]")
_FOREIGN_WORDS = {
    "epoch": "époque epoque época epoca epoche epoka эпоха dönem devir"
    " 轮次 轮数 周期 エポック 에포크 에폭",
    "step": "schritt étape etape paso passo krok шаг adım langkah stap bước"
    " 训练次数 步数 步骤 ステップ 스텝",
    "iter": "itération iteración iteracion iteração iterazione итерация 迭代次数 迭代 反復 반복",
    "batch": "lote батч 批次 バッチ 배치",
    "loss": "pérdida perdida perda perdita perte coût strata verlies verlust gesamtverlust"
    " kayıp kayip kaybı kerugian mất_mát втрата втрати потери потеря потерь лосс"
    " 损失值 损失 損失 손실",
    "error": "fehler erreur errore erro ошибка 误差 誤差",
    "train": "entraînement entrainement entrenamiento treino treinamento обучение обучения eğitim"
    " trening 训练集 训练 訓練 훈련",
    "val": "validación validacion validação validazione validierung валидация валидации doğrulama"
    " walidacja walidacji validatie validasi 验证集 验证 検証 검증",
    "test": "整体测试集 测试集 测试 テスト",
    "train loss": "trainingsverlust",
    "val loss": "validierungsverlust",
    "test loss": "testverlust",
    "lr": "lernrate 学习率 学習率 학습률",
    "mean": "平均",
    "saving": "已保存 保存",
    "best": "最佳 最好 最优",
    "": "上的 的",
}
_IN_ENGLISH = {
    word.replace("_", " "): f" {english} "
    for english, words in _FOREIGN_WORDS.items()
    for word in words.split()
}
# Chinese, Japanese and Korean words need no blank around them, so each is looked for by itself.
_UNSPACED = (word for word in _IN_ENGLISH if word > "\u3000" or " " in word)
_ANY_WORD = re.compile("|".join([*_UNSPACED, "[A-Za-zÀ-ỹ]+"]))
_CHINESE_ORDINAL = re.compile(r"(?i)第 ?(\S{1,3}) ?(?:(轮|个?epoch|周期)|步|次迭代|批次?)")
CUES = (
    *("loss", "step", "iter", "epoch", "batch", "update", "tick ", "episod", "round ", "reward"),
    *("return", "val", "test", "train", "cost", "xent", "nll", "mse", "elbo", "entropy", "norm"),
    *("objective", "criterion", "bce", "huber", "轮"),
    *(word for word, english in _IN_ENGLISH.items() if english in (" loss ", " epoch ")),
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
    text = _CHINESE_ORDINAL.sub(lambda nth: f" {'epoch' if nth[2] else 'step'} {nth[1]} ", text)
    return _ANY_WORD.sub(lambda word: _IN_ENGLISH.get(word[0].lower(), word[0]), text)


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
    if words[-1:] == ["value"] and not key.endswith("/value"):
        del words[-1]  # `loss_value` is the loss, but `value_loss` and `loss/value` are a critic's.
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
    is_allowed = _NO_LOSS.isdisjoint(words)
    if is_allowed and _LOSS_BY_FORMULA.search(" ".join(words)):
        return Sureness.FORMULA
    is_short = subject_of(key) in _SHORT_FOR_LOSS and not is_evaluation(key)
    return Sureness.HABIT if is_short or (is_allowed and _LOSS_BY_HABIT.fullmatch(key)) else None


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
    key = re.sub("^(?:time|misc|total)/", "", key)  # RL loggers file their counters under these.
    return " ".join(word for word in words_of(key) if word not in _TRAINING) in _STEP_KEYS


@lru_cache(maxsize=4096)
def is_discriminators_loss(key: str) -> bool:
    """It may be the run's loss too, but keeps its own name, which shows that it may rise."""
    return _DISCRIMINATORS_LOSS.search(key) is not None and not is_evaluation(key)


def _preference(key: str) -> int:
    """Of keys for one name the lowest wins: a total beats a part, and a step's value a mean."""
    words = set(words_of(key))
    return (
        4 * bool(words & {"lm", "ce", "entropy"})
        + 2 * bool(words & {"epoch", "avg", "average", "mean", "running", "test"})
        + ("total" not in words)
    )


def _loss_kind_among(key: str, keys: tuple[str, ...]) -> str | None:
    """`v_loss` is a critic's, unless it has a `t_loss` or a `train_loss` beside it."""
    if words_of(key) == ["v", "loss"] and any(map(_TRAINING_LOSS.fullmatch, keys)):
        return EVAL_LOSS
    return loss_kind(key)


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
        rivals = sorted((key for key in keys if common_name(key) == name), key=_preference)
        parts = [key for key in keys if _loss_kind_among(key, keys) == name]
        totals = [key for key in parts if key.lower().endswith("/total_loss")]
        if (rivals := rivals or totals or parts) and not is_discriminators_loss(rivals[0]):
            names[keys.index(rivals[0])] = name
    return tuple(names)


def with_common_names(metrics: Mapping[str, float]) -> dict[str, float]:
    named = dict(zip(common_names(tuple(metrics)), metrics.values(), strict=True))
    for key in filter(is_discriminators_loss, metrics):
        named.setdefault(LOSS, metrics[key])
    return named


class FirstEvaluation(Struct, omit_defaults=True):
    """Of evaluation sets that are logged in turn, the first gives `eval_loss` throughout."""

    key: str | None = None

    def named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        keys = tuple(metrics)
        names = list(common_names(keys))
        if EVAL_LOSS in names:
            place = names.index(EVAL_LOSS)
            if self.key is None or keys[place] == EVAL_LOSS:
                self.key = keys[place]
            elif keys[place] != self.key:
                names[place] = keys[place]
        return dict(zip(names, metrics.values(), strict=True))
