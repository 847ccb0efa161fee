"""A series as one line of blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from rich.text import Text

from monitor.model.values import JsonNumber

BLOCKS = "▁▂▃▄▅▆▇"
"""Without the full block, which would touch the line above."""
NOT_FINITE = "!"

_LOG_RANGE = 100
"""Positive values that span more than this factor are drawn by their logarithms."""


@dataclass(frozen=True)
class Axis:
    first: int
    last: int
    width: int

    def column(self, position: int) -> int:
        share = (position - self.first) / max(self.last - self.first, 1)
        return min(max(round(share * (self.width - 1)), 0), self.width - 1)


@dataclass(frozen=True)
class Curve:
    positions: list[int]
    values: list[float]
    has_steps: bool
    """Otherwise the positions only count the readings."""

    @classmethod
    def of(cls, steps: Sequence[int | None], values: Sequence[JsonNumber]) -> "Curve":
        """From the readings that have a step, or from those that have none if they are more."""
        pairs = list(zip(steps, map(float, values), strict=True))
        stepped = {step: value for step, value in pairs if step is not None}
        stepless = [value for step, value in pairs if step is None]
        if len(stepless) > len(stepped):
            return cls(list(range(len(stepless))), stepless, has_steps=False)
        return cls(list(stepped), list(stepped.values()), has_steps=True)

    def axis(self, width: int) -> Axis:
        return Axis(min(self.positions, default=0), max(self.positions, default=0), width)

    def with_hidden_nan(self, since: int) -> "Curve":
        """The Trainer prints a NaN loss as 0.0, which would be drawn as a triumph."""
        values = [
            math.nan if value == 0 and (position >= since or not self.has_steps) else value
            for position, value in zip(self.positions, self.values, strict=True)
        ]
        return replace(self, values=values)

    def spans_magnitudes(self) -> bool:
        finite = list(filter(math.isfinite, self.values))
        return bool(finite) and 0 < min(finite) * _LOG_RANGE < max(finite)


def sparkline(
    curve: Curve,
    axis: Axis,
    *,
    log: bool,
    from_zero: bool = False,
    pick: Callable[[list[float]], float] = max,
) -> Text:
    """`pick` chooses among the values of one column; one that is not finite always shows."""
    columns: dict[int, list[float]] = {}
    for position, value in zip(curve.positions, _scaled(curve.values, log), strict=True):
        columns.setdefault(axis.column(position), []).append(value)
    heights = {
        column: pick(values) if all(map(math.isfinite, values)) else math.nan
        for column, values in sorted(columns.items())
    }
    # A value holds until the next one.
    for start, stop in pairwise(list(heights)):
        heights |= dict.fromkeys(range(start, stop), heights[start])
    finite = list(filter(math.isfinite, heights.values()))
    low, high = min(finite, default=0), max(finite, default=0)
    if from_zero:
        low, high = min(low, 0), max(high, 3 * low)
    line = Text()
    for column in range(axis.width):
        height = heights.get(column)
        if height is None:
            line.append(" ")
        elif math.isnan(height):
            line.append(NOT_FINITE, "red")
        else:
            # Halves, since the range between two huge values may itself be infinite.
            span = high / 2 - low / 2
            share = (height / 2 - low / 2) / span if span else 0.5
            line.append(BLOCKS[round(share * (len(BLOCKS) - 1))], "cyan")
    return line


def _scaled(values: list[float], log: bool) -> list[float]:
    if not log:
        return values
    floor = min((value for value in values if value > 0), default=1) / 2 or math.ulp(0)
    return [math.log(max(value, floor)) if math.isfinite(value) else value for value in values]
