"""How an attempt ends: which errors stand, and which the job got over.

Within a file, order tells. Between files there are only their modification times, and a dying
job's files get their last bytes in any order, so it takes more to show that it lived on.
"""

from collections.abc import Mapping, Sequence

from msgspec import structs

from monitor.model.events import Cause, Failure, Finish
from monitor.model.run import Attempt
from monitor.model.signals import Failed, Finished, Survived
from monitor.model.stored import EventKind, RunEvent
from monitor.tracking.failures import episodes, explain
from monitor.tracking.state import Arrival, Lane, Ledger, TrackerState
from monitor.tracking.yields import Outlet

FLUSH_SECONDS = 5.0
"""What is written within this time of an error may have been printed before it."""
TEARDOWN_SECONDS = 300.0
"""A batch script or an upload may write for this long after its job has died."""
SHUTDOWN_SECONDS = 120.0
"""Steps this long after a scheduler's notice are another launch's."""
SHUTDOWN_STEPS = 50
"""The same, in a log with no clock."""
BUFFER_CHARS = 8192
"""What Python's stdout may hold back, and write only after its traceback."""
MAX_HELD = 64


class Fate:
    def __init__(self, state: TrackerState, outlet: Outlet, arrival: Arrival) -> None:
        self._state, self._run, self._outlet, self._arrival = state, state.run, outlet, arrival

    def fail(self, source_id: int, attempt: Attempt, failure: Failure, written: float) -> None:
        ledger, known = self._ledger(attempt), attempt.failure
        if known is not None:
            failure = explain(known, failure, same_file=source_id == ledger.failure_source)
            if failure is known:
                return
        self._outlet.flush()
        if known is None:
            attempt.failure_step = attempt.step if attempt.trained else None
            ledger.failure_source, ledger.failure_written = source_id, written
            ledger.failure_clock, ledger.outlived_at = self._state.pace.seconds, None
            ledger.chars_since_failure, ledger.failed_in_training = 0, attempt.trained
        attempt.failure = failure
        if known is None or known.line != failure.line:
            self._note_error(attempt, failure)
        if attempt is self._run.attempt:
            self._outlet.send(Failed(failure, attempt.failure_step))

    def failed_after(self, attempt: Attempt, step: int) -> None:
        """The attempt had got further than was shown when its error came."""
        if step > (attempt.step or 0):
            self.date_failure(attempt, step)

    def date_failure(self, attempt: Attempt, step: int | None) -> None:
        if attempt.failure is None:
            return
        self._outlet.flush()
        attempt.step = attempt.failure_step = step
        if attempt is self._run.attempt:
            self._outlet.send(Failed(attempt.failure, step))

    def hold(self, lane: Lane, failure: Failure) -> None:
        """A file with no steps cannot say when its errors came, until the others are read."""
        if len(lane.held) >= MAX_HELD:
            del lane.held[MAX_HELD // 2]
        lane.held.append(failure)
        lane.held_written = self._arrival.written

    def release(self, lane: Lane) -> None:
        """The file goes on to tell of training, so its own order places them."""
        held, lane.held = lane.held, []
        attempt = self._run.attempts[lane.stint.attempt - 1]
        for failure in held:
            self.fail(lane.source_id, attempt, failure, lane.held_written)

    def place_held(self, last_lines: Mapping[int, Sequence[str]]) -> None:
        for lane in self._state.lanes.values():
            if lane.held:
                self._place(lane, last_lines.get(lane.source_id, ()))

    def stepped(self, source_id: int, attempt: Attempt, step: int | None, line: str) -> None:
        """The attempt, which has a failure, has got further."""
        ledger, written = self._ledger(attempt), self._arrival.written
        since = written - ledger.failure_written
        ledger.chars_since_failure += len(line) if source_id == ledger.failure_source else 0
        if self.is_last_flush(source_id, attempt):
            self.failed_after(attempt, step or 0)
            return
        # One burst of steps may be a buffer's last flush; a second shows life.
        twice = ledger.outlived_at is not None and written > ledger.outlived_at + 1
        if source_id == ledger.failure_source or twice or since > TEARDOWN_SECONDS:
            self.survive(attempt)
            return
        self.failed_after(attempt, step or 0)
        if ledger.outlived_at is None and since > 0:
            ledger.outlived_at = written

    def is_last_flush(self, source_id: int, attempt: Attempt) -> bool:
        """Whether the line in hand may have been printed before the uncaught error above it."""
        failure, ledger = attempt.failure, self._ledger(attempt)
        if failure is None or not failure.uncaught or source_id != ledger.failure_source:
            return False
        is_soon = self._arrival.written - ledger.failure_written <= FLUSH_SECONDS
        return is_soon and ledger.chars_since_failure <= BUFFER_CHARS

    def is_past_shutdown(self, attempt: Attempt, step: int, at: float | None) -> bool:
        """Whether this step comes too long after a final notice to be of the same launch."""
        failure, ledger, pace = attempt.failure, self._ledger(attempt), self._state.pace
        if failure is None or not failure.final or step <= (attempt.step or 0):
            return False
        if self._arrival.written - ledger.failure_written > SHUTDOWN_SECONDS:
            return True
        if pace.source_id is None:
            return step - (attempt.failure_step or 0) > SHUTDOWN_STEPS
        last = pace.timestamp()
        # Both gaps, since the scheduler's clock may be in another zone than the job's.
        if at and last and failure.at and min(at - last, at - failure.at) > SHUTDOWN_SECONDS:
            return True
        allowed = SHUTDOWN_SECONDS + 3 * (pace.seconds_per_step() or 0)
        return pace.seconds - ledger.failure_clock > allowed

    def finish(self, source_id: int, attempt: Attempt, event: Finish) -> None:
        ledger = self._ledger(attempt)
        later = self._arrival.written > ledger.failure_written + FLUSH_SECONDS
        # At rest, a whole run below an error is as likely to be the next launch.
        is_one_launch = self._arrival.live or ledger.failed_in_training
        is_flushed = is_one_launch and self.is_last_flush(source_id, attempt)
        if (source_id == ledger.failure_source or later) and not is_flushed:
            self.survive(attempt)
        if event.step is not None and event.step > (attempt.step or 0):
            attempt.step = ledger.stated_step = event.step
        ledger.finish_source, ledger.finish_written = source_id, self._arrival.written
        self.mark_finished(attempt, event.at)

    def stepped_past_finish(self, source_id: int, attempt: Attempt) -> None:
        """It was only a stage that ended, unless another file is just catching up."""
        ledger = self._ledger(attempt)
        later = self._arrival.written > ledger.finish_written + TEARDOWN_SECONDS
        is_news = ledger.finish_source in (None, source_id) or later
        if is_news and attempt.step is not None and source_id == ledger.progress_source:
            self._outlet.flush()
            attempt.finished, ledger.finish_source = False, None

    def mark_finished(self, attempt: Attempt, at: float | None) -> None:
        if attempt.finished:
            return
        self._outlet.flush()
        attempt.finished = True
        self._outlet.pending.events.append(
            RunEvent(EventKind.FINISH, attempt.number, attempt.step, at, {})
        )
        if attempt is self._run.attempt:
            self._outlet.send(Finished(at))

    def was_shrugged_off(self, attempt: Attempt) -> bool:
        """Start-up goes on after a traceback; had it shown a bar or paused, it would have died."""
        failure, ledger = attempt.failure, self._ledger(attempt)
        if failure is None or failure.final or failure.cause is not Cause.EXCEPTION:
            return False
        paused = self._arrival.written - ledger.failure_written > 2 * FLUSH_SECONDS
        return not (attempt.trained or paused) and ledger.stated_step is None

    def survive(self, attempt: Attempt) -> None:
        if attempt.failure is None or attempt.failure.final:
            return
        self._outlet.flush()
        attempt.failure = attempt.failure_step = None
        if attempt is self._run.attempt:
            self._outlet.send(Survived())

    def _place(self, lane: Lane, last_lines: Sequence[str]) -> None:
        """Its last ending is the newest attempt's if it can be; the others go in order."""
        starts = (other.first_attempt for other in self._state.lanes.values())
        next_log = min((start for start in starts if start > lane.first_attempt), default=None)
        end = None if next_log is None else max(lane.stint.attempt, next_log - 1)
        *earlier, newest = self._run.attempts[lane.stint.attempt - 1 : end]
        endings, lane.held = episodes(lane.held), []
        broken_off = [attempt for attempt in earlier if not attempt.finished]
        known = {attempt.failure.line for attempt in broken_off if attempt.failure}
        is_old = len(endings) <= len(broken_off) and (
            newest.finished or endings[-1][0].line in known
        )
        is_last = not is_old and self._may_end(newest, lane, endings[-1], last_lines)
        last = endings.pop() if is_last else []
        for attempt, ending in zip(broken_off, endings, strict=False):
            is_news = attempt.failure is None
            for failure in ending:
                self.fail(lane.source_id, attempt, failure, lane.held_written)
            if is_news:
                self._tell_as_cured(attempt)
        for failure in last:
            self.fail(lane.source_id, newest, failure, lane.held_written)
        for ending in endings[len(broken_off) :]:
            self._note_error(newest, ending[0])

    def _tell_as_cured(self, earlier: Attempt) -> None:
        """The detectors have gone on to a later attempt, so they hear of it after the fact."""
        if earlier.failure and self._run.attempt.trained and self._run.attempt.failure is None:
            final = structs.replace(earlier.failure, final=True)
            self._outlet.send(Failed(final, earlier.failure_step))
            self._outlet.send(Survived())

    def _may_end(
        self, attempt: Attempt, lane: Lane, ending: list[Failure], last_lines: Sequence[str]
    ) -> bool:
        """Whether nothing shows that the attempt trained on after these errors."""
        progress = self._ledger(attempt).progress_written
        if progress is not None and progress > lane.held_written + TEARDOWN_SECONDS:
            return False
        if any(failure.final for failure in ending):
            return True
        at = ending[-1].at
        stepped_at = self._state.pace.timestamp() if attempt is self._run.attempt else None
        if at is not None and stepped_at is not None and stepped_at > at + SHUTDOWN_SECONDS:
            return False
        is_at_the_end = any(ending[-1].line.strip()[:60] in line for line in last_lines)
        return is_at_the_end or not attempt.finished

    def _ledger(self, attempt: Attempt) -> Ledger:
        return self._state.ledgers[attempt.number - 1]

    def _note_error(self, attempt: Attempt, failure: Failure) -> None:
        self._outlet.pending.events.append(
            RunEvent(
                EventKind.ERROR,
                attempt.number,
                attempt.failure_step,
                failure.at,
                {
                    "cause": failure.cause.value,
                    "line": failure.line,
                    "lines": list(failure.lines),
                    "rank": failure.rank,
                },
            )
        )
