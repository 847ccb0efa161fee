"""A bounded, evenly spaced sample of a series, at almost no cost a reading."""

from collections.abc import Iterator

from msgspec import Struct

from monitor.detectors.columns import Series

_MAX_POINTS = 48


class Point(Struct, array_like=True, frozen=True):
    step: int | None
    value: float


class Samples(Struct, omit_defaults=True):
    """One reading in `every`, from the first. The spacing doubles as the series grows.

    The place within each interval varies, or a cycle of batches would look constant.
    """

    points: list[Point] = []
    every: int = 1
    readings: int = 0

    @property
    def values(self) -> list[float]:
        return [point.value for point in self.points]

    def take(self, series: Series) -> Iterator[int]:
        """Yields the index of each reading just after it is sampled. Iterate to the end."""
        before, values = self.readings, series.values
        while (index := self._next() - before) < len(values):
            self.readings = before + index + 1
            self.points.append(Point(series.step(index), values[index]))
            if len(self.points) > _MAX_POINTS:
                self._thin()
            yield index
        self.readings = before + len(values)

    def _thin(self) -> None:
        pairs = range(len(self.points) // 2)
        kept = [self.points[2 * pair + pair.bit_count() % 2] for pair in pairs]
        self.points, self.every = [*kept, self.points[-1]], 2 * self.every

    def _next(self) -> int:
        count = len(self.points)
        return count * self.every + count % self.every

    def span(self, points: list[Point]) -> int:
        """The steps that some of these points cover, or the readings in a log with no steps."""
        first, last = points[0].step, points[-1].step
        return len(points) * self.every if first is None or last is None else last - first
