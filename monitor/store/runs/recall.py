"""What a collector reads back: after a restart, a failed transaction or a corrected step."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from itertools import groupby, islice
from math import isfinite

import msgspec
from sqlalchemy import Connection, func, select

from monitor.model.alerts import Alert, Culprit, Kind, Severity
from monitor.model.config import RunConfig
from monitor.model.events import Cause
from monitor.model.files import Cursor, FileKind, Note
from monitor.model.run import Checkpoint, Status
from monitor.model.signals import Record
from monitor.model.stored import EventKind, Place, RunEvent, RunSummary, SavedRun, Source
from monitor.model.timeline import Timeline
from monitor.model.values import EVAL_LOSS, LOSS, load_state
from monitor.store.alerts.alert_views import culprit_view
from monitor.store.engine import tables
from monitor.store.engine.driver import AnyRow, among
from monitor.store.fleet.places import batches, is_at
from monitor.store.series.records import BATCH, WHOLE_ROWS, from_row

_IS_FOLLOWED = tables.runs.c.merged_into.is_(None) | tables.runs.c.collector_state.is_not(None)
"""A hidden duplicate keeps its state, which a run that was really merged does not."""
_PATHS_AT_ONCE = 500
_NON_FINITE = ("nan", "inf", "-inf")


def open_places(connection: Connection, volume: str) -> list[Place]:
    """Those with a run that has not ended."""
    runs = tables.runs
    folders = select(runs.c.folder).where(
        runs.c.volume == volume, runs.c.state.in_(tables.LIVE_STATES), _IS_FOLLOWED
    )
    return [Place(volume, folder) for folder in sorted(connection.scalars(folders.distinct()))]


def logs_of_scheduled_jobs(connection: Connection, places: Collection[Place]) -> dict[str, Place]:
    """The console logs of these places' runs that are in a scheduler's job and have not ended."""
    table, runs = tables.sources, tables.runs
    is_open = runs.c.state.in_(tables.LIVE_STATES) & runs.c.job.is_not(None)
    logs = select(table.c.path, runs.c.volume, runs.c.folder).join(runs).where(is_open)
    found = connection.execute(logs.where(table.c.kind == FileKind.LOG.value))
    return {path: Place(*place) for path, *place in found if Place(*place) in places}


def places_of(connection: Connection, volumes: Mapping[str, str]) -> dict[str, Place]:
    """Takes the volume of each path. Returns where `sources` would find those that are known."""
    table, runs, paths = tables.sources, tables.runs, list(volumes)
    place = [func.coalesce(runs.c[name], table.c[name]) for name in ("volume", "folder")]
    known = select(table.c.path, *place).select_from(table.outerjoin(runs)).order_by(table.c.id)
    return {
        path: Place(volume, folder)
        for start in range(0, len(paths), _PATHS_AT_ONCE)
        for path, volume, folder in connection.execute(
            known.where(table.c.path.in_(paths[start : start + _PATHS_AT_ONCE]))
        )
        if volume == volumes[path]
    }


def saved_runs(connection: Connection, *places: Place, run_id: int | None = None) -> list[SavedRun]:
    """The runs of these places, or only that one. Hundreds of places cost three queries."""
    runs = tables.runs
    chosen = select(runs).where(_IS_FOLLOWED).order_by(runs.c.id)
    if run_id is not None:
        chosen = chosen.where(runs.c.id == run_id)
    rows = [
        row
        for some in batches(places)
        for row in connection.execute(chosen.where(is_at(runs, *some)))
    ]
    if not (ids := [row.id for row in rows]):
        return []
    alerts_of, checkpoints_of = alerts(connection, ids), checkpoints(connection, ids)
    return [
        SavedRun(
            row.id,
            Place(row.volume, row.folder),
            row.key,
            _summary(row),
            row.collector_state or "",
            alerts_of[row.id],
            checkpoints_of[row.id],
        )
        for row in rows
    ]


def sources(connection: Connection, *places: Place) -> list[Source]:
    """A source's place is its run's, once it has one."""
    table, runs = tables.sources, tables.runs
    rows: list[AnyRow] = []
    for some in batches(places):
        loose = is_at(table, *some) & table.c.run_id.is_(None)
        of_runs = table.c.run_id.in_(select(runs.c.id).where(is_at(runs, *some)))
        # Two queries, since PostgreSQL would answer an OR of these by reading the whole table.
        for here in (loose, of_runs):
            rows += connection.execute(select(table).where(here))
    return [
        Source(
            row.id,
            row.path,
            row.label,
            FileKind(row.kind),
            row.run_id,
            msgspec.json.decode(row.cursor, type=Cursor),
            row.parser_state,
            tuple(json.loads(row.recent_lines)),
        )
        for row in sorted(rows, key=lambda row: row.id)
    ]


def alerts(connection: Connection, run_ids: Collection[int]) -> defaultdict[int, list[Alert]]:
    table, by_run = tables.alerts, defaultdict(list)
    of_runs = select(table).where(among(table.c.run_id, run_ids)).order_by("number")
    rows = connection.execute(of_runs).all()
    numbers = {row.id: row.number for row in rows}
    for row in rows:
        by_run[row.run_id].append(_alert(row, numbers[row.incident_id]))
    return by_run


def checkpoints(
    connection: Connection, run_ids: Collection[int]
) -> defaultdict[int, list[Checkpoint]]:
    table, by_run = tables.checkpoints, defaultdict(list)
    of_runs = select(table).where(among(table.c.run_id, run_ids))
    for row in connection.execute(of_runs.order_by(*tables.CHECKPOINT_ORDER)):
        by_run[row.run_id].append(msgspec.convert(row, Checkpoint, from_attributes=True))
    return by_run


def events(connection: Connection, run_id: int) -> Iterator[RunEvent]:
    table = tables.events
    of_run = select(table).where(table.c.run_id == run_id).order_by(table.c.id).limit(BATCH)
    after = 0
    while rows := connection.execute(of_run.where(table.c.id > after)).all():
        for row in rows:
            data = {
                key: float(value) if value in _NON_FINITE else value
                for key, value in json.loads(row.data).items()
            }
            yield RunEvent(EventKind(row.kind), row.attempt, row.step, row.at, data)
        after = rows[-1].id


def records(
    connection: Connection, run_id: int, attempt: int | None, *, keep_nan: bool = False
) -> Iterator[list[Record]]:
    """One record a step, its copies merged, in order of step; then those with no step.

    With no attempt, it is the whole run as its series show it: the newest attempt's value wins.
    With `keep_nan`, a loss that is not finite wins over its copies: one rank may have it alone.
    """
    table = tables.records
    chosen = WHOLE_ROWS.where(table.c.run_id == run_id)
    if attempt is not None:
        chosen = chosen.where(table.c.attempt == attempt)
    stepped = chosen.where(table.c.step.is_not(None))
    for ordered in (
        stepped.order_by("step", "attempt", "fidelity", "number"),
        chosen.where(table.c.step.is_(None)).order_by("number"),
    ):
        with connection.execute(ordered.execution_options(yield_per=BATCH)) as rows:
            merged = _one_a_step(map(from_row, rows), _keeping_nan if keep_nan else _overlaid)
            while batch := list(islice(merged, BATCH)):
                yield batch


def _one_a_step(
    worst_first: Iterator[Record], merge: Callable[[Record, Record], Record]
) -> Iterator[Record]:
    for step, copies in groupby(worst_first, key=lambda record: record.step):
        yield from copies if step is None else [reduce(merge, copies)]  # noqa: B031


def _keeping_nan(worse: Record, better: Record) -> Record:
    for name in (LOSS, EVAL_LOSS):
        if not isfinite(worse.metrics.get(name, 0.0)):
            better.metrics[name] = worse.metrics[name]
    return _overlaid(worse, better)


def _overlaid(worse: Record, better: Record) -> Record:
    better.metrics = worse.metrics | better.metrics
    for name in ("at", "step_seconds", "bar_step"):
        if getattr(better, name) is None:
            setattr(better, name, getattr(worse, name))
    return better


def _alert(row: AnyRow, incident: int) -> Alert:
    return Alert(
        number=row.number,
        incident=incident,
        kind=Kind(row.kind),
        severity=Severity(row.severity),
        firing=row.state == "firing",
        summary=row.summary,
        advice=row.advice,
        evidence=tuple(json.loads(row.evidence)),
        step=row.step,
        at=row.at,
        attempt=row.attempt,
        resolution=row.resolution,
        subject=row.key,
        quiet=row.quiet,
        culprit=Culprit(**culprit) if (culprit := culprit_view(row)) else None,
    )


def _summary(row: AnyRow) -> RunSummary | None:
    if row.collector_state is None:
        return None
    return RunSummary(
        name=row.name,
        status=Status(row.state),
        cause=row.cause and Cause(row.cause),
        attempt=row.attempt,
        step=row.step,
        total_steps=row.total_steps,
        seconds_per_step=row.seconds_per_step,
        overflows=row.overflows,
        silent_skips=row.silent_skips,
        loss_scale=row.loss_scale,
        config=load_state(row.config, RunConfig),
        last_good_checkpoint=row.last_good_checkpoint,
        timeline=load_state(row.time_spent, Timeline),
        notes=load_state(row.notes, tuple[Note, ...]),
    )
