"""One author's habits: the names, separators and number formats that they use throughout."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from random import Random
from typing import TypeVar

from benchmarks.loops import words


class Counting(StrEnum):
    STEPS = "steps"
    STEPS_AND_EPOCHS = "steps and epochs"
    BATCHES = "batches of each epoch"
    BATCHES_AND_STEPS = "batches and steps"
    SAMPLES = "samples of each epoch"
    EPOCHS = "epochs alone"


class Layout(StrEnum):
    FIELDS = "fields"
    BRACKETS = "counters in brackets"
    HEADING = "epoch as a heading"
    SENTENCE = "sentence"
    DICT = "dict"
    TABLE = "table"
    BAR = "bar"


class Losses(StrEnum):
    ONE = "one loss"
    ANOTHER_NAME = "loss by another name"
    TOTAL_AND_PARTS = "total and parts"
    PARTS = "parts with no total"


class Evaluation(StrEnum):
    NONE = "no evaluation"
    NAMED = "named evaluation"
    TAGGED = "tagged evaluation"
    SAME_LINE = "evaluation on the same line"
    BATCHES = "evaluation batches"


_T = TypeVar("_T")

_COUNTINGS = dict(zip(Counting, (30, 14, 30, 6, 4, 16), strict=True))
_LAYOUTS = {
    Counting.STEPS: {"FIELDS": 62, "BRACKETS": 10, "SENTENCE": 8, "DICT": 8, "TABLE": 4, "BAR": 8},
    Counting.STEPS_AND_EPOCHS: {"FIELDS": 80, "HEADING": 8, "DICT": 8, "TABLE": 4},
    Counting.BATCHES: {"FIELDS": 48, "BRACKETS": 24, "HEADING": 12, "DICT": 4, "BAR": 12},
    Counting.BATCHES_AND_STEPS: {"FIELDS": 1},
    Counting.SAMPLES: {"BRACKETS": 1},
    Counting.EPOCHS: {"FIELDS": 76, "HEADING": 12, "DICT": 6, "TABLE": 6},
}
_PUNCTUATION = (
    *((" | ", mark) for mark in (": ", " ", "=", " = ")),
    *((", ", mark) for mark in (": ", ": ", " ", "=", " = ", ":")),
    *((" ", mark) for mark in (": ", " ", "=", ":")),
    *(("\t", ": "), ("\t", " "), ("  ", ": "), ("  ", "="), (" - ", ": "), ("; ", ": ")),
    *((" || ", ": "), (",", ":"), (" ", " : ")),
)
_NUMBERS = ("{:.4f}", "{:.4f}", "{:.4f}", "{:.3f}", "{:.6f}", "{:.5f}", "{!r}", "{:8.4f}", "{:.4e}")
_TENSORS = ("tensor({:.4f}, device='cuda:0', grad_fn=<NllLossBackward0>)", "tensor({:.4f})")
_COUNTS = ("{}", "{}", "{}", "{}", "{:5d}", "{:06d}", "{:,}")


@dataclass(frozen=True)
class Moment:
    """Where training stands when a line is printed."""

    step: int
    share_done: float
    seconds: float
    loss: float


Decoy = Callable[[Moment, Random], str]


def _clock(seconds: float) -> str:
    return f"{int(seconds // 3600)}:{int(seconds // 60 % 60):02}:{int(seconds % 60):02}"


def _decoys(language: words.Language) -> dict[str, Decoy]:
    """The other numbers on a loss line, by the names that each may have."""
    return {
        language.rate: lambda now, _: f"{1.5e-4 * (1.02 + math.cos(3 * now.share_done)):.2e}",
        language.accuracy: lambda now, r: f"{0.3 + 0.6 * now.share_done + r.random() / 20:.4f}",
        "grad_norm|gnorm|grad norm|norm": lambda _, r: f"{r.lognormvariate(0, 0.2):.3f}",
        "time|dt|batch_time|Time": lambda _, r: f"{r.uniform(0.31, 0.36):.3f}s",
        "data|data_time": lambda _, r: f"{r.uniform(0.001, 0.02):.4f}",
        "elapsed|Elapsed|wall": lambda now, _: f"{now.seconds:.1f}",
        "eta|ETA|remaining": lambda now, _: _clock(7000 * (1 - now.share_done)),
        "tok/s|samples/sec|img/s|wps": lambda _, r: f"{r.gauss(5200, 90):.0f}",
        "tokens|samples|seen|examples": lambda now, _: f"{now.step * 256}",
        "mem|max mem|GPU": lambda now, _: f"{10240 + 512 * (now.step > 50)}MB",
        "kl_weight|beta|temperature|eps": lambda now, _: f"{max(0.05, 1 - 2 * now.share_done):.3f}",
        "bs|batch_size|seq_len": lambda *_: "64",
        "len|n_pos|num_boxes": lambda _, r: f"{r.randint(20, 400)}",
    }


class Style:
    def __init__(self, random: Random) -> None:
        self._random = random
        self.counting = self._weighted(_COUNTINGS)
        self.layout = Layout[self._weighted(_LAYOUTS[self.counting])]
        is_plain = self.layout in (Layout.DICT, Layout.TABLE, Layout.SENTENCE, Layout.BAR)
        self.is_english = is_plain or random.random() < 0.88
        language = words.ENGLISH if self.is_english else random.choice(words.OTHER_LANGUAGES)
        self.separator, self.mark = random.choice(_PUNCTUATION)
        if self.layout is Layout.BAR:
            self.separator, self.mark = ", ", "="
        elif language is words.OTHER_LANGUAGES[0] and random.random() < 0.5:
            self.separator, self.mark = "，", "："
        self.step, self.batch, self.epoch = map(self._name, language[:3])
        if self.counting is Counting.BATCHES_AND_STEPS and self.is_english:
            self.step = self._name("global_step|Global Step|total steps|total_iter")
        self.number = random.choice(_NUMBERS if is_plain or random.random() < 0.96 else _TENSORS)
        self.count = "{}" if is_plain else random.choice(_COUNTS)
        self.out_of = "" if is_plain else random.choice(("", "", "{}/{}", "[{}/{}]", "{} / {}"))
        self._choose_losses(language)
        self._choose_evaluation(language)
        decoys = random.sample(list(_decoys(language).items()), random.choice((0, 1, 2, 2, 3, 5)))
        self.decoys = {self._name(names): decoy for names, decoy in decoys}
        self.decoys_first = random.randint(0, len(decoys)) if random.random() < 0.3 else 0
        has_prefix = self.layout not in (Layout.TABLE, Layout.BAR) and random.random() < 0.45
        self.prefix = random.choice(words.PREFIXES) if has_prefix else ""
        self.tag = random.choice(words.TAGS) if not is_plain and random.random() < 0.2 else ""
        self.shows_mean = not is_plain and "tensor" not in self.number and random.random() < 0.08
        self.variant = random.randrange(12)
        """Picks among the wordings of a layout."""

    def traits(self) -> list[str]:
        language = "English" if self.is_english else "another language"
        return [self.counting, self.layout, self.losses, self.evaluation, language]

    def counter(self, name: str, value: int, total: int) -> str:
        shown = self.count.format(value)
        if self.out_of:
            shown = self.out_of.format(shown, self.count.format(total).strip())
        return f"{name}{' ' if '[' in shown or self.variant % 2 else self.mark}{shown}"

    def fields(self, values: Mapping[str, str]) -> list[str]:
        return [f"{name}{self.mark}{value}" for name, value in values.items()]

    def as_dict(self, values: Mapping[str, str]) -> str:
        parsed = {name: _as_value(text) for name, text in values.items()}
        return json.dumps(parsed) if self.variant % 2 else str(parsed)

    def _choose_losses(self, language: words.Language) -> None:
        weights = (64, 12, 16, 8) if self.is_english else (1, 0, 0, 0)
        self.losses = self._weighted(dict(zip(Losses, weights, strict=True)))
        self.parts: list[str] = []
        self.total_comes_last = False
        if self.losses is Losses.PARTS:
            self.loss, *self.parts = map(
                self._name, self._random.choice(words.LOSSES_WITH_NO_TOTAL)
            )
        elif self.losses is Losses.TOTAL_AND_PARTS:
            self.loss = self._name(words.TOTALS)
            self.parts = list(map(self._name, self._random.choice(words.LOSS_PARTS)))
            self.total_comes_last = self._random.random() < 0.4
        else:
            is_named = self.losses is Losses.ONE
            self.loss = self._name(language.loss if is_named else words.LOSSES_BY_ANOTHER_NAME)

    def _choose_evaluation(self, language: words.Language) -> None:
        weights = [35, 30, 20, 0, 15 * (self.counting is not Counting.EPOCHS)]
        if self.counting is Counting.EPOCHS:
            weights[3] = 110
        if not self.is_english or self.layout in (Layout.DICT, Layout.TABLE):
            weights[2] = weights[4] = 0
        self.evaluation = self._weighted(dict(zip(Evaluation, weights, strict=True)))
        self.eval_loss = self._name(language.eval_loss)
        if self.losses is Losses.ANOTHER_NAME:
            self.eval_loss = f"{self._name('val|valid|test')}_{self.loss}"
        self.eval_tag = self._name("[val]|Validation:|Eval|[VALID]|Test set:|Validation results -")

    def _name(self, choices: str) -> str:
        name = self._random.choice(choices.split("|"))
        return name.replace(" ", "_") if self.layout in (Layout.TABLE, Layout.BAR) else name

    def _weighted(self, weights: Mapping[_T, int]) -> _T:
        return self._random.choices(list(weights), list(weights.values()))[0]


def _as_value(text: str) -> float | str:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text
