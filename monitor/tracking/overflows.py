"""Counts each skipped step once, however many of a run's files report it."""

from monitor.model.events import Overflow
from monitor.model.signals import Fidelity, Rows, Skip
from monitor.model.stored import EventKind
from monitor.model.values import LOSS_SCALE
from monitor.tracking.context import Context
from monitor.tracking.state import FileState


def place_overflow(context: Context, file: FileState, event: Overflow) -> None:
    (attempt, details), current, update = context.attempt_of(file), file.current, context.update
    current.overflows += event.count
    current.used = True
    count = min(event.count, current.overflows - details.overflows)
    if count <= 0:
        return
    details.overflows += count
    context.run.overflows += count
    step = current.step if event.step is None else event.step
    before, after, number, at = event.scale_before, event.scale_after, attempt.number, event.at
    scales = {"scale_before": before, "scale_after": after}
    context.record(EventKind.OVERFLOW, number, step, at, **scales, count=count, line=event.line)
    if after is not None:
        scale = Rows({LOSS_SCALE: [after]}, [step], Fidelity.PRINTED, [at])
        scale.attempt, scale.source_id = number, file.source_id
        update.rows.append(scale)
    if attempt is not context.run.attempt:
        context.state.replay_due = True
        return
    if after is not None:
        context.run.loss_scale = after
    update.moved |= attempt.step is None
    update.signals.append(Skip(before, after, count, step, number, at, event.line))
