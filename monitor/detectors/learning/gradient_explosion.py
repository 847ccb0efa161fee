"""A gradient norm that stays orders of magnitude above the level at which it had settled.

Misses growth so slow that the settled level follows it. Resembles large opening norms, single
spikes and the steps that an fp16 scaler skips, none of which lasts.
"""

from math import inf
from statistics import median

from msgspec import Struct, field
from pydantic import Field

from monitor.detectors.base import RUINED, State, Switch, WeightsDetector
from monitor.detectors.columns import Readings, Row, Series
from monitor.detectors.samples import Samples
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.values import GRAD_NORM

_SETTLED_READINGS = 10
_WINDOW = 9
_MIN_READINGS = 8
# A norm under this share of the limit is back to normal, or had not yet begun to climb.
_CALM = 0.2
# Norms that vary widely must also leave their upper quartile this far behind.
_SPREAD = 10


class GradientSettings(Switch):
    factor: float = Field(
        default=50, gt=1, description="How many times its settled level the norm must be."
    )
    steps: int = Field(default=30, ge=1, description="How long it must stay there.")


class _Climb(Struct):
    step: int | None
    line: str
    norms: list[float] = []
    high_since: int | None = None
    high_readings: int = 0


class GradientState(State):
    samples: Samples = field(default_factory=Samples)
    settled: float = 0.0
    limit: float | None = None
    calm_step: int | None = None
    climb: _Climb | None = None


class GradientExplosion(WeightsDetector[GradientSettings, GradientState]):
    kind = Kind.GRADIENT_EXPLOSION
    metrics = (GRAD_NORM,)
    symptom_of = (*RUINED, Kind.LOSS_SPIKE)
    advice = (
        "Clipping may keep the loss looking fine for a while. Keep a checkpoint from before the "
        "climb, log the norm of each layer, and lower the learning rate."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        series, start = readings.measured(GRAD_NORM), 0
        for index in self.state.samples.take(series):
            self._follow(series, start, index + 1)
            self._learn()
            start = index + 1
        self._follow(series, start, len(series.values))

    def settle(self, run: RunState) -> None:
        climb = self.state.climb
        if climb and not self.state.firing and climb.high_readings >= _MIN_READINGS / 2:
            last = climb.norms[-_MIN_READINGS // 2 :]
            if min(last) >= (self.state.limit or inf):
                self._report(climb, median(last), None)

    def _learn(self) -> None:
        state = self.state
        if state.samples.readings >= _SETTLED_READINGS and not state.firing:
            norms = sorted(state.samples.values)
            settled, quartile = median(norms), norms[len(norms) * 3 // 4]
            limit = max(self.settings.factor * settled, _SPREAD * quartile)
            # A slow climb may become the new level, but must not lift the limit out of reach.
            if not state.climb or settled >= _CALM * (state.limit or 0):
                state.settled, state.limit = settled, limit

    def _follow(self, series: Series, start: int, stop: int) -> None:
        state, values = self.state, series.values
        calm = _CALM * (state.limit or inf)
        if start < stop and not state.climb and max(values[start:stop]) <= calm:
            state.calm_step = series.step(stop - 1)
            return
        for index in range(start, stop):
            if state.climb or values[index] > calm:
                self._judge(values[index], series.row(index))
            else:
                state.calm_step = series.step(index)

    def _judge(self, norm: float, row: Row) -> None:
        state, limit = self.state, self.state.limit or inf
        climb = state.climb = state.climb or _Climb(row.step, quote(row))
        climb.norms = [*climb.norms, norm][-_WINDOW:]
        level = sorted(climb.norms)[(len(climb.norms) - 1) // 2]
        if level <= _CALM * limit:
            state.climb, state.calm_step = None, row.step
            if state.firing:
                self.resolve(
                    f"The gradient norm is back at {number(level)}{at_step(row.step)}.", row
                )
        elif level < limit:
            climb.high_since, climb.high_readings = None, 0
        elif not state.firing:
            climb.high_since = climb.high_since or row.step
            climb.high_readings += norm > _CALM * limit
            steps = climb.high_readings if row.step is None else row.step - (climb.high_since or 0)
            lasts = climb.high_readings >= _MIN_READINGS and steps >= self.settings.steps
            if lasts and norm > _CALM * limit:
                self._report(climb, level, row)

    def _report(self, climb: _Climb, level: float, row: Row | None) -> None:
        state = self.state
        summary = (
            f"The gradient norm has climbed from about {number(state.settled)} to "
            f"{number(level)}{at_step(climb.step, 'since')}, and stays there."
        )
        self.fire(summary, climb.step, climb.line, row, trigger=row, sound_until=state.calm_step)
