"""A run's metrics: for each, its summary and its series, both derived from the records."""

from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace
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
    record: int = 0
    """A record's number. It decides between an end that has a step and one that has none."""

    @property
    def attempt(self) -> int:
        return self.rank // RANKS_PER_ATTEMPT

    def sort_key(self) -> tuple[int, int]:
        return self.attempt, self.record


def _first(known: End | None, new: End) -> End:
    """The earliest attempt's, even if a later one went over its step."""
    if known is None or known.attempt != new.attempt:
        return min(new, known or new, key=End.sort_key)
    is_before = new.step is not None and (new.step, known.rank) <= (known.step or 0, new.rank)
    return replace(new, record=known.record) if is_before else known


def _last(known: End | None, new: End) -> End:
    if known is None or known.attempt != new.attempt:
        return max(new, known or new, key=End.sort_key)
    is_after = new.step is None or (new.step, new.rank) >= (known.step or 0, known.rank)
    return new if is_after else replace(known, record=new.record)


class Tails(Struct, array_like=True, gc=False):
    """All that is needed to go on with a metric."""

    count: int = 0
    first: End | None = None
    last: End | None = None
    stepped: list[Level] = []
    stepless: list[Level] = []
    first_stepless: End | None = None
    last_stepless: End | None = None


decode_tails = msgspec.msgpack.Decoder(Tails).decode


class Metric:
    def __init__(self, connection: Connection, metric_id: int, tails: Tails) -> None:
        self.id = metric_id
        self.tails = tails
        self._connection = connection

    def pyramid(self, *, stepless: bool) -> Pyramid:
        levels = self.tails.stepless if stepless else self.tails.stepped
        return Pyramid(levels, Blocks(self._connection, self.id, stepless))

    def add(self, points: Points, numbers: tuple[int, int], *, stepless: bool) -> None:
        """The points are of one attempt, and `numbers` are those of its first and last record."""
        tails = self.tails
        tails.count += self.pyramid(stepless=stepless).add(points)
        first, last = (
            End(None if stepless else points.steps[at], points.values[at], points.ranks[at], number)
            for at, number in zip((0, -1), numbers, strict=True)
        )
        if stepless:
            tails.first_stepless = _first(tails.first_stepless, first)
            tails.last_stepless = _last(tails.last_stepless, last)
        else:
            tails.first, tails.last = _first(tails.first, first), _last(tails.last, last)

    def summary(self) -> MetricView:
        tails = self.tails
        first = min(filter(None, (tails.first, tails.first_stepless)), key=End.sort_key)
        last = max(filter(None, (tails.last, tails.last_stepless)), key=End.sort_key)
        return {
            "count": tails.count,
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
