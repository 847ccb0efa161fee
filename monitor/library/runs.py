"""Runs and alerts as Python objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.model import views
    from monitor.model.values import JsonNumber


class _Fields(dict[str, Any]):
    """The API's JSON, so that pandas and `json` take it, with each field as an attribute too."""

    if not TYPE_CHECKING:  # A type checker would let any misspelt name pass.

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Alert(_Fields):
    id: int
    run_id: int | None
    run_name: str | None
    incident_id: int
    kind: str
    rule: str | None
    severity: Literal["warning", "critical"]
    state: Literal["firing", "resolved"]
    attempt: int | None
    step: int | None
    at: str | None
    created_at: str
    resolved_at: str | None
    acked_at: str | None
    summary: str
    evidence: list[str]
    advice: str
    culprit: views.CulpritView | None
    resolution: str | None
    deliveries: list[views.DeliveryView]
    actions: list[views.ActionView]

    def __repr__(self) -> str:
        return f"<Alert {self.id} {self.kind}, {self.state}: {self.summary}>"


class Run(_Fields):
    """A run's fields as they were when it was fetched."""

    id: int
    name: str
    host: str
    folder: str
    files: list[str]
    job: views.JobView | None
    state: str
    cause: str | None
    attempt: int
    step: int | None
    total_steps: int | None
    seconds_per_step: float | None
    eta_seconds: int | None
    overflows: int
    silent_skips: int | None
    loss_scale: JsonNumber | None
    metrics: dict[str, views.MetricView]
    config: dict[str, Any]
    checkpoints: list[views.CheckpointView]
    last_good_checkpoint: str | None
    alerts: list[Alert]
    time_spent: dict[str, float]
    goodput: float | None
    gpu_hours_lost: float | None
    notes: list[views.NoteView]
    doubt: str | None
    updated_at: str

    def __init__(
        self, fields: Mapping[str, Any], series: Callable[[str], views.SeriesView | None]
    ) -> None:
        super().__init__(fields, alerts=list(map(Alert, fields["alerts"])))
        self._series = series

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r}, {self.state} at step {self.step}>"

    def history(self, *metrics: str) -> dict[str, list[Any]]:
        """`step` and each metric (by default all) as lists of equal length, in order of steps.

        A value is None at a step where its metric was not logged. Readings with no step come last.
        """
        stepped: dict[int, dict[str, float]] = {}
        stepless: dict[tuple[int, int], dict[str, float]] = {}
        names = list(dict.fromkeys(metrics or self.metrics))
        for name in names:
            if (series := self._series(name)) is None:
                known = ", ".join(self.metrics) or "none"
                raise TrainmonError(f"{self.name} has no metric {name!r}; it has {known}")
            count = series["steps"].count(None)
            first = len(series["steps"]) - count
            for at, (step, value) in enumerate(zip(series["steps"], series["values"], strict=True)):
                if step is None:
                    # Metrics with equally many such readings were logged together.
                    stepless.setdefault((count, at - first), {})[name] = float(value)
                else:
                    stepped.setdefault(step, {})[name] = float(value)
        steps = sorted(stepped)
        rows = [*(stepped[step] for step in steps), *stepless.values()]
        columns = {"step_" if n == "step" else n: [row.get(n) for row in rows] for n in names}
        return {"step": [*steps, *[None] * len(stepless)], **columns}
