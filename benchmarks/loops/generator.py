"""Plays a training loop and prints it in one author's style. The same seed gives the same log.

It knows nothing of how trainmon reads. Every log can be read by a person without its source.
"""

import math
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random

from benchmarks.loops import words
from benchmarks.loops.style import Counting, Evaluation, Layout, Losses, Moment, Style

_START = datetime(2025, 3, 14, 9, 26, 53)
_BATCH_SIZE = 64
_NUMBER = re.compile(r"nan|[\d.]+(?:e[-+]\d+)?")


@dataclass
class MadeLog:
    name: str
    traits: list[str]
    text: str = ""
    losses: list[float] = field(default_factory=list)
    """As printed, so rounded."""
    steps: list[int] | None = None
    """Of each loss. None if the log does not settle them."""
    step_leeway: int = 0
    """How far off a step may be, where the log does not say how long an epoch is."""
    eval_losses: list[float] = field(default_factory=list)
    eval_batch_losses: list[float] = field(default_factory=list)
    """These may be kept as evaluation losses or left out."""
    has_nan: bool = False
    is_cut_short: bool = False


def make_log(seed: int) -> MadeLog:
    return _Loop(Random(seed)).run()


class _Loop:
    def __init__(self, random: Random) -> None:
        self.random, self.style = random, Style(random)
        style = self.style
        self.log = MadeLog(random.choice(words.FILE_NAMES), style.traits())
        self.lines: list[str] = []
        self.every = 1 if style.layout is Layout.BAR else random.choice((1, 5, 10, 20, 50, 100))
        self.epochs = random.randint(3, 8)
        self.size = self.every * random.randint(12, 30)
        if style.counting is Counting.EPOCHS:
            self.epochs, self.size, self.every = random.choice((30, 40, 50, 64, 100)), 1, 1
        elif style.counting is not Counting.STEPS:
            self.size += random.randrange(self.every)
        self.first_epoch, self.first_step = random.choice((0, 1, 1)), random.choice((0, 1, 1))
        self.total = self.epochs * self.size
        self.log.is_cut_short = random.random() < 0.4
        self.stop = int(self.total * random.uniform(0.7, 0.85)) if self.log.is_cut_short else None
        self.nan_from = self.total * random.uniform(0.55, 0.62) if random.random() < 0.25 else None
        self.first_loss = random.choice((0.7, 2.3, 2.3, 6.9, 10.8, 140.0))
        self.noise, self.pace = random.uniform(0.01, 0.06), random.uniform(0.05, 0.6)
        self.asides = random.sample(words.ASIDES, random.choice((0, 1, 2, 3)))
        self.sums_up_epochs = style.counting is not Counting.EPOCHS and random.random() < 0.3
        has_ranks = style.layout is Layout.FIELDS and random.random() < 0.08
        self.rank_prefix = random.choice(words.RANK_PREFIXES) if has_ranks else ""
        self.done = self.epoch = self.batch = 0
        self.steps: list[int] = []

    def run(self) -> MadeLog:
        for opening in self.random.sample(words.OPENINGS, self.random.randint(0, 6)):
            self.lines.append(opening + "\n")
        for index in range(self.epochs):
            self.epoch = index + self.first_epoch
            if not self._run_epoch():
                break
            self._end_epoch()
        log = self.log
        log.text = "".join(self.lines)
        log.has_nan = any(map(math.isnan, log.losses))
        if self.style.counting not in (Counting.EPOCHS, Counting.SAMPLES):
            log.steps = self.steps
        if self.style.counting is Counting.BATCHES and not self._shows_epoch_size():
            log.step_leeway = self.epochs * self.every
        log.traits += ["NaN"] * log.has_nan + ["ranks"] * bool(self.rank_prefix)
        return log

    @property
    def step(self) -> int:
        return self.done - 1 + self.first_step

    def _run_epoch(self) -> bool:
        style = self.style
        if style.layout is Layout.HEADING:
            heading = f"{style.epoch} {self.epoch}/{self.epochs}"
            self._print((f"{heading}\n{'-' * 10}", f"===== {heading} =====")[style.variant % 2])
        counts_batches = style.counting not in (Counting.STEPS, Counting.STEPS_AND_EPOCHS)
        for batch in range(self.first_step, self.size + self.first_step):
            if self.done == self.stop:
                return False
            self.done, self.batch = self.done + 1, batch
            if (self.batch if counts_batches else self.step) % self.every == 0:
                self._print_training()
        return True

    def _end_epoch(self) -> None:
        style = self.style
        if style.layout is Layout.BAR:
            self.lines.append("\n")
        if self.sums_up_epochs and style.counting is not Counting.STEPS and style.is_english:
            mean = self._spelled(1.1 * self._loss())
            wordings = (
                f"Epoch {self.epoch} done in {self.size * self.pace:.1f}s, average loss: {mean}",
                f"====> Epoch: {self.epoch} Average loss: {mean}",
                f"End of epoch {self.epoch} | mean train loss {mean}",
            )
            self._print(wordings[style.variant % 3])
        if style.evaluation not in (Evaluation.NONE, Evaluation.SAME_LINE):
            self._print_evaluation()
        for aside in self.asides:
            if self.random.random() < 0.5 and not self._is_nan():
                self._print(aside.format(loss=self._loss(), before=1.2 * self._loss()))

    def _is_nan(self) -> bool:
        return self.nan_from is not None and self.done >= self.nan_from

    def _loss(self, noise: float = 0.0) -> float:
        trend = self.first_loss * (0.2 + 0.8 * math.exp(-3 * self.done / self.total))
        return math.nan if self._is_nan() else trend * self.random.lognormvariate(0, noise)

    def _spelled(self, value: float, keep_in: list[float] | None = None) -> str:
        text = self.style.number.format(value)
        if keep_in is not None:
            keep_in.append(float(_NUMBER.findall(text)[0]))
        return text

    def _measurements(self, keep_in: list[float]) -> dict[str, str]:
        style, random = self.style, self.random
        shares = [0.6**place for place in range(len(style.parts))]
        parts = [self._loss(self.noise) * share / sum(shares) for share in shares]
        loss = sum(parts) if style.losses is Losses.TOTAL_AND_PARTS else self._loss(self.noise)
        whole = [(style.loss, self._spelled(loss, keep_in))]
        if style.shows_mean:
            whole = [(style.loss, f"{whole[0][1]} ({self._spelled(1.15 * self._loss()).strip()})")]
        named_parts = list(zip(style.parts, map(self._spelled, parts), strict=True))
        losses = named_parts + whole if style.total_comes_last else whole + named_parts
        if style.evaluation is Evaluation.SAME_LINE:
            kept = self.log.eval_losses if keep_in is self.log.losses else None
            losses.append((style.eval_loss, self._spelled(1.1 * self._loss(0.005), kept)))
        now = Moment(self.done, self.done / self.total, self.done * self.pace, loss)
        decoys = [(name, decoy(now, random)) for name, decoy in style.decoys.items()]
        return dict(decoys[: style.decoys_first] + losses + decoys[style.decoys_first :])

    def _counters(self) -> dict[str, tuple[int, int]]:
        style = self.style
        epoch = {style.epoch: (self.epoch, self.epochs)}
        step, batch = {style.step: (self.step, self.total)}, {style.batch: (self.batch, self.size)}
        return {
            Counting.STEPS: step,
            Counting.STEPS_AND_EPOCHS: epoch | step,
            Counting.BATCHES: epoch | batch,
            Counting.BATCHES_AND_STEPS: epoch | batch | step,
        }.get(style.counting, epoch)

    def _shows_epoch_size(self) -> bool:
        if self.style.layout is Layout.BRACKETS:
            return self.style.variant % 4 != 3
        return self.style.layout is Layout.BAR or bool(self.style.out_of)

    def _print_training(self) -> None:
        values = self._measurements(self.log.losses)
        self.steps.append(self.step)
        if self.style.layout is Layout.BAR:
            self._draw_bar(values)
            return
        if self.style.layout is Layout.TABLE and len(self.steps) == 1:
            self._print("".join(f"{name:>22}" for name in (*self._counters(), *values)))
        self._print(self._line(values))
        if self.rank_prefix:
            self._print(self._line(self._measurements([])), rank=1)

    def _line(self, values: dict[str, str]) -> str:
        style, counters = self.style, self._counters()
        plain = {name: str(value) for name, (value, _) in counters.items()}
        if style.layout is Layout.DICT:
            return style.as_dict(plain | values)
        if style.layout is Layout.TABLE:
            return "".join(f"{cell:>22}" for cell in (plain | values).values())
        if style.layout is Layout.SENTENCE:
            return self._sentence(values)
        if style.layout is Layout.BRACKETS:
            return f"{style.tag}{self._brackets()} {style.separator.join(style.fields(values))}"
        if style.layout is Layout.HEADING:
            del counters[style.epoch]
        shown = [style.counter(name, *pair) for name, pair in counters.items()]
        return style.tag + style.separator.join(shown + style.fields(values))

    def _sentence(self, values: dict[str, str]) -> str:
        name, loss = self.style.loss, values.pop(self.style.loss)
        wordings = (
            f"After {self.step} training steps, {name} is {loss}",
            f"{name} at step {self.step}: {loss}",
            f"{name} after iteration {self.step}: {loss}",
            f"At step {self.step} the {name} was {loss}",
        )
        return ", ".join([wordings[self.style.variant % 4], *self.style.fields(values)])

    def _brackets(self) -> str:
        style, epoch, batch, size = self.style, self.epoch, self.batch, self.size
        if style.counting is Counting.SAMPLES:
            seen = f"{batch * _BATCH_SIZE}/{size * _BATCH_SIZE} ({batch / size:.0%})"
            return f"{style.epoch}: {epoch} [{seen}]"
        if style.counting is Counting.STEPS:
            step, total = self.step, self.total
            return (f"[{step}/{total}]", f"[{step:6}]", f"({step}/{total})", f"#{step}")[
                style.variant % 4
            ]
        return (
            f"[{epoch}/{self.epochs}][{batch}/{size}]",
            f"{style.epoch}: [{epoch}][{batch:4}/{size}]",
            f"[{style.epoch} {epoch}/{self.epochs}] [{style.batch} {batch}/{size}]",
            f"[{epoch}, {batch:5}]",
        )[style.variant % 4]

    def _draw_bar(self, values: dict[str, str]) -> None:
        """As tqdm draws it when the postfix is set without a refresh of its own."""
        label, size, count = "Training", self.total, self.done
        if self.style.counting is Counting.BATCHES:
            label, size = f"Epoch {self.epoch}/{self.epochs}", self.size
            count = self.batch + 1 - self.first_step
        self.steps[-1] = self.done
        postfix = ", ".join(self.style.fields({k: text.strip() for k, text in values.items()}))
        for shown, tail in [(0, "")] * (count == 1) + [(count, f", {postfix}")]:
            spent, left = (divmod(int(n * self.pace), 60) for n in (shown, size - shown))
            times = "{:02}:{:02}<{:02}:{:02}".format(*spent, *left)
            pace = f"{times}, {1 / self.pace:5.2f}it/s" if shown else "00:00<?, ?it/s"
            bar = f"{shown / size:4.0%}|{'█' * (10 * shown // size):10}|"
            self.lines.append(f"\r{label}: {bar} {shown}/{size} [{pace}{tail}]")

    def _print_evaluation(self) -> None:
        style, log = self.style, self.log
        name = style.eval_loss if style.evaluation is Evaluation.NAMED else style.loss
        if "train" in name.lower() or name == "tr_loss":
            name = "loss"
        if style.evaluation is Evaluation.BATCHES:
            for batch in range(1, 7):
                loss = self._spelled(1.1 * self._loss(self.noise), log.eval_batch_losses)
                self._print(f"{style.eval_tag} [{batch}/6] {name}{style.mark}{loss}")
        values = {name: self._spelled(1.1 * self._loss(0.005), log.eval_losses)}
        if style.variant % 3:
            values["val_acc"] = f"{0.3 + 0.6 * self.done / self.total:.4f}"
        is_by_step = style.counting is Counting.STEPS
        where = {style.step: str(self.step)} if is_by_step else {style.epoch: str(self.epoch)}
        if style.layout is Layout.DICT:
            self._print(style.as_dict(where | values))
            return
        fields = style.fields(where | values if style.variant < 8 else values)
        tag = "" if style.evaluation is Evaluation.NAMED else f"{style.eval_tag} "
        self._print(tag + style.separator.join(fields))

    def _print(self, text: str, rank: int = 0) -> None:
        seconds = self.done * self.pace * (60 if self.style.counting is Counting.EPOCHS else 1)
        now = _START + timedelta(seconds=seconds)
        logger = self.style.prefix.format(now=now, milli=now.microsecond // 1000)
        self.lines.append(f"{self.rank_prefix.format(rank=rank)}{logger}{text}\n")
