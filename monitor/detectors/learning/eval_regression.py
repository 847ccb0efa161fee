"""Evaluation loss that has left its best behind and stays worse.

Misses a rise within the evaluations' own noise. Resembles a model whose accuracy still improves
while its loss grows, and a learning-rate restart.
"""

from math import inf, sqrt
from statistics import median

from pydantic import Field

from monitor.detectors.base import RUINED, State, Switch, WeightsDetector
from monitor.detectors.columns import Readings, Row
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.values import EVAL_LOSS

_NOISE_EVALUATIONS = 100
_SURE_EVALUATIONS = 8
# For Gaussian noise, a value lies this many standard deviations outside its neighbours on average.
_OVERSHOOT_PER_SIGMA = 0.564
# A rise this many times the limit needs one evaluation less, in a run with few or at its end.
_STEEP = 3
# A rise under this many times the limit needs twice the evaluations.
_MILD = 1.75
# It is healing, as after a restart of the schedule, if it has shed this share of its first rise.
_HEALING = 0.1
# A rise that is no higher than one which passed must last this many times as long.
_OUTLASTS = 4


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
    values: list[float] = []
    """The last few evaluations."""
    step: int | None = None
    line: str = ""
    """The step and the line are the newest evaluation's."""
    count: int = 0
    noise: float = 0.0
    earlier_noise: float = 0.0
    """The noise of the attempt before, as a share of its best."""
    best: float | None = None
    best_mean: float | None = None
    """The lowest mean that `values` has had."""
    best_step: int | None = None
    best_line: str = ""
    best_noise: float = 0.0
    """The noisier the evaluations were then, the more of the best was luck."""
    sound_until: int | None = None
    """The last evaluation that was about as good as the best."""
    onset: int | None = None
    onset_value: float = 0.0
    worse: int = 0
    """The evaluations in a row, from the onset on, that were worse than the best."""
    peak: float = 0.0
    """Their highest rise, as a share of the best."""
    highest_passing: float = 0.0
    longest_passing: int = 0
    """The greatest `peak` and `worse` of the rises that ended by themselves."""


class EvalRegression(WeightsDetector[EvalSettings, EvalState]):
    kind = Kind.EVAL_REGRESSION
    metrics = (EVAL_LOSS,)
    symptom_of = (*RUINED, Kind.RESUME_REGRESSION)
    advice = (
        "If the training loss still falls, the model is overfitting. Check the task's own metric, "
        "then stop early, or add data or regularisation."
    )

    def restart(self, run: RunState) -> None:
        """An attempt may have too few evaluations to show their noise, so that is handed on."""
        old = self.state
        share = old.noise / abs(old.best) if old.best else old.earlier_noise
        self.state = EvalState(count=min(old.count, _SURE_EVALUATIONS), earlier_noise=share)

    def read(self, readings: Readings, run: RunState) -> None:
        series = readings.measured(EVAL_LOSS)
        for index, value in enumerate(() if readings.moving_target else series.values):
            self._judge(value, series.row(index))

    def settle(self, run: RunState) -> None:
        state = self.state
        if state.firing or state.best is None:
            return
        limit = self.settings.rise * abs(state.best)
        is_rising = state.values == sorted(state.values) or state.values[-2] - state.best >= limit
        if is_rising and self._has_regressed(state.best, limit, is_last=True):
            self._report(state.values[-1], state.best, None)

    def _judge(self, value: float, row: Row) -> None:
        state, settings = self.state, self.settings
        state.values = [*state.values, value][-max(3, settings.evaluations) :]
        state.step, state.line = row.step, quote(row)
        if state.best is None:
            state.noise = state.earlier_noise * abs(value)
        if state.best is None or value < state.best:
            state.best, state.best_step, state.best_line = value, row.step, state.line
            state.best_noise = state.noise
        rise, limit = value - state.best, settings.rise * abs(state.best)
        self._learn_noise(limit)
        if rise <= limit / 5:
            state.highest_passing = max(state.highest_passing, state.peak)
            state.longest_passing = max(state.longest_passing, state.worse)
            state.sound_until, state.worse, state.peak = row.step, 0, 0.0
        else:
            state.worse += 1
            state.peak = max(state.peak, rise / (abs(state.best) or inf))
            if state.worse == 1:
                state.onset, state.onset_value = row.step, value
        if state.firing:
            if rise < limit / 2:
                self.resolve(f"Evaluation loss is back at {number(value)}.", row)
            elif value == max(state.values):
                self._report(value, state.best, row)
        elif self._has_regressed(state.best, limit, is_last=False):
            self._report(value, state.best, row)

    def _learn_noise(self, limit: float) -> None:
        state = self.state
        if len(state.values) < 3:
            return
        # A value between its neighbours adds nothing, so no trend is taken for noise.
        before, middle, after = state.values[-3:]
        overshoot = max(middle - max(before, after), min(before, after) - middle, 0)
        state.count += 1
        state.best_mean = min(sum(state.values) / len(state.values), state.best_mean or inf)
        sigma = min(overshoot / _OVERSHOOT_PER_SIGMA, 4 * (state.noise + limit))
        state.noise += (sigma - state.noise) / min(state.count, _NOISE_EVALUATIONS)

    def _has_regressed(self, best: float, limit: float, *, is_last: bool) -> bool:
        state, settings = self.state, self.settings
        rises = [value - best for value in state.values[-min(state.worse, settings.evaluations) :]]
        steep = rises[-1] >= _STEEP * limit and rises == sorted(rises)
        is_urgent = steep and (is_last or state.count < settings.evaluations)
        if state.worse < max(2, settings.evaluations - is_urgent):
            return False
        is_no_higher = median(rises) <= state.highest_passing * abs(best)
        if is_no_higher and state.worse < _OUTLASTS * state.longest_passing:
            return False
        healing = rises[-1] < (1 - _HEALING) * (state.onset_value - best)
        # A mild rise may be luck, so later evaluations must bear it out if there can be any.
        is_mild = rises[-1] < _MILD * limit and state.worse < 2 * settings.evaluations
        is_high = rises[-1] >= limit and (steep or is_last or (rises[-2] >= limit and not is_mild))
        return is_high and not healing and self._is_beyond_noise(median(rises), limit)

    def _is_beyond_noise(self, rise: float, limit: float) -> bool:
        state = self.state
        needed = self.settings.noise * max(state.noise, state.best_noise)
        if rise >= needed:
            return True
        # The best mean owes less to luck than the best value, once the noise is well known.
        if state.best_mean is None or state.worse < _SURE_EVALUATIONS or rise < _STEEP * limit:
            return False
        return median(state.values) - state.best_mean >= needed / sqrt(len(state.values))

    def _report(self, value: float, best: float, row: Row | None) -> None:
        state = self.state
        summary = (
            f"Evaluation loss has risen {(value - best) / abs(best):.0%} over {state.worse} "
            f"evaluations, from {number(best)}{at_step(state.best_step)} to "
            f"{number(value)}{at_step(state.step)}."
        )
        lines = state.best_line, state.line
        self.fire(summary, state.onset, *lines, trigger=row, sound_until=state.sound_until)
