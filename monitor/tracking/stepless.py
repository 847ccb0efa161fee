"""Places the rows that print no counter. They go to the step at which their file stands."""

from math import inf, isfinite

from monitor.model.events import Batch, Finish
from monitor.model.files import FLUSH_SECONDS
from monitor.model.values import EVAL_LOSS, LOSS
from monitor.tracking import attempts, duplicates, endings, progress, records
from monitor.tracking.context import Context

TOOK_THE_BARS_STEP = -1
"""As a record's `bar_step`, this marks a reading whose step is withdrawn if stdout is buffered."""


def place(ctx: Context, batch: Batch, start: int) -> int:
    """Places the row at `start` and all that plainly follow from it. Returns the next row."""
    attempts.catch_up(ctx, None)
    while batch.epochs and not ctx.is_newest and 0 < ctx.attempt.epochs_done < batch.epochs[start]:
        ctx.file.enter(ctx.current.number + 1)
    _find_attempt(ctx, batch, start)
    attempt, current = ctx.attempt, ctx.current
    rows = batch.part(start, _end_of_stretch(ctx, batch, start))
    step = _step_of_loss(ctx, rows) if LOSS in rows.metrics else current.step
    if step and step == current.step_map.size and attempt.had_other_bars and not attempt.trained:
        step = None  # One full bar of several may have counted the evaluation's own batches.
    if step is None or attempt.losses_are_buffered:
        # Another file of the launch may have given the first of these losses already.
        name = next((name for name in (LOSS, EVAL_LOSS) if name in rows.metrics), None)
        if news := duplicates.count_new(ctx, name, len(rows)) if name else len(rows):
            records.keep(ctx, rows.part(len(rows) - news, len(rows)), None)
    elif current.bar is not None and len(current.loss_steps) <= 1:
        records.keep(ctx, rows, [step], may_move=True, bar_steps=[TOOK_THE_BARS_STEP])
    else:
        records.keep(ctx, rows, [step])
    if LOSS not in rows.metrics and endings.failure_in_file(ctx):
        attempt.ending.chars_since_failure += len(rows.lines[0])
    if rows.epochs:
        _end_epoch(ctx, rows, rows.epochs[-1])
    return start + len(rows)


def end_of_finite_losses(batch: Batch, start: int, stop: int) -> int:
    """A loss with no step that is not finite goes alone, since it is never taken for a copy."""
    losses = batch.metrics.get(LOSS)
    broken = (row for row in range(start, stop) if losses and not isfinite(losses[row]))
    return max(next(broken, stop), start + 1)


def _end_of_stretch(ctx: Context, batch: Batch, start: int) -> int:
    """The first row after `start` that needs a decision, as a repeated or last epoch does."""
    attempt, epochs, stop = ctx.attempt, batch.epochs, len(batch)
    is_training = attempt.trained and not attempt.failure
    if ctx.current.step is not None or not is_training or (epochs and not ctx.is_newest):
        return start + 1
    if epochs:
        planned = ctx.current.step_map.planned_epochs(batch, ctx.run.config)
        last, stop = (planned or inf) - 1, start + 1
        while stop < len(epochs) and 0 < epochs[stop - 1] < epochs[stop] < last:
            stop += 1
    return end_of_finite_losses(batch, start, stop)


def _step_of_loss(ctx: Context, rows: Batch) -> int | None:
    attempt, current = ctx.attempt, ctx.current
    elsewhere = ctx.run.files.get(attempt.doubtful_bar_source or 0, ctx.file)
    if elsewhere is not ctx.file and attempt.had_other_bars and not attempt.trained:
        progress.forget_doubtful_bar(ctx, elsewhere)  # That file draws a bar an epoch.
    if _has_outlived_its_bar(ctx, rows):
        attempt.finished, attempt.losses_are_buffered = False, True
        progress.forget_doubtful_bar(ctx, ctx.file)
        ctx.update.recount.add(attempt.number)
    progress.note_training(ctx, rows)
    ctx.update.moved = True
    if current.step is not None and current.loss_steps[-1:] != [current.step]:
        current.loss_steps = [*current.loss_steps[-1:], current.step]
        return current.step
    # If the very first losses come together, stdout is buffered and the bar tells nothing.
    if len(current.loss_steps) == 1 and current.bar is not None and not attempt.losses_are_buffered:
        attempt.losses_are_buffered = True
        ctx.update.recount.add(attempt.number)
    return None


def _has_outlived_its_bar(ctx: Context, rows: Batch) -> bool:
    """Losses go on below a lone, full bar, so it counted something else, such as files loaded.

    Losses that sat in a buffer come right after the bar's end, and seldom one to each epoch.
    """
    current, written = ctx.current, ctx.attempt.progress_written or ctx.written
    is_lone = current.bar is not None and current.bar == current.step_map.size
    if not is_lone or current.loss_steps != [current.bar] or endings.was_announced(ctx):
        return False
    is_next_epoch = rows.epochs is not None and rows.epochs[0] - 1 == current.summary_epoch
    return is_next_epoch or ctx.written > written + FLUSH_SECONDS


def _find_attempt(ctx: Context, batch: Batch, row: int) -> None:
    """Epochs that go back belong to another training: the next fold, model or try."""
    current, epoch = ctx.current, batch.epochs[row] if batch.epochs else None
    if LOSS in batch.metrics and batch.leads:
        last = current.summary_epoch
        goes_back = epoch is not None and last is not None and epoch < last - (epoch > 1)
        if epoch is not None and epoch == last and not current.several_an_epoch:
            goes_back = endings.was_announced(ctx)
        stands_still = current.step is None and (epoch or 0) <= (last or 0)
        if goes_back or (current.may_be_relaunched and stands_still):
            attempts.restart(ctx, batch.time_of(row), batch.lines[row])
        if epoch is not None:
            ctx.current.several_an_epoch |= epoch == ctx.current.summary_epoch
        if epoch is not None or ctx.current.template is None:
            ctx.current.follow(batch.template)
        ctx.current.may_be_relaunched = False
    elif epoch is not None and current.template is None:
        _follow_scores(ctx, batch.part(row, row + 1), epoch)


def _follow_scores(ctx: Context, row: Batch, epoch: int) -> None:
    """Where no line gives a training loss, the epochs of the scores are all that shows training."""
    template, last = ctx.current.evaluated or (row.template, epoch)
    if template != row.template and epoch <= last + 1:
        return
    if epoch <= 1 < last:
        attempts.restart(ctx, row.time_of(0), row.lines[0])
    elif epoch > last and template == row.template and ctx.current.bar is None:
        progress.note_training(ctx, row)
    ctx.current.evaluated = (row.template, epoch)


def _end_epoch(ctx: Context, rows: Batch, epoch: int) -> None:
    """A line has summed up an epoch, and the last epoch's summary finishes the attempt."""
    attempt, step_map = ctx.attempt, ctx.current.step_map
    step_map.learn_numbering(rows, epoch)
    step_map.epoch_was_summed_up, planned = True, step_map.planned_epochs(rows, ctx.run.config)
    if LOSS in rows.metrics and rows.leads:
        before = [ctx.current.summary_epoch or 0, *(rows.epochs or ())][-2]
        progress.plan_epochs(ctx, planned, epoch, epoch - before)
        ctx.current.summary_epoch, attempt.epochs_done = epoch, max(attempt.epochs_done, epoch)
    is_last = planned is not None and planned - 1 + step_map.first_epoch <= epoch <= planned
    has_length = step_map.size or step_map.epoch_length
    is_mid_epoch = ctx.current.several_an_epoch or (has_length and not step_map.is_at_the_end)
    if is_last and attempt.trained and not is_mid_epoch and attempt.failure is None:
        endings.finish(ctx, Finish(at=rows.time_of(-1)))
