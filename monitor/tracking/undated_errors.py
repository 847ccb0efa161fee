"""Finds the attempts for the errors in a file that has no steps, such as a job's `.err`.

A death is all the errors that one launch prints as it goes down.
"""

from collections.abc import Sequence

from msgspec import structs

from monitor.model.events import Cause, Chatter, Failure
from monitor.model.run import Attempt
from monitor.model.signals import Failed, Survived
from monitor.tracking.causes import ROUTINE, split_into_deaths
from monitor.tracking.clues import Clues
from monitor.tracking.context import Context
from monitor.tracking.endings import (
    MAX_FAILURES,
    SHUTDOWN_SECONDS,
    TEARDOWN_SECONDS,
    Endings,
    outlives,
)
from monitor.tracking.state import FileState


class UndatedErrors:
    def __init__(self, context: Context, endings: Endings, clues: Clues) -> None:
        self._context, self._endings, self._clues = context, endings, clues
        self._state, self._run = context.state, context.run

    def hold(self, file: FileState, failure: Failure) -> None:
        if len(file.undated_errors) >= MAX_FAILURES:
            del file.undated_errors[MAX_FAILURES // 2]
        file.undated_errors.append(failure)
        if len(deaths := split_into_deaths(file.undated_errors)) > 1 and len(deaths[-1]) == 1:
            file.undated_clues = {}
        file.errors_written, file.output_after_errors = self._context.written, False

    def chatter(self, file: FileState, event: Chatter) -> None:
        file.output_after_errors = all(outlives(event, error) for error in file.undated_errors)

    def release(self, file: FileState) -> None:
        """The file goes on to tell of training, so its own order places its errors."""
        errors, file.undated_errors = file.undated_errors, []
        attempt = self._context.attempt_of(file)[0]
        self._clues.place_undated(file, attempt)
        self._fail(file, attempt, errors)
        if errors and file.output_after_errors and self._endings.is_idle(attempt):
            self._endings.survive(attempt)

    def place(self, file: FileState, last_lines: Sequence[str]) -> None:
        """The file's last death is the newest attempt's if it can be. The others go in order."""
        starts = (other.first_attempt for other in self._state.files.values())
        next_log = min((start for start in starts if start > file.first_attempt), default=None)
        end = None if next_log is None else max(file.current.number, next_log - 1)
        *earlier, newest = self._run.attempts[file.current.number - 1 : end]
        deaths, file.undated_errors = split_into_deaths(file.undated_errors), []
        broken_off = [attempt for attempt in earlier if not attempt.finished]
        known = {attempt.failure.line for attempt in broken_off if attempt.failure}
        is_old = len(deaths) <= len(broken_off) and (
            newest.finished
            or deaths[-1][0].line in known
            or _is_between(deaths[-1][0].at, broken_off[-1], newest)
        )
        is_last = not is_old and self._may_end(newest, file, deaths[-1], last_lines)
        last = deaths.pop() if is_last else []
        for attempt, death in zip(broken_off, deaths, strict=False):
            is_news = attempt.failure is None
            self._fail(file, attempt, death)
            if is_news:
                self._report_as_resolved(attempt)
        self._clues.place_undated(file, newest if last else None)
        self._fail(file, newest, last)
        for death in deaths[len(broken_off) :]:
            self._endings.record_error(newest, death[0])

    def _fail(self, file: FileState, attempt: Attempt, errors: list[Failure]) -> None:
        for error in errors:
            self._endings.fail(file.source_id, attempt, error, file.errors_written)

    def _report_as_resolved(self, earlier: Attempt) -> None:
        """The detectors have gone on to a later attempt, so they hear of it after the fact."""
        failure, newest = earlier.failure, self._run.attempt
        if failure is None or failure.cause in (*ROUTINE, Cause.CANCELLED):
            return
        if newest.trained and newest.failure is None:
            failed = Failed(structs.replace(failure, final=True), earlier.failure_step)
            self._context.update.signals += [failed, Survived()]

    def _may_end(
        self, attempt: Attempt, file: FileState, death: list[Failure], last_lines: Sequence[str]
    ) -> bool:
        """Whether nothing shows that the attempt went on after these errors."""
        progress = self._state.attempts[attempt.number - 1].progress_written
        if progress is not None and progress > file.errors_written + TEARDOWN_SECONDS:
            return False
        if any(failure.final for failure in death):
            return True
        if file.output_after_errors and self._endings.is_idle(attempt):
            return False
        at, stepped_at = death[-1].at, attempt.times.last_step
        if at is not None and stepped_at is not None and stepped_at > at + SHUTDOWN_SECONDS:
            return False
        is_at_the_end = any(death[-1].line.strip()[:60] in line for line in last_lines)
        return is_at_the_end or not attempt.finished


def _is_between(at: float | None, earlier: Attempt, later: Attempt) -> bool:
    stopped, began = earlier.times.last_step, later.times.began
    if at is None or stopped is None or began is None:
        return False
    return stopped - SHUTDOWN_SECONDS <= at <= began
