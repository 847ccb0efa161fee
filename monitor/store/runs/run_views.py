"""Rows of `runs` as the public JSON, with the same few statements for one run or a page."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from monitor.model.doubt import NO_LOSS, doubt_among
from monitor.model.run import Status
from monitor.model.timeline import Timeline
from monitor.model.values import COMMON_METRICS, LOSS, json_number, load_state, utc_text
from monitor.model.views import AlertView, CheckpointView, MetricView, NoteView, RunBasics, RunView
from monitor.store.alerts.actions import action_views
from monitor.store.alerts.alert_views import NAMED_ALERTS, bare_view
from monitor.store.alerts.outbox import delivery_views
from monitor.store.engine.driver import AnyRow, AnySelect, among
from monitor.store.engine.tables import (
    CHECKPOINT_ORDER,
    alerts,
    checkpoints,
    metrics,
    runs,
    sources,
)
from monitor.store.engine.text import plain
from monitor.store.series.metrics import MAX_METRICS, MAX_NAME_LENGTH, PACE

RUNS = select(*(column for column in runs.c if column is not runs.c.collector_state)).where(
    runs.c.merged_into.is_(None)
)
MOVED_AT = func.coalesce(runs.c.moved_at, runs.c.created_at)

_CONTRACT_CONFIG = ("max_steps", "save_steps", "logging_steps", "learning_rate", "precision")
_COMMON_ORDER = {name: position for position, name in enumerate(COMMON_METRICS)}

_FILES = select(sources.c.run_id, sources.c.label).where(among(sources.c.run_id))
_METRICS = select(metrics.c.run_id, metrics.c.name, metrics.c.summary).where(
    among(metrics.c.run_id), metrics.c.name != PACE
)
_CHECKPOINTS = select(checkpoints).where(among(checkpoints.c.run_id)).order_by(*CHECKPOINT_ORDER)
_ALERTS = NAMED_ALERTS.where(among(alerts.c.run_id)).order_by(alerts.c.id)


def run_views(connection: Connection, rows: Sequence[AnyRow]) -> list[RunView]:
    """Takes rows of `RUNS`."""
    ids = [row.id for row in rows]
    if not ids:
        return []

    def by_run(statement: AnySelect) -> defaultdict[int, list[AnyRow]]:
        found = defaultdict(list)
        for row in connection.execute(statement, {"ids": ids}).all():
            found[row.run_id].append(row)
        return found

    files, summaries, saves = by_run(_FILES), by_run(_METRICS), by_run(_CHECKPOINTS)
    with_loss = {each.run_id for found in summaries.values() for each in found if each.name == LOSS}
    notes = {row.id: notes_on(row, has_loss=row.id in with_loss) for row in rows}
    alerts_of = defaultdict(list)
    for alert in alert_views(connection, connection.execute(_ALERTS, {"ids": ids}).all()):
        alerts_of[alert["run_id"]].append(alert)
    return [
        {
            **basics_of(row, notes[row.id]),
            "files": sorted({plain(source.label) for source in files[row.id]}),
            "overflows": row.overflows,
            "silent_skips": row.silent_skips,
            "loss_scale": None if row.loss_scale is None else json_number(row.loss_scale),
            "metrics": _metrics(summaries[row.id]),
            "config": dict.fromkeys(_CONTRACT_CONFIG) | _public_values(row.config),
            "checkpoints": [_checkpoint(save) for save in saves[row.id]],
            "last_good_checkpoint": row.last_good_checkpoint and plain(row.last_good_checkpoint),
            "alerts": alerts_of[row.id],
            "time_spent": spent.by_part(),
            "goodput": spent.goodput,
            "gpu_hours_lost": timeline.gpu_hours_lost(spent),
            "notes": notes[row.id],
        }
        for row in rows
        for timeline in [timeline_of(row)]
        for spent in [timeline.total()]
    ]


def basics_of(row: AnyRow, notes: list[NoteView]) -> RunBasics:
    return {
        "id": row.id,
        "name": row.name,
        "host": row.host,
        "folder": plain(row.folder),
        "job": row.job and json.loads(row.job),
        "state": row.state,
        "cause": row.cause,
        "attempt": row.attempt,
        "step": row.step,
        "total_steps": row.total_steps,
        "seconds_per_step": row.seconds_per_step,
        "eta_seconds": eta_seconds(row),
        "doubt": doubt_among(notes),
        "updated_at": utc_text(row.moved_at or row.created_at),
    }


def alert_views(connection: Connection, rows: Sequence[AnyRow]) -> list[AlertView]:
    """Takes rows of `NAMED_ALERTS`."""
    views, ids = [bare_view(row) for row in rows], [row.id for row in rows]
    deliveries, actions = delivery_views(connection, ids), action_views(connection, ids)
    for view in views:
        view["deliveries"] = deliveries.get(view["id"], [])
        view["actions"] = actions.get(view["id"], [])
    return views


def eta_seconds(run: AnyRow) -> int | None:
    if run.state != Status.RUNNING or None in (run.step, run.total_steps, run.seconds_per_step):
        return None
    seconds = (run.total_steps - run.step) * run.seconds_per_step
    return round(seconds) if 0 <= seconds < 2**53 else None


def _metrics(rows: list[AnyRow]) -> dict[str, MetricView]:
    rows.sort(key=lambda row: (_COMMON_ORDER.get(row.name, len(_COMMON_ORDER)), row.name))
    return {name: msgspec.json.decode(summary) for _, name, summary in rows}


def _public_values(config: str) -> dict[str, Any]:
    shown = json.loads(config)
    for key, value in shown.items():
        if isinstance(value, float):
            shown[key] = json_number(value)
        elif isinstance(value, str):
            shown[key] = plain(value)
    return dict(shown)


def timeline_of(run: AnyRow) -> Timeline:
    timeline = load_state(run.time_spent, Timeline)
    return timeline.stalled_until(time.time()) if run.state == Status.STALLED else timeline


def _checkpoint(row: AnyRow) -> CheckpointView:
    return {
        "name": plain(row.name),
        "step": row.step,
        "status": row.status,
        "path": row.path and plain(row.path),
        "size_bytes": row.size_bytes,
        "problem": row.problem or (row.nan_in and plain(f"{row.nan_in} holds NaN")),
        "kept_at": row.kept_at and plain(row.kept_at),
        "spoiled": row.spoiled,
    }


def notes_on(run: AnyRow, *, has_loss: bool) -> list[NoteView]:
    notes: list[NoteView] = json.loads(run.notes)
    if not has_loss and run.step and not doubt_among(notes):
        notes.insert(0, {"code": NO_LOSS.code, "text": NO_LOSS.text, "fix": NO_LOSS.fix})
    if run.skipped_values:
        notes.append(
            {
                "code": "too_many_metrics",
                "text": f"Values skipped: {run.skipped_values}. A run keeps {MAX_METRICS} metric "
                f"names beside the common ones, each of up to {MAX_NAME_LENGTH} characters.",
                "fix": "Log fewer names, and keep counters such as the step out of them.",
            }
        )
    return notes
