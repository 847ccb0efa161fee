"""An attempt's first losses, which have no earlier level to be judged against."""

from itertools import pairwise

from msgspec import Struct

from monitor.detectors.columns import Series
from monitor.detectors.learning.signs import has_fallen, upward_noise
from monitor.detectors.samples import Point

_READINGS = 8
# The loss has leapt if it stays this many times above its first reading, for this long.
_LEAP = 4
_LEAP_READINGS = 16
_LEAP_STEPS = 100
# An untrained model's loss is seldom below this, whereas a lucky batch's often is.
_UNTRAINED_LOSS = 0.5
# A loss is wild if its noise is this share of its level.
_WILD = 0.15


class Opening(Struct, omit_defaults=True):
    points: list[Point] = []
    """It holds a few readings, and more only while they may show a leap."""

    def add(self, series: Series, start: int, stop: int) -> None:
        for index in range(start, stop):
            count = len(self.points)
            if count >= _READINGS and (count > _LEAP_STEPS or not self._is_far_above_first):
                return
            self.points.append(Point(series.step(index), series.values[index]))

    @property
    def is_running_sum(self) -> bool:
        """Some loops print `total += loss`, which grows from 0 by about even amounts."""
        totals = [0, *(point.value for point in self.points[:_READINGS])]
        added = [after - before for before, after in pairwise(totals)]
        return len(added) > 2 and all(0.6 * old < new < 1.4 * old for old, new in pairwise(added))

    @property
    def has_leapt(self) -> bool:
        """Whether the first updates threw the loss far up, where it has stayed.

        Many loops average their first reading over too many batches, which looks like a leap too.
        Their later readings are smooth, or fall.
        """
        if len(self.points) < _LEAP_READINGS or not self._is_far_above_first:
            return False
        first, last = self.points[0].step, self.points[-1].step
        if first is not None and last is not None and last - first < _LEAP_STEPS:
            return False
        later = [point.value for point in self.points[1:]]
        return upward_noise(later) > _WILD * sum(later) / len(later) and not has_fallen(later)

    @property
    def _is_far_above_first(self) -> bool:
        first = self.points[0].value
        return first >= _UNTRAINED_LOSS and all(p.value >= _LEAP * first for p in self.points[1:])
