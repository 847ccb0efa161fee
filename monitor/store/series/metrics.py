"""A run's metrics: for each, its summary and its series, both derived from the records."""

from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, select

from monitor.model.values import COMMON_METRICS, json_number
from monitor.model.views import MetricView
from monitor.store.engine.driver import Prepared, insert_row
from monitor.store.engine.tables import metrics, series_blocks
from monitor.store.series.blocks import Blocks
from monitor.store.series.points import RANKS_PER_ATTEMPT, Points
from monitor.store.series.pyramid import Level, Pyramid

MAX_METRICS = 1000
"""Names a run, beside the common ones."""
MAX_NAME_LENGTH = 250

PACE = ""
"""The name that `step_seconds` is kept under, since no logged metric can have it."""

_ALWAYS_KEPT = (*COMMON_METRICS, PACE)
_FEW_NAMES = 16

_of_run = metrics.c.run_id == bindparam("run_id")
_COUNT = Prepared(
    select(func.count()).where(_of_run, *(metrics.c.name != name for name in _ALWAYS_KEPT))
)
_UPDATE = Prepared(
    metrics.update().where(metrics.c.id == bindparam("metric")), ("summary", "tails")
)


class End(Struct, array_like=True, gc=False):
    step: int | None
    value: float
    rank: int

    def lateness(self) -> tuple[int, bool, int, int]:
        attempt = self.rank // RANKS_PER_ATTEMPT
        return (
            (attempt, False, 0, 0) if self.step is None else (attempt, True, self.step, self.rank)
        )

    def is_before(self, earlier_stored: "End") -> bool:
        """The first value is the earliest attempt's, even if a later one went over its step."""
        attempt, other = (end.rank // RANKS_PER_ATTEMPT for end in (self, earlier_stored))
        if attempt != other:
            return attempt < other
        if self.step is None or earlier_stored.step is None:
            return self.step is not None
        return (self.step, earlier_stored.rank) <= (earlier_stored.step, self.rank)


class Tails(Struct, array_like=True, gc=False):
    """All that is needed to go on with a metric."""

    count: int = 0
    first: End | None = None
    last: End | None = None
    stepped: list[Level] = []
    stepless: list[Level] = []


decode_tails = msgspec.msgpack.Decoder(Tails).decode


class Metric:
    def __init__(self, connection: Connection, metric_id: int, tails: Tails) -> None:
        self.id = metric_id
        self.tails = tails
        self._connection = connection

    def pyramid(self, *, stepless: bool) -> Pyramid:
        levels = self.tails.stepless if stepless else self.tails.stepped
        return Pyramid(levels, Blocks(self._connection, self.id, stepless))

    def add(self, points: Points, *, stepless: bool) -> None:
        """The points are all of one attempt."""
        tails = self.tails
        tails.count += self.pyramid(stepless=stepless).add(points)
        first, last = (
            End(None if stepless else points.steps[end], points.values[end], points.ranks[end])
            for end in (0, -1)
        )
        if tails.first is None or first.is_before(tails.first):
            tails.first = first
        if tails.last is None or last.lateness() >= tails.last.lateness():
            tails.last = last

    def summary(self) -> MetricView:
        first, last = self.tails.first, self.tails.last
        assert first
        assert last
        return {
            "count": self.tails.count,
            "first": json_number(first.value),
            "first_step": first.step,
            "last": json_number(last.value),
            "last_step": last.step,
        }


def load(connection: Connection, run_id: int, names: tuple[str, ...]) -> dict[str, Metric]:
    """Those of the names that the run has."""
    few = {f"name{i}": name for i, name in enumerate(names)} if len(names) <= _FEW_NAMES else {}
    rows = _select(tuple(few)).run(connection, run_id=run_id, **few)
    wanted = set(names)
    return {
        name: Metric(connection, metric_id, decode_tails(tails))
        for metric_id, name, tails in rows.fetchall()
        if name in wanted
    }


def admit(connection: Connection, run_id: int, names: tuple[str, ...]) -> dict[str, Metric]:
    """Like `load`, but adds the new names while there is room. Each must then be saved."""
    found = load(connection, run_id, names)
    if len(found) == len(names):
        return found
    room = MAX_METRICS - _COUNT.run(connection, run_id=run_id).fetchone()[0]
    for name in names:
        if name in found:
            continue
        if name not in _ALWAYS_KEPT:
            if room <= 0 or len(name) > MAX_NAME_LENGTH:
                continue
            room -= 1
        row = {"run_id": run_id, "name": name, "summary": "", "tails": b""}
        found[name] = Metric(connection, insert_row(connection, metrics, row), Tails())
    return found


def save(connection: Connection, changed: Iterable[Metric]) -> None:
    _UPDATE.run_many(
        connection,
        (
            {
                "metric": metric.id,
                "summary": msgspec.json.encode(metric.summary()).decode(),
                "tails": msgspec.msgpack.encode(metric.tails),
            }
            for metric in changed
        ),
    )


def drop(connection: Connection, run_id: int) -> None:
    ids = select(metrics.c.id).where(metrics.c.run_id == run_id)
    connection.execute(series_blocks.delete().where(series_blocks.c.metric_id.in_(ids)))
    connection.execute(metrics.delete().where(metrics.c.run_id == run_id))


@cache
def _select(parameters: tuple[str, ...]) -> Prepared:
    """With no parameters, all of the run's metrics."""
    statement = select(metrics.c.id, metrics.c.name, metrics.c.tails).where(_of_run)
    if parameters:
        statement = statement.where(metrics.c.name.in_([bindparam(name) for name in parameters]))
    return Prepared(statement)
