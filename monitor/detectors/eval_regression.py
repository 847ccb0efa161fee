"""Evaluation loss that has left its best behind and stays worse.

Misses a rise within the evaluations' own noise. Resembles a model whose accuracy still improves
while its loss grows, and a learning-rate restart.
"""

from math import inf
from statistics import median

from msgspec import Struct

from monitor.detectors.base import LOSS_TROUBLE, Detector, Finding, Stretch
from monitor.detectors.wording import at_step, evidence, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Record
from monitor.model.values import EVAL_LOSS

_HISTORY = 24
# With fewer evaluations than this, their noise is hardly known, so the rise must be unbroken.
_FEW = 8
# A rise this many times the limit needs one evaluation less.
_STEEP = 4
_ADVICE = (
    "If the training loss still falls, the model is overfitting. Check the task's own metric, "
    "then stop early, or add data or regularisation."
)


class EvalState(Struct, omit_defaults=True):
    values: list[float] = []
    best: float | None = None
    best_step: int | None = None
    best_line: str = ""
    sound_until: int | None = None
    """The last evaluation that was about as good as the best."""
    onset: int | None = None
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
        state.values = [*state.values, value][-_HISTORY:]
        if state.best is None or value < state.best:
            state.best, state.best_step, state.best_line = value, record.step, quote(record)
        rise, limit = value - state.best, tuning.rise * abs(state.best)
        if rise <= limit / 5:
            state.sound_until, state.worse = record.step, 0
        else:
            state.worse += 1
            state.onset = record.step if state.worse == 1 else state.onset
        if state.told:
            if rise < limit / 2:
                state.told = False
                self.clear(f"Evaluation loss is back at {number(value)}.", record)
        elif self._has_regressed(state.best, limit):
            state.told = True
            self._tell(value, state.best, record)

    def _has_regressed(self, best: float, limit: float) -> bool:
        state, tuning, values = self.state, self.tuning.eval_regression, self.state.values
        steep = values[-1] - best >= _STEEP * limit
        if state.worse < max(2, tuning.evaluations - steep):
            return False
        last = values[-min(state.worse, tuning.evaluations) :]
        rising = last == sorted(last)
        if not rising and (len(values) < _FEW or len(last) < tuning.evaluations):
            return False
        rise = values[-1] - best if rising and len(values) < _FEW else min(last[-2:]) - best
        return rise >= max(limit, tuning.noise * _roughness(values))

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


def _roughness(values: list[float]) -> float:
    """How far a value typically lies outside the range of its neighbours, or off their line."""
    triples = zip(values, values[1:], values[2:], strict=False)
    return median(abs(middle - (before + after) / 2) for before, middle, after in triples)
