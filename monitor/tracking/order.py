"""What a step that is out of order means: a slower rank, a stray line or a new attempt."""

from operator import sub

from monitor.model.events import Batch
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.values import LOSS
from monitor.tracking import endings
from monitor.tracking.context import Context
from monitor.tracking.endings import BUFFER_CHARS

LATE_LINES = 3
"""One rank's line may come after this many later ones from the others."""
LEAP = 10
"""A step that is this many times further on than any before it may be a stray line's."""
_LEAP_OF_ANOTHER_TEMPLATE = 2
RELAUNCH_SECONDS = 2 * FLUSH_SECONDS
"""No job dies and is launched again in less."""
_LINE_FILES = (FileKind.LOG, FileKind.METRICS)


def leads(ctx: Context, batch: Batch, row: int, step: int) -> bool:
    """Whether the row moves its file's counter. One with no loss does so only to go further."""
    if not batch.leads or LOSS in batch.metrics:
        return batch.leads
    if ctx.attempt.finished and ctx.current.loss_steps:
        return False
    return step > (ctx.current.step or -1) or starts_over(ctx, batch, row, step)


def leaps(ctx: Context, step: int, leap: int = LEAP) -> bool:
    return 0 < leap * ctx.current.widest_gap < step - (ctx.current.step or 0)


def starts_over(ctx: Context, batch: Batch, row: int, step: int) -> bool:
    """Whether a row at this step is a new attempt's, and not a slower rank's."""
    current, recent, kind = ctx.current, ctx.current.loss_steps, ctx.file.kind
    is_its_counter, at = batch.template == current.template, batch.time_of(row)
    if LOSS not in batch.metrics:
        # In a log with no losses, such as many an RL run's, the counter alone shows a relaunch.
        is_far_back = step < (current.step or 0) // 2
        return is_its_counter and not recent and kind in _LINE_FILES and is_far_back
    has_died = endings.failure_in_file(ctx) and not endings.may_be_buffered(ctx)
    has_finished = ctx.attempt.finished and endings.was_announced(ctx)
    if current.may_be_relaunched and (has_died or has_finished):
        return True
    if not recent or kind is FileKind.DOCUMENT:
        return False
    if step > recent[-1]:
        return current.may_be_relaunched and _was_down(ctx, step - recent[-1], at)
    if current.may_be_relaunched or step == recent[-1]:
        return current.may_be_relaunched
    if current.lag and (ctx.attempt.failure is None or endings.may_be_buffered(ctx)):
        return step < recent[-1] - current.lag
    # Ranks keep in step, so the slower one's line is not stamped much later.
    stepped_at = ctx.attempt.times.last_step
    is_later = at and stepped_at and at > stepped_at + RELAUNCH_SECONDS
    if ctx.attempt.failure or kind is FileKind.EVENTS or (is_later and is_its_counter):
        return True
    if step in recent:
        return step == recent[0] and len(recent) > LATE_LINES
    stride = min(map(sub, recent[1:], recent), default=0)
    return step < max(recent[0], recent[-1] - LATE_LINES * stride)


def _was_down(ctx: Context, steps: int, at: float | None) -> bool:
    """Whether a silence far longer than so many steps take came before this row."""
    stepped_at, usual = ctx.attempt.times.last_step, ctx.run.pace.seconds_per_step()
    if not (at and stepped_at and usual):
        return False
    return at - stepped_at > max(endings.TEARDOWN_SECONDS, LEAP * steps * usual)


def note_buffer(ctx: Context, batch: Batch, row: int, step: int) -> None:
    """Steps that go back after just one or two buffers of output are those of another rank."""
    current, behind = ctx.current, max(ctx.current.loss_steps, default=0) - step
    if not batch.offsets or ctx.file.kind is not FileKind.LOG:
        return
    if current.first_offset is None:
        current.first_offset = batch.offsets[row]
    elif behind > 0 and not (current.lag or ctx.attempt.has_ended):
        # A buffer is written when the next line would not fit, and only rank 0 may have a banner.
        line = len(batch.lines[row]) + 1
        for size in (batch.offsets[row] - current.first_offset, batch.offsets[row]):
            if any(-line <= n * BUFFER_CHARS - size <= (n + 1) * line for n in (1, 2)):
                current.lag = 3 * behind


def may_be_stray(ctx: Context, batch: Batch, row: int, step: int) -> bool:
    """A step may be a stray's if it leaps, or if a line of another template goes back."""
    if batch.template == ctx.current.template or ctx.file.kind not in _LINE_FILES:
        # A terminal's copy keeps only a few of a bar's drawings, at any distance.
        is_drawn = batch.elapsed is not None and ctx.file.kind is FileKind.LOG
        return not is_drawn and ctx.file.kind is not FileKind.DOCUMENT and leaps(ctx, step)
    goes_back = not ctx.attempt.has_ended and starts_over(ctx, batch, row, step)
    return goes_back or leaps(ctx, step, _LEAP_OF_ANOTHER_TEMPLATE)


def follows_a_stray(ctx: Context, batch: Batch, step: int) -> bool:
    """The only loss so far was another template's and further on, as a reference value is."""
    current = ctx.current
    if current.number > 1 or ctx.attempt.has_ended or ctx.file.kind not in _LINE_FILES:
        return False
    is_alone = len(current.loss_steps) == 1 and current.template == current.first_template
    is_unlike = current.template not in (None, batch.template)
    return is_alone and is_unlike and step < current.loss_steps[0] - 1
