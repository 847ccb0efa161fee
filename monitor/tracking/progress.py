"""How far an attempt has got, and how far it means to go."""

from bisect import bisect_right

from monitor.model.events import Batch
from monitor.model.files import FileKind
from monitor.model.signals import Miscounted, Ticks
from monitor.tracking import endings
from monitor.tracking.context import Context
from monitor.tracking.pace import Pace
from monitor.tracking.state import FileState
from monitor.tracking.steps import PrintedCounter


def reach(
    ctx: Context, rows: Batch, steps: list[int], *, sure: bool, timed: bool = True
) -> list[Ticks]:
    """The file has shown these rising steps, which are `sure` if they must be training's."""
    attempt, current, last = ctx.attempt, ctx.current, steps[-1]
    current.step = max(current.step or 0, last)
    if sure:
        _confirm_training(ctx, rows, steps[0])
    if attempt.stated_step is None or last > attempt.stated_step:
        attempt.stated_step = last
        if attempt.step is None or last > attempt.step:
            advance(ctx, last, rows)
    if not (timed and ctx.is_newest):
        return []
    start, sheet = bisect_right(steps, attempt.resumed_from or 0), attempt.timesheet
    ticks = ctx.run.pace.advance(ctx.file.source_id, steps, rows, start, sheet)
    sheet.has_bar |= not rows.metrics
    for each in ticks:
        sheet.add(each.step, each.steps, each.seconds, each.pause, ctx.run)
    ctx.update.signals += ticks
    return ticks


def note_training(ctx: Context, rows: Batch) -> None:
    """A training loss shows progress even when nothing tells its step."""
    attempt, had_trained = ctx.attempt, ctx.attempt.trained
    _confirm_training(ctx, rows, attempt.step)
    if not had_trained:
        finish_if_done(ctx, None)
    if not attempt.step:
        advance(ctx, attempt.step, rows)


def advance(ctx: Context, step: int | None, rows: Batch) -> None:
    """The attempt has got further than any file had shown."""
    attempt = ctx.attempt
    if attempt.has_ended:
        endings.step_after_the_end(ctx, step, rows.lines[-1])
    attempt.ending.may_have_closed = False
    attempt.step, ctx.run.phase, ctx.update.stepped = step, None, True
    attempt.progress_source, attempt.progress_written = ctx.file.source_id, ctx.written


def plan(ctx: Context, row: Batch, step_map: PrintedCounter) -> None:
    """Takes the attempt's planned steps from the row that the step map is at."""
    attempt, total = ctx.attempt, step_map.planned_steps(row, ctx.run.config)
    if step_map.per_epoch:
        attempt.epoch_steps = row.size or step_map.epoch_length or attempt.epoch_steps
    if step_map.epoch is not None:
        plan_epochs(ctx, step_map.planned_epochs(row, ctx.run.config), step_map.epoch)
    was_one_epochs = total is None and row.size == attempt.total_steps
    if total == attempt.total_steps or not (total or was_one_epochs):
        return
    if attempt.total_steps is None or ctx.file.kind is FileKind.LOG:
        if attempt.step == attempt.total_steps and not 0 < (total or 0) <= (attempt.step or 0):
            attempt.finished = False
        attempt.total_steps = total


def plan_epochs(ctx: Context, planned: int | None, epoch: int, stride: int = 1) -> None:
    left = (planned or 0) - epoch
    ctx.attempt.epochs_left = left if left > max(stride, 1) else 0


def finish_if_done(ctx: Context, at: float | None) -> None:
    attempt, step_map = ctx.attempt, ctx.current.step_map
    if attempt.trained and attempt.step and not attempt.finished:
        left = (ctx.run.planned_steps(attempt) or 0) - attempt.step
        # A loop that counts from 0 ends one short of its total.
        from_zero = step_map.stride == 1 and step_map.opening and step_map.opening[0] == 0
        from_zero = from_zero or (step_map.per_epoch and step_map.first_epoch == 0)
        if left == 0 or (left == 1 and from_zero and ctx.current.bar is None):
            endings.mark_finished(ctx, at)


def forget_doubtful_bar(ctx: Context, file: FileState) -> None:
    """The file's bar has proved to be counting something else, such as the loading of data."""
    ctx.attempt.had_other_bars = True
    forget_steps(ctx, file)


def forget_steps(ctx: Context, file: FileState) -> None:
    attempt, current = ctx.attempt, file.current
    if attempt.resume_is_guessed:
        attempt.resumed_from, attempt.resume_is_guessed = None, False
    attempt.step = attempt.total_steps = attempt.stated_step = attempt.doubtful_bar_source = None
    current.step = current.bar = current.elapsed = current.clock_offset = None
    current.bar_is_new, current.widest_gap, current.step_map = False, 0, PrintedCounter()
    if ctx.is_newest:
        _forget_pace(ctx)


def take_back_steps(ctx: Context, other: FileState) -> None:
    """The other file's counter is not the run's, so the step is that of the file in hand."""
    attempt, step = ctx.attempt, ctx.current.step
    if attempt.progress_source == other.source_id and (step or 0) < (attempt.step or 0):
        attempt.step = attempt.stated_step = step
        attempt.progress_source = ctx.file.source_id
        _forget_pace(ctx)
        endings.move_failure(ctx, step)
        finish_if_done(ctx, None)


def _confirm_training(ctx: Context, rows: Batch, first_step: int | None) -> None:
    attempt, times = ctx.attempt, ctx.attempt.times
    ctx.current.used = ctx.file.has_steps = True
    # An event file's clock is in UTC, and a console's may not be.
    if rows.times and (ctx.file.kind is FileKind.LOG or not ctx.run.has_console()):
        times.first_step = times.first_step or rows.times[0]
        times.last_step = max(times.last_step or 0, rows.times[-1])
        times.see(rows.times[0])
        times.see(rows.times[-1])
    if not attempt.trained:
        attempt.trained, attempt.dataset = True, ctx.run.config.dataset
        origin = attempt.resumed_from or max((first_step or 0) - 1, 0)
        if first_step is not None or attempt.resumed_from is not None:
            attempt.timesheet.origin = origin
        if attempt.number > 1 and first_step is not None:
            ctx.update.resumed_from[attempt.number] = origin


def _forget_pace(ctx: Context) -> None:
    ctx.run.pace = Pace(began_at=ctx.run.pace.began_at)
    ctx.attempt.timesheet.forget_steps()
    ctx.signal(Miscounted())
