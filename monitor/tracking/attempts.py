"""The course of a run: which attempt a file is in, how far that got, and how it ended."""

from monitor.model.events import Failure, Finish, Launch
from monitor.model.files import FileKind
from monitor.model.run import Attempt
from monitor.model.signals import Began, Failed, Finished, Survived
from monitor.model.stored import EventKind, RunEvent
from monitor.tracking.failures import explain
from monitor.tracking.frontier import Frontier
from monitor.tracking.pace import Pace
from monitor.tracking.state import Lane, Ledger, Stint, TrackerState
from monitor.tracking.yields import Outlet

FLUSH_SECONDS = 5.0
"""A dying job's files get their last bytes about this close together, in any order."""
QUIET_SECONDS = 30.0
SHUTDOWN_SECONDS = 900.0
"""Steps this long after a scheduler's notice are another launch's."""


class Course:
    def __init__(self, state: TrackerState, outlet: Outlet) -> None:
        self.state, self.run, self.outlet = state, state.run, outlet
        self.written = 0.0
        """When the bytes in hand were written."""
        self.live = False
        """They are being read as they come, so they belong to the newest attempt."""

    def of(self, lane: Lane) -> tuple[Attempt, Ledger]:
        index = lane.stint.attempt - 1
        return self.run.attempts[index], self.state.ledgers[index]

    def planned_steps(self, attempt: Attempt) -> int | None:
        config = self.run.config
        total = attempt.total_steps or config.total_steps or config.max_steps
        return None if total and (attempt.step or 0) > total else total

    def begin(self, at: float | None, line: str = "") -> None:
        self.outlet.flush()
        state, number = self.state, len(self.run.attempts) + 1
        self.run.attempts.append(Attempt(number))
        state.ledgers.append(Ledger())
        state.earlier_pace = state.pace.seconds_per_step() or state.earlier_pace
        state.pace, state.frontier = Pace(began_at=at), Frontier()
        self.run.phase = None
        self.outlet.pending.stepped = True
        reached = self.run.attempts[-2].step
        self.outlet.pending.events.append(
            RunEvent(EventKind.RESTART, number, reached, at, {"line": line})
        )
        self.outlet.send(Began(number, at))

    def restart(self, lane: Lane, at: float | None, line: str = "") -> None:
        """The file has gone on to another launch, which other files may have shown already."""
        newest = len(self.run.attempts)
        if lane.stint.attempt < newest:
            lane.stint = Stint(newest if self.live else lane.stint.attempt + 1)
        elif lane.kind is FileKind.LOG or not self.has_console():
            self.begin(at, line)
            lane.stint = Stint(newest + 1)
        else:
            lane.stint = Stint(newest)  # the console log alone says how many launches there were

    def catch_up(self, lane: Lane, step: int | None) -> None:
        """Moves the file past attempts that this step cannot be part of."""
        attempts = self.run.attempts
        while lane.stint.attempt < len(attempts):
            attempt = attempts[lane.stint.attempt - 1]
            fits = attempt.trained and (step is None or step <= (attempt.step or 0))
            if fits and not self.live:
                return
            lane.stint = Stint(attempt.number + 1)

    def has_console(self) -> bool:
        lanes = self.state.lanes.values()
        return any(lane.kind is FileKind.LOG and lane.has_steps for lane in lanes)

    def launch(self, lane: Lane, event: Launch) -> None:
        attempt, ledger = self.of(lane)
        if attempt.failure and not attempt.failure.final and not attempt.trained:
            self._survive(attempt)  # a traceback printed and shrugged off while starting up
            lane.stint.used = False
        behind = self.live and attempt is not self.run.attempt
        if lane.stint.used or behind:
            self.restart(lane, event.at, event.line)
            attempt, ledger = self.of(lane)
        if not attempt.trained and ledger.doubtful_source == lane.source_id:
            self.forget_doubtful_bar(lane)
        if event.resumed_from is not None and not lane.stint.used:
            self.outlet.flush()
            attempt.resumed_from = event.resumed_from

    def forget_doubtful_bar(self, lane: Lane) -> None:
        attempt, ledger = self.of(lane)
        attempt.step = attempt.total_steps = ledger.stated_step = ledger.doubtful_source = None
        stint = lane.stint
        stint.step = stint.bar = stint.elapsed = stint.clock_offset = None
        stint.bar_is_new = False
        if attempt is self.run.attempt:
            self.state.pace = Pace(began_at=self.state.pace.began_at)

    def confirm_training(self, attempt: Attempt, first_step: int | None) -> None:
        self.outlet.flush()
        attempt.trained = True
        if attempt.number == 1 or first_step is None:
            return
        before = self.run.attempts[attempt.number - 2]
        redone = (before.step or 0) - (attempt.resumed_from or max(first_step - 1, 0))
        if redone > 0 and self.state.earlier_pace and not before.finished:
            self.run.time_spent.lost += redone * self.state.earlier_pace

    def advance(self, source_id: int, attempt: Attempt, ledger: Ledger, step: int | None) -> None:
        """The attempt has got further than any file had shown."""
        if attempt.failure is not None and self._outlived(ledger, source_id):
            self._survive(attempt)
        if attempt.finished and attempt.step is not None and source_id == ledger.progress_source:
            self.outlet.flush()
            attempt.finished = False
        attempt.step = step
        ledger.progress_source, ledger.progress_written = source_id, self.written
        self.run.phase = None
        self.outlet.pending.stepped = True

    def relaunched_unannounced(self, lane: Lane, step: int, at: float | None) -> bool:
        attempt, ledger = self.of(lane)
        failure = attempt.failure
        if not lane.stint.used:
            # A new console log, among the files that an earlier launch left behind.
            ended = attempt.finished or failure is not None
            quiet = self.written - (ledger.progress_written or self.written)
            fresh = self.live and lane.kind is FileKind.LOG and step < (attempt.step or 0)
            return fresh and attempt.trained and quiet > (FLUSH_SECONDS if ended else QUIET_SECONDS)
        if failure is None or not failure.final:
            return False
        if at is not None and failure.at is not None and at - failure.at > SHUTDOWN_SECONDS:
            return True
        return self.live and self.written - ledger.failure_written > SHUTDOWN_SECONDS

    def finish_if_done(self, attempt: Attempt, at: float | None) -> None:
        done = attempt.step is not None and attempt.step == self.planned_steps(attempt)
        if done and attempt.trained:
            self.mark_finished(attempt, at)

    def finish(self, source_id: int, attempt: Attempt, event: Finish) -> None:
        ledger = self.state.ledgers[attempt.number - 1]
        if attempt.failure is not None and self._outlived(ledger, source_id):
            self._survive(attempt)
        if event.step is not None and event.step > (attempt.step or 0):
            attempt.step = ledger.stated_step = event.step
        self.mark_finished(attempt, event.at)

    def fail(self, source_id: int, attempt: Attempt, failure: Failure) -> None:
        ledger, known = self.state.ledgers[attempt.number - 1], attempt.failure
        if known is not None:
            failure = explain(known, failure, same_file=source_id == ledger.failure_source)
            if failure is known:
                return
        elif self._trained_on(ledger, source_id) and not failure.final:
            return
        self.outlet.flush()
        if known is None:
            attempt.failure_step = attempt.step if attempt.trained else None
            ledger.failure_source, ledger.failure_written = source_id, self.written
        attempt.failure = failure
        if known is None or known.line != failure.line:
            self.outlet.pending.events.append(_error_event(attempt, failure))
        if attempt is self.run.attempt:
            self.outlet.send(Failed(failure, attempt.failure_step))

    def _trained_on(self, ledger: Ledger, source_id: int) -> bool:
        """Another file shows steps from well after this one was last written."""
        if ledger.progress_written is None or ledger.progress_source == source_id:
            return False
        return ledger.progress_written > self.written + FLUSH_SECONDS

    def _outlived(self, ledger: Ledger, source_id: int) -> bool:
        same_file = source_id == ledger.failure_source
        return same_file or self.written > ledger.failure_written + FLUSH_SECONDS

    def _survive(self, attempt: Attempt) -> None:
        if attempt.failure is None or attempt.failure.final:
            return
        self.outlet.flush()
        attempt.failure = attempt.failure_step = None
        if attempt is self.run.attempt:
            self.outlet.send(Survived())

    def mark_finished(self, attempt: Attempt, at: float | None) -> None:
        if attempt.finished:
            return
        self.outlet.flush()
        attempt.finished = True
        self.outlet.pending.events.append(
            RunEvent(EventKind.FINISH, attempt.number, attempt.step, at, {})
        )
        if attempt is self.run.attempt:
            self.outlet.send(Finished(at))


def _error_event(attempt: Attempt, failure: Failure) -> RunEvent:
    return RunEvent(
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
