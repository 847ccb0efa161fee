"""Healthy runs, with as many of the things that fool a monitor as we could think of."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from monitor.model.events import Phase

OBJECTIVES = {"pretraining": 4, "fine-tuning": 4, "memorising": 2, "dpo": 1, "grpo": 1, "gan": 1}


@dataclass
class Line:
    """One logging interval, before it is turned into signals."""

    step: int
    steps: int
    seconds: float
    metrics: dict[str, float]
    eval_loss: float | None = None
    pause: float = 0.0
    """Spent before these steps, announced as `phase` if that is set."""
    phase: Phase | None = None
    overflows: list[tuple[int, float, float]] = field(default_factory=list)
    saved: bool = False
    cut_save: bool = False
    resumed: bool = False
    error: bool = False
    free_bytes: int = 10**12


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


class Recipe:
    """A run's fixed traits, drawn from the generator."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.objective = rng.choices(list(OBJECTIVES), list(OBJECTIVES.values()))[0]
        self.every = rng.choice([1, 1, 5, 10, 10, 20, 50, 100])
        self.readings = int(log_uniform(rng, 60, 3000))
        self.total = self.every * self.readings
        self.step_seconds = log_uniform(rng, 0.3, 30)
        self.epoch = max(self.every * 10, self.total // rng.choice([1, 1, 2, 3, 5, 20]))
        self.warmup = int(self.total * rng.choice([0, 0.01, 0.03, 0.1]))
        self.schedule = rng.choice(["cosine", "linear", "constant", "floor", "steps", "restarts"])
        self.batch_noise = log_uniform(rng, 0.005, 0.1 if self.objective == "pretraining" else 0.5)
        self.heavy_tails = rng.random() < 0.4
        self.drift = rng.choice([0, 0, 0.01, 0.04])
        self.running_mean = rng.random() < 0.1
        self.curriculum = rng.random() < 0.1
        self.batch_ramp = rng.random() < 0.1
        self.pace_noise = log_uniform(rng, 0.005, 0.25)
        self.eval_every = self.every * max(1, self.readings // rng.choice([5, 10, 20, 60]))
        self.eval_noise = log_uniform(rng, 0.001, 0.04)
        self.announces = rng.random() < 0.75
        self.eval_seconds = log_uniform(rng, 3, 1200 if self.announces else 240)
        self.save_every = self.every * max(1, self.readings // rng.choice([8, 12, 30]))
        self.fp16 = rng.random() < 0.4
        self.shows_scale = self.fp16 and rng.random() < 0.6
        self.resume_at = self.save_every * 2 if rng.random() < 0.15 else None
        self.start = rng.uniform(8, 12) if self.objective == "pretraining" else rng.uniform(1, 4)
        self.end = self.start * rng.uniform(0.15, 0.4 if self.objective == "pretraining" else 0.9)

    def rate(self, step: int) -> float:
        if step < self.warmup:
            return step / self.warmup
        done = (step - self.warmup) / (self.total - self.warmup)
        return {
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "linear": 1 - done,
            "constant": 1.0,
            "floor": max(0.1, 1 - 1.5 * done),
            "steps": 0.1 ** int(done * 2.9),
            "restarts": (1 + math.cos(math.pi * (done * 2.999 % 1))) / 2,
        }[self.schedule]

    def curve(self, step: int) -> float:
        """The loss with no noise."""
        done = step / self.total
        if self.objective == "dpo":
            return 0.05 + 0.643 * math.exp(-3 * done)
        level = self.end + (self.start - self.end) / math.sqrt(1 + 300 * done)
        if self.objective == "memorising":
            level *= 0.3 ** min(step // self.epoch, 5)
        if self.curriculum:
            level *= 1 + 0.1 * min(int(done * 3), 2)
        return level * (1 + 0.3 * self.rate(step) if self.schedule == "restarts" else 1)

    def wobble(self) -> float:
        """The factor by which one reading, a mean of `every` batches, is off the curve."""
        draw = self.rng.gauss(0, 1)
        if self.heavy_tails:
            # Student's t with four degrees of freedom.
            draw /= math.sqrt(self.rng.gammavariate(2, 2) / 4)
        spread = self.batch_noise / math.sqrt(self.every)
        return 1 + spread * draw if draw > 0 else math.exp(spread * draw)


class Scaler:
    """A dynamic loss scale against a limit that wanders, which gives the saw-tooth."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.level, self.window = rng.choice([(16, 1000), (16, 2000), (32, 1000), (16, 100)])
        self.home = self.limit = rng.uniform(10, 17)
        self.clean = 0

    def advance(self, first: int, last: int) -> list[tuple[int, float, float]]:
        overflows = []
        self.limit += 0.02 * (self.home - self.limit) + self.rng.gauss(0, 0.1)
        step = first
        while step <= last and self.level > self.limit:
            overflows.append((step, 2.0**self.level, 2.0 ** (self.level - 1)))
            self.level, self.clean, step = self.level - 1, 0, step + 1
        self.clean += last - step + 1
        if self.clean >= self.window:
            self.level, self.clean = self.level + 1, 0
        return overflows


def lines(recipe: Recipe) -> Iterator[Line]:
    rng, every = recipe.rng, recipe.every
    scaler = Scaler(rng) if recipe.fp16 else None
    drift, skipped, epoch_losses = 0.0, 0, []
    previous = Line(0, 0, 0, {})
    for step in range(every, recipe.total + 1, every):
        drift = 0.97 * drift + rng.gauss(0, recipe.drift / 4)
        metrics = _losses(recipe, step, drift)
        if recipe.running_mean:
            new_epoch = (step - 1) % recipe.epoch < every
            epoch_losses = [*([] if new_epoch else epoch_losses), metrics["loss"]]
            metrics["loss"] = sum(epoch_losses) / len(epoch_losses)
        overflows = scaler.advance(step - every + 1, step) if scaler else []
        skipped += len(overflows)
        overflowed_last = bool(overflows) and overflows[-1][0] == step
        metrics["grad_norm"] = math.inf if overflowed_last else rng.lognormvariate(0, 0.3)
        metrics["learning_rate"] = float(f"{2e-4 * recipe.rate(step - skipped):.4g}")
        pace = recipe.step_seconds * rng.lognormvariate(0, recipe.pace_noise)
        if recipe.batch_ramp:
            metrics["batch_size"] = size = 2.0 ** min(int(8 * step / recipe.total), 3)
            pace *= size / 8
        line = Line(step, every, pace * every, metrics)
        line.overflows = overflows if recipe.shows_scale else []
        _add_chores(recipe, line, previous)
        previous = line
        yield line


def _losses(recipe: Recipe, step: int, drift: float) -> dict[str, float]:
    rng, done = recipe.rng, step / recipe.total
    if recipe.objective == "grpo":
        loss = 0.0 if done < 0.2 else round(0.04 * done * rng.lognormvariate(0, 1), 4)
        return {"loss": loss + rng.choice([0, rng.gauss(0, 0.05)]), "reward": done}
    if recipe.objective == "gan":
        return {"loss": (0.7 + 4 * done) * rng.lognormvariate(0, 0.4), "d_loss": 0.5}
    return {"loss": round(recipe.curve(step) * recipe.wobble() * (1 + drift), 4)}


def _add_chores(recipe: Recipe, line: Line, previous: Line) -> None:
    rng = recipe.rng
    if line.step % recipe.eval_every == 0:
        level = recipe.end + (recipe.start - recipe.end) / math.sqrt(
            1 + 300 * line.step / recipe.total
        )
        line.eval_loss = level * rng.lognormvariate(0, recipe.eval_noise)
    line.saved = line.step % recipe.save_every == 0
    line.resumed = previous.step == recipe.resume_at
    if previous.eval_loss is not None:
        line.pause = recipe.eval_seconds * rng.lognormvariate(0, 0.15)
        line.phase = Phase.EVALUATING if recipe.announces else None
    elif previous.saved:
        line.pause = log_uniform(rng, 2, 60)
        line.phase = Phase.SAVING if recipe.announces else None
    elif rng.random() < 0.002:
        line.pause = log_uniform(rng, 2, 90)  # a hiccup of the file system
