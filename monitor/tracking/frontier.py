"""Lets each step's value through to the detectors once, whichever file brings it first."""

import math
from collections.abc import Sequence

from msgspec import Struct, structs

from monitor.model.signals import Record
from monitor.model.values import EVAL_LOSS, GRAD_NORM, LEARNING_RATE, LOSS, LOSS_SCALE

JUDGED = (LOSS, GRAD_NORM, LEARNING_RATE, LOSS_SCALE, EVAL_LOSS)


class Frontier(Struct):
    """How far each metric has been judged in the newest attempt."""

    first: dict[str, int] = {}
    last: dict[str, int] = {}
    missed: bool = False
    """A value turned up from before the first one judged, so a replay is due."""
    doubted: bool = False
    """So did a NaN, as the copy of a loss: one rank may have it alone."""

    def admit(self, record: Record) -> Record | None:
        """The record without its copies of values already judged."""
        step, metrics, last = record.step, record.metrics, self.last
        if step is None:
            return record
        copies = []
        for name in JUDGED:
            if name not in metrics:
                continue
            if name not in last:
                self.first[name] = last[name] = step
            elif step > last[name]:
                last[name] = step
            else:
                copies.append(name)
                if name == LOSS and not (self.doubted or math.isfinite(metrics[name])):
                    self.missed = self.doubted = True
                if step < self.first[name]:
                    self.first[name] = step
                    self.missed = True
        if not copies:
            return record
        rest = {name: metrics[name] for name in JUDGED if name in metrics and name not in copies}
        return structs.replace(record, metrics=rest) if rest else None

    def furthest(self) -> int:
        return max(self.last.values(), default=0)

    def admit_all(self, records: Sequence[Record]) -> None:
        """Their steps rise from beyond the furthest, so they hold no copies."""
        for name in JUDGED:
            last = next((each for each in reversed(records) if name in each.metrics), None)
            if last is not None:
                first = next(each for each in records if name in each.metrics)
                self.first.setdefault(name, first.step or 0)
                self.last[name] = last.step or 0
