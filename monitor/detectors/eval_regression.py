"""Evaluation loss that has left its best behind and stays worse.

Misses a rise within the evaluations' own noise. Resembles a model whose accuracy still improves
while its loss grows, and a learning-rate restart.
"""

from math import inf, sqrt

from msgspec import Struct

from monitor.detectors.base import LOSS_TROUBLE, Detector, Finding, Stretch
from monitor.detectors.wording import at_step, evidence, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Record
from monitor.model.values import EVAL_LOSS

_NOISE_EVALUATIONS = 100
_SURE_EVALUATIONS = 8
# For Gaussian noise, a value lies this many standard deviations outside its neighbours on average.
_OVERSHOOT_PER_SIGMA = 0.564
# A rise this many times the limit needs one evaluation less.
_STEEP = 3
# It is healing, as after a restart of the schedule, if it has shed this share of its first rise.
_HEALING = 0.1
_ADVICE = (
    "If the training loss still falls, the model is overfitting. Check the task's own metric, "
    "then stop early, or add data or regularisation."
)


class EvalState(Struct, omit_defaults=True):
    values: list[float] = []
    """The last few."""
    count: int = 0
    noise: float = 0.0
    best: float | None = None
    best_mean: float | None = None
    """Of `values`."""
    best_step: int | None = None
    best_line: str = ""
    sound_until: int | None = None
    """The last evaluation that was about as good as the best."""
    onset: int | None = None
    onset_value: float = 0.0
    worse: int = 0
    told: bool = False


class EvalRegression(Detector[EvalState]):
    kind = Kind.EVAL_REGRESSION
    judges_values = True
    blank = EvalState

    def scan(self, stretch: Stretch, run: RunState) -> None:
        for record in () if stretch.moving_target else stretch.evaluations:
            value = record.metrics[EVAL_LOSS]
            if value and -inf < value < inf:
                self._judge(value, record)

    def _judge(self, value: float, record: Record) -> None:
        state, tuning = self.state, self.tuning.eval_regression
        state.values = [*state.values, value][-max(3, tuning.evaluations) :]
        if state.best is None or value < state.best:
            state.best, state.best_step, state.best_line = value, record.step, quote(record)
        rise, limit = value - state.best, tuning.rise * abs(state.best)
        self._learn_noise(limit)
        if rise <= limit / 5:
            state.sound_until, state.worse = record.step, 0
        else:
            state.worse += 1
            if state.worse == 1:
                state.onset, state.onset_value = record.step, value
        if state.told:
            if rise < limit / 2:
                state.told = False
                self.clear(f"Evaluation loss is back at {number(value)}.", record)
            elif value == max(state.values):
                self._tell(value, state.best, record)
        elif self._has_regressed(state.best, limit):
            state.told = True
            self._tell(value, state.best, record)

    def _learn_noise(self, limit: float) -> None:
        state = self.state
        if len(state.values) < 3:
            return
        # A value between its neighbours adds nothing, so no trend is taken for noise.
        before, middle, after = state.values[-3:]
        overshoot = max(middle - max(before, after), min(before, after) - middle, 0)
        state.count += 1
        state.best_mean = min(_mean(state.values), state.best_mean or inf)
        sigma = min(overshoot / _OVERSHOOT_PER_SIGMA, 4 * (state.noise + limit))
        state.noise += (sigma - state.noise) / min(state.count, _NOISE_EVALUATIONS)

    def _has_regressed(self, best: float, limit: float) -> bool:
        state, tuning = self.state, self.tuning.eval_regression
        rises = [value - best for value in state.values[-min(state.worse, tuning.evaluations) :]]
        steep = rises[-1] >= _STEEP * limit and rises == sorted(rises)
        if state.worse < max(2, tuning.evaluations - steep):
            return False
        healing = rises[-1] < (1 - _HEALING) * (state.onset_value - best)
        return rises[-1] >= limit and not healing and self._is_beyond_noise(_mean(rises), limit)

    def _is_beyond_noise(self, rise: float, limit: float) -> bool:
        state = self.state
        needed = self.tuning.eval_regression.noise * state.noise
        if rise >= needed:
            return True
        # The best mean owes less to luck than the best value, once the noise is well known.
        if state.best_mean is None or state.worse < _SURE_EVALUATIONS or rise < _STEEP * limit:
            return False
        return _mean(state.values) - state.best_mean >= needed / sqrt(len(state.values))

    def _tell(self, value: float, best: float, record: Record) -> None:
        state = self.state
        finding = Finding(
            kind=self.kind,
            severity=Severity.WARNING,
            summary=(
                f"Evaluation loss has risen {(value - best) / abs(best):.0%} over {state.worse} "
                f"evaluations, from {number(best)}{at_step(state.best_step)} to "
                f"{number(value)}{at_step(record.step)}."
            ),
            advice=_ADVICE,
            evidence=evidence(state.best_line, quote(record)),
            step=state.onset,
            at=record.at,
            harms_weights=True,
            sound_until=state.sound_until,
            follows=LOSS_TROUBLE,
        )
        self.report(finding, record)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
