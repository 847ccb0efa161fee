"""The steps that a run threw away when a later attempt went back to an earlier checkpoint."""

import json
from math import floor

from sqlalchemy import Connection, and_, null, or_, select

from monitor.model.stored import EventKind
from monitor.model.values import COMMON_METRICS
from monitor.store.engine.tables import events, record_names, records
from monitor.store.series.metrics import PACE
from monitor.store.series.points import Points, settled, thinned
from monitor.store.series.records import NAMED, extra_metrics

_ROWS_AT_ONCE = 20_000
# SQLite bounds the depth of a condition, and a crash loop may have thousands of attempts.
_MAX_ATTEMPTS = 20


def last_kept_steps(connection: Connection, run_id: int) -> dict[int, int]:
    """For each attempt that a later one resumed from, the last of its steps that still counts."""
    restarts = select(events.c.attempt, events.c.data).where(
        events.c.run_id == run_id, events.c.kind == EventKind.RESTART.value
    )
    resumed = {
        attempt: step
        for attempt, data in connection.execute(restarts)
        if (step := json.loads(data).get("resumed_from")) is not None
    }
    last_kept: dict[int, int] = {}
    for attempt in range(max(resumed, default=0), 1, -1):
        later = (resumed.get(attempt), last_kept.get(attempt))
        last_kept[attempt - 1] = min(step for step in later if step is not None)
    return last_kept


def abandoned_points(
    connection: Connection, run_id: int, name: str, low: int, high: int, max_points: int
) -> dict[int, Points]:
    """By attempt. They come from the records, since a series keeps one value for each step."""
    newest = sorted(last_kept_steps(connection, run_id).items())[-_MAX_ATTEMPTS:]
    if not newest:
        return {}
    own_column = {PACE: "step_seconds", **{each: each for each in COMMON_METRICS}}.get(name)
    columns = records.c["attempt", "step", "at", "fidelity", "non_finite", own_column or "extra"]
    named = select(*columns, null() if own_column else record_names.c.names).select_from(NAMED)
    chosen = named.where(
        records.c.run_id == run_id,
        records.c.step.between(low, high),
        or_(*(and_(records.c.attempt == each, records.c.step > step) for each, step in newest)),
    )
    found: dict[int, Points] = {}
    for rows in connection.execute(chosen.order_by("number")).partitions(_ROWS_AT_ONCE):
        for attempt, step, at, fidelity, non_finite, stored, *names in rows:
            value = stored if own_column else extra_metrics(stored or "{}", *names).get(name)
            if value is None and non_finite:
                value = json.loads(non_finite).get(name)
            if value is not None:
                points = found.get(attempt) or found.setdefault(attempt, Points())
                points.steps.append(step)
                points.values.append(float(value))
                points.times.append(None if at is None else floor(at))
                points.ranks.append(fidelity)
    lines = {attempt: settled(found[attempt]) for attempt in sorted(found)}
    share = max(1, max_points // max(1, len(lines)))
    return {
        attempt: points if len(points) <= share else thinned(points, share)
        for attempt, points in lines.items()
    }
