"""Launch after launch dies without getting past the same step.

Misses launches that start from scratch and die without a word. Resembles a person who fixes one
start-up error after another.
"""

from collections.abc import Sequence

from pydantic import Field

from monitor.detectors.alerts.last_good import is_complete, unloadable
from monitor.detectors.base import SCHEDULED, Detector, State, Switch
from monitor.detectors.columns import ALL_METRICS, Readings
from monitor.detectors.wording import clip
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause
from monitor.model.run import Attempt, Checkpoint, RunState
from monitor.model.signals import CheckpointChanged, Finished, Live, Signal

# Buffering and a varying pace blur the step of a death by this share of the launch's own steps.
_BLUR = 0.05
_ADVICE = "Stop the restarts, and cancel any that are queued. "
_UNLOADABLE = "{} cannot be loaded: move it away, and resume from the one before."
_NEVER_SAVES = "Each launch ends before its next save: save more often, or ask for more time."
_AT_START = "Fix the error shown, which comes before the first step."
_IN_TRAINING = (
    "The same batch is probably at fault each time: fix the error shown, or skip that batch."
)


class LoopSettings(Switch):
    launches: int = Field(default=3, ge=2, description="Deaths without progress that make a loop.")


class LoopState(State):
    way_out: int = 0
    """While the alert fires, a launch must get past this step to end it."""
    last_death: int = 0
    """The number of the last attempt that the alert has counted."""


class RestartLoop(Detector[LoopSettings, LoopState]):
    kind = Kind.RESTART_LOOP
    metrics = ALL_METRICS
    severity = Severity.CRITICAL
    follows = (Kind.CRASH,)

    def read(self, readings: Readings, run: RunState) -> None:
        for row in readings.each() if self.state.firing else ():
            if self._is_way_out(row.step):
                self.resolve(f"Training has got past the loop, to step {row.step}.", row)

    def notice(self, signal: Signal, run: RunState) -> None:
        if not self.state.firing:
            return
        if isinstance(signal, Finished):
            self.resolve("The run has finished.")
        elif isinstance(signal, CheckpointChanged) and self._is_new_start(signal.checkpoint, run):
            self.resolve(f"A launch from another point has saved {signal.checkpoint.name}.")

    def _is_new_start(self, saved: Checkpoint, run: RunState) -> bool:
        """Someone has gone back to an earlier point, which may be days from the loop's step."""
        attempt, died = run.attempt, run.attempts[self.state.last_death - 1]
        is_own = saved.attempt == attempt.number > died.number and is_complete(saved)
        start = attempt.resumed_from or 0
        return is_own and (saved.step or 0) > start < (died.resumed_from or 0)

    def restart(self, run: RunState) -> None:
        self.count_deaths(len(run.attempts), run)

    def watch(self, live: Live, run: RunState) -> None:
        attempt = run.attempt
        if attempt.trained and not attempt.failure and self._is_way_out(attempt.step):
            self.resolve(f"Training has got past the loop, to step {attempt.step}.")

    def conclude(self, run: RunState) -> None:
        # At rest, the errors of earlier launches may have been read after the last one began.
        self.watch(Live(0), run)
        newest = run.attempt
        if newest.failure:
            self.count_deaths(newest.number, run)
        elif not newest.finished:
            deaths = _deaths(run.attempts[:-1])
            if deaths and not _gets_further(newest, deaths):
                self.count_deaths(newest.number - 1, run)

    def count_deaths(self, last: int, run: RunState) -> None:
        """The attempts up to this number are known to be over."""
        deaths = _deaths(run.attempts[:last])
        if len(deaths) >= self.settings.launches and deaths[-1].number > self.state.last_death:
            self.state = LoopState(_way_out(deaths[0], deaths[-1]), deaths[-1].number)
            self._report(deaths, run)

    def _is_way_out(self, step: int | None) -> bool:
        # In a log with no steps, any reading is progress after deaths at start-up.
        way_out = self.state.way_out
        return self.state.firing and (way_out == 0 if step is None else step > way_out)

    def _report(self, deaths: list[Attempt], run: RunState) -> None:
        step, last = max(map(_reach, deaths)), deaths[-1]
        failures = [attempt.failure for attempt in deaths if attempt.failure]
        if last.failure and last.failure.cause in SCHEDULED:
            advice = _NEVER_SAVES
        elif last.trained:
            advice = _IN_TRAINING
        else:
            broken = unloadable(run)
            advice = _UNLOADABLE.format(max(broken)) if broken else _AT_START
        place = f"without getting past step {step}" if step else "before their first step"
        summary = f"The job is in a restart loop: {len(deaths)} launches have died {place}."
        lines = (clip(failure.line) for failure in failures[-3:])
        at = failures[-1].at if failures else None
        self.fire(summary, step or None, *lines, at=at, advice=_ADVICE + advice)


def _deaths(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The last launches that died, none of which got further than the first."""
    deaths: list[Attempt] = []
    for attempt in attempts:
        failure = attempt.failure
        if deaths and _gets_further(attempt, deaths):
            deaths = []
        if attempt.finished or (attempt.trained and attempt.step is None):
            deaths = []
        elif failure.cause is not Cause.CANCELLED if failure else _died_silently(attempt, deaths):
            deaths.append(attempt)
    return deaths


def _died_silently(attempt: Attempt, deaths: list[Attempt]) -> bool:
    """A launch from scratch that just stops may be a person's trial, so it only opens a loop."""
    return attempt.resumed_from is not None or (attempt.trained and not deaths)


def _gets_further(attempt: Attempt, deaths: list[Attempt]) -> bool:
    if _reach(attempt) > _way_out(deaths[0], attempt):
        return True
    # The scheduler may keep cutting a job short that still saves some work each time.
    before = deaths[-1]
    was_routine = before.failure is None or before.failure.cause in SCHEDULED
    is_routine = attempt.failure is not None and attempt.failure.cause in SCHEDULED
    further = (attempt.resumed_from or 0) > (before.resumed_from or 0)
    return further and was_routine and is_routine and len(deaths) > 1


def _reach(attempt: Attempt) -> int:
    return (attempt.step if attempt.trained else attempt.resumed_from) or 0


def _way_out(first: Attempt, later: Attempt) -> int:
    """The later launch must get past this step to have done better than the first."""
    own_steps = _reach(first) - max(first.resumed_from or 0, later.resumed_from or 0)
    return _reach(first) + int(_BLUR * max(own_steps, 0))
