"""The signs by which a sample of one metric shows that a run is not learning."""

import re
from collections.abc import Callable
from itertools import pairwise
from math import inf, log, sqrt
from statistics import fmean, pstdev

from msgspec import Struct

from monitor.detectors.columns import Readings, Row
from monitor.detectors.learning.loss_level import MOVE_TO_SIGMA
from monitor.detectors.samples import Point, Samples
from monitor.detectors.wording import number
from monitor.model.run import RunState
from monitor.model.signals import Fidelity
from monitor.model.values import EPOCH, EVAL_LOSS, LEARNING_RATE, LOSS, REWARD, REWARD_STD

_READINGS = 20
# Fewer readings will do if they cover this many steps or epochs.
_SPARSE_READINGS = 8
_SPARSE_STEPS = 1000
_SPARSE_EPOCHS = 7
_EVALUATIONS = 3
# A sparse reward may stay at its worst for a good while before it is first earned.
_REWARD_READINGS = 100
# A constant loss must last this many times longer than other signs.
_LOSS_PATIENCE = 4
# A loss at chance must last this many times longer, and for this share of a long run's plan.
_CHANCE_PATIENCE = 10
_SHARE_OF_PLAN = 0.05
_WARM_UPS = 3
_LARGE_LOSS = 0.1
# The keys are the usual numbers of classes, and the values how near their logarithm a loss must be.
_CLASSES = {2: 0.015, 10: 0.02, 100: 0.01, 1000: 0.01} | dict.fromkeys([*range(3, 10), 200], 0.004)
_CHANCES = [
    *((log(k) * (1 - by), log(k) * (1 + by), by, f"{k} classes") for k, by in _CLASSES.items()),
    (log(30_000), log(300_000), _CLASSES[10], "all tokens"),
]
# A model that guesses scores alike on every batch, so its spread is at most this many times that.
_CHANCE_SPREAD = 1.6
_FLAT = 0.01
# A loss at any level is stuck if it keeps within this share of it through its first epochs.
_NARROW = 0.005
_FLAT_EPOCHS = 30
# A fall is clear at this many standard errors.
_CLEAR = 4
# Losses that are printed with two digits truly differ only by more than this factor.
_APART = 1.1
# A small rate that is printed with a few decimals reads 0.000, but never 0.0e+00 or a bare 0.0.
_EXACT_ZERO = re.compile(r"(?:lr|rate)\W{1,4}0(?:\.0+e[+-]0|(?:\.0)?(?![\d.]))", re.IGNORECASE)


class Sign(Struct):
    summary: str
    since: Point
    level: float
    may_be_misprinted: bool = False
    """A value that was always 0 may be rounded or taken too late, as a falling loss would prove."""


class WarmUp(Struct, frozen=True):
    """The highest learning rate so far, and the step at which it was reached."""

    peak: float = 0.0
    step: int = 0

    def after(self, readings: Readings, stop: int) -> "WarmUp":
        rates = readings.metrics.get(LEARNING_RATE, ())[:stop]
        if rates and self.peak < (peak := max(rates)) < inf:
            return WarmUp(peak, readings.steps[rates.index(peak)] or 0)
        return self


class Sampled(Struct):
    """One metric's samples, as of the row that gave the newest."""

    samples: Samples
    row: Row
    readings: Readings
    run: RunState
    warm_up: WarmUp
    """The warm-up as it stood before these readings."""
    first_epoch: float | None
    steps: int
    """A value must be stuck for this many steps."""

    def stuck_since(self, patience: float = 1) -> Point | None:
        """The first of the last samples that all equal the newest, if they cover long enough."""
        points, first = self.samples.points, len(self.samples.points) - 1
        while first and points[first - 1].value == points[-1].value:
            first -= 1
        return points[first] if self.is_long(points[first:], patience) else None

    def has_always_been_zero(self) -> bool:
        points = self.samples.points
        return not any(point.value for point in points) and self.is_long(points)

    def is_long(self, points: list[Point], patience: float = 1) -> bool:
        if len(points) < _SPARSE_READINGS:
            return False
        steps = self.samples.span(points)
        epochs = (self.row.get(EPOCH) or 0) * steps / max(self.row.step or steps, 1)
        needed = self.steps * patience
        return epochs >= _SPARSE_EPOCHS or lasts(len(points), steps, needed)

    def is_from_the_start(self) -> bool:
        points = self.samples.points
        return (points[0].step or 0) <= self.samples.span(points) / 4

    def is_warm(self, warm_ups: float) -> bool:
        peak = self.warm_up.after(self.readings, self.row.index + 1)
        warm_at = max(peak.step, self.run.config.warmup_steps or 0)
        first = self.samples.points[0].step or 0
        return warm_at <= first or (self.row.step or 0) >= warm_ups * warm_at


def lasts(readings: int, steps: int, needed: float) -> bool:
    if readings < _READINGS:
        return readings >= _SPARSE_READINGS and steps >= max(needed, _SPARSE_STEPS)
    return steps >= needed


def has_fallen(values: list[float]) -> bool:
    """Whether the last third of the values lies clearly below the first."""
    if len(values) < _SPARSE_READINGS:
        return False
    third = len(values) // 3
    early, late = sum(values[:third]) / third, sum(values[-third:]) / third
    return early - late > max(_FLAT * abs(early), _CLEAR * upward_noise(values) * sqrt(2 / third))


def upward_noise(values: list[float]) -> float:
    """A fall adds to the downward moves only, so the upward ones are noise."""
    ups = sum(max(after - before, 0) for before, after in pairwise(values))
    return MOVE_TO_SIGMA * ups / len(values)


def _zero_rate(metric: Sampled) -> Sign | None:
    if not metric.has_always_been_zero():
        return None
    if metric.readings.rows.fidelity is Fidelity.PRINTED and not _EXACT_ZERO.search(
        metric.row.line
    ):
        return None
    return Sign("the learning rate has been 0", metric.samples.points[0], 0)


def _equal_rewards(metric: Sampled) -> Sign | None:
    if metric.has_always_been_zero() and metric.is_warm(1):
        return Sign("every answer has scored alike", metric.samples.points[0], 0)
    return None


def _constant_reward(metric: Sampled) -> Sign | None:
    first = metric.samples.points[0]
    if metric.samples.readings >= _REWARD_READINGS and metric.stuck_since() is first:
        return Sign(f"the reward has been {number(first.value)}", first, first.value)
    return None


def _frozen_weights(metric: Sampled) -> Sign | None:
    first, *later = metric.samples.points
    is_precise = first.value != float(f"{first.value:.3g}")
    is_same = all(point.value == first.value for point in later)
    if len(later) + 1 >= _EVALUATIONS and is_precise and is_same and metric.is_warm(1):
        return Sign(f"every evaluation has given {number(first.value)}", first, first.value)
    return None


def _stuck_loss(metric: Sampled) -> Sign | None:
    points, value = metric.samples.points, metric.samples.points[-1].value
    if metric.readings.moving_target or len(points) < _SPARSE_READINGS:
        return None
    since = metric.stuck_since(patience=_LOSS_PATIENCE)
    # A loss that has fallen far may be constant only by rounding, or may hide a NaN as 0.
    is_large = value >= _LARGE_LOSS or (metric.is_from_the_start() and value >= points[0].value / 4)
    if since and is_large and metric.is_warm(1) and not _is_hidden_by_rounding(metric):
        return Sign(f"the loss has been {number(value)}", since, value)
    return _loss_at_chance(metric) or _loss_that_never_fell(metric)


def _is_hidden_by_rounding(metric: Sampled) -> bool:
    """A loss that has come down and is printed with two digits stands still while it improves."""
    values = metric.samples.values
    decimals = 1 if values[-1] >= 1 else 2
    is_coarse = all(value == round(value, decimals) for value in values)
    has_learned = values[0] > _APART * values[-1] or not metric.is_from_the_start()
    return is_coarse and has_learned and values[-1] <= _APART * min(values)


def _loss_at_chance(metric: Sampled) -> Sign | None:
    first, *later = points = metric.samples.points
    # An attempt that resumed late may be on a plateau that is at chance by coincidence.
    if not metric.is_from_the_start():
        return None
    values = [point.value for point in later]
    level = sum(values) / len(values)
    chance = next((each for each in _CHANCES if each[0] < level < each[1]), None)
    if chance is None:
        return None
    *_, near, choices = chance
    spread, fall = pstdev(values) / level, _fall(values) / level
    if spread > _CHANCE_SPREAD * near or fall + 2 * spread / sqrt(len(values)) > _FLAT:
        return None
    planned = metric.run.planned_steps(metric.run.attempt) or 0
    patience = _SHARE_OF_PLAN * planned / metric.steps
    patience = min(max(patience, _CHANCE_PATIENCE), _CHANCE_PATIENCE**2)
    if metric.is_long(points, patience) and metric.is_warm(_WARM_UPS):
        summary = f"the loss has stayed at {number(level)}, as for a guess among {choices},"
        return Sign(summary, first, level)
    return None


def _loss_that_never_fell(metric: Sampled) -> Sign | None:
    """Only epochs count, since a healthy loss may be this flat for long on data that is new."""
    first_epoch, values = metric.first_epoch, metric.samples.values
    epochs = (metric.row.get(EPOCH) or 0) - (first_epoch or 0)
    # An attempt that resumed late may simply have converged.
    if first_epoch is None or epochs < max(_FLAT_EPOCHS, 4 * first_epoch):
        return None
    level = fmean(values)
    is_flat = max(values) - min(values) < _NARROW * abs(level) and _fall(values) < pstdev(values)
    if is_flat and metric.is_warm(_WARM_UPS):
        summary = f"the loss has stayed at {number(level)}, epoch after epoch,"
        return Sign(summary, metric.samples.points[0], level)
    return None


def _fall(values: list[float]) -> float:
    """How far the mean of the first third lies above the lower of the other two."""
    third = len(values) // 3
    return fmean(values[:third]) - min(fmean(values[third:-third]), fmean(values[-third:]))


SIGNS: dict[str, Callable[[Sampled], Sign | None]] = {
    LEARNING_RATE: _zero_rate,
    REWARD_STD: _equal_rewards,
    REWARD: _constant_reward,
    EVAL_LOSS: _frozen_weights,
    LOSS: _stuck_loss,
}
"""They are listed from cause to effect."""
