"""The runs and the daemon as Prometheus series, worked out afresh for each scrape."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import Connection

from monitor import __version__
from monitor.api.services import Services, ServicesDep
from monitor.api.shapes import answers_with
from monitor.model.alerts import Kind, Severity
from monitor.model.errors import TrainmonError
from monitor.model.globs import matches
from monitor.model.run import Status
from monitor.store.runs import overview
from monitor.store.runs.overview import RunFigures

# These bound the number of series. An hour is long enough for a rule to see how a run ended.
ENDED_RUNS_STAY_SECONDS = 3600
MAX_RUNS = 10_000
MAX_OWN_METRICS = 100

OwnMetrics = Annotated[
    tuple[str, ...],
    Query(max_length=MAX_OWN_METRICS, description="Your own metrics to add: names or globs."),
]

RUN_LABELS = ["run", "run_id"]
# The figure's key, then its series' name after `trainmon_run_` and its help.
RUN_SERIES = {
    "step": ("step", "The step that the run has reached."),
    "total_steps": ("planned_steps", "The steps that the run plans to take."),
    "attempt": ("attempt", "How many times the run has been launched."),
    "seconds_per_step": ("step_duration_seconds", "How long a step takes now."),
    "eta_seconds": ("eta_seconds", "The time left at that pace."),
    "updated_at": ("updated_timestamp_seconds", "When the run last moved."),
    "overflows": ("overflows_total", "Steps that the loss scaler reports it skipped."),
    "loss": ("loss", "The last training loss."),
    "eval_loss": ("eval_loss", "The last evaluation loss."),
    "learning_rate": ("learning_rate", "The last learning rate."),
    "grad_norm": ("grad_norm", "The last gradient norm."),
    "loss_scale": ("loss_scale", "The last loss scale."),
    "epoch": ("epoch", "The last epoch."),
}

router = APIRouter(tags=["daemon"])


@router.get("/metrics", **answers_with("text/plain"))
def get_metrics(services: ServicesDep, metric: OwnMetrics = ()) -> Response:
    """While the database is away, only the daemon's own series, with `trainmon_database_up` 0."""
    registry = CollectorRegistry()
    registry.register(_Collector(services, metric))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(eq=False)
class _Collector:
    services: Services
    own_metrics: tuple[str, ...]

    def collect(self) -> Iterator[Metric]:
        yield from self._daemon()
        try:
            stored = list(self._stored())
        except TrainmonError:
            stored = []
        yield _single("database_up", "Whether the database answered.", bool(stored))
        yield from stored

    def _daemon(self) -> Iterator[Metric]:
        build = _family("build_info", "The version of trainmon.", ["version"])
        build.add_metric([__version__], 1)
        yield build
        yield _single("healthy", "Whether /healthz would answer 200.", not self.services.problems())
        yield _single("open_streams", "Open event streams.", self.services.feed.listener_count)
        for key, value in self.services.stats().items():
            name = re.sub(r"\W", "_", key)
            yield _single(name, f"The daemon's {name.replace('_', ' ')}.", value)

    def _stored(self) -> Iterator[Metric]:
        with self.services.database.read() as connection:
            since = time.time() - ENDED_RUNS_STAY_SECONDS
            runs = overview.current_figures(connection, since, MAX_RUNS)
            by_state = overview.runs_by_state(connection)
            by_kind = overview.firing_by_kind(connection)
            own = _own_metrics(connection, runs, self.own_metrics) if self.own_metrics else []

        states = _family("runs", "Stored runs in each state.", ["state"])
        for state in Status:
            states.add_metric([state], by_state.get(state, 0))
        firing = _family("alerts_firing", "Firing alerts.", ["kind", "severity"])
        for kind in Kind:
            for severity in Severity:
                firing.add_metric([kind, severity], by_kind.get((kind, severity), 0))
        yield from (states, firing)
        yield from _of_runs(runs)
        yield from own


def _own_metrics(
    connection: Connection, runs: list[RunFigures], globs: tuple[str, ...]
) -> list[Metric]:
    """The name is a label, since Prometheus allows no `train/kl` in the name of a series."""
    run_ids = [run.id for run in runs]
    known = overview.metric_names(connection, run_ids)
    names = list(dict.fromkeys(name for glob in globs for name in known if matches(glob, name)))
    values = overview.last_values(connection, run_ids, names[:MAX_OWN_METRICS])
    family = _family("run_metric", "The last value of a metric.", [*RUN_LABELS, "metric"])
    for run in runs:
        for name, value in values[run.id].items():
            family.add_metric([run.name, str(run.id), name], value)
    left_out = len(names[MAX_OWN_METRICS:])
    return [family, _single("metrics_left_out", "Metric names past the limit.", left_out)]


def _of_runs(runs: list[RunFigures]) -> list[Metric]:
    states = _family("run_state", "1 for the state that the run is in.", [*RUN_LABELS, "state"])
    firing = _family(
        "run_alerts_firing", "The run's firing alerts.", [*RUN_LABELS, "kind", "severity"]
    )
    figures = {
        key: _family(f"run_{name}", text, RUN_LABELS) for key, (name, text) in RUN_SERIES.items()
    }
    for run in runs:
        labels = [run.name, str(run.id)]
        states.add_metric([*labels, run.state], 1)
        alerts = Counter((alert["kind"], alert["severity"]) for alert in run.firing)
        for alike, amount in alerts.items():
            firing.add_metric([*labels, *alike], amount)
        for key, family in figures.items():
            if (value := run.numbers.get(key)) is not None:
                family.add_metric(labels, value)
    return [states, firing, *figures.values()]


def _family(name: str, text: str, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
    family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return family(f"trainmon_{name}", text, labels=labels)


def _single(name: str, text: str, value: float) -> Metric:
    family = _family(name, text, [])
    family.add_metric([], value)
    return family
