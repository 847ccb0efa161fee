"""Points of one series, held by column, and the two things done to them: merging and thinning."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from math import isfinite
from operator import itemgetter, lt
from typing import Any

from msgspec import Struct

RANKS_PER_ATTEMPT = 4


class Points(Struct, array_like=True, gc=False):
    steps: list[int] = []
    """Rising, each once. For readings that have no step, their record's number."""
    values: list[float] = []
    times: list[int | None] = []
    ranks: list[int] = []
    """`attempt * RANKS_PER_ATTEMPT + fidelity`: of two values for one step, the higher is shown."""

    def __len__(self) -> int:
        return len(self.steps)

    def part(self, start: int, stop: int | None = None) -> "Points":
        cut = slice(start, stop)
        return Points(self.steps[cut], self.values[cut], self.times[cut], self.ranks[cut])

    def between(self, low: int, high: int) -> "Points":
        return self.part(bisect_left(self.steps, low), bisect_right(self.steps, high))

    def splice(self, new: "Points", low: int, high: int) -> None:
        """Puts `new` in place of what it has from `low` to `high`."""
        cut = slice(bisect_left(self.steps, low), bisect_right(self.steps, high))
        self.steps[cut], self.values[cut] = new.steps, new.values
        self.times[cut], self.ranks[cut] = new.times, new.ranks

    def picked(self, positions: Sequence[int]) -> "Points":
        columns = (self.steps, self.values, self.times, self.ranks)
        return Points(*(picked(column, positions) for column in columns))


def picked(column: list[Any], positions: Sequence[int]) -> list[Any]:
    if len(positions) < 2:
        return [column[position] for position in positions]
    return list(itemgetter(*positions)(column))


def joined(parts: Iterable[Points]) -> Points:
    whole = Points()
    for part in parts:
        whole.steps += part.steps
        whole.values += part.values
        whole.times += part.times
        whole.ranks += part.ranks
    return whole


def is_rising(steps: Sequence[int]) -> bool:
    return all(map(lt, steps, steps[1:]))


def is_constant(column: list[Any]) -> bool:
    return bool(column[0] == column[-1]) and column.count(column[0]) == len(column)


def settled(points: Points) -> Points:
    """From points in the order they were stored, the best for each step; the later wins a tie."""
    ranks = points.ranks
    by_rank = sorted(range(len(ranks)), key=ranks.__getitem__)
    best = dict(zip(map(points.steps.__getitem__, by_rank), by_rank, strict=True))
    return points.picked([best[step] for step in sorted(best)])


def merged(old: Points, new: Points) -> Points:
    if not old or not new:
        return old or new
    both = joined((old, new))
    return both if old.steps[-1] < new.steps[0] else settled(both)


def extremes(values: list[float], edges: Iterable[int]) -> list[int]:
    """For each window between two edges, the positions of what must not be lost in it.

    Those are its lowest and highest values, and its first and last that are not finite.
    """
    all_finite = isfinite(sum(values))
    kept: list[int] = []
    for start, stop in pairwise(edges):
        window = values[start:stop]
        if not window:
            continue
        if all_finite or isfinite(sum(window)):
            low, high = start + window.index(min(window)), start + window.index(max(window))
            kept += (low, high) if low < high else (high, low) if high < low else (low,)
        else:
            kept += sorted(set(_telling(values, range(start, start + len(window)))))
    return kept


def thinned(points: Points, limit: int) -> Points:
    """At most `limit` points: both ends, and the extremes of windows of equally many steps."""
    steps, ends = points.steps, (len(points) - 1, 0)
    span = steps[-1] - steps[0] + 1
    windows = (limit - len(ends)) // 2
    while windows > 0:
        edges = [bisect_left(steps, steps[0] + span * i // windows) for i in range(windows + 1)]
        kept = {*ends, *extremes(points.values, edges)}
        if len(kept) <= limit:
            return points.picked(sorted(kept))
        windows = min(windows - 1, windows * limit // len(kept))
    most_telling_first = dict.fromkeys(chain(_telling(points.values, range(len(points))), ends))
    return points.picked(sorted(list(most_telling_first)[:limit]))


def _telling(values: list[float], positions: range) -> list[int]:
    """The extremes of one window, the most telling first."""
    finite = [i for i in positions if isfinite(values[i])]
    broken = [i for i in positions if not isfinite(values[i])]
    peaks = [pick(finite, key=values.__getitem__) for pick in (max, min)] if finite else []
    return broken[:1] + peaks + broken[-1:]
