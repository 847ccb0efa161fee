"""Which alerts a channel or an action is meant for."""

import re

from pydantic import BaseModel, ConfigDict, Field

from monitor.model.alerts import Kind, Severity
from monitor.model.globs import matches
from monitor.model.views import AlertView

# Compiled here, since pydantic's own engine would take 7 MB to spell out so many Unicode letters.
NAME_PATTERN = re.compile(r"^\w[\w .#-]{0,63}\Z")


class Section(BaseModel):
    """A part of the TOML file. Its errors never repeat the input, which may be a secret."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class Route(Section):
    runs: tuple[str, ...] = Field((), description="Globs on the run's name; none means all runs.")
    kinds: tuple[Kind, ...] = Field((), description="Kinds of alert; none means all kinds.")
    min_severity: Severity = Field(Severity.WARNING, description="`warning` or `critical`.")

    def takes_run(self, name: str) -> bool:
        return not self.runs or any(matches(glob, name) for glob in self.runs)

    def takes_kind(self, kind: str) -> bool:
        return not self.kinds or kind in self.kinds

    def takes(self, alert: AlertView) -> bool:
        name = alert["run_name"]
        return (
            (name is None or self.takes_run(name))
            and self.takes_kind(alert["kind"])
            and (self.min_severity == Severity.WARNING or alert["severity"] == "critical")
        )
