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


class DivergenceState(Struct, omit_defaults=True):
    loss: LossLevel = field(default_factory=LossLevel)
    best: float | None = None
    best_block: int = 1
    """The readings in a block then. The fewer, the more of the best was luck."""
    best_rate: float = 0.0
    best_peak_rate: float = 0.0
    settling: int = 0
    """Blocks for which the loss may yet find a new level, after a restart of the schedule."""
    calm_below: float = 0.0
    calm_step: int | None = None
    onset: int | None = None
    """The first reading after the last calm one."""
    climb: _Climb | None = None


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
                state.calm_step, state.onset = record.step, None
            elif state.onset is None:
                state.onset = record.step
            block.append(value)
            if len(block) >= loss.block_size:
                self._judge_block(record, stretch.moving_target)

    def conclude(self, run: RunState) -> None:
        climb = self.state.climb
        if climb and not climb.told and self._is_staying_up(climb):
            self._tell(climb, None)

    def _judge_block(self, record: Record, moving_target: bool) -> None:
        state, loss = self.state, self.state.loss
        count = len(loss.block)
        loss.close_block(record)
        if not state.climb and is_restart(record, state.best_rate, state.best_peak_rate):
            state.settling = _SETTLING_BLOCKS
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
        rise = loss.medians[-1] - state.best - loss.noise / sqrt(state.best_block)
        if rise >= telling:
            self._extend_climb(record, count, exploded=rise >= _EXPLOSION * telling)
        elif state.climb and not state.climb.told:
            state.climb = None
        elif state.climb and loss.level - state.best < telling / 2:
            state.climb = None
            self.clear(f"Loss is back at {number(loss.level)}{at_step(record.step)}.", record)

    def _extend_climb(self, record: Record, count: int, *, exploded: bool) -> None:
        climb = self.state.climb = self.state.climb or _Climb(record.step)
        if climb.told:
            return
        climb.readings += count
        climb.levels = [*climb.levels, self.state.loss.medians[-1]][-_MAX_LEVELS:]
        # A closer look, or a long run with sparse lines would wait hours for its next block.
        loss = self.state.loss
        loss.block_size = min(loss.block_size, 2 * (len(climb.levels) + 1))
        climb.line, climb.at, climb.last_step = quote(record), record.at, record.step
        if self._is_staying_up(climb) and (exploded or self._has_lasted(climb)):
            self._tell(climb, record)

    def _has_lasted(self, climb: _Climb) -> bool:
        if climb.step is None or climb.last_step is None:
            return climb.readings >= 2 * _MIN_READINGS
        needed = min(self.tuning.divergence.steps, max(_MIN_STEPS, _SHARE_OF_RUN * climb.step))
        return climb.readings >= _MIN_READINGS and climb.last_step - climb.step >= needed

    def _is_staying_up(self, climb: _Climb) -> bool:
        best, levels = self.state.best or 0, climb.levels
        midway = levels[(len(levels) - 1) // 2]
        return len(levels) >= _FEW_BLOCKS and levels[-1] - best >= (1 - _HEALING) * (midway - best)

    def _tell(self, climb: _Climb, shown_by: Record | None) -> None:
        state = self.state
        climb.told = True
        onset = climb.step if state.onset is None else state.onset
        best = number(state.best or 0)
        finding = Finding(
            kind=self.kind,
            severity=Severity.CRITICAL,
            summary=(
                f"Loss has climbed from {best} to {number(climb.levels[-1])}"
                f"{at_step(onset, 'since')}, and is not coming back."
            ),
            advice=_ADVICE,
            evidence=evidence(f"loss about {best}{at_step(state.calm_step, 'until')}", climb.line),
            step=onset,
            at=climb.at,
            harms_weights=True,
            sound_until=state.calm_step,
            follows=(*LOSS_TROUBLE, Kind.EVAL_REGRESSION),
        )
        self.report(finding, shown_by)
