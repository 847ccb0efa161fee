"""Counts each skipped step once, however many of a run's files report it."""

from monitor.model.events import Overflow
from monitor.model.signals import Fidelity, Rows, Skip
from monitor.model.stored import EventKind
from monitor.model.values import LOSS_SCALE
from monitor.tracking import attempts, duplicates
from monitor.tracking.context import Context
from monitor.tracking.state import OVERFLOWS


def place(ctx: Context, event: Overflow) -> None:
    attempts.catch_up(ctx, event.step)
    ctx.current.used = True
    if not (count := duplicates.count_new(ctx, OVERFLOWS, event.count)):
        return
    ctx.run.overflows += count
    step = ctx.current.step if event.step is None else event.step
    before, after, number, at = event.scale_before, event.scale_after, ctx.current.number, event.at
    scales = {"scale_before": before, "scale_after": after}
    ctx.record(EventKind.OVERFLOW, step, at, **scales, count=count, line=event.line)
    if after is not None:
        scale = Rows({LOSS_SCALE: [after]}, [step], Fidelity.PRINTED, [at])
        scale.attempt, scale.source_id = number, ctx.file.source_id
        ctx.update.rows.append(scale)
    if ctx.is_newest:
        ctx.run.loss_scale = ctx.run.loss_scale if after is None else after
        ctx.update.moved |= ctx.attempt.step is None
        ctx.signal(Skip(before, after, count, step, number, at, event.line))
    else:
        ctx.run.replay_due = True
