"""A training loss that has left its best level far behind and is not coming back.

Misses a loss that merely stops falling, and all but an explosion in one that need not fall.
Resembles a change to harder data, and a spike that takes hundreds of steps to heal.
"""

from math import sqrt

from msgspec import Struct, field

from monitor.detectors.base import LOSS_TROUBLE, Detector, Finding, Stretch
from monitor.detectors.loss_level import LossLevel, is_restart
from monitor.detectors.wording import at_step, evidence, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Record
from monitor.model.values import LOSS

_MIN_READINGS = 8
_MIN_STEPS = 30
# Early on, the loss need stay up for only this share of the steps so far.
_SHARE_OF_RUN = 0.2
# A loss this many telling rises above its best has exploded: that needs no long look, and counts
# whatever the objective.
_EXPLOSION = 50
_FEW_BLOCKS = 3
# It is healing if, in the later half of its time up, it has shed this share of its rise.
_HEALING = 0.15
_SETTLING_BLOCKS = 4
_MAX_LEVELS = 16
# Readings within this share of a telling rise are as good as the best.
_CALM = 0.2
# A restart of the schedule may lift the loss by this many telling rises, or to where it was when
# the rate was last within this share of its peak.
_RESTART_LIFT = 3
_NEAR_PEAK = 0.9
# Readings that end the log this many telling rises up are judged one by one, not in blocks.
_FAR = 2
# Momentum hides the start of a climb for about this many steps: 1 / (1 - 0.9).
_MOMENTUM_STEPS = 10
# The alert is reworded each time that the rise has grown by this factor.
_WORSE = 1.1
_ADVICE = (
    "The learning rate is probably too high for this batch size. Stop the job, lower the rate or "
    "enlarge the batch, and resume with another data seed."
)


class _Climb(Struct):
    step: int | None
    readings: int = 0
    levels: list[float] = []
    line: str = ""
    at: float | None = None
    last_step: int | None = None
    told: bool = False
    told_level: float | None = None
    """The loss that the alert's text gives."""
    sound_until: int | None = None

    def extend(self, level: float, readings: int, newest: Record) -> None:
        self.readings += readings
        self.levels = [*self.levels, level][-_MAX_LEVELS:]
        self.line, self.at, self.last_step = quote(newest), newest.at, newest.step


class DivergenceState(Struct, omit_defaults=True):
    loss: LossLevel = field(default_factory=LossLevel)
    best: float | None = None
    best_block: int = 1
    """The readings in a block then. The fewer, the more of the best was luck."""
    best_rate: float = 0.0
    best_peak_rate: float = 0.0
    level_at_peak_rate: float = 0.0
    settling: int = 0
    """Blocks for which the loss may yet find a new level, after a restart of the schedule."""
    calm_below: float = 0.0
    calm_step: int | None = None
    onset: int | None = None
    """The first reading after the last calm one."""
    climb: _Climb | None = None
    passing_rise: float = 0.0
    """The highest of the climbs that ended before they were told."""
    far_above: float = 0.0
    far: _Climb | None = None
    """The newest readings, if all of them are far up."""


class Divergence(Detector[DivergenceState]):
    kind = Kind.DIVERGENCE
    judges_values = True
    blank = DivergenceState

    def scan(self, stretch: Stretch, run: RunState) -> None:
        state = self.state
        loss, block = state.loss, state.loss.block
        for record in stretch.losses:
            value = record.metrics[LOSS]
            if value <= state.calm_below or state.best is None:
                state.calm_step, state.onset, state.far = record.step, None, None
            else:
                self._note_raised(value, record)
            block.append(value)
            if len(block) >= loss.block_size:
                self._judge_block(record, stretch.moving_target)

    def settle(self, run: RunState) -> None:
        state = self.state
        if state.climb and state.climb.told:
            return
        for climb in (state.climb, state.far):
            routine = (state.best or 0) + _FAR * state.passing_rise
            # A finished run has no time left in which to heal.
            is_too_late = run.attempt.finished and climb is state.far
            blocks = _FEW_BLOCKS - 1 if is_too_late else _FEW_BLOCKS
            if climb and climb.levels[-1] > routine and self._is_staying_up(climb, blocks):
                state.climb = climb
                self._tell(climb, None)
                return

    def _note_raised(self, value: float, record: Record) -> None:
        state = self.state
        if state.onset is None:
            state.onset = record.step
        if value < state.far_above or (state.climb and state.climb.told):
            state.far = None
        else:
            state.far = state.far or _Climb(record.step)
            state.far.extend(value, 1, record)

    def _judge_block(self, record: Record, moving_target: bool) -> None:
        state, loss = self.state, self.state.loss
        count, moves = len(loss.block), (loss.ups, loss.downs)
        known = loss.readings >= 2 * _MIN_READINGS
        loss.close_block(record)
        if known and loss.medians[-1] >= state.far_above:
            # A loss that has diverged may swing wildly, which must not pass for its noise.
            loss.ups, loss.downs = moves
        if not state.climb and is_restart(record, state.best_rate, state.best_peak_rate):
            state.settling = _SETTLING_BLOCKS
        if state.settling and loss.medians[-1] > self._restart_ceiling():
            state.settling = 0
        # The first reading or two may be low by luck alone.
        unproven = loss.readings <= _FEW_BLOCKS
        if state.best is None or loss.level < state.best or state.settling or unproven:
            state.best = max(loss.level, loss.medians[-1]) if state.settling else loss.level
            state.best_block = count
            state.best_rate, state.best_peak_rate = loss.rate, loss.peak_rate
            state.settling = max(state.settling - 1, 0)
        telling = loss.telling_rise(state.best, self.tuning.divergence)
        if moving_target or loss.signed:
            telling = max(_EXPLOSION * telling, loss.start - state.best)
        state.calm_below = state.best + _CALM * telling
        state.far_above = state.best + _FAR * telling
        rise = loss.medians[-1] - state.best - loss.noise / sqrt(state.best_block)
        if rise >= telling:
            self._extend_climb(record, count, exploded=rise >= _EXPLOSION * telling)
        elif state.climb and not state.climb.told:
            state.passing_rise = max(state.passing_rise, max(state.climb.levels) - state.best)
            state.climb = None
        elif state.climb and loss.level - state.best < telling / 2:
            state.climb = None
            self.clear(f"Loss is back at {number(loss.level)}{at_step(record.step)}.", record)
        if not (state.climb or state.settling) and loss.rate >= _NEAR_PEAK * loss.peak_rate:
            state.level_at_peak_rate = loss.level

    def _restart_ceiling(self) -> float:
        state, best = self.state, self.state.best or 0
        telling = state.loss.telling_rise(best, self.tuning.divergence)
        return max(best + _RESTART_LIFT * telling, state.level_at_peak_rate + telling)

    def _extend_climb(self, record: Record, count: int, *, exploded: bool) -> None:
        climb = self.state.climb = self.state.climb or _Climb(record.step)
        loss, best = self.state.loss, self.state.best or 0
        if climb.told:
            told = climb.told_level
            if told is not None and loss.medians[-1] - best > _WORSE * (told - best):
                climb.extend(loss.medians[-1], count, record)
                self._report(climb, record)
            return
        climb.extend(loss.medians[-1], count, record)
        # A closer look, or a long run with sparse lines would wait hours for its next block.
        loss.block_size = min(loss.block_size, 2 * (len(climb.levels) + 1))
        if self._is_staying_up(climb) and (exploded or self._has_lasted(climb)):
            self._tell(climb, record)

    def _has_lasted(self, climb: _Climb) -> bool:
        if climb.step is None or climb.last_step is None:
            return climb.readings >= 2 * _MIN_READINGS
        needed = min(self.tuning.divergence.steps, max(_MIN_STEPS, _SHARE_OF_RUN * climb.step))
        return climb.readings >= _MIN_READINGS and climb.last_step - climb.step >= needed

    def _is_staying_up(self, climb: _Climb, blocks: int = _FEW_BLOCKS) -> bool:
        best, levels = self.state.best or 0, climb.levels
        midway = levels[(len(levels) - 1) // 2]
        return len(levels) >= blocks and levels[-1] - best >= (1 - _HEALING) * (midway - best)

    def _tell(self, climb: _Climb, shown_by: Record | None) -> None:
        state = self.state
        climb.told = True
        climb.step = climb.step if state.onset is None else state.onset
        climb.sound_until = state.calm_step
        first, last = (level - (state.best or 0) for level in (climb.levels[0], climb.levels[-1]))
        if climb.sound_until is not None and first < (1 - _HEALING) * last:
            climb.sound_until -= _MOMENTUM_STEPS
        self._report(climb, shown_by)

    def _report(self, climb: _Climb, shown_by: Record | None) -> None:
        state, climb.told_level = self.state, climb.levels[-1]
        best = number(state.best or 0)
        finding = Finding(
            kind=self.kind,
            severity=Severity.CRITICAL,
            summary=(
                f"Loss has climbed from {best} to {number(climb.levels[-1])}"
                f"{at_step(climb.step, 'since')}, and is not coming back."
            ),
            advice=_ADVICE,
            evidence=evidence(f"loss about {best}{at_step(state.calm_step, 'until')}", climb.line),
            step=climb.step,
            at=climb.at,
            harms_weights=True,
            sound_until=climb.sound_until,
            follows=(*LOSS_TROUBLE, Kind.EVAL_REGRESSION),
        )
        self.report(finding, shown_by)
