"""The `[detectors]` settings, put together from the table that each detector declares."""

from typing import Any, Self

from pydantic import Field, create_model

from monitor.detectors.base import Table
from monitor.detectors.registry import DETECTORS
from monitor.detectors.rule import Rule
from monitor.model.globs import matches

_TABLES: dict[str, Any] = {
    detector.kind.value: (detector.settings_type, Field(default_factory=detector.settings_type))
    for detector in DETECTORS
}


class KindTables(create_model("_Kinds", __base__=Table, **_TABLES)):  # type: ignore[misc]
    """One table for each kind of alert, named as the kind is."""


class Tuning(KindTables):
    """All that applies to one run."""

    rules: tuple[Rule, ...] = ()


class DetectorSettings(KindTables):
    runs: dict[str, KindTables] = Field(
        default_factory=dict,
        description="Changes for runs whose name matches a glob; a later match wins.",
    )

    def for_run(self, name: str, rules: tuple[Rule, ...] = ()) -> Tuning:
        """Runs share each table that no glob changes for them."""
        tables = {kind: getattr(self, kind) for kind in _TABLES}
        for glob, changes in self.runs.items():
            if matches(glob, name):
                for kind, keys in changes.model_dump(exclude_unset=True).items():
                    tables[kind] = tables[kind].model_copy(update=keys)
        return Tuning(**tables, rules=tuple(rule for rule in rules if rule.covers(name)))

    def with_stall_after(self, seconds: float) -> Self:
        """A fixed stall limit for every run, since a flag beats whatever the file says."""
        tables = self.model_dump(exclude_unset=True)
        for tuning in (tables, *tables.get("runs", {}).values()):
            tuning.setdefault("stall", {})["after"] = seconds
        return type(self)(**tables)
