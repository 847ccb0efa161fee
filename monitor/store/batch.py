"""Turns records into columns, so that storing them takes few Python steps for each."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from math import floor, isfinite
from typing import Any, TypeVar, cast

import msgspec

from monitor.model.signals import Record
from monitor.model.values import COMMON_METRICS, MAX_STEP, json_number
from monitor.store.metrics import PACE
from monitor.store.points import RANKS_PER_ATTEMPT, Points, is_constant, is_rising, joined, settled
from monitor.store.text import plain

_Number = TypeVar("_Number", int, float)


class Group:
    """Records that have the same metric names, and either all or none of which have a step."""

    def __init__(self, records: Sequence[Record], numbers: list[int]) -> None:
        self.numbers = numbers
        self.stepless = records[0].step is None
        self._records = records
        self._steps: list[Any] = [record.step for record in records]
        self._ranks = [record.attempt * RANKS_PER_ATTEMPT + record.fidelity for record in records]
        self._at = _in_range([record.at for record in records])
        self._times = [None if at is None else floor(at) for at in self._at]
        names = _fit_names(tuple(records[0].metrics))
        flat = list(chain.from_iterable(record.metrics.values() for record in records))
        self.values: dict[str, list[Any]] = {
            name: flat[position :: len(names)] for position, name in enumerate(names)
        }
        if records[0].step_seconds is not None:
            self.values[PACE] = [record.step_seconds for record in records]

    def keep_only(self, names: Collection[str]) -> int:
        """Returns how many values that drops."""
        return sum(len(self.values.pop(name)) for name in list(self.values) if name not in names)

    def points(self, values: list[float]) -> Points:
        steps = self.numbers if self.stepless else self._steps
        return Points(steps, values, self._times, self._ranks)

    def columns(self) -> dict[str, list[Any]]:
        """For the `records` table, less those that would be all null."""
        records = self._records
        columns: dict[str, list[Any]] = {
            "number": self.numbers,
            "attempt": [record.attempt for record in records],
            "source_id": [record.source_id for record in records],
            "fidelity": [rank % RANKS_PER_ATTEMPT for rank in self._ranks],
        }
        bar_steps = _in_range([record.bar_step for record in records])
        sparse: dict[str, list[Any]] = {"step": self._steps, "at": self._at, "bar_step": bar_steps}
        for name, column in sparse.items():
            if column[0] is not None or column.count(None) < len(column):
                columns[name] = column
        return columns | self._value_columns()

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
            if name == PACE:
                columns["step_seconds"] = finite
            else:
                (columns if name in COMMON_METRICS else extra)[name] = finite
        if extra:
            columns["extra"] = _json_rows(extra)
        if non_finite:
            columns["non_finite"] = [
                json.dumps(non_finite[position]) if position in non_finite else None
                for position in range(len(self.numbers))
            ]
        return columns


def grouped(records: Sequence[Record], numbers: Sequence[int]) -> list[Group]:
    """In the order of each group's first record."""
    steps = [record.step for record in records]
    if (fit := _in_range(steps)) is not steps:
        pairs = zip(records, fit, strict=True)
        records = [msgspec.structs.replace(record, step=step) for record, step in pairs]
    shapes = [
        (record.step is None, record.step_seconds is None, *record.metrics) for record in records
    ]
    if shapes.count(shapes[0]) == len(shapes):
        return [Group(records, list(numbers))]
    members = defaultdict(list)
    for position, shape in enumerate(shapes):
        members[shape].append(position)
    return [
        Group([records[i] for i in positions], [numbers[i] for i in positions])
        for positions in members.values()
    ]


def series_of(groups: Sequence[Group]) -> Iterator[tuple[str, bool, Points]]:
    """Each metric's name, whether its points are stepless, and the points, one a step."""
    holders: defaultdict[tuple[str, bool], tuple[Group, ...]] = defaultdict(tuple)
    for group in groups:
        for name in group.values:
            holders[name, group.stepless] += (group,)
    # Metrics that are logged together have the same steps, so their order is worked out once.
    orders: dict[tuple[Group, ...], Points | None] = {}
    for (name, stepless), holding in holders.items():
        if holding not in orders:
            orders[holding] = _order(holding)
        if (order := orders[holding]) is None:
            yield name, stepless, holding[0].points(holding[0].values[name])
        else:
            values = list(chain.from_iterable(group.values[name] for group in holding))
            shown = [values[position] for position in cast(list[int], order.values)]
            yield name, stepless, Points(order.steps, shown, order.times, order.ranks)


def _order(groups: Sequence[Group]) -> Points | None:
    """The points to show, with positions in the groups as their values; None for all as is."""
    points = joined(group.points([]) for group in groups)
    if len(groups) == 1 and is_rising(points.steps):
        return None
    numbers = list(chain.from_iterable(group.numbers for group in groups))
    points.values = list(range(len(numbers)))
    points = points.picked(sorted(range(len(numbers)), key=numbers.__getitem__))
    return points if is_rising(points.steps) else settled(points)


def _in_range(column: list[_Number | None]) -> list[_Number | None]:
    """The same list, unless it has absurd numbers, which become unknown."""
    if sum(map(abs, filter(None, column))) <= MAX_STEP:
        return column
    return [value if value is not None and abs(value) <= MAX_STEP else None for value in column]


@lru_cache(maxsize=256)
def _fit_names(names: tuple[str, ...]) -> list[str]:
    return [plain(name) or "unnamed" for name in names]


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
