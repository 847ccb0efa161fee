"""Finds the attempts for the errors in a file that has no steps, such as a job's `.err`.

A death is all the errors that one launch prints as it goes down.
"""

from collections.abc import Sequence
from copy import copy

from msgspec import structs

from monitor.model.events import Cause, Failure
from monitor.model.signals import Failed, Survived
from monitor.tracking import attempts, clues, endings
from monitor.tracking.causes import ROUTINE, split_into_deaths
from monitor.tracking.context import Context
from monitor.tracking.endings import MAX_FAILURES, SHUTDOWN_SECONDS, TEARDOWN_SECONDS
from monitor.tracking.state import AttemptState, FileAttempt


def hold(ctx: Context, failure: Failure) -> None:
    file, lines = ctx.file, ctx.file.lines_since_error
    if all(endings.is_left_behind(known, failure, lines) for known in file.undated_errors):
        file.undated_errors = []
    if len(file.undated_errors) >= MAX_FAILURES:
        del file.undated_errors[MAX_FAILURES // 2]
    file.undated_errors.append(failure)
    if len(deaths := split_into_deaths(file.undated_errors)) > 1 and len(deaths[-1]) == 1:
        file.undated_clues = {}
    file.errors_written, file.output_after_errors, file.lines_since_error = ctx.written, False, 0


def release(ctx: Context) -> None:
    """The file goes on to tell of training, so its own order places its errors."""
    errors, ctx.file.undated_errors = ctx.file.undated_errors, []
    *earlier, last = split_into_deaths(errors)
    for death in earlier:
        _fail(ctx, ctx.attempt, death)
        attempts.restart(ctx, None)
    clues.place_undated(ctx, ctx.attempt)
    _fail(ctx, ctx.attempt, last)
    if errors and ctx.file.output_after_errors and endings.is_idle(ctx.attempt):
        endings.survive(ctx)


def place(ctx: Context, last_lines: Sequence[str]) -> None:
    """The file's last death is the newest attempt's if it can be. The others go in order."""
    file, starts = ctx.file, (other.first_attempt for other in ctx.run.files.values())
    next_log = min((start for start in starts if start > file.first_attempt), default=None)
    end = None if next_log is None else max(file.current.number, next_log - 1)
    *earlier, newest = ctx.run.attempts[file.current.number - 1 : end]
    deaths, file.undated_errors = split_into_deaths(file.undated_errors), []
    broken_off = [attempt for attempt in earlier if not attempt.finished]
    known = {attempt.failure.line for attempt in broken_off if attempt.failure}
    is_old = len(deaths) <= len(broken_off) and (
        newest.finished
        or deaths[-1][0].line in known
        or _is_between(deaths[-1][0].at, broken_off[-1], newest)
    )
    last = deaths.pop() if not is_old and _may_end(ctx, newest, deaths[-1], last_lines) else []
    for attempt, death in zip(broken_off, deaths, strict=False):
        is_news = attempt.failure is None
        _fail(ctx, attempt, death)
        if is_news:
            _report_as_resolved(ctx, attempt)
    clues.place_undated(ctx, newest if last else None)
    _fail(ctx, newest, last)
    for death in deaths[len(broken_off) :]:
        endings.record_error(_as_written(ctx, newest), death[0])


def _fail(ctx: Context, attempt: AttemptState, errors: list[Failure]) -> None:
    for error in errors:
        endings.fail(_as_written(ctx, attempt), error)


def _as_written(ctx: Context, attempt: AttemptState) -> Context:
    """The context as it would have been if the file's errors had been read in that attempt."""
    then = copy(ctx)
    then.file = structs.replace(ctx.file, current=FileAttempt(attempt.number))
    then.written = ctx.file.errors_written
    return then


def _report_as_resolved(ctx: Context, earlier: AttemptState) -> None:
    """The detectors have gone on to a later attempt, so they hear of it after the fact."""
    failure, newest = earlier.failure, ctx.run.attempt
    has_recovered = newest.trained and not newest.failure
    if failure and failure.cause not in (*ROUTINE, Cause.CANCELLED) and has_recovered:
        failed = Failed(structs.replace(failure, final=True), earlier.failure_step, earlier.number)
        ctx.update.signals += [failed, Survived()]


def _may_end(
    ctx: Context, attempt: AttemptState, death: list[Failure], last_lines: Sequence[str]
) -> bool:
    """Whether nothing shows that the attempt went on after these errors."""
    if (attempt.progress_written or 0) > ctx.file.errors_written + TEARDOWN_SECONDS:
        return False
    if any(failure.final for failure in death):
        return True
    if ctx.file.output_after_errors and endings.is_idle(attempt):
        return False
    at, stepped_at = death[-1].at, attempt.times.last_step
    if at is not None and stepped_at is not None and stepped_at > at + SHUTDOWN_SECONDS:
        return False
    is_at_the_end = any(death[-1].line.strip()[:60] in line for line in last_lines)
    return is_at_the_end or not attempt.finished


def _is_between(at: float | None, earlier: AttemptState, later: AttemptState) -> bool:
    stopped, began = earlier.times.last_step, later.times.began
    return bool(at and stopped and began and stopped - SHUTDOWN_SECONDS <= at <= began)
