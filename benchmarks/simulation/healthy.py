"""Healthy runs, with as many of the things that fool a monitor as we could think of."""

import copy
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.simulation.recipe import Recipe, log_uniform
from monitor.model.events import Cause, Phase

GPU_GIB = 80


@dataclass
class Relaunch:
    """The job ends for this cause, or in silence, and is launched again."""

    cause: Cause | None
    resumed_from: int | None
    dataset: str = "web"
    failed_loads: int = 0
    """This many launches die while loading before one trains."""


@dataclass
class Line:
    """One logging interval, before it is turned into signals."""

    step: int
    steps: int
    seconds: float
    metrics: dict[str, float]
    eval_loss: float | None = None
    pause: float = 0.0
    """It is spent before these steps, and announced as `phase` if that is set."""
    phase: Phase | None = None
    is_busy: bool = False
    """The daemon can see the job read or write during the pause."""
    overflows: list[tuple[int, float, float]] = field(default_factory=list)
    saved: bool = False
    cut_save: bool = False
    nan_weights: bool = False
    relaunch: Relaunch | None = None
    error: Cause | None = None
    free_bytes: int = 10**12
    time_left: float | None = None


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


def script(recipe: Recipe) -> list[Line]:
    """The lines of all the run's launches."""
    whole, rng = list(lines(recipe)), recipe.rng
    interval = recipe.save_every // recipe.every
    if recipe.story == "resumed":
        whole[2 * interval].relaunch = Relaunch(None, 2 * recipe.save_every)
    elif recipe.story == "new data":
        whole[4 * interval].relaunch = Relaunch(None, 4 * recipe.save_every, "code")
        for line in whole[4 * interval :]:
            line.metrics["loss"] *= 2
    elif recipe.story == "preempted":
        slots = (interval + rng.randrange(2 * interval) for _ in whole)
        whole = _cut_into_jobs(whole, slots, interval, Cause.PREEMPTED)
    elif recipe.story == "chained":
        whole = _chain(whole, interval)
    if recipe.ends_by_hand:
        whole[-1].error = Cause.CANCELLED
    return whole


def _cut_into_jobs(
    whole: list[Line], slots: Iterator[int], interval: int, cause: Cause
) -> list[Line]:
    """Each job runs for a slot of lines, and the next repeats those after its last save."""
    played: list[Line] = []
    start = 0
    while True:
        stop = start + next(slots)
        job = [copy.copy(line) for line in whole[start:stop]]
        job[0].relaunch = Relaunch(cause, whole[start - 1].step) if start else None
        played += job
        if stop >= len(whole):
            return played
        start = stop - stop % interval


def _chain(whole: list[Line], interval: int) -> list[Line]:
    """Each job's time limit comes soon after a save."""
    played = _cut_into_jobs(whole, (3 * interval + 1 for _ in whole), interval, Cause.TIME_LIMIT)
    left = 0.0
    for line in reversed(played):
        line.time_left = left + 60
        left = 0.0 if line.relaunch else left + line.pause + line.seconds
    return played


def lines(recipe: Recipe) -> Iterator[Line]:
    rng, every = recipe.rng, recipe.every
    scaler = Scaler(rng) if recipe.fp16 else None
    drift, skipped, epoch_losses = 0.0, 0, []
    previous = Line(0, 0, 0, {})
    for step in range(every, recipe.total + 1, every):
        drift = 0.97 * drift + rng.gauss(0, recipe.drift / 4)
        metrics = _losses(recipe, step - skipped, drift) | _memory(recipe, step, previous.metrics)
        if recipe.running_mean:
            new_epoch = (step - 1) % recipe.epoch < every
            epoch_losses = [*([] if new_epoch else epoch_losses), metrics["loss"]]
            metrics["loss"] = sum(epoch_losses) / len(epoch_losses)
        overflows = scaler.advance(step - every + 1, step) if scaler else []
        skipped += len(overflows)
        overflowed_last = bool(overflows) and overflows[-1][0] == step
        metrics["grad_norm"] = math.inf if overflowed_last else _gradient_norm(recipe, step)
        rate = float(f"{2e-4 * recipe.rate(step - skipped):.4g}")
        metrics["learning_rate"] = round(rate, 3) if recipe.rounds_rate else rate
        if recipe.prints_epoch:
            whole = float((step - 1) // recipe.epoch)
            metrics["epoch"] = whole if recipe.whole_epochs else round(step / recipe.epoch, 2)
        pace = recipe.step_seconds * rng.lognormvariate(0, recipe.pace_noise)
        if recipe.batch_ramp:
            metrics["batch_size"] = size = 2.0 ** min(int(8 * step / recipe.total), 3)
            pace *= size / 8
        line = Line(step, every, pace * every, metrics)
        line.overflows = overflows if recipe.shows_scale else []
        _add_pauses(recipe, line, previous)
        previous = line
        yield line


def _losses(recipe: Recipe, step: int, drift: float) -> dict[str, float]:
    rng, done = recipe.rng, step / recipe.total
    if recipe.is_reinforcement:
        reward = recipe.reward(step) * (1 + drift) + rng.gauss(0, recipe.reward_noise)
        if recipe.objective == "ppo":
            # The value loss grows with the square of the return.
            loss = 50 * (0.1 + recipe.reward(step)) ** 2 * rng.lognormvariate(0, 0.7) - 0.1
            return {"loss": loss, "reward": 500 * reward - 200}
        loss = 0.0 if done < 0.2 else round(0.04 * done * rng.lognormvariate(0, 1), 4)
        spread = rng.choice([0, 0.2, 0.4])
        loss += rng.choice([0, rng.gauss(0, 0.05)])
        return {"loss": loss, "reward": reward, "reward_std": spread}
    if recipe.objective == "gan":
        return {"loss": (0.7 + 4 * done) * rng.lognormvariate(0, 0.4), "d_loss": 0.5}
    loss = round(recipe.curve(step) * recipe.wobble() * (1 + drift), 4)
    return {"loss": loss} | ({"rewards/chosen": -5 * done} if recipe.objective == "dpo" else {})


def _gradient_norm(recipe: Recipe, step: int) -> float:
    rng = recipe.rng
    opening = 1 + recipe.opening_norm * math.exp(-step / 20)
    spike = 500 if rng.random() < recipe.norm_spikes else 1
    return (
        opening * spike * recipe.norm_growth ** (step / recipe.total) * rng.lognormvariate(0, 0.3)
    )


def _memory(recipe: Recipe, step: int, before: dict[str, float]) -> dict[str, float]:
    rng = recipe.rng
    if recipe.memory == "cache":
        return {"cpu_memory_used_gb": 300 - 100 * math.exp(-step / 30) + rng.gauss(0, 3)}
    if recipe.memory == "peak":
        largest = max(rng.lognormvariate(0, 0.4) for _ in range(min(recipe.every, 10)))
        used = max(before.get("memory", 0), min(30 + 8 * largest, GPU_GIB))
    elif recipe.memory == "steady":
        used = 40 + rng.gauss(0, 1)
    else:
        return {}
    return {"memory": used, "memory_percent": 100 * used / GPU_GIB}


def _add_pauses(recipe: Recipe, line: Line, previous: Line) -> None:
    rng = recipe.rng
    if line.step % recipe.eval_every == 0:
        line.eval_loss = recipe.eval_curve(line.step) * rng.lognormvariate(0, recipe.eval_noise)
    line.saved = line.step % recipe.save_every == 0
    if previous.eval_loss is not None:
        line.pause = recipe.eval_seconds * rng.lognormvariate(0, 0.15)
        line.phase = Phase.EVALUATING if recipe.announces else None
        line.is_busy = recipe.shows_work
    elif previous.saved:
        line.pause = log_uniform(rng, 2, 60)
        line.phase = Phase.SAVING if recipe.announces else None
    elif rng.random() < 0.002:
        line.pause = log_uniform(rng, 2, 90)  # The file system has a hiccup.
