"""The course of a run: which attempt a file is in, and how far that attempt got."""

from msgspec import structs

from monitor.model.events import Launch
from monitor.model.files import FileKind
from monitor.model.run import Attempt
from monitor.model.signals import Began, Miscounted
from monitor.model.stored import EventKind, RunEvent
from monitor.tracking.fate import FLUSH_SECONDS, TEARDOWN_SECONDS, Fate
from monitor.tracking.frontier import Frontier
from monitor.tracking.pace import Pace
from monitor.tracking.state import Arrival, Lane, Ledger, Stint, TrackerState
from monitor.tracking.yields import Outlet

REMEMBERED_ATTEMPTS = 20
"""Of older ones only the outline is kept, or a crash loop would swell the saved state."""


class Course:
    def __init__(self, state: TrackerState, outlet: Outlet) -> None:
        self.state, self.run, self.outlet = state, state.run, outlet
        self.arrival = Arrival()
        self.fate = Fate(state, outlet, self.arrival)

    def of(self, lane: Lane) -> tuple[Attempt, Ledger]:
        index = lane.stint.attempt - 1
        return self.run.attempts[index], self.state.ledgers[index]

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
        if number > REMEMBERED_ATTEMPTS:
            old = self.run.attempts[-REMEMBERED_ATTEMPTS - 1]
            old.failure = old.failure and structs.replace(old.failure, line="", lines=())
            state.ledgers[old.number - 1] = state.ledgers[old.number - 1].outline()

    def restart(self, lane: Lane, at: float | None, line: str = "") -> None:
        """The file has gone on to another launch, which other files may have shown already."""
        newest = len(self.run.attempts)
        if lane.stint.attempt < newest:
            lane.stint = Stint(newest if self.arrival.live else lane.stint.attempt + 1)
        elif lane.kind is FileKind.LOG or not self.state.has_console():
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
            if fits and not self.arrival.live:
                return
            lane.stint = Stint(attempt.number + 1)

    def launch(self, lane: Lane, event: Launch) -> None:
        attempt, ledger = self.of(lane)
        if self._is_held_back_opening(lane, event):
            lane.stint.used = False
        elif ledger.failure_source == lane.source_id and self.fate.was_shrugged_off(attempt):
            self.fate.survive(attempt)
            lane.stint.used = False
        behind = self.arrival.live and attempt is not self.run.attempt
        if lane.stint.used or behind:
            self.restart(lane, event.at, event.line)
            attempt, ledger = self.of(lane)
        if not attempt.trained and ledger.doubtful_source == lane.source_id:
            self.forget_doubtful_bar(lane)
        is_known = event.leapt and attempt.resumed_from is not None
        if event.resumed_from is not None and not (lane.stint.used or is_known):
            self.outlet.flush()
            attempt.resumed_from, ledger.leapt = event.resumed_from, event.leapt

    def _is_held_back_opening(self, lane: Lane, event: Launch) -> bool:
        """A job that prints little dies with all of it in the buffer, from its first line on."""
        attempt, _ = self.of(lane)
        if attempt.trained or attempt.failure is None or attempt.failure.final:
            return False
        is_printed = event.at is None and lane.stint.bar is None
        return is_printed and self.arrival.live and self.fate.is_last_flush(lane.source_id, attempt)

    def forget_doubtful_bar(self, lane: Lane) -> None:
        attempt, ledger = self.of(lane)
        self.outlet.flush()
        if ledger.leapt:
            attempt.resumed_from, ledger.leapt = None, False
        attempt.step = attempt.total_steps = ledger.stated_step = ledger.doubtful_source = None
        ledger.other_bars = True
        stint = lane.stint
        stint.step = stint.bar = stint.elapsed = stint.clock_offset = None
        stint.bar_is_new = False
        if attempt is self.run.attempt:
            self._forget_pace()

    def take_back_steps(self, lane: Lane, console: Lane) -> None:
        """The file's counter has proved not to be the run's, which it may have led."""
        attempt, ledger = self.of(console)
        step = console.stint.step
        if ledger.progress_source != lane.source_id or (step or 0) >= (attempt.step or 0):
            return
        self.outlet.flush()
        attempt.step = ledger.stated_step = step
        ledger.progress_source = console.source_id
        self._forget_pace()
        self.fate.date_failure(attempt, step)
        self.finish_if_done(attempt, None)

    def _forget_pace(self) -> None:
        """It was measured on steps that were not the run's."""
        self.state.pace = Pace(began_at=self.state.pace.began_at)
        self.outlet.send(Miscounted())

    def confirm_training(self, attempt: Attempt, first_step: int | None) -> None:
        self.outlet.flush()
        attempt.trained = True
        if attempt.number == 1 or first_step is None:
            return
        before = self.run.attempts[attempt.number - 2]
        redone = (before.step or 0) - (attempt.resumed_from or max(first_step - 1, 0))
        if redone > 0 and self.state.earlier_pace and not before.finished:
            self.run.time_spent.lost += redone * self.state.earlier_pace

    def advance(
        self, source_id: int, attempt: Attempt, ledger: Ledger, step: int | None, line: str = ""
    ) -> None:
        """The attempt has got further than any file had shown."""
        if attempt.failure is not None:
            self.fate.stepped(source_id, attempt, step, line)
        if attempt.finished:
            self.fate.stepped_past_finish(source_id, attempt)
        attempt.step = step
        ledger.progress_source, ledger.progress_written = source_id, self.arrival.written
        self.run.phase = None
        self.outlet.pending.stepped = True

    def relaunched_unannounced(
        self, lane: Lane, step: int, at: float | None, *, is_bar: bool
    ) -> bool:
        attempt, ledger = self.of(lane)
        if lane.stint.used:
            return self.fate.is_past_shutdown(attempt, step, at)
        # A new console log, among the files that an earlier launch left behind.
        is_behind = attempt.trained and step < (attempt.step or 0)
        if not (is_behind and self.arrival.live and lane.kind is FileKind.LOG):
            return False
        # Printed lines may have sat in a buffer while an event file ran ahead; a bar never has.
        is_sure = is_bar or attempt.finished or attempt.failure is not None
        quiet = self.arrival.written - (ledger.progress_written or self.arrival.written)
        return quiet > (FLUSH_SECONDS if is_sure else TEARDOWN_SECONDS)

    def finish_if_done(self, attempt: Attempt, at: float | None) -> None:
        if attempt.trained and attempt.step and attempt.step == self.run.planned_steps(attempt):
            self.fate.mark_finished(attempt, at)
