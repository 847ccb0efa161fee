"""A few of a file's losses: enough to prove that two files tell of the same training."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import starmap

from msgspec import Struct

from monitor.model.events import Event, Launch, Reading
from monitor.model.values import LOSS

OPENING = 5
ENOUGH = 3
# Files log at different intervals, but nearly all of them at these steps.
_ROUND_STEPS = frozenset((10, 20, 30, 50, 100, 150, 200, 300, 500, 1000, 1500, 2000))


class LossFingerprint(Struct):
    opening: list[float] = []
    """The first losses, for files whose steps are not known yet."""
    at_step: dict[int, float] = {}
    source_id: int | None = None

    @classmethod
    def of(cls, events: Sequence[Event]) -> "LossFingerprint":
        likeness = cls()
        likeness.absorb(0, events)
        return likeness

    def absorb(self, source_id: int, events: Sequence[Event]) -> bool:
        """Whether there was news. Only the first file to give a loss is listened to."""
        if self.source_id not in (None, source_id):
            return False
        news, opening = False, len(self.opening) < OPENING
        for event in events:
            if type(event) is Reading:
                if (opening or event.step in _ROUND_STEPS) and LOSS in event.metrics:
                    self._add(event.step, event.metrics[LOSS], opening)
                    self.source_id, news = source_id, True
                    opening = len(self.opening) < OPENING
            elif type(event) is Launch:
                self.at_step = {}
        return news

    def matches(self, other: "LossFingerprint") -> bool:
        """The very same losses, since two seeds of one script may well resemble each other."""
        return self._agrees(other, _are_same)

    def resembles(self, other: "LossFingerprint") -> bool:
        return self._agrees(other, _are_close)

    def contradicts(self, other: "LossFingerprint") -> bool:
        pairs = self._by_step(other)
        return len(pairs) >= ENOUGH and not any(_are_close(*pair) for pair in pairs)

    def _agrees(self, other: "LossFingerprint", alike: Callable[[float, float], bool]) -> bool:
        by_order = list(zip(self.opening, other.opening, strict=False))
        return _agree(by_order, alike) or _agree(self._by_step(other), alike)

    def _by_step(self, other: "LossFingerprint") -> list[tuple[float, float]]:
        steps = self.at_step.keys() & other.at_step.keys()
        return [(self.at_step[step], other.at_step[step]) for step in steps]

    def _add(self, step: int | None, loss: float, opening: bool) -> None:
        if opening and step not in self.at_step:
            self.opening.append(loss)
        if step is not None:
            self.at_step[step] = loss


def _agree(pairs: list[tuple[float, float]], alike: Callable[[float, float], bool]) -> bool:
    # A loss that never changes proves nothing.
    return all(starmap(alike, pairs)) and len({one for one, _ in pairs}) >= ENOUGH


def _are_same(one: float, other: float) -> bool:
    """But for rounding, which the Trainer does twice, and for TensorBoard's single precision."""
    if not _are_close(one, other):
        return False
    rounding = 0.6 * max(_last_digit(one), _last_digit(other))
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=rounding)


def _last_digit(value: float) -> float:
    """What one unit of it is worth."""
    exponent = Decimal(repr(value)).as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else 0.0


def _are_close(one: float, other: float) -> bool:
    """To the three or four digits that a console shows."""
    return math.isclose(one, other, rel_tol=4e-3, abs_tol=1e-4)
