"""Which attempt a file is in, when a new one begins, and how far each has got."""

import re

from msgspec import structs

from monitor.model.events import Cause, Failure, Launch
from monitor.model.files import FLUSH_SECONDS, FileKind
from monitor.model.run import Attempt, AttemptTimes
from monitor.model.signals import Began, Miscounted
from monitor.model.stored import EventKind
from monitor.tracking.causes import ONE_DEATH_SECONDS, is_own_error
from monitor.tracking.context import Context
from monitor.tracking.endings import HEADLINE_CHARS, SHUTDOWN_STEPS, TEARDOWN_SECONDS, Endings
from monitor.tracking.pace import Pace
from monitor.tracking.state import AttemptState, FileState, Judged
from monitor.tracking.steps import StepMap

REMEMBERED_ATTEMPTS = 20
"""Only an outline is kept of older attempts, or a crash loop would swell the saved state."""
ATTEMPTS_WITH_ALL_ERRORS = 3
RELAUNCH_SECONDS = 2 * FLUSH_SECONDS
"""No job dies and is launched again in less."""
_DIGITS = re.compile(r"\d+")


class Attempts:
    def __init__(self, context: Context, endings: Endings) -> None:
        self._context, self._endings = context, endings
        self._state, self._run = context.state, context.run

    def begin(self, at: float | None, line: str = "") -> None:
        state, attempts = self._state, self._run.attempts
        if attempts[-1].successor is None:
            self.record_restart(at, line)
        attempts.append(Attempt(len(attempts) + 1, times=AttemptTimes(began=at)))
        attempts[-1].clues, state.next_clues = state.next_clues, {}
        state.attempts[-1].timesheet.last_phase = self._run.phase
        state.attempts.append(AttemptState())
        state.pace, state.judged, self._run.phase = Pace(began_at=at), Judged(), None
        self._context.update.stepped = True
        self._context.update.signals.append(Began(len(attempts), at))
        if len(attempts) > ATTEMPTS_WITH_ALL_ERRORS:
            old = attempts[-ATTEMPTS_WITH_ALL_ERRORS - 1]
            old.failures, old.clues = [], {}
        if len(attempts) > REMEMBERED_ATTEMPTS:
            old = attempts[-REMEMBERED_ATTEMPTS - 1]
            old.failure = old.failure and structs.replace(old.failure, line="", lines=())
            state.attempts[old.number - 1] = state.attempts[old.number - 1].outline()

    def record_restart(self, at: float | None, line: str) -> None:
        last = self._run.attempt
        cause = last.failure.cause.value if last.failure else None
        self._context.record(
            EventKind.RESTART, last.number + 1, last.step, at, line=line, cause=cause
        )

    def restart(self, file: FileState, at: float | None, line: str = "") -> None:
        """The file has gone on to another launch, which other files may have shown already."""
        newest = len(self._run.attempts)
        if file.current.number < newest:
            file.enter(newest if self._context.live else file.current.number + 1)
        elif file.kind is FileKind.LOG or not self._state.has_console():
            self.begin(at, line)
            file.enter(newest + 1)
        else:
            file.enter(newest)  # The console log alone says how many launches there were.

    def catch_up(self, file: FileState, step: int | None) -> None:
        """Moves the file past attempts that this step cannot be part of."""
        attempts = self._run.attempts
        while file.current.number < len(attempts):
            attempt = attempts[file.current.number - 1]
            fits = attempt.trained and (step is None or step <= (attempt.step or 0))
            if fits and not self._context.live:
                return
            file.enter(attempt.number + 1)

    def enter_at(
        self, file: FileState, step: int, at: float | None, *, is_bar: bool = False
    ) -> None:
        """Finds the attempt of a step, which may be a launch that no line has announced."""
        self.catch_up(file, step)
        attempt, details = self._context.attempt_of(file)
        if file.kind is FileKind.DOCUMENT:
            return
        if file.current.used:
            if self._endings.is_past_shutdown(attempt, step, at):
                self.restart(file, at)
            return
        # This may be a new console log among the files that an earlier launch left behind.
        is_behind = attempt.trained and step < (attempt.step or 0)
        if is_behind and self._context.live and file.kind is FileKind.LOG:
            # Printed lines may have sat in a buffer while an event file ran ahead, but no bar has.
            is_sure = is_bar or attempt.finished or attempt.failure is not None
            quiet = self._context.written - (details.progress_written or self._context.written)
            if quiet > (FLUSH_SECONDS if is_sure else TEARDOWN_SECONDS):
                self.restart(file, at)

    def launch(self, file: FileState, event: Launch) -> None:
        attempt, details = self._context.attempt_of(file)
        if self._is_buffered_opening(file, event):
            file.current.used = False
        elif self._is_still_starting(file, event):
            self._endings.survive(attempt)
            file.current.used = False
        if file.current.used or (self._context.live and attempt is not self._run.attempt):
            self.restart(file, event.at, event.line)
            attempt, details = self._context.attempt_of(file)
        if not attempt.trained and details.doubtful_bar_source == file.source_id:
            self.forget_doubtful_bar(file)
        if event.line and file.current.launch_line is None:
            file.current.launch_line = (_words(event.line), event.at)
        attempt.checkpoint = event.checkpoint or attempt.checkpoint
        is_known = event.leapt and attempt.resumed_from is not None
        if event.resumed_from is not None and not is_known:
            attempt.resumed_from, details.resume_is_guessed = event.resumed_from, event.leapt

    def is_next_launchs_error(self, file: FileState, failure: Failure) -> bool:
        """A launch that dies while loading may print nothing that we know but its error."""
        attempt, details = self._context.attempt_of(file)
        known = attempt.failure
        if known is None or details.ending.failure_source != file.source_id:
            return False
        if not (is_own_error(failure) and (known.final or known.uncaught)):
            return False
        if known.at is not None and failure.at is not None:
            last = max(earlier.at or known.at for earlier in [known, *attempt.failures])
            return failure.at - last > ONE_DEATH_SECONDS
        # A rank dies only once in a launch.
        is_again = failure.origin.rank is not None and any(
            (earlier.origin.rank, earlier.line)
            == (failure.origin.rank, failure.line[:HEADLINE_CHARS])
            for earlier in attempt.failures
        )
        is_late = self._context.written > details.ending.failure_written + ONE_DEATH_SECONDS
        return is_late or (is_again and known.final)

    def confirm_training(self, attempt: Attempt, first_step: int | None) -> None:
        attempt.trained, attempt.dataset = True, self._run.config.dataset
        origin = attempt.resumed_from or max((first_step or 0) - 1, 0)
        if first_step is not None or attempt.resumed_from is not None:
            self._state.attempts[attempt.number - 1].timesheet.origin = origin
        if attempt.number > 1 and first_step is not None:
            self._context.update.resumed_from[attempt.number] = origin

    def advance(self, file: FileState, step: int | None, line: str) -> None:
        """The attempt has got further than any file had shown."""
        attempt, details = self._context.attempt_of(file)
        if attempt.failure is not None:
            self._endings.step_after_failure(file.source_id, attempt, step, line)
        if attempt.finished:
            self._endings.step_after_finish(file.source_id, attempt, step)
        # A job that trains on for long has only saved on the signal, or was resumed unannounced.
        attempt.stopped_early &= (step or 0) <= details.ending.stopping_step + SHUTDOWN_STEPS
        attempt.step, self._run.phase = step, None
        details.progress_source, details.progress_written = file.source_id, self._context.written
        self._context.update.stepped = True

    def finish_if_done(self, file: FileState, at: float | None) -> None:
        attempt, step_map = self._context.attempt_of(file)[0], file.current.step_map
        if attempt.trained and attempt.step and not attempt.finished:
            left = (self._run.planned_steps(attempt) or 0) - attempt.step
            # A loop that logs each of its steps from 0 ends one short of its total.
            from_zero = step_map.stride == 1 and step_map.opening and step_map.opening[0] == 0
            if left == 0 or (left == 1 and from_zero and file.current.bar is None):
                self._endings.mark_finished(attempt, at)

    def forget_doubtful_bar(self, file: FileState) -> None:
        """The bar has proved to be counting something else, such as the loading of data."""
        self._context.attempt_of(file)[1].had_other_bars = True
        self.forget_steps(file)

    def forget_steps(self, file: FileState) -> None:
        (attempt, details), current = self._context.attempt_of(file), file.current
        if details.resume_is_guessed:
            attempt.resumed_from, details.resume_is_guessed = None, False
        attempt.step = attempt.total_steps = None
        details.stated_step = details.doubtful_bar_source = None
        current.step = current.bar = current.elapsed = current.clock_offset = None
        current.bar_is_new, current.widest_gap = False, 0
        current.step_map = StepMap()
        if attempt is self._run.attempt:
            self._forget_pace()

    def take_back_steps(self, file: FileState, console: FileState) -> None:
        """The file's counter has proved not to be the run's, though it may have set the step."""
        attempt, details = self._context.attempt_of(console)
        step = console.current.step
        if details.progress_source != file.source_id or (step or 0) >= (attempt.step or 0):
            return
        attempt.step = details.stated_step = step
        details.progress_source = console.source_id
        self._forget_pace()
        self._endings.move_failure(attempt, step)
        self.finish_if_done(console, None)

    def _forget_pace(self) -> None:
        self._state.pace = Pace(began_at=self._state.pace.began_at)
        self._state.attempts[-1].timesheet.forget_steps()
        self._context.update.signals.append(Miscounted())

    def _is_buffered_opening(self, file: FileState, event: Launch) -> bool:
        """A job that prints little dies with all of it in the buffer, from its first line on."""
        attempt = self._context.attempt_of(file)[0]
        if attempt.trained or attempt.failure is None or attempt.failure.final:
            return False
        is_printed = event.at is None and file.current.bar is None and self._context.live
        return is_printed and self._endings.may_be_buffered(file.source_id, attempt)

    def _is_still_starting(self, file: FileState, event: Launch) -> bool:
        """Whether start-up goes on below a traceback, as opposed to beginning all over."""
        attempt, details = self._context.attempt_of(file)
        failure, ending = attempt.failure, details.ending
        if failure is None or failure.final or failure.cause is not Cause.EXCEPTION:
            return False
        if ending.failure_source != file.source_id:
            return False
        words, at = file.current.launch_line or ("", None)
        is_much_later = at is not None and (event.at or at) > at + RELAUNCH_SECONDS
        loads_again = event.checkpoint is not None and event.checkpoint == attempt.checkpoint
        if words == _words(event.line) and (is_much_later or (loads_again and at is None)):
            return False
        paused = self._context.written - ending.failure_written > RELAUNCH_SECONDS
        return not (attempt.trained or paused) and details.stated_step is None


def _words(line: str) -> str:
    return _DIGITS.sub("", line[:200])
