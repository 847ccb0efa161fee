"""The user's own limits on any metric, each a `[[rule]]` in the settings."""

from collections.abc import Iterable
from difflib import get_close_matches
from math import inf, isnan
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from monitor.detectors.base import Detector, State, Switch, Verdicts
from monitor.detectors.columns import Readings, Row
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.globs import matches
from monitor.model.run import RunState

_NEAREST = 3
_Globs = Annotated[
    tuple[str, ...], BeforeValidator(lambda each: (each,) if isinstance(each, str) else each)
]


class Rule(Switch):
    name: str = Field(min_length=1, max_length=200)
    metric: str = Field(min_length=1)
    below: float | None = Field(default=None, description="A lower value offends.")
    above: float | None = Field(default=None, description="A higher value offends.")
    readings: int = Field(default=1, ge=1, description="Offending readings in a row to alert.")
    from_step: int | None = Field(default=None, ge=0, description="Earlier readings do not count.")
    runs: _Globs = Field(default=("*",), min_length=1, description="Globs of run names.")
    severity: Severity = Severity.WARNING

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError("give `below` or `above`")
        if self.below is not None and self.above is not None and self.below > self.above:
            raise ValueError("`below` is greater than `above`, so every value would offend")
        return self

    def covers(self, run_name: str) -> bool:
        return self.enabled and any(matches(glob, run_name) for glob in self.runs)

    def nearest_metrics(self, logged: Iterable[str]) -> list[str]:
        """What the user may have meant, if the run logs no metric of this name."""
        names = {name.lower(): name for name in logged}
        near = get_close_matches(self.metric.lower(), names, n=_NEAREST, cutoff=0.4)
        return [names[name] for name in near]


class RuleState(State):
    """The offending readings in a row."""

    readings: int = 0
    step: int | None = None
    line: str = ""


class UserRule(Detector[Rule, RuleState]):
    kind = Kind.RULE
    replayable = True
    advice = "This limit is a [[rule]] in your settings."

    def __init__(self, settings: Rule, verdicts: Verdicts) -> None:
        super().__init__(settings, verdicts)
        self.subject, self.metrics = settings.name, (settings.metric,)
        self._low = -inf if settings.below is None else settings.below
        self._high = inf if settings.above is None else settings.above

    @property
    def name(self) -> str:
        """A rule that is edited gets a new name, and so judges the stored history afresh."""
        return self.settings.model_dump_json(exclude={"runs"}, exclude_defaults=True)

    def read(self, readings: Readings, run: RunState) -> None:
        rule, values = self.settings, readings.metrics[self.settings.metric]
        if not self.state.readings and self._low <= min(values) and max(values) <= self._high:
            return
        for index, (step, value) in enumerate(zip(readings.steps, values, strict=True)):
            if isnan(value) or (rule.from_step and (step or 0) < rule.from_step):
                continue
            if not self._low <= value <= self._high:
                self._offend(value, readings.row(index))
            elif self.state.readings:
                if self.state.firing:
                    reason = f"{rule.metric} is {number(value)}{at_step(step)}."
                    self.resolve(reason, readings.row(index))
                self.state = RuleState()

    def _offend(self, value: float, row: Row) -> None:
        state, rule = self.state, self.settings
        if not state.readings:
            state.step, state.line = row.step, quote(row)
        state.readings += 1
        if state.readings != rule.readings:
            return
        limit = f"below {self._low:g}" if value < self._low else f"above {self._high:g}"
        lasting = f" for {rule.readings} readings{at_step(state.step, 'since')}"
        when = lasting if rule.readings > 1 else at_step(state.step)
        summary = f"{rule.name}: {rule.metric} is {number(value)}, {limit}{when}."
        self.fire(summary, state.step, state.line, row, trigger=row, severity=rule.severity)
