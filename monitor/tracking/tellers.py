"""Picks one file to tell of a metric, where steps cannot make two files' values one series.

A script may print with no step what it writes to an event file with one, or log by epoch there
what it prints by batch. Taken together, they would be a loss that falls twice.
"""

from collections.abc import Sequence
from math import isfinite

from msgspec import structs

from monitor.model.files import FileKind
from monitor.model.signals import Fidelity, Record
from monitor.model.values import EPOCH, LOSS
from monitor.tracking.attempts import Course
from monitor.tracking.frontier import JUDGED
from monitor.tracking.state import Lane, Ledger, Stint

_ENOUGH_LOSSES = 3
_MORE_THAN_A_LAG = 4
"""A file that is written in bursts may be at half of another's step, but hardly at a quarter."""


class Tellers:
    def __init__(self, course: Course) -> None:
        self._course, self._state = course, course.state

    def note(self, lane: Lane, record: Record) -> None:
        """The first file to give a metric with steps becomes its teller."""
        ledger, stint, metrics = self._ledger(record), lane.stint, record.metrics
        if record.step is not None and record.fidelity is not Fidelity.COUNTED:
            if EPOCH in metrics:
                stint.axis.see(record.step, metrics[EPOCH])
            if LOSS in metrics:
                stint.descent.see(record.step, metrics[LOSS])
        for name in JUDGED:
            if name not in metrics:
                continue
            stint.told.add(name)
            if record.step is not None and name not in ledger.tellers:
                ledger.tellers[name] = lane.source_id
                others = (other for other in self._state.lanes.values() if other is not lane)
                self._state.told_twice |= any(name in other.stint.told for other in others)
        if (loss := metrics.get(LOSS)) is None:
            return
        if record.step is not None:
            ledger.nan_has_step = not isfinite(loss)
            if ledger.tellers[LOSS] != lane.source_id and not self._course.arrival.live:
                self._state.told_twice |= self._may_start_over(record.step, loss)
        if record.step is None and not (isfinite(loss) or ledger.nan_has_step):
            ledger.first_with_nan = lane.source_id
        elif lane.source_id == ledger.first_with_nan or not isfinite(loss):
            ledger.first_with_nan = None

    def note_all(self, lane: Lane, records: Sequence[Record]) -> None:
        """The same for many with steps, which the frontier has admitted."""
        if not records:
            return
        stint, last = lane.stint, records[-1]
        shows_its_axis = last.fidelity is not Fidelity.COUNTED and (
            stint.axis.epoch is not None or stint.descent.has_room_at(last.step or 0)
        )
        has_news = shows_its_axis or not stint.told.issuperset(self._state.frontier.last)
        for record in records if has_news else [last]:
            self.note(lane, record)

    def without_copies(self, record: Record) -> Record:
        lane = self._state.lanes.get(record.source_id)
        if lane is not None and lane.is_off_axis:
            record = structs.replace(record, step=None)
        # A Trainer dict may yet get its step.
        if record.step is not None or record.fidelity is Fidelity.COUNTED:
            return record
        ledger, source = self._ledger(record), record.source_id
        own = {
            name: value
            for name, value in record.metrics.items()
            if ledger.tellers.get(name, source) == source
            or (name == LOSS and ledger.first_with_nan == source and not isfinite(value))
        }
        return structs.replace(record, metrics=own)

    def is_out_of_order(self, record: Record) -> bool:
        """The detectors are to hear of it only in a replay, among another file's values."""
        first_with_nan = self._ledger(record).first_with_nan
        return self._state.told_twice or first_with_nan not in (None, record.source_id)

    def review(self) -> bool:
        """Whether the stored records must go through `without_copies` again."""
        state = self._state
        if (console := state.console_with_losses()) is not None:
            for lane in state.lanes.values():
                if lane.kind is not FileKind.LOG and _has_another_axis(lane, console):
                    self._set_aside(lane, console)
        told_twice, state.told_twice = state.told_twice, False
        return told_twice

    def _may_start_over(self, step: int, loss: float) -> bool:
        """It goes on from the console's last step, far higher. Only the rest can show why."""
        console, judged_to = self._state.console_with_losses(), self._state.frontier.last.get(LOSS)
        if console is None or console.stint.loss_steps[-1] != judged_to:
            return False
        return step > judged_to and console.stint.descent.has_been_under(loss)

    def _set_aside(self, lane: Lane, console: Lane) -> None:
        lane.is_off_axis = self._state.told_twice = True
        self._state.counts_batches |= console.stint.axis.outruns(lane.stint.axis)
        for ledger in self._state.ledgers:
            ledger.tellers |= dict.fromkeys(console.stint.told, console.source_id)
        self._course.take_back_steps(lane, console)

    def _ledger(self, record: Record) -> Ledger:
        return self._state.ledgers[record.attempt - 1]


def _has_another_axis(lane: Lane, console: Lane) -> bool:
    axis, stint = console.stint.axis, lane.stint
    if lane.is_off_axis or stint.step is None:
        return False
    by_epoch = len(stint.loss_steps) >= _ENOUGH_LOSSES and axis.has_only_epochs_up_to(stint.step)
    return by_epoch or axis.outruns(stint.axis) or _counts_in_other_units(stint, console.stint)


def _counts_in_other_units(one: Stint, other: Stint) -> bool:
    """Samples, say, or calls to the logger: one fall of the loss takes far more of them."""
    if one.attempt != other.attempt or not one.loss_steps:
        return False
    few, many = sorted((one, other), key=lambda stint: stint.loss_steps[-1])
    is_far = many.loss_steps[-1] >= _MORE_THAN_A_LAG * few.loss_steps[-1]
    return is_far and few.descent.is_ahead_of(many.descent)
