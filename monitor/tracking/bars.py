"""Follows the training bar."""

from msgspec import structs

from monitor.model.events import Batch, Progress
from monitor.tracking import attempts, endings, progress
from monitor.tracking.context import Context
from monitor.tracking.state import FileAttempt


def place(ctx: Context, bar: Progress) -> int:
    """Returns the step that the bar shows."""
    row, before = _as_row(bar), ctx.current
    may_wrap = not endings.was_announced(ctx)
    step, step_map = before.step_map.after(row, 0, bar.counter, may_wrap=may_wrap)
    if bar.provisional and step <= (before.step or 0):
        return step
    if bar.sure and bar.counter and before.used and step < (before.bar or 0) // 2:
        attempts.restart(ctx, bar.at, bar.line)
    attempts.enter_at(ctx, step, bar.at, is_bar=bar.elapsed is not None)
    attempt, current = ctx.attempt, ctx.current
    if current is not before:
        step, step_map = current.step_map.after(row, 0, bar.counter, may_wrap=False)
    if bar.closing and attempt.failure is not None:
        current.step = current.bar = attempt.stated_step = step
        if step > (attempt.step or 0):
            endings.move_failure(ctx, step)
        return step
    if not (bar.sure or attempt.trained):
        attempt.doubtful_bar_source = ctx.file.source_id
    elif not bar.sure and step_map.planned_steps(row, ctx.run.config) != attempt.total_steps:
        ctx.update.moved = True
        return step
    if not bar.provisional:
        current.step_map = step_map
        current.bar, current.bar_is_new, current.elapsed = step, True, bar.elapsed
    row, is_sure = dated(current, row, row.elapsed), bar.sure and step > (attempt.resumed_from or 0)
    progress.plan(ctx, row, step_map)
    progress.reach(ctx, row, [step], sure=is_sure, timed=not bar.provisional)
    return step


def dated(current: FileAttempt, rows: Batch, elapsed: list[float] | None) -> Batch:
    """Gives rows with no timestamps those that the bar's clock implies."""
    if rows.times or not elapsed or current.clock_offset is None:
        return rows
    return structs.replace(rows, times=[current.clock_offset + seconds for seconds in elapsed])


def _as_row(bar: Progress) -> Batch:
    return Batch(
        metrics={},
        lines=[bar.line],
        unit=bar.unit,
        size=bar.size,
        epochs=None if bar.epoch is None else [bar.epoch],
        planned_epochs=bar.planned_epochs,
        first_epoch=bar.first_epoch,
        times=None if bar.at is None else [bar.at],
        elapsed=None if bar.elapsed is None else [bar.elapsed],
    )
