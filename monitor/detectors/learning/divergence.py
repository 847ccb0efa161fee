"""A training loss that has left its best level far behind and is not coming back.

Misses a loss that merely stops falling, and all but an explosion in one that need not fall.
Resembles a change to harder data, and a spike that takes hundreds of steps to heal.
"""

from math import inf, sqrt

from msgspec import Struct, field
from pydantic import Field

from monitor.detectors.base import LOSS_TROUBLE, State, WeightsDetector
from monitor.detectors.columns import Readings, Row, Series
from monitor.detectors.learning.loss_level import (
    LossLevel,
    RiseSettings,
    is_warm_restart,
    significant_rise,
)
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
    readings: int = 0
    levels: list[float] = []
    line: str = ""
    at: float | None = None
    last_step: int | None = None
    reported_level: float | None = None
    """The loss that the alert's text gives."""
    sound_until: int | None = None

    def extend(self, level: float, readings: int, newest: Row) -> None:
        self.readings += readings
        self.levels = [*self.levels, level][-_MAX_LEVELS:]
        self.line, self.at, self.last_step = quote(newest), newest.at, newest.step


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
    far: _Climb | None = None
    """The newest readings, if all exceed `far_above`. They count if the log ends on them."""

    @property
    def noise(self) -> float:
        """A diverging loss swings more as it grows, which must not pass for its noise."""
        return min(self.loss.noise, _NOISE_GROWTH * self.best_noise)


class Divergence(WeightsDetector[DivergenceSettings, DivergenceState]):
    kind = Kind.DIVERGENCE
    metrics = frozenset({LOSS})
    version = 2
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
        series, loss, start = readings.measured(), self.state.loss, 0
        while start < len(series.values):
            part = series.values[start : start + loss.room]
            self._follow(series, start, start + len(part))
            start += len(part)
            if loss.add(part):
                self._judge_block(series.row(start - 1), readings.moving_target)

    def _follow(self, series: Series, start: int, stop: int) -> None:
        """Only the readings after the last calm one can be the beginning of a climb."""
        state, raised = self.state, stop
        while raised > start and state.best is not None:
            if series.values[raised - 1] <= state.calm_below:
                break
            raised -= 1
        if raised > start:
            state.calm_step, state.onset, state.far = series.step(raised - 1), None, None
        if raised < stop and state.onset is None:
            state.onset = series.step(raised)
        if state.firing:
            state.far = None
            return
        far = stop
        while far > raised and series.values[far - 1] >= state.far_above:
            far -= 1
        state.far = None if far > raised else state.far
        for index in range(far, stop):
            state.far = state.far or _Climb(series.step(index))
            state.far.extend(series.values[index], 1, series.row(index))

    def settle(self, run: RunState) -> None:
        state = self.state
        if state.firing:
            return
        for climb in (state.climb, state.far):
            routine = (state.best or 0) + _FAR * state.passing_rise
            if not climb or climb.levels[-1] <= routine:
                continue
            blocks = self._blocks_at_the_end(climb, run) if climb is state.far else _FEW_BLOCKS
            if self._is_staying_up(climb, blocks):
                state.climb = climb
                self._raise_alert(climb, None)
                return

    def _blocks_at_the_end(self, far: _Climb, run: RunState) -> int:
        """How many far readings make a divergence, when no more will come."""
        state, best = self.state, self.state.best or 0
        rises = (far.levels[-1] - best) / ((state.far_above - best) / _FAR or inf)
        if rises >= _EXPLOSION and state.loss.readings > far.readings + 1:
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
        return significant_rise(state.best or 0, state.noise, state.loss.start, self.settings)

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
        return state.climb is None and state.far is None

    def _restart_ceiling(self) -> float:
        state, best = self.state, self.state.best or 0
        significant = self._significant_rise()
        return max(best + _RESTART_LIFT * significant, state.level_at_peak_rate + significant)

    def _extend_climb(self, row: Row, count: int, *, exploded: bool) -> None:
        climb = self.state.climb = self.state.climb or _Climb(row.step)
        loss, best = self.state.loss, self.state.best or 0
        if self.state.firing:
            reported = climb.reported_level
            if reported is not None and loss.medians[-1] - best > _WORSE * (reported - best):
                climb.extend(loss.medians[-1], count, row)
                self._report(climb, row)
            return
        climb.extend(loss.medians[-1], count, row)
        # A closer look, or a long run with sparse lines would wait hours for its next block.
        loss.block_size = min(loss.block_size, 2 * (len(climb.levels) + 1))
        if self._is_staying_up(climb) and (exploded or self._has_lasted(climb)):
            self._raise_alert(climb, row)

    def _has_lasted(self, climb: _Climb) -> bool:
        if climb.step is None or climb.last_step is None:
            return climb.readings >= 2 * _MIN_READINGS
        needed = min(self.settings.steps, max(_MIN_STEPS, _SHARE_OF_RUN * climb.step))
        return climb.readings >= _MIN_READINGS and climb.last_step - climb.step >= needed

    def _is_staying_up(self, climb: _Climb, blocks: int = _FEW_BLOCKS) -> bool:
        best, levels = self.state.best or 0, climb.levels
        midway = levels[(len(levels) - 1) // 2]
        return len(levels) >= blocks and levels[-1] - best >= (1 - _HEALING) * (midway - best)

    def _raise_alert(self, climb: _Climb, trigger: Row | None) -> None:
        state = self.state
        climb.step = climb.step if state.onset is None else state.onset
        climb.sound_until = state.calm_step
        first, last = (level - (state.best or 0) for level in (climb.levels[0], climb.levels[-1]))
        if climb.sound_until is not None and first < (1 - _HEALING) * last:
            climb.sound_until -= _MOMENTUM_STEPS
        self._report(climb, trigger)

    def _report(self, climb: _Climb, trigger: Row | None) -> None:
        state, climb.reported_level = self.state, climb.levels[-1]
        best, step = number(state.best or 0), climb.step
        summary = (
            f"Loss has climbed from {best} to {number(climb.levels[-1])}"
            f"{at_step(step, 'since')}, and is not coming back."
        )
        lines = f"loss about {best}{at_step(state.calm_step, 'until')}", climb.line
        self.fire(
            summary, step, *lines, trigger=trigger, at=climb.at, sound_until=climb.sound_until
        )
