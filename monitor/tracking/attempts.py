"""Which attempt a file is in, and when a new one begins."""

import re

from msgspec import structs

from monitor.model.events import Cause, Failure, Launch
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.run import AttemptTimes
from monitor.model.signals import Began
from monitor.model.stored import EventKind, RunEvent
from monitor.tracking import endings, order, progress
from monitor.tracking.causes import ONE_DEATH_SECONDS, is_own_error
from monitor.tracking.context import Context
from monitor.tracking.endings import HEADLINE_CHARS, TEARDOWN_SECONDS
from monitor.tracking.pace import Pace
from monitor.tracking.state import REMEMBERED_ATTEMPTS, AttemptState, Judged

_ATTEMPTS_WITH_ALL_ERRORS = 3
_DIGITS = re.compile(r"\d+")


def begin(ctx: Context, at: float | None, line: str = "") -> None:
    run, number = ctx.run, ctx.run.attempt.number + 1
    record_restart(ctx, at, line)
    run.attempt.timesheet.last_phase = run.phase
    run.attempts.append(AttemptState(number, clues=run.next_clues, times=AttemptTimes(began=at)))
    run.pace, run.judged, run.phase, run.next_clues = Pace(began_at=at), Judged(), None, {}
    ctx.update.stepped = True
    ctx.update.signals.append(Began(number, at))
    if number > _ATTEMPTS_WITH_ALL_ERRORS:
        old = run.attempts[-_ATTEMPTS_WITH_ALL_ERRORS - 1]
        old.failures, old.clues = [], {}
    if number > REMEMBERED_ATTEMPTS:
        old, blank = run.attempts[-REMEMBERED_ATTEMPTS - 1], AttemptState(0)
        old.failure = old.failure and structs.replace(old.failure, line="", lines=())
        old.ending, old.interval, old.dict_steps = blank.ending, blank.interval, blank.dict_steps
        old.metric_sources, old.timesheet = {}, old.timesheet.outline()


def record_restart(ctx: Context, at: float | None, line: str) -> None:
    """A queued job was recorded as the restart when it was found."""
    if (last := ctx.run.attempt).successor is None:
        event = RunEvent(EventKind.RESTART, last.number + 1, last.step, at, {"line": line})
        event.data["cause"] = last.failure.cause.value if last.failure else None
        ctx.update.events.append(event)


def restart(ctx: Context, at: float | None, line: str = "") -> None:
    """The file has gone on to another launch, which other files may have shown already."""
    # If there is a console log, it alone says how many launches there were.
    if ctx.is_newest and (ctx.file.kind is FileKind.LOG or not ctx.run.has_console()):
        begin(ctx, at, line)
    newest = len(ctx.run.attempts)
    ctx.file.enter(newest if ctx.live else min(ctx.current.number + 1, newest))


def catch_up(ctx: Context, step: int | None) -> None:
    """Moves the file past attempts that this step cannot be part of."""
    while not ctx.is_newest:
        if ctx.attempt.trained and (step or 0) <= (ctx.attempt.step or 0) and not ctx.live:
            return
        ctx.file.enter(ctx.current.number + 1)


def enter_at(ctx: Context, step: int, at: float | None, *, is_bar: bool = False) -> None:
    """Finds the attempt of a step, which may be a launch that no line has announced."""
    catch_up(ctx, step)
    attempt, kind = ctx.attempt, ctx.file.kind
    if ctx.current.used:
        if kind is not FileKind.DOCUMENT and endings.is_past_shutdown(ctx, step, at):
            restart(ctx, at)
    elif ctx.live and kind is FileKind.LOG and attempt.trained and step < (attempt.step or 0):
        # This may be a new console log among the files that an earlier launch left behind.
        # Printed lines may have sat in a buffer while an event file ran ahead, but no bar has.
        is_sure = is_bar or attempt.finished or attempt.failure is not None
        quiet = ctx.written - (attempt.progress_written or ctx.written)
        if quiet > (FLUSH_SECONDS if is_sure else TEARDOWN_SECONDS):
            restart(ctx, at)


def launch(ctx: Context, event: Launch) -> None:
    if event.leapt and ctx.current.loss_steps == [0]:
        return  # It has trained from step 0, so the bar only went undrawn for a while.
    if _is_buffered_opening(ctx, event):
        ctx.current.used = False
    elif _is_still_starting(ctx, event):
        ctx.current.used = False
        if ctx.live or event.at is not None or ctx.current.launch_line is not None:
            endings.survive(ctx)
        else:
            endings.make_replaceable(ctx)  # At rest, this may all be from the dead job's buffer.
    if ctx.current.used or event.is_relaunch or (ctx.live and not ctx.is_newest):
        restart(ctx, event.at, event.line)
    attempt = ctx.attempt
    if not attempt.trained and attempt.doubtful_bar_source == ctx.file.source_id:
        progress.forget_doubtful_bar(ctx, ctx.file)
    if event.line and ctx.current.launch_line is None:
        ctx.current.launch_line = (_words(event.line), event.at)
    attempt.checkpoint = event.checkpoint or attempt.checkpoint
    if event.resumed_from is not None and not (event.leapt and attempt.resumed_from is not None):
        attempt.resumed_from, attempt.resume_is_guessed = event.resumed_from, event.leapt


def is_next_launchs_error(ctx: Context, failure: Failure) -> bool:
    """A launch that dies while loading may print nothing that we know but its error."""
    known, earlier = endings.failure_in_file(ctx), ctx.attempt.failures
    if known is None or not is_own_error(failure):
        return False
    rank, line = failure.origin.rank, failure.line[:HEADLINE_CHARS]
    # Each rank's first line may sit in its buffer until it dies, of the same error as the others.
    is_alike = any(each.line == line for each in earlier)
    if ctx.current.may_be_relaunched and (ctx.attempt.trained or not is_alike):
        return True
    if not (known.final or known.uncaught):
        return False
    # What sat in a process's buffer is the last that it writes.
    has_flushed = known.uncaught and ctx.attempt.ending.chars_since_failure > 0
    if has_flushed and known.origin == failure.origin and not is_alike:
        return True
    if known.at is not None and failure.at is not None:
        last = max(each.at or known.at for each in [known, *earlier])
        return failure.at - last > ONE_DEATH_SECONDS
    # A rank dies only once in a launch.
    is_again = rank is not None and any((e.origin.rank, e.line) == (rank, line) for e in earlier)
    return endings.since_failure(ctx) > ONE_DEATH_SECONDS or (is_again and known.final)


def _is_buffered_opening(ctx: Context, event: Launch) -> bool:
    """A job that prints little dies with all of it in the buffer, from its first line on."""
    failure, is_printed = ctx.attempt.failure, event.at is None and ctx.current.bar is None
    may_go_on = failure is not None and not (failure.final or ctx.attempt.trained)
    return may_go_on and is_printed and ctx.live and endings.may_be_buffered(ctx)


def _is_still_starting(ctx: Context, event: Launch) -> bool:
    """Whether start-up goes on below a traceback, as opposed to beginning all over."""
    attempt, failure = ctx.attempt, endings.failure_in_file(ctx)
    if failure is None or failure.final or failure.cause is not Cause.EXCEPTION:
        return False
    words, at = ctx.current.launch_line or ("", None)
    is_much_later = at is not None and (event.at or at) > at + order.RELAUNCH_SECONDS
    loads_again = event.checkpoint is not None and event.checkpoint == attempt.checkpoint
    if words == _words(event.line) and (is_much_later or (loads_again and at is None)):
        return False
    has_paused = endings.since_failure(ctx) > order.RELAUNCH_SECONDS
    is_first_step = attempt.stated_step == 0 and attempt.caught_its_errors
    return not (attempt.trained or has_paused) and (attempt.stated_step is None or is_first_step)


def _words(line: str) -> str:
    return _DIGITS.sub("", line[:200])
