"""How an attempt ends: which errors stand, which the job got over, and whether it finished.

Within a file, order tells. Between files there are only their modification times, and a dying
job's files get their last bytes in any order, so it takes more to show that the job lived on.
"""

from msgspec import structs

from monitor.model.clues import Sign
from monitor.model.events import Cause, Chatter, Failure, Finish, Stopping
from monitor.model.files import FLUSH_SECONDS
from monitor.model.run import Attempt
from monitor.model.signals import Failed, Finished, Survived
from monitor.model.stored import EventKind
from monitor.tracking.causes import best_explanation, is_own_error
from monitor.tracking.context import Context
from monitor.tracking.state import Ending

SCHEDULER = 0
"""This stands for the scheduler or the operating system where a file's source id is due."""
TEARDOWN_SECONDS = 300.0
"""A batch script or an upload may write for this long after its job has died."""
TEARDOWN_LINES = 256
SHUTDOWN_SECONDS = 120.0
"""Steps this long after a scheduler's notice are another launch's."""
SHUTDOWN_STEPS = 50
"""The same, in a log with no clock."""
BUFFER_CHARS = 8192
"""Python's stdout may hold back this much, and write it only after the traceback."""
MAX_FAILURES = 64
HEADLINE_CHARS = 300
_LINES_OF_GOING_ON = 32


class Endings:
    def __init__(self, context: Context) -> None:
        self._context, self._state, self._run = context, context.state, context.run

    def fail(self, source_id: int, attempt: Attempt, failure: Failure, written: float) -> None:
        ending, known = self._of(attempt), attempt.failure
        _keep_headline(attempt, failure)
        if known is None:
            attempt.failure_step = attempt.step if attempt.trained else None
            ending.failure_source, ending.failure_written = source_id, written
            ending.seconds_trained, ending.outlived_written = self._state.pace.seconds, None
            ending.chars_since_failure = ending.lines_since_failure = 0
            ending.failed_in_training = attempt.trained
        elif not self._replaces(known, failure, source_id, ending):
            same_file = source_id == ending.failure_source
            if (failure := best_explanation(known, failure, same_file=same_file)) is known:
                return
        attempt.failure, ending.lines_since_failure = failure, 0
        if failure.cause is Cause.CANCELLED and self._has_steps_left(attempt):
            attempt.finished &= source_id != SCHEDULER
        if known is None or known.line != failure.line:
            self.record_error(attempt, failure)
        self._context.signal(attempt, Failed(failure, attempt.failure_step))

    def stop_early(self, source_id: int, attempt: Attempt, event: Stopping) -> None:
        attempt.stopped_early, self._of(attempt).stopping_step = True, attempt.step or 0
        if event.cause is Cause.CANCELLED:
            cancel = Failure(Cause.CANCELLED, (event.line,), at=event.at, line=event.line)
            self.fail(source_id, attempt, cancel, self._context.written)

    def finish(self, source_id: int, attempt: Attempt, event: Finish) -> None:
        ending, written = self._of(attempt), self._context.written
        if event.step is not None and event.step > (attempt.step or 0):
            attempt.step = self._state.attempts[attempt.number - 1].stated_step = event.step
        was_cancelled = attempt.failure is not None and attempt.failure.cause is Cause.CANCELLED
        if attempt.stopped_early or was_cancelled:
            return  # A job that stops on a signal prints the same last words as any other.
        if source_id != SCHEDULER:
            later = written > ending.failure_written + FLUSH_SECONDS
            # At rest, a whole run below an error is as likely to be the next launch.
            is_one_launch = self._context.live or ending.failed_in_training
            is_flushed = is_one_launch and self.may_be_buffered(source_id, attempt)
            if (source_id == ending.failure_source or later) and not is_flushed:
                self.survive(attempt)
            ending.finish_source, ending.finish_written = source_id, written
        self.mark_finished(attempt, event.at)

    def mark_finished(self, attempt: Attempt, at: float | None) -> None:
        if not attempt.finished:
            attempt.finished = True
            self._context.record(EventKind.FINISH, attempt.number, attempt.step, at)
            self._context.signal(attempt, Finished(at))

    def was_announced(self, attempt: Attempt) -> bool:
        """Whether a line has said that it is over, as opposed to a counter that reached its end."""
        said_so = attempt.finished and self._of(attempt).finish_source is not None
        return said_so or attempt.failure is not None or attempt.stopped_early

    def step_after_failure(
        self, source_id: int, attempt: Attempt, step: int | None, line: str
    ) -> None:
        ending, written = self._of(attempt), self._context.written
        since, is_same_file = written - ending.failure_written, source_id == ending.failure_source
        ending.chars_since_failure += len(line) if is_same_file else 0
        if not self.may_be_buffered(source_id, attempt):
            # One burst of steps may be a buffer's last flush, but a second shows life.
            twice = ending.outlived_written is not None and written > ending.outlived_written + 1
            if is_same_file or twice or since > TEARDOWN_SECONDS:
                self.survive(attempt)
                return
            if ending.outlived_written is None and since > 0:
                ending.outlived_written = written
        if (step or 0) > (attempt.step or 0):
            self.move_failure(attempt, step)

    def step_after_finish(self, source_id: int, attempt: Attempt, step: int | None) -> None:
        """It was only a stage that ended, unless another file is just catching up."""
        ending, details = self._of(attempt), self._state.attempts[attempt.number - 1]
        later = self._context.written > ending.finish_written + TEARDOWN_SECONDS
        is_news = ending.finish_source in (None, source_id) or later
        is_last = step is not None and step == self._run.planned_steps(attempt)
        if is_news and attempt.step is not None and source_id == details.progress_source:
            attempt.finished, ending.finish_source = is_last, None

    def chatter(self, source_id: int, attempt: Attempt, event: Chatter) -> None:
        """Output goes on below an error. If steps were coming, only a step can clear it."""
        ending, failure = self._of(attempt), attempt.failure
        if failure is None or source_id != ending.failure_source:
            return
        ending.lines_since_failure = event.lines
        is_long = self._context.written > ending.failure_written + TEARDOWN_SECONDS
        if self.is_idle(attempt) and outlives(event, failure, is_long=is_long):
            self.survive(attempt)

    def is_idle(self, attempt: Attempt) -> bool:
        """No steps are due, so their absence after an error proves nothing."""
        return attempt.finished or not attempt.trained

    def move_failure(self, attempt: Attempt, step: int | None) -> None:
        """The attempt was at another step than had been shown when its error came."""
        if attempt.failure is not None:
            attempt.step = attempt.failure_step = step
            self._context.signal(attempt, Failed(attempt.failure, step))

    def survive(self, attempt: Attempt) -> None:
        if attempt.failure is not None and not attempt.failure.final:
            attempt.failure, attempt.failure_step, attempt.failures = None, None, []
            attempt.clues = {k: c for k, c in attempt.clues.items() if c.sign is Sign.STARTED}
            self._context.signal(attempt, Survived())

    def may_be_buffered(self, source_id: int, attempt: Attempt) -> bool:
        """Whether the line in hand may have been printed before the uncaught error above it."""
        failure, ending = attempt.failure, self._of(attempt)
        if failure is None or not failure.uncaught or source_id != ending.failure_source:
            return False
        is_soon = self._context.written - ending.failure_written <= FLUSH_SECONDS
        return is_soon and ending.chars_since_failure <= BUFFER_CHARS

    def is_past_shutdown(self, attempt: Attempt, step: int, at: float | None) -> bool:
        """Whether this step comes too long after a final notice to be of the same launch."""
        failure, ending, pace = attempt.failure, self._of(attempt), self._state.pace
        if failure is None or not failure.final or step <= (attempt.step or 0):
            return False
        if self._context.written - ending.failure_written > SHUTDOWN_SECONDS:
            return True
        if pace.source_id is None:
            return step - (attempt.failure_step or 0) > SHUTDOWN_STEPS
        last = pace.timestamp()
        # Both gaps must be long, since the scheduler's clock may be in another zone than the job's.
        if at and last and failure.at and min(at - last, at - failure.at) > SHUTDOWN_SECONDS:
            return True
        allowed = SHUTDOWN_SECONDS + 3 * (pace.seconds_per_step() or 0)
        return pace.seconds - ending.seconds_trained > allowed

    def record_error(self, attempt: Attempt, failure: Failure) -> None:
        self._context.record(
            EventKind.ERROR,
            attempt.number,
            attempt.failure_step,
            failure.at,
            cause=failure.cause.value,
            line=failure.line,
            lines=list(failure.lines),
            rank=failure.origin.rank,
        )

    def _replaces(self, known: Failure, later: Failure, source_id: int, ending: Ending) -> bool:
        if source_id == SCHEDULER:
            # A log shows the same line whoever cancelled the job, so the scheduler's word counts.
            return Cause.CANCELLED in (known.cause, later.cause) and not later.echo
        went_on = ending.lines_since_failure >= _LINES_OF_GOING_ON and known.origin == later.origin
        was_harmless = went_on and known.cause is Cause.EXCEPTION and not known.uncaught
        is_same_file = source_id == ending.failure_source
        return is_same_file and was_harmless and is_own_error(known) and is_own_error(later)

    def _has_steps_left(self, attempt: Attempt) -> bool:
        return (attempt.step or 0) + 1 < (self._run.planned_steps(attempt) or 0)

    def _of(self, attempt: Attempt) -> Ending:
        return self._state.attempts[attempt.number - 1].ending


def outlives(output: Chatter, failure: Failure, *, is_long: bool = False) -> bool:
    """Whether more has been printed below the error than a dying job prints."""
    if failure.final or failure.cause is not Cause.EXCEPTION:
        return False
    if output.at is not None and failure.at is not None:
        is_long |= output.at > failure.at + TEARDOWN_SECONDS
    return is_long or output.lines >= TEARDOWN_LINES


def _keep_headline(attempt: Attempt, failure: Failure) -> None:
    brief = structs.replace(failure, lines=(), line=failure.line[:HEADLINE_CHARS])
    if len(attempt.failures) < MAX_FAILURES and brief not in attempt.failures:
        attempt.failures.append(brief)
