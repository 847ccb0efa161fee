"""A collapse that prints no overflow: the learning rate stands still, as every step is skipped.

Misses it under a constant schedule. Resembles a schedule that ends its warm-up or reaches its
floor, so those count only if the config, or the gradient norm, says that they should not.
"""

from itertools import pairwise
from math import inf, isfinite
from operator import ne

from msgspec import Struct, field

from monitor.detectors.base import State, WeightsDetector
from monitor.detectors.columns import Readings, Row
from monitor.detectors.scaler.history import ScaleSettings
from monitor.detectors.scaler.loss_scale import LossScale
from monitor.detectors.scaler.schedule_lag import Schedule, ScheduleLag, known_schedule
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Fidelity, Signal, Skip
from monitor.model.values import GRAD_NORM, LEARNING_RATE, LOSS_SCALE

# A rate that moved at this many readings in a row is not held still by rounding or by the epoch.
_MOVES = 4
_REPEATS = 3
# No usual schedule has its floor above this share of its peak.
_FLOOR_SHARE = 0.35
# Of any number of uneventful rows, only this many at the end need a look.
_LAST_ROWS = _MOVES + 1


class _Freeze(Struct):
    step: int | None
    line: str
    repeats: int = 0
    dead_gradients: int = 0


class FrozenState(State):
    rate: float | None = None
    step: int | None = None
    peak: float = 0.0
    moves: int = 0
    falls: int = 0
    """Readings in a row at which the rate changed, and at which it fell."""
    gradient: float | None = None
    gradient_dead: bool = False
    freeze: _Freeze | None = None
    reported: int = 0
    scale_shown: bool = False
    """Then the scale itself tells of a collapse, sooner and more surely."""
    lag: ScheduleLag = field(default_factory=ScheduleLag)


class FrozenRate(WeightsDetector[ScaleSettings, FrozenState]):
    kind = Kind.LOSS_SCALE_COLLAPSE
    metrics = (LEARNING_RATE, GRAD_NORM, LOSS_SCALE)
    severity = Severity.CRITICAL
    advice = LossScale.advice

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Skip):
            self.state.reported += signal.count
            self.state.scale_shown |= signal.scale_after is not None

    def read(self, readings: Readings, run: RunState) -> None:
        if run.config.precision in ("bf16", "fp32"):
            return
        state, schedule = self.state, known_schedule(run)
        state.scale_shown |= LOSS_SCALE in readings.metrics
        if schedule or state.freeze or not state.scale_shown:
            self._read_rows(readings, range(len(readings.steps)), schedule)

    def _read_rows(self, readings: Readings, rows: range, schedule: Schedule | None) -> None:
        """Halves the rows until each part is uneventful or short."""
        if len(rows) > 4 * _LAST_ROWS:
            if not self._passes_over(readings, slice(rows.start, rows.stop)):
                self._read_rows(readings, rows[: len(rows) // 2], schedule)
                self._read_rows(readings, rows[len(rows) // 2 :], schedule)
                return
            rows = rows[-_LAST_ROWS:]
        for index in rows:
            self._read_row(readings.row(index), schedule)

    def _passes_over(self, readings: Readings, rows: slice) -> bool:
        """Takes in all but the last of these rows at once, if none of them can change a verdict."""
        state, freeze = self.state, self.state.freeze
        rates = readings.metrics.get(LEARNING_RATE, ())[rows]
        if not rates:
            return True
        is_finite = isfinite(sum(readings.metrics.get(GRAD_NORM, ())[rows]))
        if freeze and is_finite and rates[-1] == state.rate and rates.count(rates[0]) == len(rates):
            is_judged = freeze.repeats >= max(self.settings.skipped_steps, _REPEATS)
            if passes := is_judged and freeze.dead_gradients < freeze.repeats - 1:
                freeze.repeats += len(rates) - _LAST_ROWS
            return passes
        changes = map(ne, rates, [state.rate, *rates])
        if state.moves >= _MOVES:
            passes = not freeze and all(changes)
        else:
            # A rate that is printed with few digits moves in stairs, and never looks frozen.
            passes = state.moves < 2 and is_finite and (True, True) not in pairwise(changes)
        if passes := passes and state.peak > 0 and isfinite(sum(rates)):
            state.peak = max(state.peak, max(rates[:-_LAST_ROWS]))
        return passes

    def _read_row(self, row: Row, schedule: Schedule | None) -> None:
        state, rate = self.state, row.get(LEARNING_RATE)
        if (gradient := row.get(GRAD_NORM)) is not None:
            # On a skipped step it is not finite, or under DeepSpeed the same as before.
            state.gradient_dead = not gradient < inf or gradient == state.gradient
            state.gradient = gradient if gradient < inf else None
        if rate is None or not 0 <= rate < inf:
            return
        if schedule and row.step is not None:
            state.lag.measure(schedule, row.step, rate, state.reported)
        if rate != state.rate:
            self._moved_on(rate, row)
        elif not state.scale_shown:
            self._stood_still(rate, row, schedule)

    def _moved_on(self, rate: float, row: Row) -> None:
        state = self.state
        moves, falls = state.moves + 1, state.falls + 1
        if freeze := state.freeze:
            if state.firing:
                self.resolve(f"The learning rate is moving again{at_step(row.step)}.", row)
            # A freeze that dead gradients explain does not make the schedule a stepped one.
            state.freeze, moves = None, moves if freeze.dead_gradients else 0
        state.falls = (falls if falls < moves else moves) if rate < (state.rate or 0) else 0
        state.moves, state.rate, state.step = moves, rate, row.step
        if rate > state.peak:
            state.peak = rate

    def _stood_still(self, rate: float, row: Row, schedule: Schedule | None) -> None:
        state = self.state
        freeze = state.freeze = state.freeze or _Freeze(state.step, quote(row))
        freeze.repeats += 1
        freeze.dead_gradients += state.gradient_dead
        steps = freeze.repeats
        if row.step is not None and freeze.step is not None:
            steps = row.step - freeze.step
        lasting = steps >= self.settings.skipped_steps
        if state.firing or not lasting or freeze.repeats < _REPEATS:
            return
        if self._should_move(freeze, rate, row, schedule):
            summary = (
                f"The learning rate has stood at {number(rate)}{at_step(freeze.step, 'since')}: "
                "every step is being skipped, so the loss scale has collapsed."
            )
            # The skips began before the first reading that shows the frozen rate.
            sound = None if freeze.step is None else freeze.step - 1
            self.fire(summary, freeze.step, freeze.line, row, trigger=row, sound_until=sound)

    def _should_move(
        self, freeze: _Freeze, rate: float, row: Row, schedule: Schedule | None
    ) -> bool:
        state = self.state
        dead = freeze.dead_gradients >= freeze.repeats - 1
        if state.gradient is not None and not dead:
            return False
        if state.peak == 0:
            # Only the Trainer's own dicts are known not to round a small rate to 0.
            return row.rows.fidelity is Fidelity.COUNTED or schedule is not None
        if state.moves < _MOVES or rate == 0:
            return False
        if state.falls < _MOVES:
            warming = schedule is not None and rate == state.peak < 0.99 * schedule.peak
            return dead or warming
        return dead or rate > _FLOOR_SHARE * state.peak or state.lag.silent_skips is not None
