"""Views of a batch's columns, which let a detector skip the rows that need no look."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from math import isfinite

from msgspec import Struct

from monitor.model.signals import Rows, Ticks
from monitor.model.values import LOSS


class Named:
    """The metrics whose names match one pattern and not another, in any case."""

    def __init__(self, pattern: str, but: str = "$^") -> None:
        self._pattern, self._but = re.compile(pattern, re.I), re.compile(but, re.I)
        self.among = lru_cache(256)(lambda *names: [name for name in names if name in self])

    def __contains__(self, name: object) -> bool:
        return bool(self._pattern.search(str(name))) and not self._but.search(str(name))


ALL_METRICS = Named("")


class Row(Struct, gc=False):
    """One reading of a batch."""

    rows: Rows
    index: int
    position: int
    """Counts the attempt's readings from 1."""

    @property
    def step(self) -> int | None:
        return self.rows.steps[self.index]

    @property
    def at(self) -> float | None:
        return None if self.rows.at is None else self.rows.at[self.index]

    @property
    def line(self) -> str:
        return "" if self.rows.lines is None else self.rows.lines[self.index]

    def get(self, name: str) -> float | None:
        column = self.rows.metrics.get(name)
        return None if column is None else column[self.index]


class Tick(Struct, gc=False):
    """One tick of a batch: the run moved on by `steps` to `step` in `seconds`."""

    step: int
    steps: int
    seconds: float
    at: float | None = None
    line: str = ""

    @classmethod
    def of(cls, ticks: Ticks, index: int) -> "Tick":
        at = None if ticks.at is None else ticks.at[index]
        line = "" if ticks.lines is None else ticks.lines[index]
        return cls(ticks.step[index], ticks.steps[index], ticks.seconds[index], at, line)


class Series(Struct, gc=False):
    """Some of one column's values, which still know their rows."""

    values: Sequence[float]
    indexes: Sequence[int]
    rows: Rows
    before: int

    def step(self, index: int) -> int | None:
        return self.rows.steps[self.indexes[index]]

    def row(self, index: int) -> Row:
        index = self.indexes[index]
        return Row(self.rows, index, self.before + index + 1)

    def where(self, test: Callable[[float], bool]) -> "Series":
        kept = list(map(test, self.values))
        values, indexes = list(compress(self.values, kept)), list(compress(self.indexes, kept))
        return Series(values, indexes, self.rows, self.before)


class Readings:
    """A batch of rows. What several detectors ask of it is worked out once."""

    def __init__(self, rows: Rows, before: int, *, moving_target: bool) -> None:
        self.rows, self.metrics, self.steps = rows, rows.metrics, rows.steps
        self.before = before
        """The attempt has had this many readings before these."""
        self.moving_target = moving_target
        """The loss need not fall or be positive: see `learning/objective.py`."""
        self._finite: dict[str, Series] = {}
        self._measured: dict[str, Series] = {}

    def row(self, index: int) -> Row:
        return Row(self.rows, index, self.before + index + 1)

    def each(self) -> Iterator[Row]:
        return map(self.row, range(len(self.steps)))

    def series(self, name: str) -> Series:
        """It is empty if the batch lacks that metric."""
        values = self.metrics.get(name, ())
        return Series(values, range(len(values)), self.rows, self.before)

    def finite(self, name: str) -> Series:
        if (series := self._finite.get(name)) is None:
            series = self.series(name)
            if not isfinite(sum(series.values)):
                series = series.where(isfinite)
            self._finite[name] = series
        return series

    def measured(self, name: str = LOSS) -> Series:
        """The values that are finite, and not the 0 that may hide a NaN or a skipped step."""
        if (series := self._measured.get(name)) is None:
            series = self.finite(name)
            series = self._measured[name] = series if all(series.values) else series.where(bool)
        return series
