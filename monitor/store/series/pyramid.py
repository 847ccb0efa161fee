"""One series, kept at several levels of detail so that any range of it is quick to draw.

Level 0 holds every point. Each level above holds the extremes of every `WINDOW` points of the
one below, so about a sixteenth of them. Windows count points, not steps, so a metric that is
logged rarely costs no more than its points.

A level is a row of blocks and then a short tail. The tails live in the metric's own row, so a
new point usually rewrites that row alone. Only what is in blocks counts towards the next level.
"""

from bisect import bisect_right
from itertools import pairwise

from msgspec import Struct, field

from monitor.store.series.blocks import Blocks
from monitor.store.series.points import Points, extremes, is_constant, joined, merged, thinned

WINDOW = 32
BLOCK_POINTS = 1024
_BLOCKS_AT_ONCE = 16


class Level(Struct, array_like=True, gc=False):
    top: int | None = None
    """The tail starts above this step; None while there are no blocks."""
    tail: Points = field(default_factory=Points)


class Pyramid:
    def __init__(self, levels: list[Level], blocks: Blocks) -> None:
        """Changes `levels` in place; the caller stores them."""
        self._levels = levels
        self._blocks = blocks

    def add(self, points: Points) -> int:
        """Returns how many of these steps are new."""
        return self._put(0, points, points.steps[0], points.steps[-1])

    def read(self, low: int, high: int, limit: int) -> Points:
        """Every point from `low` to `high` if there are at most `limit`, or else thinned."""
        # With so many points at a level, the one below is sure to have more than the limit.
        enough = max(limit // 2, WINDOW)
        for depth in reversed(range(len(self._levels))):
            level = self._levels[depth]
            blocks = [] if level.top is None else self._blocks.covering(depth, low, high)
            points = joined([*blocks, level.tail]).between(low, high)
            if depth and len(points) > enough:
                self._refine_ends(points, depth, low, high)
                return thinned(points, limit)
            if not depth and points:
                return points if len(points) <= limit else thinned(points, limit)
        return Points()

    def _refine_ends(self, points: Points, depth: int, low: int, high: int) -> None:
        """Adds the finer levels at both ends of the range.

        A window that the range cuts may have its extremes outside it, and tails are in no window.
        """
        for below in reversed(range(depth)):
            ends = self._blocks.onward(below, low, 1) + self._blocks.onward(below, high, 1)
            for finer in (*ends, self._levels[below].tail):
                if inside := finer.between(low, high):
                    points.splice(inside, inside.steps[0], inside.steps[-1])

    def _put(self, depth: int, points: Points, low: int, high: int) -> int:
        """At level 0 the points compete with those there; above, they replace `low` to `high`."""
        if depth == len(self._levels):
            self._levels.append(Level())
        level = self._levels[depth]
        grown = 0
        if level.top is not None and low <= level.top:
            cut = bisect_right(points.steps, level.top)
            grown = self._rewrite(depth, points.part(0, cut), low, min(high, level.top))
            points = points.part(cut)
        tail = _combined(depth, level.tail, points, low, high)
        grown += len(tail) - len(level.tail)
        level.tail = tail
        if len(tail) >= WINDOW:
            level.top, level.tail = tail.steps[-1], Points()
            self._store(depth, tail, tail.steps[0], tail.steps[-1])
        return grown

    def _rewrite(self, depth: int, points: Points, low: int, high: int) -> int:
        """The slow way, after a resume or for a second copy; a few blocks at a time."""
        grown = 0
        while low <= high:
            blocks = self._blocks.onward(depth, low, _BLOCKS_AT_ONCE + 1)
            stop = high
            if len(blocks) > _BLOCKS_AT_ONCE:
                stop = min(high, blocks.pop().steps[0] - 1)
            old = joined(blocks[:1] + [block for block in blocks[1:] if block.steps[0] <= stop])
            new = _combined(depth, old, points.between(low, stop), low, stop)
            if new != old:
                first, last = (old.steps[0], old.steps[-1]) if old else (low, stop)
                self._blocks.delete(depth, first, last)
                self._store(depth, new, min(low, first), max(stop, last))
                grown += len(new) - len(old)
            # Level 0 leaves alone what lies between its new points.
            later = bisect_right(points.steps, stop)
            low = points.steps[later] if not depth and later < len(points) else stop + 1
        return grown

    def _store(self, depth: int, points: Points, low: int, high: int) -> None:
        """Writes all that this level has from `low` to `high`, and tells the level above."""
        blocks = -(-len(points) // BLOCK_POINTS)
        cuts = [len(points) * i // blocks for i in range(blocks)] + [len(points)]
        edges: list[int] = []
        for start, stop in pairwise(cuts):
            self._blocks.insert(depth, points if blocks == 1 else points.part(start, stop))
            edges += range(start, stop, WINDOW)
        is_flat = bool(points) and is_constant(points.values)
        kept = edges if is_flat else extremes(points.values, [*edges, len(points)])
        self._put(depth + 1, points.picked(kept), low, high)


def _combined(depth: int, old: Points, new: Points, low: int, high: int) -> Points:
    if not depth:
        return merged(old, new)
    copy = old.part(0)
    copy.splice(new, low, high)
    return copy
