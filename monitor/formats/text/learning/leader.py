"""The series whose loss is the run's, and how another row stands to it."""

import math

from msgspec import Struct, field

from monitor.formats.names import Sureness, is_training
from monitor.formats.text.learning.series import PlacedRows, Standing
from monitor.formats.text.log import Log, Position
from monitor.formats.text.roles import SKIPS
from monitor.formats.text.rows import number
from monitor.model.events import Origin, Phase, Unit
from monitor.model.values import LOSS

FEW_ROWS = 4
"""A leader with fewer rows may be a stray line, and a rival with as many in a row is none."""
_STRIDES = 4
"""A counter that goes further than this many strides does not simply go on."""
_WIDEST_FIRST_STRIDE = 1000
_ANOTHER_COUNTER = 100
"""No relaunch makes an epoch this many times shorter."""


class Leader(Struct, omit_defaults=True):
    key: str
    standing: Standing
    loss_name: str
    at: Position = field(default_factory=Position)
    stride: int = 0
    rows: int = 0
    first_offset: int = 0
    loss: float = 0
    slots: int = 0
    """How many its last row had."""
    origin: Origin = field(default_factory=Origin)
    """The process whose lines are followed."""

    def goes_on_at(self, at: Position) -> bool:
        if at.counter is None or self.at.counter is None:
            return at.counter == self.at.counter and (at.epoch or 0) > (self.at.epoch or 0)
        if at.epoch is not None and self.at.epoch is not None and at.epoch != self.at.epoch:
            return at.epoch == self.at.epoch + 1
        widest = _STRIDES * self.stride or max(self.at.counter, _WIDEST_FIRST_STRIDE)
        return 0 < at.counter - self.at.counter <= widest

    def is_at(self, at: Position) -> bool:
        return at.counter in (None, self.at.counter) and at.epoch in (None, self.at.epoch)

    def is_copied_by(self, row: PlacedRows) -> bool:
        """Whether another process tells of a step that the followed one has told, or will."""
        at, origin, template = row.at, row.rows.origin(), row.template
        if origin == self.origin:
            # Ranks with no prefix print the same line, each with its own loss.
            is_alike = (template.key, len(template.slots), at) == (self.key, self.slots, self.at)
            return is_alike and at.counter not in (None, at.size) and at.rounded_to == 1
        if at.counter is None and at.epoch is None:
            return origin.rank is not None and self.origin.rank is not None
        return not self.goes_on_at(at) and (at.counter is None or self.at.counter is not None)

    def is_paused_for(self, at: Position, log: Log) -> bool:
        """Many loops print a validation's batches just as they print training's."""
        before, is_evaluating = self.at, log.phase is Phase.EVALUATING
        if at.unit is Unit.BATCH and at.epoch is not None and is_evaluating:
            return at.epoch == before.epoch and before.counter == before.size
        if not at.size or not before.size or at.size == before.size or log.failed:
            return False
        same_epoch = at.epoch == before.epoch and (at.epoch is not None or at.unit is Unit.BATCH)
        is_at_its_end = (before.counter or 0) + self.stride >= before.size
        if same_epoch and (is_at_its_end or at.size * _ANOTHER_COUNTER < before.size):
            return at.size < before.size or at.unit is Unit.BATCH
        is_behind = same_epoch or (at.counter or 0) < (before.counter or 0)
        return is_evaluating and is_behind and at.size < before.size

    def yields_to(self, row: PlacedRows, log: Log) -> bool:
        ours, theirs, series, at = self.standing, row.standing, row.series, row.at
        is_its_mean = row.template.sums_up and self.loss / 3 < row.loss < self.loss * 3
        if is_its_mean and ours.has_steps > theirs.has_steps:
            return False
        is_finer = theirs.has_steps and not (ours.is_plain and ours.is_alone)
        if theirs > ours and (self.rows < FEW_ROWS or theirs[:2] > ours[:2] or is_finer):
            return True
        before = series.at
        has_moved = (at.counter or 0, at.epoch or 0) > (before.counter or 0, before.epoch or 0)
        if not (has_moved or at == Position()):
            return False
        is_over = self.rows == 1 or log.ended
        if theirs[:3] < ours[:3]:
            return is_over and series.streak >= FEW_ROWS
        return series.streak >= (2 if is_over else FEW_ROWS)

    def is_evaluated_by(self, row: PlacedRows) -> bool:
        """Beside an epoch's `train loss`, a plain `loss` is an evaluation's."""
        template, is_new = row.template, not math.isclose(row.loss, self.loss, rel_tol=1e-3)
        is_qualified = template.sums_up or template.says_training
        is_plain = row.series.sureness is Sureness.WHOLE and not is_qualified
        is_beside = self.at.counter is None and self.is_at(row.at) and row.series.streak == 1
        return is_plain and is_new and is_beside and is_training(f"{self.key} {self.loss_name}")

    def ordinary_rows(self, run: PlacedRows, start: int, same: int | None) -> tuple[list[int], int]:
        """The rows from `start` on that only move on, less their copies, and where they end.

        `same` is a slot that has to hold the same in all of them.
        """
        rows, roles, at, before = run.rows, run.roles, run.at, self.at
        is_alike = (at.size, at.epochs, at.unit) == (before.size, before.epochs, before.unit)
        if roles.counter is None:
            is_alike &= before.counter is None and (at.epoch is None) == (roles.epoch is None)
            rising, last, epoch = roles.epoch, before.epoch or 0, None
        else:
            is_alike &= before.counter is not None and at.epoch == before.epoch
            rising, last, epoch = roles.counter, before.counter or 0, roles.epoch
        skips, origins, origin = roles.metrics.get(SKIPS), rows.origins, self.origin
        if not is_alike or rows.count(skips, start) or (origins is None and origin != Origin()):
            return [], start
        epoch = None if run.series.fractional else epoch
        fixed, records = rows.getter([roles.size, roles.epochs, skips, epoch, same]), rows.records
        usual, loss = fixed(records[start]), rows.first + roles.metrics[LOSS]
        steps = None if rising is None else rows.counts(rising)
        may_repeat = roles.counter is not None and len(rows.template.slots) == self.slots
        taken: list[int] = []
        for row in range(start, len(records)):
            step = steps[row] if steps else last + 1
            if fixed(records[row]) != usual or step == at.size:
                return taken, row
            is_ours = origins is None or origins[row] == origin
            if is_ours and step > last:
                taken.append(row)
                last = step
                continue
            is_copy = (step == last and may_repeat) if is_ours else 0 <= step <= last
            if not (is_copy and math.isfinite(number(records[row][loss]))):
                return taken, row
        return taken, len(records)
