"""A metric's values over the steps of a run, thinned for drawing."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from math import isfinite

import msgspec
from sqlalchemy import Connection, select

from monitor.model.values import MAX_STEP, json_number, log_time_text
from monitor.model.views import SeriesView
from monitor.store.engine import tables
from monitor.store.engine.text import plain
from monitor.store.runs.queries import surviving_id
from monitor.store.series import metrics
from monitor.store.series.abandoned import abandoned_points, last_kept_steps
from monitor.store.series.blocks import unpack
from monitor.store.series.points import RANKS_PER_ATTEMPT, Points, joined, merged, thinned

SECONDS_PER_STEP = "seconds_per_step"


def series(
    connection: Connection,
    run_id: int,
    name: str,
    *,
    from_step: int | None = None,
    to_step: int | None = None,
    max_points: int = 2000,
    kept_only: bool = False,
) -> SeriesView | None:
    """None if there is no such run or metric. `kept_only` leaves out abandoned steps.

    Readings with no step come last, and only when no range of steps is asked for.
    """
    survivor = surviving_id(connection, run_id)
    if survivor is None or not name or name != plain(name):
        return None
    names = (name, metrics.PACE) if name == SECONDS_PER_STEP else (name,)
    found = metrics.load(connection, survivor, names)
    metric = found.get(name) or found.get(metrics.PACE)
    if metric is None:
        return None

    stepless = Points()
    if from_step is None and to_step is None:
        share = max_points // 2 if metric.tails.stepped else max_points
        if metric.tails.count <= max_points:
            share = max_points
        stepless = metric.pyramid(stepless=True).read(0, MAX_STEP, share)
    low, high = _step_range(from_step, to_step)
    last_kept = last_kept_steps(connection, survivor) if kept_only else {}
    if last_kept and (last := metric.tails.last) and last.step is not None:
        # Otherwise a long abandoned end would take up most of the points.
        high = min(high, last_kept.get(last.rank // RANKS_PER_ATTEMPT, last.step))
    stepped = metric.pyramid(stepless=False).read(low, high, max_points - len(stepless))
    if last_kept:
        ends = (last_kept.get(rank // RANKS_PER_ATTEMPT, MAX_STEP) for rank in stepped.ranks)
        stepped = stepped.picked([i for i, end in enumerate(ends) if stepped.steps[i] <= end])
    return _view(stepped, stepless)


def abandoned_series(
    connection: Connection,
    run_id: int,
    name: str,
    *,
    from_step: int | None,
    to_step: int | None,
    max_points: int,
) -> dict[int, SeriesView]:
    """By attempt, the values at steps that a later attempt went back behind."""
    if name == SECONDS_PER_STEP and not metrics.load(connection, run_id, (name,)):
        name = metrics.PACE
    found = abandoned_points(connection, run_id, name, *_step_range(from_step, to_step), max_points)
    return {attempt: _view(points, Points()) for attempt, points in found.items()}


def sparklines(
    connection: Connection, run_ids: Sequence[int], name: str, max_points: int
) -> dict[int, SeriesView]:
    """Rough outlines for many runs, in a few statements. Those without the metric are left out.

    Abandoned steps are left out. It reads only the two coarsest levels, so may give few points.
    """
    table, blocks = tables.metrics, tables.series_blocks
    chosen = select(table.c.id, table.c.run_id, table.c.tails).where(
        table.c.run_id.in_(run_ids), table.c.name == name
    )
    runs = tables.runs
    restarted = set(
        connection.scalars(select(runs.c.id).where(runs.c.id.in_(run_ids), runs.c.attempt > 1))
    )
    outlines = {}
    found = {}
    alike = defaultdict(list)
    for metric_id, run_id, packed in connection.execute(chosen).all():
        tails = metrics.decode_tails(packed)
        levels = tails.stepped or tails.stepless
        if tails.stepped and run_id in restarted:
            outlines[run_id] = series(
                connection, run_id, name, max_points=max_points, kept_only=True
            )
            continue
        found[metric_id] = run_id, levels, not tails.stepped
        if len(levels) > 1:
            alike[not tails.stepped, len(levels) - 2].append(metric_id)

    parts = defaultdict(list)
    for (stepless, level), ids in alike.items():
        of_level = select(blocks.c.metric_id, blocks.c.points).where(
            blocks.c.metric_id.in_(ids), blocks.c.stepless == stepless, blocks.c.level == level
        )
        for metric_id, packed in connection.execute(of_level.order_by("metric_id", "first_step")):
            parts[metric_id].append(unpack(packed))

    for metric_id, (run_id, levels, stepless) in found.items():
        points = joined(parts[metric_id])
        for finer in reversed(levels[:-1] or levels):
            points = merged(points, finer.tail)
        if len(points) > max_points:
            points = thinned(points, max_points)
        outlines[run_id] = _view(Points(), points) if stepless else _view(points, Points())
    return {run_id: outline for run_id, outline in outlines.items() if outline}


def _view(stepped: Points, stepless: Points) -> SeriesView:
    return {
        "steps": [*stepped.steps, *[None] * len(stepless)],
        "times": _time_texts(stepped.times + stepless.times),
        "values": [
            value if isfinite(value) else json_number(value)
            for value in stepped.values + stepless.values
        ],
    }


def _time_texts(times: list[int | None]) -> list[str | None]:
    """`log_time_text` of each, in a fifth of the time."""
    try:
        moments = msgspec.convert(times, list[datetime | None], strict=False)
    except msgspec.ValidationError:  # One of them is no date.
        return list(map(log_time_text, times))
    return [text and text.removesuffix("Z") for text in msgspec.to_builtins(moments)]


def _step_range(from_step: int | None, to_step: int | None) -> tuple[int, int]:
    low = -MAX_STEP if from_step is None else _clamped(from_step)
    return low, MAX_STEP if to_step is None else _clamped(to_step)


def _clamped(step: int) -> int:
    return min(max(step, -MAX_STEP - 1), MAX_STEP + 1)
