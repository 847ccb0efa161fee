"""Places the rows that print a counter: in an attempt, and at their steps.

A leading row moves its file's counter, and a side row, such as an evaluation, only refers to it.
A stray is a line from elsewhere, such as `[reference] step 4000 | loss 1.1`. A stretch is a series
of rows that need no decision, and so are placed together.
"""

from math import inf, isfinite

from msgspec import structs

from monitor.model.events import GLOBAL_UNITS, Batch, Unit
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.values import EVAL_LOSS, LOSS, MAX_STEP
from monitor.tracking import attempts, corrections, endings, order, progress, records
from monitor.tracking.context import Context
from monitor.tracking.logging_interval import ENOUGH_EVIDENCE, add_evidence
from monitor.tracking.state import FileAttempt
from monitor.tracking.stepless import end_of_finite_losses
from monitor.tracking.steps import PrintedCounter


def place(ctx: Context, batch: Batch, start: int) -> int:
    """Places the row at `start` and all that plainly follow from it.

    Returns the next row to place. That is `start` again if earlier rows had to move first.
    """
    step, step_map = _step_of(ctx, batch, start)
    if ctx.file.kind is FileKind.TABLE and _is_known_row(ctx, batch, start, step):
        return start + 1
    if ctx.file.counts_other_units or step > MAX_STEP:
        ctx.update.moved |= LOSS in batch.metrics
        stop = end_of_finite_losses(batch, start, start + 1 if step > MAX_STEP else len(batch))
        records.keep(ctx, batch.part(start, stop), None)
        return stop
    if step == 0 and ctx.current.step is None and _is_only_a_rate(batch):
        records.keep(ctx, batch.part(start, start + 1), [step])
        return start + 1
    if not order.leads(ctx, batch, start, step):
        return _place_side_rows(ctx, batch, start, step)
    if missed := ctx.current.step_map.steps_missed(step_map):
        corrections.shift(ctx, missed)
        return start
    if ctx.current.doubtful_row and _accepts_doubtful_row(ctx, step, batch.template):
        return start
    if order.follows_a_stray(ctx, batch, step):
        corrections.withdraw(ctx, ctx.current.template or 0)
        ctx.update.replay = True
        return start
    if order.may_be_stray(ctx, batch, start, step):
        row, ctx.update.moved = batch.part(start, start + 1), True
        metrics = row.metrics if _keep_stray(ctx, row, step) else {}
        ctx.current.doubtful_row = structs.replace(row, metrics=metrics, lines=[row.lines[0]])
        return start + 1
    return _place_leading(ctx, batch, start, step, step_map)


def flush_doubtful_row(ctx: Context) -> None:
    """No row follows the one that waits, so it counts if it looks like those before it."""
    row, ctx.current.doubtful_row = ctx.current.doubtful_row, None
    if row is not None and row.template == ctx.current.template:
        _place_leading(ctx, row, 0, *_step_of(ctx, row, 0))


def _is_only_a_rate(batch: Batch) -> bool:
    """DeepSpeed prints one at step 0 as it starts, and may never print a step again."""
    has_loss = LOSS in batch.metrics or EVAL_LOSS in batch.metrics
    return batch.unit is Unit.STEP and not (has_loss or batch.size)


def _step_of(ctx: Context, batch: Batch, row: int) -> tuple[int, PrintedCounter]:
    assert batch.counters
    step_map, counter = ctx.current.step_map, batch.counters[row]
    if not batch.leads:
        return step_map.look_up(batch, row, counter), step_map
    has_ended_epoch = step_map.per_epoch and (step_map.is_at_the_end or not step_map.size)
    is_same_counter = has_ended_epoch or batch.template == ctx.current.template
    may_wrap = is_same_counter and not (ctx.current.may_be_relaunched or endings.was_announced(ctx))
    return step_map.after(batch, row, counter, may_wrap=may_wrap)


def _place_leading(ctx: Context, batch: Batch, start: int, step: int, to: PrintedCounter) -> int:
    assert batch.counters
    before, has_loss, at = ctx.current.step_map, LOSS in batch.metrics, batch.time_of(start)
    if has_loss and at and ctx.file.kind is FileKind.EVENTS and ctx.file.last_at is None:
        _continue_earlier_event_file(ctx, at)
    order.note_buffer(ctx, batch, start, step)
    if order.starts_over(ctx, batch, start, step):
        attempts.restart(ctx, at, batch.lines[start])
    attempts.enter_at(ctx, step, at)
    _check_doubtful_bar(ctx, step, to.planned_steps(batch, ctx.run.config))
    current = ctx.current
    if current.step_map is not before:
        step, to = _step_of(ctx, batch, start)
        order.note_buffer(ctx, batch, start, step)
    current.step_map, current.may_be_relaunched = to, current.may_be_relaunched and not has_loss
    current.follow(batch.template)
    progress.plan(ctx, batch, to)
    last = current.loss_steps[-1] if current.loss_steps else current.step
    current.widest_gap = max(current.widest_gap, 0 if last is None else step - last)
    is_plain = last is None or step > last or current.lag
    highest = _end_of_plain_steps(ctx, step) if is_plain else step
    widest = inf if ctx.file.kind is FileKind.DOCUMENT else order.LEAP * current.widest_gap
    by_epoch = batch.unit not in GLOBAL_UNITS and to.per_epoch is not False
    steps, gap = _stretch(batch, start, step, highest, widest, by_epoch=by_epoch)
    rows, row = batch.part(start, start + len(steps)), start + len(steps) - 1
    if row > start:
        current.widest_gap = max(current.widest_gap, gap)
        to.move_to(batch, row, batch.counters[row], batch.counters[row - 1])
        to.epoch = batch.epochs[row] if batch.epochs else to.epoch
    if has_loss:
        _note_loss_steps(ctx, rows, steps)
    ticks = progress.reach(ctx, rows, steps, sure=steps[-1] > 0 or has_loss)
    records.keep(ctx, rows, steps, ticks)
    return row + 1


def _end_of_plain_steps(ctx: Context, step: int) -> int:
    """A row beyond this step may change the attempt's state, as by finishing it."""
    attempt, planned = ctx.attempt, ctx.run.planned_steps(ctx.attempt) or 0
    if not attempt.trained or attempt.stepless_nan_source or ctx.file.reread_to is not None:
        return step
    if attempt.failure or attempt.finished or not ctx.is_newest:
        return attempt.step or 0
    return planned - 2 if step <= planned else MAX_STEP


def _stretch(
    batch: Batch, start: int, step: int, highest: int, widest: float, *, by_epoch: bool
) -> tuple[list[int], int]:
    """The steps from the row at `start` on for as long as they rise, and their widest gap."""
    assert batch.counters
    counters, epochs = batch.counters, batch.epochs if by_epoch else None
    steps, shift, most = [step], step - counters[start], 0
    stride, rows = counters[min(start + 1, len(batch) - 1)] - counters[start], len(batch) - start
    last = step + stride * (rows - 1)
    if 0 < stride <= widest and counters[-1] + shift == last <= highest and not epochs:
        # Most batches go on evenly to their ends, which is far quicker to check as a whole.
        even = list(range(step, last + 1, stride))
        if even == ([each + shift for each in counters[start:]] if shift else counters[start:]):
            return even, stride
    for row in range(start + 1, len(counters)):
        gap = counters[row] + shift - step
        step += gap
        if not 0 < gap <= widest or step > highest or (epochs and epochs[row] != epochs[start]):
            break
        steps.append(step)
        most = gap if gap > most else most
    return steps, most


def _place_side_rows(ctx: Context, batch: Batch, start: int, step: int) -> int:
    # An event file may log its rate by step and its loss by epoch, so that rate shows nothing.
    shows_progress = EVAL_LOSS in batch.metrics or ctx.file.kind is not FileKind.EVENTS
    if shows_progress and order.leaps(ctx, step):
        _keep_stray(ctx, batch.part(start, start + 1), step)
        return start + 1
    attempts.enter_at(ctx, step, batch.time_of(start))
    _check_doubtful_bar(ctx, step, None)
    attempt, highest = ctx.attempt, MAX_STEP
    if attempt.finished and ctx.file.kind is not FileKind.LOG and step - 1 == attempt.step:
        step -= 1  # Lightning files a test after its fit under the next step.
    if shows_progress or not ctx.is_newest:
        highest = min(ctx.current.step or 0, attempt.step or 0)
    steps, _ = _stretch(batch, start, step, highest, inf, by_epoch=True)
    rows = batch.part(start, start + len(steps))
    if shows_progress:
        progress.reach(ctx, rows, steps, sure=step > 0)
    records.keep(ctx, rows, steps)
    return start + len(steps)


def _check_doubtful_bar(ctx: Context, step: int, total: int | None) -> None:
    """A bar that is far ahead of the first stated step was counting something else."""
    attempt = ctx.attempt
    if attempt.doubtful_bar_source == ctx.file.source_id and not attempt.trained:
        is_ahead = (attempt.step or 0) > step + 1 or attempt.step == attempt.total_steps
        if is_ahead or total not in (None, attempt.total_steps):
            progress.forget_doubtful_bar(ctx, ctx.file)


def _accepts_doubtful_row(ctx: Context, step: int, template: int) -> bool:
    """The row that waits was a stray if the next, at `step`, goes on from those before it."""
    current, last, gap = ctx.current, ctx.current.step or 0, ctx.current.widest_gap
    row, current.doubtful_row = current.doubtful_row, None
    assert row
    doubtful, step_map = _step_of(ctx, row, 0)
    is_stray = last <= step <= doubtful if doubtful > last else step > last
    if is_stray or row.template != template == current.template:
        return False
    _place_leading(ctx, row, 0, doubtful, step_map)
    # The lines may have grown rarer, but one leap says nothing of that.
    current.widest_gap = max(gap, step - doubtful)
    return True


def _keep_stray(ctx: Context, row: Batch, step: int) -> bool:
    """Returns whether the row is left out for its finite loss. A NaN must alert at any step."""
    is_left_out = LOSS in row.metrics and isfinite(row.metrics[LOSS][0])
    if not is_left_out:
        records.keep(ctx, row, [step])
    return is_left_out


def _note_loss_steps(ctx: Context, rows: Batch, steps: list[int]) -> None:
    last_few, evidence = slice(-order.LATE_LINES - 1, None), ctx.attempt.interval.loss_steps
    ctx.current.loss_steps = sorted({*ctx.current.loss_steps, *steps[last_few]})[last_few]
    for step in steps[: ENOUGH_EVIDENCE - len(evidence)]:
        add_evidence(evidence, step)
    if ctx.file.kind is FileKind.EVENTS:
        ctx.file.last_at = rows.time_of(-1)


def _continue_earlier_event_file(ctx: Context, at: float) -> None:
    """Each launch opens a new event file, which goes on from the last one."""
    ended = {file.last_at: file.current for file in ctx.run.files.values() if file.last_at}
    if latest := max((last_at for last_at in ended if last_at < at), default=None):
        last = ended[latest]
        ctx.file.current = FileAttempt(last.number, loss_steps=list(last.loss_steps))


def _is_known_row(ctx: Context, batch: Batch, row: int, step: int) -> bool:
    """A table that gains a column is rewritten at once. A relaunch's differs, or grows."""
    file, own = ctx.file, (step, batch.metrics[LOSS][row]) if LOSS in batch.metrics else None
    first = file.first_loss or own
    if file.reread_to is not None and step <= file.reread_to:
        differs = own and first and step <= first[0] and own != first
        if not differs and ctx.written < file.reread_written + FLUSH_SECONDS:
            return True
        attempts.restart(ctx, batch.time_of(row))
        first = own
    file.reread_to, file.first_loss = None, first
    return False
