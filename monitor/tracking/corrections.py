"""What follows when a format finds that it misread one of a file's templates."""

from msgspec import structs

from monitor.model.events import Renaming, Retraction
from monitor.model.signals import Record
from monitor.model.values import LOSS
from monitor.tracking.attempts import Attempts
from monitor.tracking.context import Context
from monitor.tracking.state import FileState
from monitor.tracking.units import EpochLength, LossProfile
from monitor.tracking.update import Correction


def correct(
    context: Context, attempts: Attempts, file: FileState, event: Retraction | Renaming
) -> None:
    if isinstance(event, Retraction):
        context.is_correcting = True
        withdraw(context, attempts, file, event.template, event.offset)
    else:
        _rename(context, file, event)


def withdraw(
    context: Context, attempts: Attempts, file: FileState, template: int, offset: int = 0
) -> None:
    """Deletes the template's rows from that byte on, and forgets the steps that they showed."""

    def without(record: Record) -> Record:
        is_retracted = record.template == template and (record.offset or 0) >= offset
        return structs.replace(record, metrics={}) if is_retracted else record

    context.update.corrections.append(Correction(without, file.source_id))
    (attempt, notes), current = context.attempt_of(file), file.current
    if current.doubtful_row is not None and current.doubtful_row.template == template:
        current.doubtful_row = None
    if current.template == template:
        current.template, current.summary_epoch, current.loss_steps = None, None, []
        current.epoch_length, current.loss_profile = EpochLength(), LossProfile()
        if current.bar is None and current.step is not None:
            attempts.forget_steps(file)
            attempt.finished, notes.interval.loss_steps = False, []
    # The rows that follow would otherwise pass for another file's copies of those just retracted.
    notes.stepless = dict(current.stepless)


def _rename(context: Context, file: FileState, event: Renaming) -> None:
    def renamed(record: Record) -> Record:
        if record.template != event.template:
            return record
        metrics = {event.names.get(name, name): value for name, value in record.metrics.items()}
        return structs.replace(record, metrics=metrics)

    context.update.corrections.append(Correction(renamed, file.source_id))
    if LOSS in event.names or LOSS in event.names.values():
        file.current.loss_profile = LossProfile()
    if LOSS in event.names and LOSS not in event.names.values():
        file.current.loss_steps = []
