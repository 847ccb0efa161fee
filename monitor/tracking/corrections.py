"""What follows when a file's earlier rows prove to have been misread or misplaced.

The detectors start over once the corrected rows are stored, and before any new row.
"""

from bisect import bisect_right
from collections.abc import Iterator

from msgspec import structs

from monitor.model.events import Batch, Renaming, Retraction
from monitor.model.signals import Record
from monitor.model.values import LOSS
from monitor.tracking import progress
from monitor.tracking.context import Context
from monitor.tracking.units import EpochLength, LossProfile
from monitor.tracking.update import Correction


def retract(ctx: Context, event: Retraction) -> None:
    withdraw(ctx, event.template, event.offset)
    ctx.restated_to = ctx.file.offset


def rename(ctx: Context, event: Renaming) -> None:
    names, since = event.names, ctx.file.overwritten_in

    def renamed(record: Record) -> Record:
        if record.template != event.template or record.attempt < since:
            return record
        metrics = {names.get(name, name): value for name, value in record.metrics.items()}
        return structs.replace(record, metrics=metrics)

    ctx.update.corrections.append(Correction(renamed, ctx.file.source_id))
    ctx.restated_to = ctx.restated_to or -1
    if LOSS in names or LOSS in names.values():
        ctx.current.loss_profile = LossProfile()
    if LOSS in names and LOSS not in names.values():
        ctx.current.loss_steps = []


def split(ctx: Context, batch: Batch) -> Iterator[Batch]:
    """Yields the batch's restated rows, and after them its new ones."""
    cut = 0 if ctx.restated_to is None else bisect_right(batch.offsets or (), ctx.restated_to)
    if cut:
        yield batch.part(0, cut)
    if cut < len(batch):
        end(ctx)
        yield batch.part(cut, len(batch))


def end(ctx: Context) -> None:
    ctx.update.replay |= ctx.restated_to is not None
    ctx.restated_to = None


def withdraw(ctx: Context, template: int, offset: int = 0) -> None:
    """Deletes the template's rows from that byte on, and forgets the steps that they showed."""
    current, since = ctx.current, ctx.file.overwritten_in

    def without(record: Record) -> Record:
        is_its = record.template == template and record.attempt >= since
        is_retracted = is_its and (record.offset or 0) >= offset
        return structs.replace(record, metrics={}) if is_retracted else record

    ctx.update.corrections.append(Correction(without, ctx.file.source_id))
    if current.doubtful_row and current.doubtful_row.template == template:
        current.doubtful_row = None
    # If another template led before it, its steps were near that one's, and so did no harm.
    if current.template == current.first_template == template:
        current.template = current.first_template = current.summary_epoch = None
        current.loss_steps, current.several_an_epoch = [], False
        ctx.attempt.losses_are_buffered = False
        current.epoch_length, current.loss_profile = EpochLength(), LossProfile()
        if current.bar is None and current.step is not None:
            progress.forget_steps(ctx, ctx.file)
            ctx.attempt.finished, ctx.attempt.interval.loss_steps = False, []


def shift(ctx: Context, steps: int) -> None:
    """Moves all that the file has shown of its attempt so many steps on."""
    attempt, current, step_map = ctx.attempt, ctx.current, ctx.current.step_map

    def shifted(record: Record) -> Record:
        if record.step is None or record.attempt != attempt.number:
            return record
        return structs.replace(record, step=record.step + steps)

    ctx.update.corrections.append(Correction(shifted, ctx.file.source_id))
    ctx.update.replay = True
    step_map.offset, step_map.offsets, step_map.per_epoch = steps, {}, True
    current.step, current.loss_profile = (current.step or 0) + steps, LossProfile()
    current.loss_steps = [step + steps for step in current.loss_steps]
    attempt.step = attempt.stated_step = max(attempt.step or 0, current.step)
    if ctx.run.pace.source_id == ctx.file.source_id:
        ctx.run.pace.step += steps
