"""A second loss, or a part of the loss, that stays non-finite while the main loss looks fine.

Misses one that was never finite, which is how scripts print a term that is switched off. Resembles
a term that is NaN for batches with no labels for it, so a streak must outlast the earlier ones.
"""

from math import isfinite
from typing import Any

from msgspec import Struct

from monitor.detectors.base import LOSS_TROUBLE, RUINED, Detector, State
from monitor.detectors.columns import Named, Readings, Row
from monitor.detectors.learning.nan import Nan, NanSettings
from monitor.detectors.wording import at_step, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.values import LOSS

_LOSSES = Named(r"loss|^err_?[dg]$", but=r"scale|(?<![a-z])(?:eval|val|test|dev|best)")
_MAX_PARTS = 32
# A part must have been finite in this many readings, and then be non-finite in as many in a row.
_READINGS = 8
_OUTLAST = 3
# This many are enough at the end of a log, if the part was never non-finite before.
_LAST_READINGS = 2


class _Part(Struct, omit_defaults=True):
    finite: int = 0
    """The finite readings so far, counted only up to `_READINGS`."""
    streak: int = 0
    step: int | None = None
    """That many readings in a row have been non-finite, from this step on."""
    line: str = ""
    longest_streak: int = 0
    """The longest streak that ended by itself."""


class PartsState(State):
    parts: dict[str, _Part] = {}
    metric: str | None = None
    """The one that the alert is about."""
    moving_target: bool = False
    main_is_bad: bool = False
    """The main loss is non-finite too, which `Nan` reports."""


class NanParts(Detector[NanSettings, PartsState]):
    kind = Kind.NAN
    subject = "another loss"
    metrics = _LOSSES
    replayable = True
    follows = LOSS_TROUBLE
    symptom_of = RUINED
    advice = (
        "The main loss is still finite. See whether this one is trained on, and whether its "
        "batches have run out of labels or it divides by zero."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        state, metrics, doubtful = self.state, readings.metrics, []
        state.moving_target = readings.moving_target
        for name in _LOSSES.among(*metrics):
            if name == LOSS or (name not in state.parts and len(state.parts) >= _MAX_PARTS):
                continue
            part = state.parts.setdefault(name, _Part())
            if part.streak or not isfinite(sum(metrics[name])):
                doubtful.append(name)
            else:
                part.finite = min(part.finite + len(readings.steps), _READINGS)
        for row in readings.each() if doubtful else [readings.row(len(readings.steps) - 1)]:
            if (loss := row.get(LOSS)) is not None:
                state.main_is_bad = not isfinite(loss)
            for name in doubtful:
                self._judge(name, row)

    def settle(self, run: RunState) -> None:
        for name, part in self.state.parts.items():
            if part.streak >= _LAST_READINGS and not part.longest_streak:
                self._report(name, part, None)

    def _judge(self, name: str, row: Row) -> None:
        state, part = self.state, self.state.parts[name]
        if isfinite(row.rows.metrics[name][row.index]):
            part.longest_streak, part.streak = max(part.longest_streak, part.streak), 0
            part.finite = min(part.finite + 1, _READINGS)
            if state.firing and state.metric == name:
                self.resolve(f"{name} is finite again{at_step(row.step)}.", row)
            return
        if not part.streak:
            part.step, part.line = row.step, quote(row)
        part.streak += 1
        if part.streak >= _READINGS + _OUTLAST * part.longest_streak:
            self._report(name, part, row)

    def _report(self, name: str, part: _Part, row: Row | None) -> None:
        state = self.state
        if part.finite < _READINGS or state.firing or state.main_is_bad:
            return
        state.metric, step = name, part.step
        fields: dict[str, Any] = {}
        if state.moving_target:
            # A generator's or a critic's loss trains a network of its own, which is now lost.
            fields = {"severity": Severity.CRITICAL, "advice": Nan.advice, "move": "stop"}
            fields |= {"harms_weights": True, "sound_until": step and step - 1}
        summary = f"{name} has been non-finite{at_step(step, 'since')}."
        self.fire(summary, step, part.line, row, trigger=row, **fields)
