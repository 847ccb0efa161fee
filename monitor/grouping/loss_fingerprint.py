"""A few of a file's losses, which are enough to show that two files tell of the same training."""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import islice, repeat, starmap

from msgspec import Struct

from monitor.model.events import Batch, Event, Launch, Unit
from monitor.model.values import LOSS

OPENING_LOSSES = 5
ENOUGH_LOSSES = 3
# Files log at different intervals, but nearly all of them log at these steps.
_ROUND_STEPS = frozenset((10, 20, 30, 50, 100, 150, 200, 300, 500, 1000, 1500, 2000))
_LAST_ROUND_STEP = max(_ROUND_STEPS)


class LossFingerprint(Struct):
    opening: list[float] = []
    """The first losses, by which files with no steps can be compared."""
    at_step: dict[int, float] = {}
    source_id: int | None = None
    """The first file to give a loss. Other files may log at other intervals, so are left out."""

    @classmethod
    def of(cls, events: Iterable[Event]) -> "LossFingerprint":
        fingerprint = cls()
        fingerprint.absorb(0, events)
        return fingerprint

    def absorb(self, source_id: int, events: Iterable[Event]) -> bool:
        """Returns whether the fingerprint has grown."""
        if self.source_id not in (None, source_id):
            return False
        has_grown = False
        for event in events:
            if isinstance(event, Launch):
                self.at_step = {}
            elif isinstance(event, Batch) and LOSS in event.metrics and self._add(event):
                self.source_id, has_grown = source_id, True
        return has_grown

    def matches(self, other: "LossFingerprint") -> bool:
        """The losses must be the very same, since two seeds of one script resemble each other."""
        return self._agrees(other, are_same)

    def resembles(self, other: "LossFingerprint") -> bool:
        return self._agrees(other, _are_close)

    def contradicts(self, other: "LossFingerprint") -> bool:
        pairs = self._by_step(other)
        return len(pairs) >= ENOUGH_LOSSES and not any(starmap(_are_close, pairs))

    def _agrees(self, other: "LossFingerprint", are_alike: Callable[[float, float], bool]) -> bool:
        by_order = list(zip(self.opening, other.opening, strict=False))
        # A loss that never changes proves nothing.
        return any(
            all(starmap(are_alike, pairs)) and len({one for one, _ in pairs}) >= ENOUGH_LOSSES
            for pairs in (by_order, self._by_step(other))
        )

    def _by_step(self, other: "LossFingerprint") -> list[tuple[float, float]]:
        steps = self.at_step.keys() & other.at_step.keys()
        return [(self.at_step[step], other.at_step[step]) for step in steps]

    def _add(self, batch: Batch) -> bool:
        steps, size = stated_steps(batch), len(self.opening) + len(self.at_step)
        rows = zip(steps or repeat(None), batch.metrics[LOSS], strict=False)
        for step, loss in islice(rows, _LAST_ROUND_STEP):
            is_opening = len(self.opening) < OPENING_LOSSES
            if not is_opening and (step is None or step > _LAST_ROUND_STEP):
                break
            if is_opening and step not in self.at_step and math.isfinite(loss):
                self.opening.append(loss)
            if step is not None and (is_opening or step in _ROUND_STEPS) and math.isfinite(loss):
                self.at_step.setdefault(step, loss)
        return len(self.opening) + len(self.at_step) > size


def stated_steps(batch: Batch) -> list[int] | None:
    """The batch's counters, if they are the run's steps with no help from tracking."""
    if batch.unit is Unit.STEP_FROM_ZERO and batch.counters:
        return [counter + 1 for counter in batch.counters]
    may_restart = batch.unit in (Unit.BATCH, Unit.STEP_OR_BATCH)
    return None if may_restart and batch.epochs and batch.epochs[0] > 1 else batch.counters


def are_same(one: float, other: float) -> bool:
    """Allows for rounding, which the Trainer does twice, and for TensorBoard's single precision."""
    if not _are_close(one, other):
        return False
    rounding = 0.6 * max(_last_digit(one), _last_digit(other))
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=rounding)


def _last_digit(value: float) -> float:
    """What one unit of the last printed digit is worth."""
    exponent = Decimal(repr(value)).as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else 0.0


def _are_close(one: float, other: float) -> bool:
    """A console shows three or four digits."""
    return math.isclose(one, other, rel_tol=4e-3, abs_tol=1e-4)
