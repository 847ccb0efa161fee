"""Training that goes on long after its warm-up with no sign of learning.

Misses a loss that is flat and noisy at no special level, since healthy diffusion and fine-tuning
losses are too. Resembles a task that takes very long to leave chance, and a reward that is sparse.
"""

import re
from collections.abc import Callable, Iterator
from math import log, sqrt
from statistics import fmean, pstdev

from msgspec import Struct
from pydantic import Field

from monitor.detectors.base import LOSS_TROUBLE, RUINED, Detector, Finding, Switch
from monitor.detectors.columns import Readings, Row, Series
from monitor.detectors.samples import Point, Samples
from monitor.detectors.wording import at_step, evidence, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Fidelity
from monitor.model.values import (
    EPOCH,
    EVAL_LOSS,
    GRAD_NORM,
    LEARNING_RATE,
    LOSS,
    REWARD,
    REWARD_STD,
)

_READINGS = 20
# Fewer readings will do if they cover this many steps or epochs.
_SPARSE_READINGS = 8
_SPARSE_STEPS = 1000
_SPARSE_EPOCHS = 7
_EVALUATIONS = 3
# A sparse reward may stay at its worst for a good while before it is first earned.
_REWARD_READINGS = 100
# A loss must be stuck this many times longer than `steps`, or this many if it is only at chance,
_LOSS_PATIENCE = 4
_CHANCE_PATIENCE = 10
# or, in a long run, for this share of the plan, up to ten times longer still.
_SHARE_OF_PLAN = 0.05
_WARM_UPS = 3
_LARGE_LOSS = 0.1
# Gradient norms of 0 must go on this many times longer than they ever have before.
_LONGER = 1.5
# The keys are the usual numbers of classes, and the values how near their logarithm a loss must be.
_CLASSES = {2: 0.015, 10: 0.02, 100: 0.01, 1000: 0.01, 3: 0.004, 4: 0.004, 5: 0.004}
_VOCABULARIES = (log(30_000), log(300_000))
# A model that only guesses scores about the same on every batch: within this many times as near.
_CHANCE_SPREAD = 1.6
_FLAT = 0.01
# A value has moved once this many samples on end differ from where it stuck by this share.
_MOVED_SAMPLES = 3
_MOVED = 0.03
# A small rate that is printed with a few decimals reads 0 too, but not in this notation.
_EXACT_ZERO = re.compile(r"(?<![\d.])0\.0+e[+-]0", re.IGNORECASE)
_ONE_BATCH = "Try to overfit one batch. "
_ADVICE = {
    LOSS: _ONE_BATCH + "Check that the labels match the inputs and survive truncation.",
    EVAL_LOSS: _ONE_BATCH + "Check that the optimizer was given the trainable weights.",
    GRAD_NORM: _ONE_BATCH + "Check that the loss depends on the trainable weights.",
    LEARNING_RATE: "Check the scheduler: it may start from 0, or have been given no steps.",
    REWARD: "Read some samples with their scores, and check the reward function.",
}


class LearningSettings(Switch):
    steps: int = Field(
        default=50, ge=1, description="How long a value must be stuck; longer for the loss."
    )


class _Sign(Struct):
    summary: str
    since: Point
    level: float


_Verdict = tuple[Row, str, _Sign | None, list[Point]]
"""A row, a metric, what that shows there, and its newest values."""


class LearningState(Struct, omit_defaults=True):
    samples: dict[str, Samples] = {}
    peak_rate: float = 0.0
    warm_at: int = 0
    """The step at which the learning rate last rose to a new peak."""
    zeros: int = 0
    zeros_since: int | None = None
    """These two are of the gradient norms of 0 on end."""
    longest_zeros: int = 0
    stuck: dict[str, float] = {}
    """The metrics that show no learning, and the value at which each is stuck."""


class NotLearning(Detector[LearningSettings, LearningState]):
    kind = Kind.NOT_LEARNING
    settings_type = LearningSettings
    state_type = LearningState
    metrics = frozenset({*_ADVICE, REWARD_STD})
    replayable = True

    def read(self, readings: Readings, run: RunState) -> None:
        due: list[_Verdict] = []
        for name, find in _SIGNS.items():
            if name in readings.metrics:
                series, samples = (
                    readings.finite(name),
                    self.state.samples.setdefault(name, Samples()),
                )
                for index in samples.take(series):
                    row = series.row(index)
                    sign = find(_Look(samples, row, readings, run, self))
                    due.append((row, name, sign, samples.points[-_MOVED_SAMPLES:]))
        due += self._follow_gradient(readings.finite(GRAD_NORM))
        # The metrics are listed from cause to effect, so on one row the cause speaks first.
        for row, name, sign, newest in sorted(due, key=lambda each: each[0].index):
            self._judge(name, sign, newest, row)
        self.state.peak_rate, self.state.warm_at = self.warm_up(readings, len(readings.steps))

    def _follow_gradient(self, series: Series) -> Iterator[_Verdict]:
        """Every norm counts, since a loop that accumulates gradients may log 0 at most steps."""
        state = self.state
        for index, norm in enumerate(
            series.values if state.zeros or not all(series.values) else ()
        ):
            step = series.step(index)
            if norm and state.zeros:
                state.longest_zeros, state.zeros = max(state.longest_zeros, state.zeros), 0
                yield series.row(index), GRAD_NORM, None, [Point(step, norm)]
            elif not norm:
                state.zeros_since = state.zeros_since if state.zeros else step
                state.zeros += 1
                steps = state.zeros if step is None else step - (state.zeros_since or 0)
                is_unusual = state.zeros > _LONGER * state.longest_zeros
                if is_unusual and _lasts(state.zeros, steps, self.settings.steps):
                    zero = Point(state.zeros_since, 0)
                    sign = _Sign("the gradient norm has been 0", zero, 0)
                    yield series.row(index), GRAD_NORM, sign, [zero]

    def warm_up(self, readings: Readings, stop: int) -> tuple[float, int]:
        """The highest rate before that row, and the step at which it was reached."""
        rates = readings.metrics.get(LEARNING_RATE, ())[:stop]
        if rates and self.state.peak_rate < (peak := max(rates)) < float("inf"):
            return peak, readings.steps[rates.index(peak)] or 0
        return self.state.peak_rate, self.state.warm_at

    def _judge(self, name: str, sign: _Sign | None, newest: list[Point], row: Row) -> None:
        stuck = self.state.stuck
        if name in stuck:
            if all(abs(point.value - stuck[name]) > _MOVED * abs(stuck[name]) for point in newest):
                del stuck[name]
                if not stuck:
                    self.clear(f"{name} has moved to {number(newest[-1].value)}.", row)
        elif sign:
            if not stuck:
                self._tell(name, sign, row)
            stuck[name] = sign.level

    def _tell(self, name: str, sign: _Sign, row: Row) -> None:
        finding = Finding(
            kind=self.kind,
            severity=Severity.WARNING,
            summary=f"The run is not learning: {sign.summary}{at_step(sign.since.step, 'since')}.",
            advice=_ADVICE.get(name, _ADVICE[REWARD]),
            move="stop",
            evidence=evidence(quote(row)),
            step=sign.since.step,
            at=row.at,
            follows=LOSS_TROUBLE,
            symptom_of=RUINED,
        )
        self.report(finding, row)


class _Look(Struct):
    """One metric's samples, as of the row that gave the newest."""

    samples: Samples
    row: Row
    readings: Readings
    run: RunState
    detector: NotLearning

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
        needed = self.detector.settings.steps * patience
        return epochs >= _SPARSE_EPOCHS or _lasts(len(points), steps, needed)

    def is_from_the_start(self) -> bool:
        points = self.samples.points
        return (points[0].step or 0) <= self.samples.span(points) / 4

    def is_warm(self, warm_ups: float) -> bool:
        _, warm_at = self.detector.warm_up(self.readings, self.row.index + 1)
        warm_at = max(warm_at, self.run.config.warmup_steps or 0)
        first = self.samples.points[0].step or 0
        return warm_at <= first or (self.row.step or 0) >= warm_ups * warm_at


def _lasts(readings: int, steps: int, needed: float) -> bool:
    if readings < _READINGS:
        return readings >= _SPARSE_READINGS and steps >= max(needed, _SPARSE_STEPS)
    return steps >= needed


def _zero_rate(look: _Look) -> _Sign | None:
    if not look.has_always_been_zero():
        return None
    if look.readings.rows.fidelity is Fidelity.PRINTED and not _EXACT_ZERO.search(look.row.line):
        return None
    return _Sign("the learning rate has been 0", look.samples.points[0], 0)


def _equal_rewards(look: _Look) -> _Sign | None:
    if look.has_always_been_zero() and look.is_warm(1):
        return _Sign("every answer has scored alike", look.samples.points[0], 0)
    return None


def _constant_reward(look: _Look) -> _Sign | None:
    first = look.samples.points[0]
    if look.samples.readings >= _REWARD_READINGS and look.stuck_since() is first:
        return _Sign(f"the reward has been {number(first.value)}", first, first.value)
    return None


def _frozen_weights(look: _Look) -> _Sign | None:
    first, *later = look.samples.points
    is_precise = first.value != float(f"{first.value:.3g}")
    is_same = all(point.value == first.value for point in later)
    if len(later) + 1 >= _EVALUATIONS and is_precise and is_same and look.is_warm(1):
        return _Sign(
            f"every evaluation has given a loss of {number(first.value)}", first, first.value
        )
    return None


def _stuck_loss(look: _Look) -> _Sign | None:
    points, value = look.samples.points, look.samples.points[-1].value
    if look.readings.moving_target or len(points) < _SPARSE_READINGS:
        return None
    since = look.stuck_since(patience=_LOSS_PATIENCE)
    # A loss that has fallen far may be constant only by rounding, or may hide a NaN as 0.
    is_large = value >= _LARGE_LOSS or (look.is_from_the_start() and value >= points[0].value / 4)
    if since and is_large and look.is_warm(1):
        return _Sign(f"the loss has been {number(value)}", since, value)
    return _loss_at_chance(look)


def _loss_at_chance(look: _Look) -> _Sign | None:
    first, *later = points = look.samples.points
    values = [point.value for point in later]
    level = sum(values) / len(values)
    chances = [
        (f"{k} classes", near) for k, near in _CLASSES.items() if abs(level / log(k) - 1) < near
    ]
    if _VOCABULARIES[0] < level < _VOCABULARIES[1]:
        chances.append(("all tokens", _CLASSES[10]))
    if not chances:
        return None
    choices, near = chances[0]
    spread, third = pstdev(values) / level, len(values) // 3
    early, middle, late = map(fmean, (values[:third], values[third:-third], values[-third:]))
    fall = (early - min(middle, late)) / level
    if spread > _CHANCE_SPREAD * near or fall + 2 * spread / sqrt(len(values)) > _FLAT:
        return None
    planned = look.run.planned_steps(look.run.attempt) or 0
    patience = _SHARE_OF_PLAN * planned / look.detector.settings.steps
    patience = min(max(patience, _CHANCE_PATIENCE), _CHANCE_PATIENCE**2)
    # An attempt that resumed late may be on a plateau that is at chance by coincidence.
    if look.is_from_the_start() and look.is_long(points, patience) and look.is_warm(_WARM_UPS):
        return _Sign(
            f"the loss has stayed at {number(level)}, as for a guess among {choices},", first, level
        )
    return None


_SIGNS: dict[str, Callable[[_Look], _Sign | None]] = {
    LEARNING_RATE: _zero_rate,
    REWARD_STD: _equal_rewards,
    REWARD: _constant_reward,
    EVAL_LOSS: _frozen_weights,
    LOSS: _stuck_loss,
}
