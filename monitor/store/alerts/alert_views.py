"""Rows of `alerts` as the public JSON."""

import json

from sqlalchemy import select

from monitor.model.alerts import Kind
from monitor.model.values import log_time_text, utc_text
from monitor.model.views import AlertView, CulpritView
from monitor.store.engine.driver import AnyRow
from monitor.store.engine.tables import alerts, runs

NAMED_ALERTS = select(alerts, runs.c.name.label("run_name")).outerjoin(runs)


def bare_view(row: AnyRow) -> AlertView:
    """Takes a row of `NAMED_ALERTS`, and leaves deliveries and actions empty."""
    return {
        "id": row.id,
        "run_id": row.run_id,
        "run_name": row.run_name,
        "incident_id": row.incident_id,
        "kind": row.kind,
        "rule": row.key if row.kind == Kind.RULE else None,
        "severity": row.severity,
        "state": row.state,
        "attempt": row.attempt,
        "step": row.step,
        "at": log_time_text(row.at),
        "created_at": utc_text(row.created_at),
        "resolved_at": None if row.resolved_at is None else utc_text(row.resolved_at),
        "acked_at": None if row.acked_at is None else utc_text(row.acked_at),
        "summary": row.summary,
        "evidence": json.loads(row.evidence),
        "advice": row.advice,
        "culprit": culprit_view(row),
        "resolution": row.resolution,
        "deliveries": [],
        "actions": [],
    }


def culprit_view(row: AnyRow) -> CulpritView | None:
    if row.culprit_reason is None:
        return None
    return {"rank": row.culprit_rank, "host": row.culprit_host, "reason": row.culprit_reason}
