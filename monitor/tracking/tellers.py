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
from monitor.tracking.frontier import JUDGED
from monitor.tracking.state import Lane, Ledger, TrackerState

_ENOUGH_LOSSES = 3


class Tellers:
    def __init__(self, state: TrackerState) -> None:
        self._state = state

    def note(self, lane: Lane, record: Record) -> None:
        """The first file to give a metric with steps becomes its teller."""
        ledger, stint, metrics = self._ledger(record), lane.stint, record.metrics
        if record.step is not None and EPOCH in metrics and record.fidelity is not Fidelity.COUNTED:
            stint.axis.see(record.step, metrics[EPOCH])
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
        if record.step is None and not (isfinite(loss) or ledger.nan_has_step):
            ledger.first_with_nan = lane.source_id
        elif lane.source_id == ledger.first_with_nan or not isfinite(loss):
            ledger.first_with_nan = None

    def note_all(self, lane: Lane, records: Sequence[Record]) -> None:
        """The same for many with steps, which the frontier has admitted."""
        told = lane.stint.told
        has_epochs = lane.stint.axis.epoch is not None
        has_news = has_epochs or not told.issuperset(self._state.frontier.last)
        for record in records if has_news else records[-1:]:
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
        """The detectors have heard of later values than this from a file with no steps."""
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

    def _set_aside(self, lane: Lane, console: Lane) -> None:
        lane.is_off_axis = self._state.told_twice = True
        self._state.counts_batches |= console.stint.axis.outruns(lane.stint.axis)
        for ledger in self._state.ledgers:
            ledger.tellers |= dict.fromkeys(console.stint.told, console.source_id)

    def _ledger(self, record: Record) -> Ledger:
        return self._state.ledgers[record.attempt - 1]


def _has_another_axis(lane: Lane, console: Lane) -> bool:
    axis, stint = console.stint.axis, lane.stint
    if lane.is_off_axis or stint.step is None:
        return False
    by_epoch = len(stint.loss_steps) >= _ENOUGH_LOSSES and axis.has_only_epochs_up_to(stint.step)
    return by_epoch or axis.outruns(stint.axis)
