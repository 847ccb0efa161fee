"""Light reads over all runs at once, for the dashboard, the event stream and Prometheus."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, func, select
from typing_extensions import TypedDict

from monitor.model.alerts import Kind
from monitor.model.values import COMMON_METRICS, LOSS, JsonNumber
from monitor.model.views import RunBasics
from monitor.store.engine.driver import among
from monitor.store.engine.tables import LIVE_STATES, alerts, metrics, runs
from monitor.store.runs.queries import last_change_id
from monitor.store.runs.run_views import MOVED_AT, basics_of, eta_seconds, notes_on
from monitor.store.series.metrics import PACE

_UNMERGED = runs.c.merged_into.is_(None)
_FIRING = alerts.c.state == "firing"
_PROGRESS = (
    *runs.c["id", "name", "state", "attempt", "step", "total_steps", "seconds_per_step"],
    MOVED_AT.label("updated_at"),
)


class FiringBrief(TypedDict):
    kind: str
    severity: str
    acked: bool
    rule: str | None


class RunBrief(RunBasics):
    loss: JsonNumber | None
    firing: list[FiringBrief]
    notes: list[str]


class Overview(TypedDict):
    runs: list[RunBrief]
    monitor_alerts: list[str]
    """Summaries of the firing alerts about trainmon itself."""


class Pulse(NamedTuple):
    newest_change: int
    runs: dict[int, float]
    """When each was last saved. Compare for equality alone: collectors' clocks differ."""


class RunFigures(NamedTuple):
    id: int
    name: str
    state: str
    numbers: dict[str, float | None]
    """The run's own figures, and the last value of each common metric."""
    firing: list[FiringBrief]


def overview(connection: Connection) -> Overview:
    firing = _firing(connection)
    with_loss = runs.outerjoin(metrics, and_(metrics.c.run_id == runs.c.id, metrics.c.name == LOSS))
    details = runs.c[
        "host", "folder", "job", "cause", "notes", "skipped_values", "moved_at", "created_at"
    ]
    chosen = select(*_PROGRESS, *details, metrics.c.summary)
    rows = connection.execute(chosen.select_from(with_loss).where(_UNMERGED).order_by(runs.c.id))
    briefs = [
        RunBrief(
            **basics_of(row, notes),
            loss=row.summary and json.loads(row.summary)["last"],
            firing=firing[row.id],
            notes=[note["text"] for note in notes],
        )
        for row in rows.all()
        for notes in [notes_on(row, has_loss=row.summary is not None)]
    ]
    own = select(alerts.c.summary).where(_FIRING, alerts.c.run_id.is_(None)).order_by(alerts.c.id)
    return Overview(runs=briefs, monitor_alerts=list(connection.scalars(own)))


def pulse(connection: Connection) -> Pulse:
    saved = connection.execute(select(runs.c.id, runs.c.updated_at).where(_UNMERGED)).all()
    return Pulse(last_change_id(connection), {row.id: row.updated_at for row in saved})


def run_names(connection: Connection, run_ids: Collection[int] | None = None) -> dict[int, str]:
    """With no ids, those of all runs."""
    wanted = _UNMERGED if run_ids is None else runs.c.id.in_(run_ids)
    named = connection.execute(select(runs.c.id, runs.c.name).where(wanted))
    return {row.id: row.name for row in named}


def current_figures(connection: Connection, ended_since: float, limit: int) -> list[RunFigures]:
    """Active runs and then those that ended lately, the newest first."""
    is_active = runs.c.state.in_(LIVE_STATES)
    rows = connection.execute(
        select(*_PROGRESS, runs.c.overflows)
        .where(_UNMERGED, is_active | (runs.c.updated_at >= ended_since))
        .order_by(is_active.desc(), runs.c.id.desc())
        .limit(limit)
    ).all()
    common = last_values(connection, [row.id for row in rows], COMMON_METRICS)
    firing = _firing(connection)
    figures = []
    for row in rows:
        own: dict[str, Any] = {**row._mapping, "eta_seconds": eta_seconds(row)}
        run_id, name, state = (own.pop(key) for key in ("id", "name", "state"))
        figures.append(RunFigures(run_id, name, state, own | common[run_id], firing[run_id]))
    return figures


def metric_names(connection: Connection, run_ids: Collection[int]) -> list[str]:
    named = select(metrics.c.name).where(among(metrics.c.run_id, run_ids), metrics.c.name != PACE)
    return sorted(connection.scalars(named.distinct()))


def last_values(
    connection: Connection, run_ids: Collection[int], names: Collection[str]
) -> defaultdict[int, dict[str, float]]:
    found: defaultdict[int, dict[str, float]] = defaultdict(dict)
    summaries = select(metrics.c.run_id, metrics.c.name, metrics.c.summary).where(
        among(metrics.c.run_id, run_ids), metrics.c.name.in_(names)
    )
    for run_id, name, summary in connection.execute(summaries).all():
        found[run_id][name] = float(json.loads(summary)["last"])
    return found


def runs_by_state(connection: Connection) -> dict[str, int]:
    counted = select(runs.c.state, func.count().label("amount")).where(_UNMERGED).group_by("state")
    return {row.state: row.amount for row in connection.execute(counted)}


def firing_by_kind(connection: Connection) -> dict[tuple[str, str], int]:
    """By kind and severity."""
    counted = select(alerts.c.kind, alerts.c.severity, func.count().label("amount")).where(_FIRING)
    shown = counted.outerjoin_from(alerts, runs).where(_UNMERGED)
    rows = connection.execute(shown.group_by(alerts.c.kind, alerts.c.severity))
    return {(row.kind, row.severity): row.amount for row in rows}


def _firing(connection: Connection) -> defaultdict[int, list[FiringBrief]]:
    chosen = select(*alerts.c["run_id", "kind", "severity", "acked_at", "key"]).where(_FIRING)
    by_run = defaultdict(list)
    for run_id, kind, severity, acked_at, key in connection.execute(chosen.order_by(alerts.c.id)):
        rule = key if kind == Kind.RULE else None
        by_run[run_id].append(
            FiringBrief(kind=kind, severity=severity, acked=acked_at is not None, rule=rule)
        )
    return by_run
