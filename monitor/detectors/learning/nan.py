"""A loss that is not a number, whether it is printed so or hidden.

The Hugging Face Trainer prints a NaN loss as 0.0, so a zero counts when the run's losses were
ordinary until then. Misses a loss that is 0.0 from the start with no gradient norm beside it.
Resembles a skipped fp16 step, whose gradient norm is NaN once, and losses that are truly zero.
"""

import re
from math import inf, isnan, nan
from typing import Any

from msgspec import Struct
from pydantic import Field

from monitor.detectors.base import State, Switch, WeightsDetector
from monitor.detectors.columns import Readings, Row
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.values import EVAL_LOSS, GRAD_NORM, LOSS, LOSS_SCALE, REWARD

# From a smaller loss, rounding to four places can give an honest 0.0.
_ORDINARY_LOSS = 0.02
_ZEROS = 3
_OF_AN_AGENT = re.compile(r"(?i)episod|epsilon|buffer")
_MAX_PLACEHOLDERS = 500
_BAD_GRADIENTS = 5
_LAST_BAD_GRADIENTS = 3
_NAN_STEPS = "number of nan iterations"
_SKIPPED_STEPS = "number of skipped iterations"
_IN_EVALUATION: dict[str, Any] = {
    "severity": Severity.WARNING,
    "move": None,
    "harms_weights": False,
    "advice": (
        "Training itself looks fine. Often the length limit cuts off the whole answer of some "
        "evaluation sample: raise it, or drop such samples."
    ),
}


class NanSettings(Switch):
    gradient_steps: int = Field(
        default=30,
        ge=1,
        description="Steps of non-finite gradient norms that count while the loss is fine.",
    )


class _Streak(Struct):
    """Suspect readings in a row."""

    step: int | None
    at: float | None
    line: str
    sound_until: int | None
    count: int = 0


class NanState(State):
    loss: float | None = None
    """The last loss that was finite and not 0."""
    loss_step: int | None = None
    gradient: float | None = None
    """The last finite norm."""
    gradient_step: int | None = None
    gradient_alive: bool = False
    """The last norm shows that its step changed the weights."""
    zeros: _Streak | None = None
    honest_zeros: int = 0
    """The longest streak of zeros that ended by itself."""
    ends_in_zeros: bool = False
    """One more zero would fire the alert, so the end of the log does too."""
    bad_losses: _Streak | None = None
    bad_gradients: _Streak | None = None
    has_evaluated: bool = False
    in_training: bool = False
    """The alert fires, and is about more than an evaluation."""


class Nan(WeightsDetector[NanSettings, NanState]):
    kind = Kind.NAN
    metrics = (LOSS, GRAD_NORM, EVAL_LOSS, _NAN_STEPS)
    version = 2
    severity = Severity.CRITICAL
    move = "stop"
    symptom_of = (Kind.NAN,)
    advice = (
        "Once the weights are NaN, nothing is learned. Go back to a checkpoint with a lower "
        "learning rate, in bf16 if this was fp16, and check that truncation leaves every sample "
        "some labels."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        state, metrics, count = self.state, readings.metrics, len(readings.steps)
        calm, nothing = self._is_calm(), [None] * count
        is_healthy = calm and LOSS in metrics and EVAL_LOSS not in metrics
        is_healthy &= len(readings.measured().values) == count
        is_healthy &= len(readings.finite(GRAD_NORM).values) == len(metrics.get(GRAD_NORM, ()))
        losses, gradients = metrics.get(LOSS, nothing), metrics.get(GRAD_NORM, nothing)
        for index in range(count - 1 if is_healthy else 0, count):
            loss, gradient = losses[index], gradients[index]
            if calm and loss and -inf < loss < inf and (gradient is None or gradient < inf):
                state.loss, state.loss_step = loss, readings.steps[index]
                if gradient is not None:
                    state.gradient, state.gradient_step = gradient, state.loss_step
            elif loss is not None or gradient is not None or _NAN_STEPS in metrics:
                row = readings.row(index)
                self._follow(row, nan if loss is None and self._omits_nan(row) else loss, gradient)
                self._judge(row, readings.moving_target, run)
                calm = self._is_calm()
            if EVAL_LOSS in metrics:
                self._judge_evaluation(metrics[EVAL_LOSS][index], readings.row(index))

    def settle(self, run: RunState) -> None:
        state, streak = self.state, self.state.bad_gradients
        if state.in_training:
            return
        # A start-up search is the only healthy streak this long, and no finite norm precedes it.
        needed = 1 if _has_no_scaler(run) else _LAST_BAD_GRADIENTS
        if streak and streak.count >= needed and state.gradient is not None:
            self._report(_gradient_trouble(streak), None)
        elif state.ends_in_zeros:
            self._report(self._hidden_trouble(), None)
        elif state.bad_losses:
            self._report("Loss has been NaN{since}, and never was a number.", None)

    def _omits_nan(self, row: Row) -> bool:
        """Megatron leaves the loss out of a line if it is NaN, or if every step was skipped."""
        unexplained = row.get(_SKIPPED_STEPS) == 0 and self.state.loss is not None
        return unexplained or (row.get(_NAN_STEPS) or 0) > 0

    def _is_calm(self) -> bool:
        return not (self.state.zeros or self.state.bad_losses or self.state.bad_gradients)

    def _follow(self, row: Row, loss: float | None, gradient: float | None) -> None:
        state = self.state
        if loss == 0:
            sound_until = state.loss_step
            if sound_until and gradient is None and state.gradient is None:
                # A mean is 0 only if its first step was NaN, so the weights already were.
                sound_until -= 1
            state.zeros = _extended(state.zeros, row, sound_until)
        elif loss is not None and -inf < loss < inf:
            if state.zeros and not state.in_training:
                state.honest_zeros = max(state.honest_zeros, state.zeros.count)
            state.loss, state.loss_step = loss, row.step
            state.zeros = state.bad_losses = None
        elif loss is not None:
            state.bad_losses = _extended(state.bad_losses, row, state.loss_step)
        if gradient is not None and gradient < inf:
            # On a skipped step, DeepSpeed repeats the norm of the step before.
            state.gradient_alive = gradient > 0 and gradient != state.gradient
            state.gradient, state.gradient_step = gradient, row.step
            state.bad_gradients = None
        elif gradient is not None:
            state.gradient_alive = False
            state.bad_gradients = _extended(state.bad_gradients, row, state.gradient_step)

    def _judge(self, row: Row, moving_target: bool, run: RunState) -> None:
        state = self.state
        trouble = self._trouble(row, moving_target, run)
        state.ends_in_zeros = not moving_target and self._zero_hides_nan(row, _ZEROS - 1)
        if state.in_training:
            if not trouble and (self._is_calm() or state.gradient_alive):
                state.in_training = False
                self.resolve(f"The values are finite again{at_step(row.step)}.", row)
            return
        if trouble:
            self._report(trouble, row)

    def _report(self, trouble: str, row: Row | None) -> None:
        state = self.state
        state.in_training = True
        streaks = [s for s in (state.bad_gradients, state.zeros, state.bad_losses) if s]
        first = min(streaks, key=lambda streak: streak.step or 0)
        summary = trouble.format(since=at_step(first.step, "since"))
        at, sound = (row or first).at, None if first.step is None else first.sound_until or 0
        self.fire(summary, first.step, first.line, row, trigger=row, at=at, sound_until=sound)

    def _trouble(self, row: Row, moving_target: bool, run: RunState) -> str | None:
        """The summary, with a place for the step."""
        state = self.state
        if state.bad_losses and not self._may_be_placeholder(state.bad_losses, row):
            word = "NaN" if isnan(row.get(LOSS) or nan) else "infinite"
            was = "" if state.loss is None else f"; it was {number(state.loss)} before"
            return f"Loss has been {word}{{since}}{was}."
        if not moving_target and self._zero_hides_nan(row, _ZEROS):
            return self._hidden_trouble()
        if state.bad_gradients and self._gradients_stay_bad(state.bad_gradients, row, run):
            return _gradient_trouble(state.bad_gradients)
        return None

    def _may_be_placeholder(self, streak: _Streak, row: Row) -> bool:
        """Until its replay buffer is full, an agent logs rewards beside the mean of no losses."""
        has_not_learned = self.state.loss is None and self.state.bad_gradients is None
        is_an_agent = row.get(REWARD) is not None and _OF_AN_AGENT.search(streak.line)
        return has_not_learned and bool(is_an_agent) and streak.count < _MAX_PLACEHOLDERS

    def _hidden_trouble(self) -> str:
        state = self.state
        fell = "reads 0.0" if state.loss is None else f"fell from {number(state.loss)} to 0.0"
        beside = " with a non-finite gradient norm" if state.bad_gradients else " and stays"
        return f"Loss has been NaN{{since}}: it {fell}{beside}, which is how a NaN is hidden."

    def _zero_hides_nan(self, row: Row, zeros: int) -> bool:
        state = self.state
        if not state.zeros:
            return False
        lasting = state.zeros.count >= zeros + _ZEROS * state.honest_zeros
        if state.loss is None:
            return lasting and state.bad_gradients is not None and state.gradient is None
        if state.loss < _ORDINARY_LOSS:
            # The Trainer's last partial mean may be tiny too, but it has a NaN gradient of its own.
            twice = state.bad_gradients is not None and state.bad_gradients.count > 1
            return twice and not state.honest_zeros
        if state.bad_gradients:
            # A trainer that shows its scale may print 0 for a step that it merely skipped.
            return lasting or row.get(LOSS_SCALE) in (None, 1)
        return lasting and not state.gradient_alive

    def _gradients_stay_bad(self, streak: _Streak, row: Row, run: RunState) -> bool:
        if _has_no_scaler(run) and not self.state.zeros:
            # The first may be a step that the script itself skipped.
            return streak.count > 1
        steps = streak.count
        if row.step is not None and streak.step is not None:
            steps = row.step - streak.step + 1
        return streak.count >= _BAD_GRADIENTS and steps >= self.settings.gradient_steps

    def _judge_evaluation(self, value: float, row: Row) -> None:
        state, is_first = self.state, not self.state.has_evaluated
        state.has_evaluated = True
        if -inf < value < inf:
            if state.firing and not state.in_training:
                self.resolve(f"Evaluation loss is {number(value)}{at_step(row.step)}.", row)
        # A trial evaluation before training often takes the mean of no batches.
        elif not state.firing and not (is_first and state.loss is None and not row.step):
            word = "NaN" if isnan(value) else "infinite"
            summary = f"Evaluation loss is {word}{at_step(row.step)}."
            self.fire(summary, row.step, row, trigger=row, **_IN_EVALUATION)


def _has_no_scaler(run: RunState) -> bool:
    return run.config.precision in ("bf16", "fp32")


def _gradient_trouble(streak: _Streak) -> str:
    if streak.count == 1:
        return "The gradient norm has been non-finite{since}, with no loss scaler to skip the step."
    return f"The gradient norm has been non-finite{{since}}, in {streak.count} readings in a row."


def _extended(streak: _Streak | None, row: Row, sound_until: int | None) -> _Streak:
    streak = streak or _Streak(row.step, row.at, quote(row), sound_until)
    streak.count += 1
    return streak
