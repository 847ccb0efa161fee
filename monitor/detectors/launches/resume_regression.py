"""A relaunch that has lost its weights, its schedule or all of its progress.

Misses a loss that is only a little higher, and any jump in a loss that need not fall. Resembles a
new stage on other data, which is told apart only if the log names the data or the old one finished.
"""

from itertools import pairwise
from math import inf
from statistics import fmean, median

from msgspec import Struct, field
from pydantic import Field

from monitor.detectors.alerts.last_good import is_complete
from monitor.detectors.base import SCHEDULED, Detector, State, UnderWay
from monitor.detectors.columns import Readings, Row, Series
from monitor.detectors.learning.loss_level import MOVE_TO_SIGMA, RiseSettings
from monitor.detectors.samples import Point, Samples
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause
from monitor.model.run import Attempt, RunState
from monitor.model.signals import CheckpointChanged, Signal
from monitor.model.values import LEARNING_RATE, LOSS

_OPENING_READINGS = 3
_RECENT_READINGS = 8
_LEVEL_POINTS = 5
_NOISE_POINTS = 16
_MAX_EARLIER_POINTS = 80
# A rate under this share of the old one is a new warm-up, if it is rising.
_REWARMING = 0.5
_NEAR = 0.05
# After these, the scheduler runs the same command again, with no person to decide on a fresh start.
_REQUEUES = (*SCHEDULED, Cause.HARDWARE)
_COPY = "Copy the old checkpoints before rotation deletes them. "
_LOST_WEIGHTS = _COPY + "Then check that the weights and the optimizer's state are both loaded."
_LOST_SCHEDULE = _COPY + "Then check that the scheduler's state is saved and loaded."
_LOST_ALL = _COPY + "Then add the option that resumes to the command that is requeued."


class ResumeSettings(RiseSettings):
    rise: float = Field(
        default=0.35, gt=0, description="The rise that counts, as a share of the loss."
    )


class _Trace(Struct, omit_defaults=True):
    """One metric in this attempt, and in those before it."""

    earlier: list[Point] = []
    samples: Samples = field(default_factory=Samples)
    recent: list[Point] = []
    opening: list[Point] = []
    """The first readings of this attempt, which are compared with the earlier ones."""
    judged: bool = False

    def extend(self, series: Series) -> None:
        for _ in self.samples.take(series):
            pass
        for index in range(len(series.values))[-_RECENT_READINGS:]:
            self.recent.append(Point(series.step(index), series.values[index]))
        del self.recent[:-_RECENT_READINGS]

    def for_next_attempt(self) -> "_Trace":
        own = {p.step: p for p in (*self.samples.points, *self.recent) if p.step is not None}
        first = min(own, default=None)
        points = [p for p in self.earlier if first is None or (p.step or 0) < first]
        points += [own[step] for step in sorted(own)]
        surplus = max(len(points) - _MAX_EARLIER_POINTS, 0)
        return _Trace(points[: 2 * surplus : 2] + points[2 * surplus :])

    def until(self, step: int) -> list[float]:
        return [point.value for point in self.earlier if (point.step or 0) <= step]


class _Regression(Struct):
    metric: str
    low: float | None = None
    high: float | None = None
    step: int | None = None
    """It is over once the metric is between `low` and `high`, or else at this step."""

    def is_over(self, value: float, step: int | None) -> bool:
        if self.step is not None:
            return (step or 0) >= self.step
        return (self.low or 0) < value <= (self.high or value)


class ResumeState(State):
    loss: _Trace = field(default_factory=_Trace)
    rate: _Trace = field(default_factory=_Trace)
    line: str = ""
    """The line of the attempt's first loss."""
    from_scratch: bool = False
    """The steps began again. The alert waits until an earlier attempt's checkpoint is seen."""
    regression: _Regression | None = None


class ResumeRegression(Detector[ResumeSettings, ResumeState]):
    kind = Kind.RESUME_REGRESSION
    metrics = (LOSS, LEARNING_RATE)
    replayable = True
    version = 2
    severity = Severity.CRITICAL
    move = "stop"
    harms_weights = True

    def restart(self, run: RunState) -> None:
        old = self.state
        self.state = ResumeState(old.loss.for_next_attempt(), old.rate.for_next_attempt())

    def read(self, readings: Readings, run: RunState) -> None:
        state, metrics = self.state, readings.metrics
        for index in range(len(readings.steps)):
            judges_loss = LOSS in metrics and not state.loss.judged
            judges_rate = LEARNING_RATE in metrics and not state.rate.judged
            if not (judges_loss or judges_rate or state.firing):
                break
            row = readings.row(index)
            if judges_loss:
                self._judge_loss(metrics[LOSS][index], row, readings.moving_target, run)
            if judges_rate:
                self._judge_rate(metrics[LEARNING_RATE][index], row, run)
            self._look_for_recovery(row)
        state.loss.extend(readings.measured())
        state.rate.extend(readings.finite(LEARNING_RATE))

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, CheckpointChanged):
            self._report_if_work_is_lost(None, run)

    def settle(self, run: RunState) -> None:
        if len(self.state.loss.opening) > 1 and not self.state.loss.judged:
            self._report_lost_weights(None, run)

    def is_undecided(self, run: RunState) -> bool:
        """The attempt's first losses are about to show whether it resumed well."""
        loss, attempt = self.state.loss, run.attempt
        if loss.judged or len(loss.earlier) < 2:
            return False
        stride = (loss.earlier[-1].step or 0) - (loss.earlier[-2].step or 0)
        return bool(loss.opening) or (attempt.step or 0) - (attempt.resumed_from or 0) <= stride

    def _judge_loss(self, value: float, row: Row, moving_target: bool, run: RunState) -> None:
        state, loss = self.state, self.state.loss
        loss.opening.append(Point(row.step, value))
        state.line = state.line or quote(row)
        resumed, before = self._resumed_at(loss, run), predecessor(run)
        if before is None or row.step is None or not loss.earlier:
            regressed = False
        elif resumed is None:
            regressed = self._starts_from_scratch(value, before, run)
        else:
            bounds = None if moving_target else self._level_and_limit(loss.until(resumed))
            regressed = bounds is not None and sum(bounds) < value < inf
            # The attempt before may have made the same jump on the same steps.
            again = next((p.value for p in loss.earlier if (p.step or 0) >= row.step), inf)
            regressed &= abs(value - again) > _NEAR * value
            if regressed:
                if len(loss.opening) >= _OPENING_READINGS:
                    self._report_lost_weights(row, run)
                return
        loss.judged = True
        self.verdicts.append((row, UnderWay(regressed)))
        state.from_scratch = regressed
        self._report_if_work_is_lost(row, run)

    def _starts_from_scratch(self, value: float, before: Attempt, run: RunState) -> bool:
        """The steps begin again after a requeue. The loss may show that only the counter does."""
        if before.failure is None or before.failure.cause not in _REQUEUES:
            return False
        values = [point.value for point in self.state.loss.earlier]
        level, limit = self._level_and_limit(values) or (values[0], inf)
        if values[0] - level > limit:
            return value > (values[0] + level) / 2
        return run.attempt.checkpoint is None

    def _report_lost_weights(self, row: Row | None, run: RunState) -> None:
        loss = self.state.loss
        loss.judged, resumed = True, self._resumed_at(loss, run) or 0
        level, limit = self._level_and_limit(loss.until(resumed)) or (0.0, 0.0)
        self.verdicts.append((row, UnderWay(regressed=True)))
        summary = (
            f"After the resume at step {resumed} the loss is {number(loss.opening[0].value)}, "
            f"where it was {number(level)} before."
        )
        regression = _Regression(LOSS, high=level + limit / 4)
        self._report(regression, summary, _LOST_WEIGHTS, resumed, row)

    def _report_if_work_is_lost(self, row: Row | None, run: RunState) -> None:
        state = self.state
        if not state.from_scratch:
            return
        saves = run.checkpoints.values()
        if any(c.attempt < run.attempt.number and is_complete(c) for c in saves):
            state.from_scratch, reached = False, state.loss.earlier[-1].step
            summary = (
                "The requeued job has started from scratch beside its checkpoints, though it had "
                f"reached step {reached}."
            )
            self._report(_Regression(LOSS, step=reached), summary, _LOST_ALL, 0, row)

    def _level_and_limit(self, values: list[float]) -> tuple[float, float] | None:
        """Where these losses end, and the rise above that which counts."""
        if len(values) < _OPENING_READINGS or min(values) < 0:
            return None
        level = max(median(values[-_LEVEL_POINTS:]), values[-1])
        # A falling loss adds only to the downward moves, so the upward ones are its noise.
        noise = MOVE_TO_SIGMA * fmean(max(b - a, 0) for a, b in pairwise(values[-_NOISE_POINTS:]))
        return level, self.settings.significant_rise(level, noise, values[0])

    def _judge_rate(self, value: float, row: Row, run: RunState) -> None:
        rate = self.state.rate
        rate.opening.append(Point(row.step, value))
        rate.judged = len(rate.opening) >= _OPENING_READINGS
        if not rate.judged or self.state.firing or not predecessor(run):
            return
        resumed = self._resumed_at(rate, run)
        if resumed is None or len(values := rate.until(resumed)) < _OPENING_READINGS:
            return
        first, second, third = (point.value for point in rate.opening)
        # The samples are sparse, so the old rate lay between the two on either side.
        around = [p.value for p in rate.earlier[len(values) - 1 : len(values) + 1]]
        old, peak, low = values[-1], max(values), min(around)
        decay = values[values.index(peak) :]
        warms_up = first < second < third and first < _REWARMING * low
        is_at_peak = abs(first - peak) < _NEAR * peak and max(around) < _REWARMING * peak
        if warms_up or (is_at_peak and decay == sorted(decay, reverse=True)):
            summary = (
                f"The learning-rate schedule has started again after the resume at step {resumed}: "
                f"the rate is {number(first)}, where it was {number(old)} before."
            )
            # A rate that only passes through its old value on the way up has not recovered.
            regression = _Regression(LEARNING_RATE, high=old)
            if warms_up:
                regression = _Regression(LEARNING_RATE, low=(1 - _NEAR) * peak)
            self._report(regression, summary, _LOST_SCHEDULE, resumed, row)

    def _resumed_at(self, trace: _Trace, run: RunState) -> int | None:
        """The step that the attempt went on from, or None if its steps begin again."""
        if resumed := run.attempt.resumed_from:
            return resumed
        first = trace.opening[0].step
        if first is None or len(trace.earlier) < 2 or first <= (trace.earlier[1].step or 0):
            return None
        return first - 1

    def _look_for_recovery(self, row: Row) -> None:
        regression = self.state.regression
        if regression is None or (value := row.get(regression.metric)) is None:
            return
        if regression.is_over(value, row.step):
            self.state.regression = None
            name = "The loss" if regression.metric == LOSS else "The learning rate"
            self.resolve(f"{name} is back at {number(value)}{at_step(row.step)}.", row)

    def _report(
        self, regression: _Regression, summary: str, advice: str, resumed: int, row: Row | None
    ) -> None:
        state = self.state
        state.regression = regression
        step = (state.loss if regression.metric == LOSS else state.rate).opening[0].step
        self.fire(summary, step, state.line, row, trigger=row, advice=advice, sound_until=resumed)


def predecessor(run: RunState) -> Attempt | None:
    """The last earlier attempt that trained, unless the newest is a new stage after it."""
    *earlier, attempt = run.attempts
    before = next((each for each in reversed(earlier) if each.trained), None)
    if before is None or before.dataset != attempt.dataset:
        return None
    has_steps_left = (before.step or 0) < (before.total_steps or 0)
    return before if has_steps_left or not before.finished else None
