"""Gathers like rows into long columns, so that storing them takes few Python steps for each."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, compress
from math import floor, hypot, isfinite
from typing import Any, cast

import msgspec

from monitor.model.columns import chained
from monitor.model.signals import Rows
from monitor.model.values import COMMON_METRICS, MAX_STEP, json_number
from monitor.store.engine.text import plain
from monitor.store.series.metrics import PACE
from monitor.store.series.points import (
    RANKS_PER_ATTEMPT,
    Points,
    is_constant,
    is_rising,
    joined,
    picked,
    settled,
)

WIDE = 8
"""From this many metrics in `extra`, their names are stored once and not in each row."""


class Group:
    """Records of one attempt with the same metric names, all or none of which have a step."""

    def __init__(self, parts: Sequence[Rows], numbers: list[int]) -> None:
        self.numbers, self._parts = numbers, parts
        self.attempt, self.stepless = parts[0].attempt, parts[0].steps[0] is None
        self._steps = self._column(rows.steps for rows in parts)
        self._ranks = self._repeated(p.attempt * RANKS_PER_ATTEMPT + p.fidelity for p in parts)
        self._at = _in_range(self._column(rows.at for rows in parts))
        self._times = _whole_seconds(self._at)
        self._step_seconds = self._column(rows.step_seconds for rows in parts)
        names = tuple(parts[0].metrics)
        self.values: dict[str, list[Any]] = {
            stored: self._column(rows.metrics[name] for rows in parts)
            for name, stored in zip(names, _fit_names(names), strict=True)
        }

    def pace(self) -> "Group | None":
        """Those of its records that have a step length, with that as their only metric."""
        if not (has_one := _present(self._step_seconds)):
            return None
        timed = copy(self)
        columns = (self.numbers, self._steps, self._ranks, self._times, self._step_seconds)
        if has_one is not True:
            columns = cast(Any, [list(compress(column, has_one)) for column in columns])
        timed.numbers, timed._steps, timed._ranks, timed._times, seconds = columns
        timed.values = {PACE: seconds}
        return timed

    def keep_only(self, names: Collection[str]) -> int:
        """Returns how many values that drops."""
        return sum(len(self.values.pop(name)) for name in list(self.values) if name not in names)

    def points(self, values: list[float]) -> Points:
        steps = self.numbers if self.stepless else self._steps
        return Points(steps, values, self._times, self._ranks)

    def names_kept_apart(self) -> tuple[int, str] | None:
        """The digest and JSON of a wide row's names, which take far more room than its values."""
        names = tuple(name for name in self.values if name not in COMMON_METRICS)
        return _digested(names) if len(names) >= WIDE else None

    def columns(self) -> tuple[dict[str, list[Any]], dict[str, int]]:
        """For the `record_rows` table: those that vary, and the whole numbers that do not.

        Those that would be all null are left out.
        """
        parts = self._parts
        columns: dict[str, list[Any]] = {
            "number": self.numbers,
            "step": self._steps,
            "at": self._at,
            "bar_step": _in_range(self._column(rows.bar_steps for rows in parts)),
            "step_seconds": _in_range(self._step_seconds),
            "log_offset": self._column(rows.offsets for rows in parts),
        }
        shared = {}
        for name in ("attempt", "source_id", "fidelity", "template"):
            values = [int(getattr(rows, name)) for rows in parts]
            if is_constant(values):
                shared[name] = values[0]
            else:
                columns[name] = self._repeated(values)
        present = {name: c for name, c in columns.items() if c[0] is not None or _present(c)}
        return present | self._value_columns(), shared

    def _column(self, pieces: Iterable[Sequence[Any] | None]) -> list[Any]:
        pairs = zip(pieces, self._parts, strict=True)
        return chained(piece or [None] * len(rows.steps) for piece, rows in pairs)

    def _repeated(self, values: Iterable[Any]) -> list[Any]:
        pairs = zip(values, self._parts, strict=True)
        return self._column([value] * len(rows.steps) for value, rows in pairs)

    def _value_columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        extra: dict[str, list[float | None]] = {}
        non_finite: defaultdict[int, dict[str, object]] = defaultdict(dict)
        for name, values in self.values.items():
            finite = values
            if not isfinite(sum(values)):
                finite = [value if isfinite(value) else None for value in values]
                for position, value in enumerate(values):
                    if not isfinite(value):
                        non_finite[position][name] = json_number(value)
            (columns if name in COMMON_METRICS else extra)[name] = finite
        if names := self.names_kept_apart():
            columns["names_digest"] = [names[0]] * len(self.numbers)
            rows = msgspec.json.encode(list(zip(*extra.values(), strict=True)))
            columns["extra"] = rows.decode()[2:-2].split("],[")
        elif extra:
            columns["extra"] = _json_rows(extra)
        if non_finite:
            columns["non_finite"] = [
                json.dumps(non_finite[position]) if position in non_finite else None
                for position in range(len(self.numbers))
            ]
        return columns


def grouped(parts: Iterable[Rows], numbers: Sequence[int]) -> list[Group]:
    """`numbers` has one for each row. The groups are in the order of their first rows."""
    members: defaultdict[object, tuple[list[Rows], list[int]]] = defaultdict(lambda: ([], []))
    done = 0
    for rows in chain.from_iterable(map(_with_sane_steps, parts)):
        alike, own_numbers = members[rows.attempt, rows.steps[0] is None, *rows.metrics]
        alike.append(rows)
        own_numbers += numbers[done : (done := done + len(rows.steps))]
    return [Group(alike, own_numbers) for alike, own_numbers in members.values()]


def _with_sane_steps(rows: Rows) -> list[Rows]:
    steps = list(rows.steps)
    if steps[0] is None or (sane := _in_range(steps)) is steps:
        return [rows]
    rows = msgspec.structs.replace(rows, steps=sane)
    return [rows.part(row, row + 1, rows.metrics) for row in range(len(sane))]


def series_of(groups: Sequence[Group]) -> Iterator[tuple[str, tuple[Group, ...], Points]]:
    """A metric's name, its groups of one attempt and kind, and their points, one a step."""
    holders: defaultdict[tuple[str, bool, int], tuple[Group, ...]] = defaultdict(tuple)
    for group in groups:
        for name in group.values:
            holders[name, group.stepless, group.attempt] += (group,)
    # Metrics that are logged together have the same steps, so their order is worked out once.
    orders: dict[tuple[Group, ...], Points | None] = {}
    for (name, *_), holding in holders.items():
        if holding not in orders:
            orders[holding] = _order(holding)
        if (order := orders[holding]) is None:
            yield name, holding, holding[0].points(holding[0].values[name])
        else:
            values = chained(group.values[name] for group in holding)
            shown = picked(values, cast(list[int], order.values))
            yield name, holding, Points(order.steps, shown, order.times, order.ranks)


def _order(groups: Sequence[Group]) -> Points | None:
    """The points to show, with positions in the groups as their values; None for all as is."""
    points = joined(group.points([]) for group in groups)
    if len(groups) == 1 and is_rising(points.steps):
        return None
    numbers = chained(group.numbers for group in groups)
    points.values = list(range(len(numbers)))
    points = points.picked(sorted(range(len(numbers)), key=numbers.__getitem__))
    return points if is_rising(points.steps) else settled(points)


def _in_range(column: list[Any]) -> list[Any]:
    """The same list, unless it has absurd numbers, which become unknown."""
    if hypot(*filter(None, column)) <= MAX_STEP:
        return column
    return [value if value is not None and abs(value) <= MAX_STEP else None for value in column]


def _present(column: list[Any]) -> list[bool] | bool:
    """For each item whether it is not None, or one answer for all of them."""
    missing = column.count(None)
    return [item is not None for item in column] if 0 < missing < len(column) else not missing


def _whole_seconds(times: list[Any]) -> list[Any]:
    if times[0] is None and not any(times):
        return times
    return [None if at is None else floor(at) for at in times]


@lru_cache(maxsize=256)
def _fit_names(names: tuple[str, ...]) -> list[str]:
    return [plain(name) or "unnamed" for name in names]


@lru_cache(maxsize=256)
def _digested(names: tuple[str, ...]) -> tuple[int, str]:
    text = msgspec.json.encode(names)
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True), text.decode()


def _json_rows(columns: dict[str, list[float | None]]) -> list[str]:
    """A JSON object for each position. Encoding whole columns is far quicker than each row."""
    members: list[str] = []
    spelled: list[list[str]] = []
    for name, values in columns.items():
        key = msgspec.json.encode(name).decode().replace("%", "%%")
        if spelled and is_constant(values):
            members.append(f"{key}:{msgspec.json.encode(values[0]).decode()}")
        else:
            members.append(f"{key}:%s")
            spelled.append(msgspec.json.encode(values).decode()[1:-1].split(","))
    template = "{" + ",".join(members) + "}"
    return [template % row for row in zip(*spelled, strict=True)]
