"""Training that goes on long after its warm-up with no sign of learning.

Misses a loss that is flat but noisy and not at chance, since healthy diffusion and fine-tuning
losses are too. Resembles a task that takes very long to leave chance, and a reward that is sparse.
"""

from collections.abc import Iterator

from pydantic import Field

from monitor.detectors.base import LOSS_TROUBLE, RUINED, Detector, State, Switch
from monitor.detectors.columns import Readings, Row, Series
from monitor.detectors.learning.signs import SIGNS, Sampled, Sign, WarmUp, has_fallen, lasts
from monitor.detectors.samples import Point, Samples
from monitor.detectors.wording import at_step, number, sentence
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.values import (
    EPOCH,
    EVAL_LOSS,
    GRAD_NORM,
    LEARNING_RATE,
    LOSS,
    REWARD,
    REWARD_STD,
)

# Gradient norms of 0 must go on this many times longer than they ever have before.
_LONGER = 1.5
# A value has moved once this many samples in a row differ from where it stuck by this share.
_MOVED_SAMPLES = 3
_MOVED = 0.03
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


_Observation = tuple[Row, str, Sign | None, list[Point]]
"""A row, a metric, what that shows there, and its samples as of then."""


class LearningState(State):
    samples: dict[str, Samples] = {}
    warm_up: WarmUp = WarmUp()
    first_epoch: float | None = None
    zeros: int = 0
    zeros_since: int | None = None
    """The gradient norm has been 0 in that many readings in a row, since this step."""
    longest_zeros: int = 0
    has_gradient: bool = False
    """Some gradient norm has been other than 0."""
    has_fallen: bool = False
    """The loss is clearly below where the attempt began."""
    stuck: dict[str, float] = {}
    """The metrics that show no learning, and the value at which each is stuck."""


class NotLearning(Detector[LearningSettings, LearningState]):
    kind = Kind.NOT_LEARNING
    metrics = (*_ADVICE, REWARD_STD)
    replayable = True
    version = 3
    move = "stop"
    follows = LOSS_TROUBLE
    symptom_of = RUINED

    def read(self, readings: Readings, run: RunState) -> None:
        state, steps = self.state, self.settings.steps
        due: list[_Observation] = []
        for name, find in SIGNS.items():
            if name not in readings.metrics:
                continue
            series, samples = readings.finite(name), state.samples.setdefault(name, Samples())
            for index in samples.take(series):
                row = series.row(index)
                if name == LOSS and state.first_epoch is None:
                    state.first_epoch = row.get(EPOCH)
                metric = Sampled(
                    samples, row, readings, run, state.warm_up, state.first_epoch, steps
                )
                due.append((row, name, find(metric), samples.points[:]))
        gradients = readings.finite(GRAD_NORM)
        if state.zeros or not all(gradients.values):
            due += self._follow_gradient(gradients)
        state.has_gradient |= any(gradients.values)
        for row, name, sign, points in sorted(due, key=lambda each: each[0].index):
            self._judge(name, sign, points[-_MOVED_SAMPLES:], row)
            if name == LOSS:
                state.has_fallen = has_fallen([point.value for point in points])
        state.warm_up = state.warm_up.after(readings, len(readings.steps))

    def _follow_gradient(self, series: Series) -> Iterator[_Observation]:
        """Every norm counts, since a loop that accumulates gradients may log 0 at most steps."""
        state = self.state
        for index, norm in enumerate(series.values):
            step = series.step(index)
            state.has_gradient |= bool(norm)
            if norm and state.zeros:
                state.longest_zeros, state.zeros = max(state.longest_zeros, state.zeros), 0
                yield series.row(index), GRAD_NORM, None, [Point(step, norm)]
            elif not norm:
                state.zeros_since = state.zeros_since if state.zeros else step
                state.zeros += 1
                steps = state.zeros if step is None else step - (state.zeros_since or 0)
                is_unusual = state.zeros > _LONGER * state.longest_zeros
                if is_unusual and lasts(state.zeros, steps, self.settings.steps):
                    zero, summary = Point(state.zeros_since, 0), "the gradient norm has been 0"
                    sign = Sign(summary, zero, 0, may_be_misprinted=not state.has_gradient)
                    yield series.row(index), GRAD_NORM, sign, [zero]

    def _judge(self, name: str, sign: Sign | None, newest: list[Point], row: Row) -> None:
        stuck = self.state.stuck
        if sign and sign.may_be_misprinted and self.state.has_fallen:
            self._clear(name, "The loss is falling all the same.", row)
        elif name in stuck:
            if all(abs(point.value - stuck[name]) > _MOVED * abs(stuck[name]) for point in newest):
                self._clear(name, f"{name} has moved to {number(newest[-1].value)}.", row)
        elif sign:
            if not stuck:
                step, advice = sign.since.step, _ADVICE.get(name, _ADVICE[REWARD])
                summary = f"The run is not learning: {sign.summary}{at_step(step, 'since')}"
                self.fire(sentence(summary), step, row, trigger=row, advice=advice)
            stuck[name] = sign.level

    def _clear(self, name: str, reason: str, row: Row) -> None:
        if self.state.stuck.pop(name, None) is not None and not self.state.stuck:
            self.resolve(reason, row)
