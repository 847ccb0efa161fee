"""What follows when a file's earlier rows prove to have been misread or misplaced."""

from bisect import bisect_right
from collections.abc import Iterator

from msgspec import structs

from monitor.model.events import Batch, Renaming, Retraction
from monitor.model.signals import Record
from monitor.model.values import LOSS
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.state import FileState
from monitor.tracking.units import EpochLength, LossProfile
from monitor.tracking.update import Correction


class Corrections:
    """The detectors start over once the corrected rows are stored, and before any new row."""

    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context, self._attempts = context, attempts

    def apply(self, file: FileState, event: Retraction | Renaming) -> None:
        if isinstance(event, Retraction):
            self.withdraw(file, event.template, event.offset)
            self._context.restated_to = file.offset
        else:
            self._rename(file, event)
            self._context.restated_to = self._context.restated_to or -1

    def split(self, batch: Batch) -> Iterator[Batch]:
        """Yields the batch's restated rows, and after them its new ones."""
        if (restated_to := self._context.restated_to) is not None:
            cut = bisect_right(batch.offsets or (), restated_to)
            if cut:
                yield batch.part(0, cut)
            if cut == len(batch):
                return
            self.end()
            batch = batch.part(cut, len(batch))
        yield batch

    def end(self) -> None:
        self._context.update.replay |= self._context.restated_to is not None
        self._context.restated_to = None

    def withdraw(self, file: FileState, template: int, offset: int = 0) -> None:
        """Deletes the template's rows from that byte on, and forgets the steps that they showed."""
        since = file.overwritten_in

        def without(record: Record) -> Record:
            is_retracted = _is_of(record, template, since) and (record.offset or 0) >= offset
            return structs.replace(record, metrics={}) if is_retracted else record

        self._context.update.corrections.append(Correction(without, file.source_id))
        (attempt, details), current = self._context.attempt_of(file), file.current
        if current.doubtful_row and current.doubtful_row.template == template:
            current.doubtful_row = None
        # If another template led before it, its steps were near that one's, and so did no harm.
        if current.template == current.first_template == template:
            current.template = current.first_template = current.summary_epoch = None
            current.loss_steps, current.several_an_epoch = [], False
            current.epoch_length, current.loss_profile = EpochLength(), LossProfile()
            if current.bar is None and current.step is not None:
                self._attempts.forget_steps(file)
                attempt.finished, details.interval.loss_steps = False, []

    def shift(self, file: FileState, steps: int) -> None:
        """Moves all that the file has shown of its attempt so many steps on."""
        (attempt, details), current = self._context.attempt_of(file), file.current

        def shifted(record: Record) -> Record:
            if record.step is None or record.attempt != attempt.number:
                return record
            return structs.replace(record, step=record.step + steps)

        self._context.update.corrections.append(Correction(shifted, file.source_id))
        self._context.update.replay = True
        current.step_map = structs.replace(
            current.step_map, offset=steps, offsets={}, per_epoch=True
        )
        current.step, current.loss_profile = (current.step or 0) + steps, LossProfile()
        current.loss_steps = [step + steps for step in current.loss_steps]
        attempt.step = details.stated_step = max(attempt.step or 0, current.step)
        if self._context.state.pace.source_id == file.source_id:
            self._context.state.pace.step += steps

    def _rename(self, file: FileState, event: Renaming) -> None:
        since = file.overwritten_in

        def renamed(record: Record) -> Record:
            if not _is_of(record, event.template, since):
                return record
            metrics = {event.names.get(name, name): value for name, value in record.metrics.items()}
            return structs.replace(record, metrics=metrics)

        self._context.update.corrections.append(Correction(renamed, file.source_id))
        if LOSS in event.names or LOSS in event.names.values():
            file.current.loss_profile = LossProfile()
        if LOSS in event.names and LOSS not in event.names.values():
            file.current.loss_steps = []


def _is_of(record: Record, template: int, since_attempt: int) -> bool:
    """A file that is overwritten numbers its templates and its bytes anew."""
    return record.template == template and record.attempt >= since_attempt
