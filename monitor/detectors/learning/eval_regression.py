"""Evaluation loss that has left its best behind and stays worse.

Any evaluation loss wanders, so a rise is weighed by the share of the attempt that it has lasted,
and must then stand far out of the curve's noise. Misses a rise within that noise. Resembles a model
whose accuracy still improves while its loss grows, and a smooth rise that will end by itself.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import inf, log, sqrt
from operator import sub
from statistics import median

from pydantic import Field

from monitor.detectors.base import RUINED, State, Switch, WeightsDetector
from monitor.detectors.columns import Readings, Row
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.values import EVAL_LOSS

_MAX_HISTORY = 64
# Until an attempt has this many evaluations, they are taken to be as noisy as the last attempt's.
_SURE_EVALUATIONS = 8
# A few evaluations may look smooth by luck, so this much noise is shared out among them.
_UNSEEN_NOISE = 0.03
# An evaluation within this share of the limit is as good as the best.
_CALM = 0.2
# Among many evaluations, a lone outlier counts as only this many times as far off as the next.
_OUTLIER = 4
_MANY_EVALUATIONS = 16
# At the end of a run, a rise of this many times the limit needs one evaluation less.
_STEEP = 3


class EvalSettings(Switch):
    rise: float = Field(
        default=0.07, gt=0, description="The rise that counts, as a share of the best."
    )
    noise: float = Field(
        default=6, ge=0, description="The same in units of the evaluations' noise."
    )
    evaluations: int = Field(
        default=3, ge=2, description="Evaluations in a row that must be worse."
    )


class EvalState(State):
    count: int = 0
    recent: list[float] = []
    step: int | None = None
    line: str = ""
    """The step and the line are the newest evaluation's."""
    history: list[float] = []
    every: int = 1
    """The history holds one evaluation in this many."""
    earlier_noise: float = 0.0
    best: float = 0.0
    best_step: int | None = None
    best_line: str = ""
    best_mean: float | None = None
    """The lowest mean that `recent` has had, which owes less to luck than the best does."""
    sound_until: int | None = None
    """The last evaluation that was about as good as the best."""
    onset: int | None = None
    onset_value: float = 0.0
    lowest_since_onset: float = 0.0
    worse: int = 0
    """The evaluations in a row, from the onset on, that were worse than the best."""

    @property
    def scale(self) -> Callable[[float], float]:
        """Noise shrinks with the loss, so ratios are compared, unless the loss may be negative."""
        return log if self.best > 0 else float

    @property
    def noise(self) -> float:
        own = _noise([*map(self.scale, self.history)]) if self.history else 0.0
        return own if self.count >= _SURE_EVALUATIONS else max(own, self.earlier_noise)


class EvalRegression(WeightsDetector[EvalSettings, EvalState]):
    kind = Kind.EVAL_REGRESSION
    metrics = (EVAL_LOSS,)
    version = 2
    symptom_of = (*RUINED, Kind.RESUME_REGRESSION)
    advice = (
        "If the training loss still falls, the model is overfitting. Check the task's own metric, "
        "then stop early, or add data or regularisation."
    )

    def restart(self, run: RunState) -> None:
        self.state = EvalState(earlier_noise=self.state.noise)

    def read(self, readings: Readings, run: RunState) -> None:
        series = readings.measured(EVAL_LOSS)
        for index, value in enumerate(() if readings.moving_target else series.values):
            self._note(value, row := series.row(index))
            self._judge(value, row)

    def settle(self, run: RunState) -> None:
        """A rise that still stands can no longer end by itself, so half the evidence will do."""
        state, settings = self.state, self.settings
        if state.firing or state.worse < max(2, settings.evaluations - 1):
            return
        limit = self._limit * (1 if state.worse >= settings.evaluations else _STEEP)
        if state.recent[-1] - state.best >= limit and self._stands_out(settings.noise / 2):
            self._report(None)

    @property
    def _limit(self) -> float:
        return self.settings.rise * abs(self.state.best)

    def _note(self, value: float, row: Row) -> None:
        state = self.state
        state.recent = [*state.recent, value][-self.settings.evaluations :]
        state.step, state.line = row.step, quote(row)
        if not state.count or value < state.best:
            state.best, state.best_step, state.best_line = value, row.step, state.line
        state.best_mean = min(sum(state.recent) / len(state.recent), state.best_mean or inf)
        if state.count % state.every == 0:
            state.history.append(value)
        if len(state.history) > _MAX_HISTORY:
            state.history, state.every = state.history[::2], 2 * state.every
        state.count += 1
        if value - state.best <= _CALM * self._limit:
            state.sound_until, state.worse = row.step, 0
        else:
            state.worse += 1
            if state.worse == 1:
                state.onset, state.onset_value, state.lowest_since_onset = row.step, value, value
            state.lowest_since_onset = min(state.lowest_since_onset, value)

    def _judge(self, value: float, row: Row) -> None:
        state, settings = self.state, self.settings
        if state.firing:
            if value - state.best < self._limit / 2:
                self.resolve(f"Evaluation loss is back at {number(value)}.", row)
            elif value == max(state.recent):
                self._report(row)
        elif state.worse >= settings.evaluations:
            is_high = min(value, median(state.recent)) - state.best >= self._limit
            # After a restart of the schedule the loss leaps, and then finds one low after another.
            is_healing = min(state.recent) == state.lowest_since_onset < state.onset_value
            if is_high and not is_healing and self._stands_out(settings.noise):
                self._report(row)

    def _stands_out(self, noises: float) -> bool:
        state = self.state
        level = median(state.recent[-state.worse :])
        rise = state.scale(level) - state.scale(state.best_mean or state.best)
        noise = state.noise + _UNSEEN_NOISE / state.count
        return rise * sqrt(state.worse / state.count) >= noises * noise

    def _report(self, row: Row | None) -> None:
        state, value, best = self.state, self.state.recent[-1], self.state.best
        summary = (
            f"Evaluation loss has risen {(value - best) / abs(best):.0%} over {state.worse} "
            f"evaluations, from {number(best)}{at_step(state.best_step)} to "
            f"{number(value)}{at_step(state.step)}."
        )
        lines = state.best_line, state.line
        self.fire(summary, state.onset, *lines, trigger=row, sound_until=state.sound_until)


def _noise(curve: Sequence[float]) -> float:
    """How far the curve strays, on average, from one smooth valley.

    Its height above the valley's floor shows slow waves and earlier rises that passed. A steep
    slope hides those, but not the bumps that stand above their neighbours' mean.
    """
    bottom = curve.index(min(curve))
    rising = [*accumulate(reversed(curve[bottom:]), min)][::-1]
    heights = map(sub, curve, [*accumulate(curve[:bottom], min), *rising])
    triples = zip(curve, curve[1:], curve[2:], strict=False)
    bumps = [max(middle - (before + after) / 2, 0) for before, middle, after in triples]
    return _usual(heights) / 2 + _usual(bumps)


def _usual(deviations: Iterable[float]) -> float:
    ranked = sorted(deviations) or [0]
    if len(ranked) >= _MANY_EVALUATIONS:
        ranked[-1] = min(ranked[-1], _OUTLIER * ranked[-2])
    return sum(ranked) / len(ranked)
