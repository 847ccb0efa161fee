"""The rows of `series_blocks` that belong to one series."""

from collections.abc import Iterable, Sequence
from math import floor, hypot
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from monitor.store.engine.driver import Prepared
from monitor.store.engine.tables import series_blocks
from monitor.store.series.points import Points, is_constant


class _Block(msgspec.Struct, array_like=True, gc=False):
    count: int
    points: Points
    scale: float = 1
    """The values were multiplied by this."""


_decode = msgspec.msgpack.Decoder(_Block).decode
_SAMPLE = 8
_SCALES = [10.0**decimals for decimals in range(7)]

_start = series_blocks.c.first_step
_in_level = [
    series_blocks.c[name] == bindparam(name) for name in ("metric_id", "stepless", "level")
]
_holder_of_low = func.coalesce(
    select(func.max(_start))
    .where(*_in_level, _start <= bindparam("low"))
    .correlate(None)
    .scalar_subquery(),
    bindparam("low"),
)
_from_low = (
    select(series_blocks.c.points).where(*_in_level, _start >= _holder_of_low).order_by(_start)
)
_COVERING = Prepared(_from_low.where(_start <= bindparam("high")))
_ONWARD = Prepared(_from_low.limit(bindparam("most")))
_INSERT = Prepared(series_blocks.insert(), series_blocks.c.keys())
_DELETE = Prepared(
    series_blocks.delete().where(*_in_level, _start.between(bindparam("low"), bindparam("high")))
)


class Blocks:
    """A block holds the steps from its own first one up to the next block's."""

    def __init__(self, connection: Connection, metric_id: int, stepless: bool) -> None:
        self._connection = connection
        self._series = {"metric_id": metric_id, "stepless": stepless}

    def covering(self, level: int, low: int, high: int) -> list[Points]:
        return _decoded(self._run(_COVERING, level=level, low=low, high=high))

    def onward(self, level: int, low: int, most: int) -> list[Points]:
        """From the block that holds `low`, or from the first if `low` lies before them all."""
        return _decoded(self._run(_ONWARD, level=level, low=low, most=most))

    def insert(self, level: int, points: Points) -> None:
        self._run(_INSERT, level=level, first_step=points.steps[0], points=pack(points))

    def delete(self, level: int, low: int, high: int) -> None:
        self._run(_DELETE, level=level, low=low, high=high)

    def _run(self, statement: Prepared, **values: object) -> Iterable[tuple[bytes]]:
        rows: Iterable[tuple[bytes]] = statement.run(self._connection, **self._series, **values)
        return rows


def pack(points: Points) -> bytes:
    """A column that can be told from its first item, as most can, keeps only that."""
    steps, count = points.steps, len(points)
    others = (points.values, points.times, points.ranks)
    values, times, ranks = (column[:1] if is_constant(column) else column for column in others)
    scaled, scale = _as_whole_numbers(values)
    steps = steps[:1] if steps[-1] - steps[0] == count - 1 else steps
    return msgspec.msgpack.encode((count, (steps, scaled, times, ranks), scale))


def _as_whole_numbers(values: Sequence[Any]) -> tuple[Sequence[Any], float]:
    """Logs print few decimals, and a small whole number takes a third of a float's room."""
    sample = values[:_SAMPLE]
    if len(values) > _SAMPLE and hypot(*values) < 1e12:
        for scale in _SCALES:
            if all(round(value * scale) / scale == value for value in sample):
                whole = [floor(value * scale + 0.5) for value in values]
                return (whole, scale) if [n / scale for n in whole] == values else (values, 1)
    return values, 1


def unpack(packed: bytes) -> Points:
    block = _decode(packed)
    count, points, scale = block.count, block.points, block.scale
    if scale != 1:
        points.values = [value / scale for value in points.values]
    if len(points.steps) < count:
        points.steps = list(range(points.steps[0], points.steps[0] + count))
    for column in (points.values, points.times, points.ranks):
        column *= count // len(column)
    return points


def _decoded(rows: Iterable[tuple[bytes]]) -> list[Points]:
    return [unpack(packed) for (packed,) in rows]
