"""A few of a file's losses: enough to prove that two files tell of the same training."""

import math
from collections.abc import Iterable

from msgspec import Struct

from monitor.model.events import Event, Reading
from monitor.model.signals import Record
from monitor.model.values import LOSS

OPENING = 5
ENOUGH = 3
# Files log at different intervals, but nearly all of them at these steps.
_ROUND_STEPS = frozenset((10, 20, 30, 50, 100, 150, 200, 300, 500, 1000, 1500, 2000))


class Likeness(Struct):
    opening: list[float] = []
    """The first losses of the newest attempt, for files whose steps are not known yet."""
    at_step: dict[int, float] = {}
    attempt: int = 1

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Likeness":
        likeness = cls()
        for event in events:
            if isinstance(event, Reading) and LOSS in event.metrics:
                likeness._add(event.step, event.metrics[LOSS])
        return likeness

    def absorb(self, records: list[Record]) -> bool:
        """Whether any of them was taken."""
        if not records or self._is_past(records[0], records[-1]):
            return False
        before = (len(self.opening), len(self.at_step), self.attempt)
        for record in records:
            if LOSS not in record.metrics or record.attempt < self.attempt:
                continue
            if record.attempt > self.attempt:
                self.opening, self.at_step, self.attempt = [], {}, record.attempt
            self._add(record.step, record.metrics[LOSS])
        return before != (len(self.opening), len(self.at_step), self.attempt)

    def matches(self, other: "Likeness") -> bool:
        by_step = [
            (loss, other.at_step[step])
            for step, loss in self.at_step.items()
            if step in other.at_step
        ]
        return _agree(by_step) or _agree(list(zip(self.opening, other.opening, strict=False)))

    def _is_past(self, first: Record, last: Record) -> bool:
        late = first.step is None or first.step > max(_ROUND_STEPS)
        return late and len(self.opening) >= OPENING and last.attempt == self.attempt

    def _add(self, step: int | None, loss: float) -> None:
        opening = len(self.opening) < OPENING
        if step is not None and (opening or step in _ROUND_STEPS):
            if step in self.at_step:
                return
            self.at_step[step] = loss
        if opening:
            self.opening.append(loss)


def _agree(pairs: list[tuple[float, float]]) -> bool:
    # A console shows three or four digits; and a loss that never changes proves nothing.
    close = all(math.isclose(one, other, rel_tol=4e-3, abs_tol=1e-4) for one, other in pairs)
    return close and len({one for one, _ in pairs}) >= ENOUGH
