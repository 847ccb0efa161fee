"""A training loss that has left its best level far behind and is not coming back.

Misses a loss that merely stops falling, and all but an explosion in one that need not fall.
Resembles a change to harder data, and a spike that takes hundreds of steps to heal.
"""

from itertools import takewhile
from math import inf, sqrt

from msgspec import Struct, field
from pydantic import Field

from monitor.detectors.base import LOSS_TROUBLE, State, WeightsDetector
from monitor.detectors.columns import Readings, Row, Series
from monitor.detectors.learning.loss_level import LossLevel, RiseSettings, is_warm_restart
from monitor.detectors.learning.opening import Opening
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.values import LOSS, REWARD

_MIN_READINGS = 8
_MIN_STEPS = 30
# Early on, the loss need stay up for only this share of the steps so far.
_SHARE_OF_RUN = 0.2
# A loss this many significant rises above its best has exploded, whatever its objective.
_EXPLOSION = 50
_FEW_BLOCKS = 3
# The loss of the first few steps may be this many times lower than its true level.
_LUCK = 3
# It is healing if, in the later half of its time up, it has shed this share of its rise.
_HEALING = 0.15
_SETTLING_BLOCKS = 4
_MAX_LEVELS = 16
# Readings within this share of a significant rise are as good as the best.
_CALM = 0.2
# A warm restart may lift the loss by this many significant rises, or to where it was when
# the rate was last within this share of its peak.
_RESTART_LIFT = 3
_NEAR_PEAK = 0.9
# Readings that end the log this many significant rises up are judged one by one, not in blocks.
_FAR = 2
# Momentum hides the start of a climb for about this many steps: 1 / (1 - 0.9).
_MOMENTUM_STEPS = 10
# The alert is reworded each time that the rise has grown by this factor.
_WORSE = 1.1
# Two readings this many significant rises up are enough at the end of a log, as is one explosion.
_VERY_FAR = 5
# The noise counts only up to this many times what it was at the best.
_NOISE_GROWTH = 2


class DivergenceSettings(RiseSettings):
    noise: float = Field(
        default=3, ge=0, description="The rise that counts, in units of the loss's noise."
    )
    steps: int = Field(
        default=200, ge=1, description="How long the loss must stay up; less early in a run."
    )


class _Climb(Struct):
    step: int | None
    levels: list[float] = []
    """The loss in each of its last blocks."""
    readings: int = 0
    sound_until: int | None = None
    reported_level: float = 0.0
    """The loss that the alert's text gives."""


class DivergenceState(State):
    loss: LossLevel = field(default_factory=LossLevel)
    best: float | None = None
    best_block: int = 1
    """The readings that the best was measured on. The fewer, the more of it was luck."""
    best_noise: float = 0.0
    best_reward: float | None = None
    best_rate: float = 0.0
    best_peak_rate: float = 0.0
    level_at_peak_rate: float = 0.0
    settling: int = 0
    """For this many more blocks the loss may find a new level, after a restart of the schedule."""
    calm_below: float = 0.0
    calm_step: int | None = None
    onset: int | None = None
    """The first reading after the last calm one."""
    climb: _Climb | None = None
    passing_rise: float = 0.0
    """The highest of the climbs that ended before they raised an alert."""
    far_above: float = 0.0
    opening: Opening = field(default_factory=Opening)
    recent: list[float] = []
    """The last readings, which count singly if the log ends with them above `far_above`."""
    line: str = ""
    at: float | None = None
    """The line and the time are those of the newest reading that was up."""

    @property
    def noise(self) -> float:
        """A diverging loss swings more as it grows, which must not pass for its noise."""
        return min(self.loss.noise, _NOISE_GROWTH * self.best_noise)


class Divergence(WeightsDetector[DivergenceSettings, DivergenceState]):
    kind = Kind.DIVERGENCE
    metrics = (LOSS,)
    version = 4
    severity = Severity.CRITICAL
    move = "stop"
    follows = (*LOSS_TROUBLE, Kind.EVAL_REGRESSION)
    symptom_of = (Kind.NAN, Kind.REWARD_COLLAPSE, Kind.RESUME_REGRESSION)
    advice = (
        "The learning rate is probably too high for this batch size. Lower it or enlarge the "
        "batch, and go back to a checkpoint with another data seed."
    )

    def restart(self, run: RunState) -> None:
        """The schedule's peak is kept, so that a later return to it is known for a restart."""
        self.state = DivergenceState(LossLevel(peak_rate=self.state.loss.peak_rate))

    def read(self, readings: Readings, run: RunState) -> None:
        state, series, loss, start = self.state, readings.measured(), self.state.loss, 0
        while start < len(series.values):
            part = series.values[start : start + loss.room]
            state.opening.add(series, start, start + len(part))
            self._follow(series, start, start + len(part))
            start += len(part)
            if loss.add(part):
                self._judge_block(series.row(start - 1), readings.moving_target)
        state.recent += series.values[-_MAX_LEVELS:]
        del state.recent[:-_MAX_LEVELS]
        if start and series.values[-1] >= state.far_above and not state.firing:
            state.line, state.at = quote(row := series.row(start - 1)), row.at

    def _follow(self, series: Series, start: int, stop: int) -> None:
        """Only the readings after the last calm one can be the beginning of a climb."""
        state, raised = self.state, stop
        calm = inf if state.best is None else state.calm_below
        while raised > start and series.values[raised - 1] > calm:
            raised -= 1
        if raised > start:
            state.calm_step, state.onset = series.step(raised - 1), None
        if raised < stop and state.onset is None:
            state.onset = series.step(raised)

    def settle(self, run: RunState) -> None:
        state, best = self.state, self.state.best or 0
        if state.firing or state.best is None:
            return
        far = [*takewhile(lambda value: value >= state.far_above, reversed(state.recent))][::-1]
        last = state.climb.levels if state.climb else []
        routine = best + _FAR * state.passing_rise
        for levels, needed in ((last, _FEW_BLOCKS), (far, self._needed_at_the_end(len(far), run))):
            if self._is_staying_up(levels, needed) and levels[-1] > routine:
                state.climb = _Climb(state.climb.step if state.climb else None, levels)
                self._report(state.climb, None)
                return

    def _needed_at_the_end(self, far: int, run: RunState) -> int:
        """How many far readings make a divergence, when no more will come."""
        state, best = self.state, self.state.best or 0
        rises = (state.recent[-1] - best) / ((state.far_above - best) / _FAR or inf)
        if rises >= _EXPLOSION and state.loss.readings > far + 1:
            return 1
        # A finished run has no time left in which to heal.
        return _FEW_BLOCKS - 1 if rises >= _VERY_FAR or run.attempt.finished else _FEW_BLOCKS

    def _judge_block(self, row: Row, moving_target: bool) -> None:
        state, loss = self.state, self.state.loss
        count, measured = loss.filled, len(loss.block)
        loss.close_block(row)
        if not state.climb and is_warm_restart(row, state.best_rate, state.best_peak_rate):
            state.settling = _SETTLING_BLOCKS
        if state.settling and loss.medians[-1] > self._restart_ceiling():
            state.settling = 0
        is_provisional = self._may_be_lucky(row) or (moving_target and self._earns_more(row))
        if state.best is None or loss.level < state.best or state.settling or is_provisional:
            state.best = max(loss.level, loss.medians[-1]) if state.settling else loss.level
            state.best_block = measured
            state.best_rate, state.best_peak_rate = loss.rate, loss.peak_rate
            state.settling = max(state.settling - 1, 0)
        # A loss that need not fall may well grow noisier, so long as it does so gradually.
        is_drifting = moving_target and not state.climb and loss.medians[-1] < state.far_above
        if state.best == loss.level or loss.readings <= 2 * _MIN_READINGS or is_drifting:
            state.best_noise = loss.noise
        significant = self._significant_rise()
        if moving_target or loss.signed:
            significant = max(_EXPLOSION * significant, loss.start - state.best)
        elif state.best > state.opening.points[0].value and state.opening.has_leapt:
            self._report_leap(row)
            return
        state.calm_below = state.best + _CALM * significant
        state.far_above = state.best + _FAR * significant
        rise = loss.medians[-1] - state.best - state.noise / sqrt(state.best_block)
        if rise >= significant:
            self._extend_climb(row, count, exploded=rise >= _EXPLOSION * significant)
        elif state.climb and not state.firing:
            state.passing_rise = max(state.passing_rise, max(state.climb.levels) - state.best)
            state.climb = None
        elif state.climb and loss.level - state.best < significant / 2:
            state.climb = None
            self.resolve(f"Loss is back at {number(loss.level)}{at_step(row.step)}.", row)
        if not (state.climb or state.settling) and loss.rate >= _NEAR_PEAK * loss.peak_rate:
            state.level_at_peak_rate = loss.level

    def _significant_rise(self) -> float:
        state = self.state
        return self.settings.significant_rise(state.best or 0, state.noise, state.loss.start)

    def _may_be_lucky(self, row: Row) -> bool:
        """The first few readings may be low by luck alone."""
        loss = self.state.loss
        is_near = loss.level < _LUCK * (self.state.best or 0)
        return loss.readings <= _FEW_BLOCKS or (is_near and (row.step or inf) <= _MOMENTUM_STEPS)

    def _earns_more(self, row: Row) -> bool:
        """A value loss grows with the returns, which is no trouble while the reward rises."""
        state, reward = self.state, row.get(REWARD)
        if reward is None or (state.best_reward is not None and not reward > state.best_reward):
            return False
        state.best_reward = reward
        return state.climb is None and (row.get(LOSS) or 0) < state.far_above

    def _restart_ceiling(self) -> float:
        state, best = self.state, self.state.best or 0
        significant = self._significant_rise()
        return max(best + _RESTART_LIFT * significant, state.level_at_peak_rate + significant)

    def _extend_climb(self, row: Row, count: int, *, exploded: bool) -> None:
        state, best, level = self.state, self.state.best or 0, self.state.loss.medians[-1]
        climb = state.climb = state.climb or _Climb(row.step)
        if state.firing and level - best <= _WORSE * (climb.reported_level - best):
            return
        climb.readings, climb.levels = climb.readings + count, [*climb.levels, level][-_MAX_LEVELS:]
        state.line, state.at = quote(row), row.at
        if not state.firing:
            # Blocks shorten, or a long run with sparse lines would wait hours for the next.
            state.loss.block_size = min(state.loss.block_size, 2 * (len(climb.levels) + 1))
        has_lasted = exploded or self._has_lasted(climb, row.step)
        if state.firing or (has_lasted and self._is_staying_up(climb.levels)):
            self._report(climb, row)

    def _report_leap(self, row: Row) -> None:
        """The first reading was no luck after all, so it becomes the best."""
        state, (first, second, *_) = self.state, self.state.opening.points
        state.best, state.calm_below, state.best_noise = first.value, first.value, 0.0
        state.calm_step, state.onset = first.step, second.step
        state.line, state.at = quote(row), row.at
        state.climb = _Climb(second.step, [state.loss.level])
        self._report(state.climb, row)

    def _has_lasted(self, climb: _Climb, step: int | None) -> bool:
        if climb.step is None or step is None:
            return climb.readings >= 2 * _MIN_READINGS
        needed = min(self.settings.steps, max(_MIN_STEPS, _SHARE_OF_RUN * climb.step))
        return climb.readings >= _MIN_READINGS and step - climb.step >= needed

    def _is_staying_up(self, levels: list[float], needed: int = _FEW_BLOCKS) -> bool:
        rises = [level - (self.state.best or 0) for level in levels]
        return len(rises) >= needed and rises[-1] >= (1 - _HEALING) * rises[(len(rises) - 1) // 2]

    def _report(self, climb: _Climb, row: Row | None) -> None:
        state, best, level = self.state, self.state.best or 0, climb.levels[-1]
        if state.opening.is_running_sum:
            return
        if not state.firing:
            climb.step = climb.step if state.onset is None else state.onset
            is_gradual = climb.levels[0] - best < (1 - _HEALING) * (level - best)
            climb.sound_until = state.calm_step and state.calm_step - is_gradual * _MOMENTUM_STEPS
        climb.reported_level, step = level, climb.step
        summary = (
            f"Loss has climbed from {number(best)} to {number(level)}{at_step(step, 'since')}, "
            "and is not coming back."
        )
        lines = f"loss about {number(best)}{at_step(state.calm_step, 'until')}", state.line
        self.fire(summary, step, *lines, trigger=row, at=state.at, sound_until=climb.sound_until)
