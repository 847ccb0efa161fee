"""How an attempt ends: which errors stand, which the job got over, and whether it finished.

Within a file, order tells. Between files there are only their modification times, and a dying
job's files get their last bytes in any order, so it takes more to show that the job lived on.
"""

from msgspec import structs

from monitor.model.clues import Sign
from monitor.model.events import Cause, Chatter, Closing, Failure, Finish, Stopping
from monitor.model.files import FLUSH_SECONDS
from monitor.model.signals import Failed, Finished, Survived
from monitor.model.stored import EventKind
from monitor.tracking.causes import best_explanation, is_own_error
from monitor.tracking.context import SCHEDULER, Context
from monitor.tracking.state import AttemptState

TEARDOWN_SECONDS = 300.0
"""A batch script or an upload may write for this long after its job has died."""
_TEARDOWN_LINES = 256
SHUTDOWN_SECONDS = 120.0
"""Steps this long after a scheduler's notice are another launch's."""
_SHUTDOWN_STEPS = 50
"""The same, in a log with no clock."""
BUFFER_CHARS = 8192
"""Python's stdout may hold back this much, and write it only after the traceback."""
MAX_FAILURES = 64
HEADLINE_CHARS = 300
_LINES_OF_GOING_ON = 32
_MAX_CLOSING_WORDS = 16
_MAX_OUTLIVED_FINISHES = 4


def fail(ctx: Context, failure: Failure) -> None:
    attempt, ending, known = ctx.attempt, ctx.attempt.ending, ctx.attempt.failure
    headline = structs.replace(failure, lines=(), line=failure.line[:HEADLINE_CHARS])
    if len(attempt.failures) < MAX_FAILURES and headline not in attempt.failures:
        attempt.failures.append(headline)
    if known is None:
        attempt.failure_step = attempt.step if attempt.trained else None
        ending.failure_source, ending.failure_written = ctx.file.source_id, ctx.written
        ending.seconds_trained, ending.outlived_written = ctx.run.pace.seconds, None
        ending.chars_since_failure, ending.failed_in_training = 0, attempt.trained
        ctx.current.may_be_relaunched = False
    elif not _replaces(ctx, known, failure):
        failure = best_explanation(known, failure, same_file=failure_in_file(ctx) is not None)
        if failure is known:
            return
    attempt.failure, ending.lines_since_failure = failure, 0
    has_steps_left = (attempt.step or 0) + 1 < (ctx.run.planned_steps(attempt) or 0)
    if failure.cause is Cause.CANCELLED and ctx.file.source_id == SCHEDULER and has_steps_left:
        attempt.finished = False
    if known is None or known.line != failure.line:
        record_error(ctx, failure)
    ctx.signal(Failed(failure, attempt.failure_step))


def stop_early(ctx: Context, event: Stopping) -> None:
    ctx.attempt.stopped_early, ctx.attempt.ending.stopping_step = True, ctx.attempt.step or 0
    if event.cause is Cause.CANCELLED:
        fail(ctx, Failure(Cause.CANCELLED, (event.line,), at=event.at, line=event.line))


def finish(ctx: Context, event: Finish) -> None:
    attempt, ending = ctx.attempt, ctx.attempt.ending
    attempt.interval.closing_epoch = event.epoch or attempt.interval.closing_epoch
    if event.step is not None and event.step > (attempt.step or 0):
        attempt.step = attempt.stated_step = event.step
    if attempt.stopped_early or (attempt.failure and attempt.failure.cause is Cause.CANCELLED):
        return  # A job that stops on a signal prints the same last words as any other.
    if event.line and ending.outlived_finishes >= _MAX_OUTLIVED_FINISHES:
        ending.may_have_closed = True  # The script prints such a line after every epoch.
        return
    if ctx.file.source_id != SCHEDULER:
        # At rest, a whole run below an error is as likely to be the next launch.
        is_flushed = (ctx.live or ending.failed_in_training) and may_be_buffered(ctx)
        # A job script says that it is done as soon as its dead trainer has been torn down.
        wait = TEARDOWN_SECONDS if attempt.trained else FLUSH_SECONDS
        if (failure_in_file(ctx) or since_failure(ctx) > wait) and not is_flushed:
            survive(ctx)
        ending.finish_source, ending.finish_written = ctx.file.source_id, ctx.written
    mark_finished(ctx, event.at)


def note_closing(ctx: Context, event: Closing) -> None:
    ending, words = ctx.attempt.ending, event.words[:60]
    is_new = words not in ending.closing_words and len(ending.closing_words) < _MAX_CLOSING_WORDS
    if is_new and ctx.attempt.trained and ctx.attempt.progress_source == ctx.file.source_id:
        ending.closing_words.append(words)
        ending.may_have_closed = True


def mark_finished(ctx: Context, at: float | None) -> None:
    if not ctx.attempt.finished:
        ctx.attempt.finished = True
        ctx.record(EventKind.FINISH, ctx.attempt.step, at)
        ctx.signal(Finished(at))


def was_announced(ctx: Context) -> bool:
    """Whether a line has said that it is over, as opposed to a counter that reached its end."""
    attempt = ctx.attempt
    said_so = attempt.finished and attempt.ending.finish_source is not None
    return said_so or attempt.failure is not None or attempt.stopped_early


def step_after_the_end(ctx: Context, step: int | None, line: str) -> None:
    attempt, ending, source_id = ctx.attempt, ctx.attempt.ending, ctx.file.source_id
    if attempt.failure is not None:
        _step_after_failure(ctx, step, line)
    # It was only a stage that finished, unless another file is just catching up.
    is_later = ctx.written > ending.finish_written + TEARDOWN_SECONDS
    is_news = attempt.finished and (ending.finish_source in (None, source_id) or is_later)
    # With no steps, only time tells new losses from those that sat in a buffer.
    is_further = attempt.step is not None or ctx.written > ending.finish_written + FLUSH_SECONDS
    if is_news and is_further and source_id == attempt.progress_source:
        attempt.finished = step is not None and step == ctx.run.planned_steps(attempt)
        ending.outlived_finishes += ending.finish_source is not None
        ending.finish_source = None
    # A job that trains on for long has only saved on the signal, or was resumed unannounced.
    attempt.stopped_early &= (step or 0) <= ending.stopping_step + _SHUTDOWN_STEPS


def _step_after_failure(ctx: Context, step: int | None, line: str) -> None:
    ending, is_same_file = ctx.attempt.ending, failure_in_file(ctx) is not None
    ending.chars_since_failure += len(line) if is_same_file else 0
    if not may_be_buffered(ctx):
        # One burst of steps may be a buffer's last flush, but a second shows life.
        twice = ending.outlived_written is not None and ctx.written > ending.outlived_written + 1
        if is_same_file or twice or since_failure(ctx) > TEARDOWN_SECONDS:
            survive(ctx)
            return
        if ending.outlived_written is None and since_failure(ctx) > 0:
            ending.outlived_written = ctx.written
    if (step or 0) > (ctx.attempt.step or 0):
        move_failure(ctx, step)


def note_chatter(ctx: Context, event: Chatter) -> None:
    """Output goes on below an error. If steps were coming, only a step can clear it."""
    ctx.file.output_after_errors = all(_outlives(event, each) for each in ctx.file.undated_errors)
    ctx.file.lines_since_error = event.lines
    if (failure := failure_in_file(ctx)) is not None:
        ctx.attempt.ending.lines_since_failure = event.lines
        if is_idle(ctx.attempt) and _outlives(event, failure, since_failure(ctx)):
            survive(ctx)


def note_evaluation(ctx: Context) -> None:
    """After the last step, only an evaluation can show that the job got over a caught error."""
    is_new = failure_in_file(ctx) and since_failure(ctx) > FLUSH_SECONDS
    if is_new and ctx.attempt.finished and ctx.attempt.caught_its_errors:
        survive(ctx)


def _outlives(output: Chatter, failure: Failure, seconds: float = 0.0) -> bool:
    """Whether more has been printed below the error, or for longer, than a dying job prints."""
    if failure.final or failure.cause is not Cause.EXCEPTION:
        return False
    if output.at is not None and failure.at is not None:
        seconds = max(seconds, output.at - failure.at)
    return seconds > TEARDOWN_SECONDS or output.lines >= _TEARDOWN_LINES


def is_idle(attempt: AttemptState) -> bool:
    """No steps are due, so their absence after an error proves nothing."""
    return attempt.finished or not attempt.trained


def move_failure(ctx: Context, step: int | None) -> None:
    """The attempt was at another step than had been shown when its error came."""
    if (failure := ctx.attempt.failure) is not None:
        ctx.attempt.step = ctx.attempt.failure_step = step
        ctx.signal(Failed(failure, step))


def survive(ctx: Context) -> None:
    attempt = ctx.attempt
    if attempt.failure is not None and not attempt.failure.final:
        attempt.failure, attempt.failure_step, attempt.failures = None, None, []
        attempt.clues = {k: c for k, c in attempt.clues.items() if c.sign is Sign.STARTED}
        ctx.signal(Survived())


def make_replaceable(ctx: Context) -> None:
    """The error stands for now, but gives way to any later one."""
    ctx.attempt.ending.lines_since_failure = _LINES_OF_GOING_ON


def failure_in_file(ctx: Context) -> Failure | None:
    """The attempt's failure, if it was first read in the file in hand."""
    return ctx.attempt.failure if ctx.attempt.ending.failure_source == ctx.file.source_id else None


def since_failure(ctx: Context) -> float:
    return ctx.written - ctx.attempt.ending.failure_written


def may_be_buffered(ctx: Context) -> bool:
    """Whether the line in hand may have been printed before the uncaught error above it."""
    failure, is_soon = failure_in_file(ctx), since_failure(ctx) <= FLUSH_SECONDS
    fits = ctx.attempt.ending.chars_since_failure <= BUFFER_CHARS
    return failure is not None and failure.uncaught and is_soon and fits


def is_past_shutdown(ctx: Context, step: int, at: float | None) -> bool:
    """Whether this step comes too long after a final notice to be of the same launch."""
    attempt, failure, pace = ctx.attempt, ctx.attempt.failure, ctx.run.pace
    if failure is None or not failure.final or step <= (attempt.step or 0):
        return False
    if since_failure(ctx) > SHUTDOWN_SECONDS:
        return True
    if pace.source_id is None:
        return step - (attempt.failure_step or 0) > _SHUTDOWN_STEPS
    last = pace.timestamp()
    # Both gaps must be long, since the scheduler's clock may be in another zone than the job's.
    if at and last and failure.at and min(at - last, at - failure.at) > SHUTDOWN_SECONDS:
        return True
    allowed = SHUTDOWN_SECONDS + 3 * (pace.seconds_per_step() or 0)
    return pace.seconds - attempt.ending.seconds_trained > allowed


def record_error(ctx: Context, failure: Failure) -> None:
    where, cause = (ctx.attempt.failure_step, failure.at), failure.cause.value
    line, lines, rank = failure.line, list(failure.lines), failure.origin.rank
    ctx.record(EventKind.ERROR, *where, cause=cause, line=line, lines=lines, rank=rank)


def _replaces(ctx: Context, known: Failure, later: Failure) -> bool:
    if ctx.file.source_id == SCHEDULER:
        # A log shows the same line whoever cancelled the job, so the scheduler's word counts.
        return Cause.CANCELLED in (known.cause, later.cause) and not later.echo
    lines = ctx.attempt.ending.lines_since_failure
    return failure_in_file(ctx) is not None and is_left_behind(known, later, lines)


def is_left_behind(known: Failure, later: Failure, lines_between: int) -> bool:
    """Whether the job got over the known error, or was launched again, before the later one."""
    may_be_harmless = known.cause is Cause.EXCEPTION and not known.uncaught
    went_on = lines_between >= _LINES_OF_GOING_ON and known.origin == later.origin
    return may_be_harmless and went_on and is_own_error(known) and is_own_error(later)
