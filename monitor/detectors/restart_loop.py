"""Launch after launch dies without getting past the same step.

Misses launches that start from scratch and die without a word. Resembles a person who fixes one
start-up error after another.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct
from pydantic import Field

from monitor.detectors.base import Detector, Finding, Switch
from monitor.detectors.columns import Readings
from monitor.detectors.last_good import is_complete, unloadable
from monitor.detectors.wording import clip, evidence
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause
from monitor.model.run import Attempt, Checkpoint, RunState
from monitor.model.signals import Began, CheckpointChanged, Finished, Live, Signal

# Buffering and a varying pace blur the step of a death by this share of the launch's own steps.
_BLUR = 0.05
_SCHEDULED = (Cause.TIME_LIMIT, Cause.PREEMPTED)
_ADVICE = "Stop the restarts, and cancel any that are queued. "
_UNLOADABLE = "{} cannot be loaded: move it away, and resume from the one before."
_NEVER_SAVES = "Each launch ends before its next save: save more often, or ask for more time."
_AT_START = "Fix the error shown, which comes before the first step."
_IN_TRAINING = (
    "The same batch is probably at fault each time: fix the error shown, or skip that batch."
)


class LoopSettings(Switch):
    launches: int = Field(default=3, ge=2, description="Deaths without progress that make a loop.")


class LoopState(Struct, omit_defaults=True):
    way_out: int | None = None
    """While the alert fires, a launch must get past this step to end it."""
    told_attempt: int = 0


class RestartLoop(Detector[LoopSettings, LoopState]):
    kind = Kind.RESTART_LOOP
    settings_type = LoopSettings
    state_type = LoopState

    def wants(self, names: Collection[str]) -> bool:
        return True

    def read(self, readings: Readings, run: RunState) -> None:
        if self.state.way_out is None:
            return
        for row in readings.each():
            if self._is_way_out(row.step):
                self.clear(f"Training has got past the loop, to step {row.step}.", row)

    def notice(self, signal: Signal, run: RunState) -> None:
        if self.state.way_out is None:
            return
        if isinstance(signal, Finished):
            self.state.way_out = None
            self.clear("The run has finished.")
        elif isinstance(signal, CheckpointChanged) and self._is_new_start(signal.checkpoint, run):
            self.state.way_out = None
            self.clear(f"A launch from another point has saved {signal.checkpoint.name}.")

    def _is_new_start(self, saved: Checkpoint, run: RunState) -> bool:
        """Someone has gone back to an earlier point, which may be days from the loop's step."""
        attempt, died = run.attempt, run.attempts[self.state.told_attempt - 1]
        is_own = saved.attempt == attempt.number > died.number and is_complete(saved)
        start = attempt.resumed_from or 0
        return is_own and (saved.step or 0) > start < (died.resumed_from or 0)

    def restart(self, began: Began, run: RunState) -> None:
        self.count_deaths(began.attempt - 1, run)

    def watch(self, live: Live, run: RunState) -> None:
        attempt = run.attempt
        if attempt.trained and not attempt.failure and self._is_way_out(attempt.step):
            self.clear(f"Training has got past the loop, to step {attempt.step}.")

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
        if len(deaths) >= self.settings.launches and deaths[-1].number > self.state.told_attempt:
            self.state = LoopState(_way_out(deaths[0], deaths[-1]), deaths[-1].number)
            self._tell(deaths, run)

    def _is_way_out(self, step: int | None) -> bool:
        way_out = self.state.way_out
        # In a log with no steps, any reading is progress after deaths at start-up.
        passes = way_out is not None and (way_out == 0 if step is None else step > way_out)
        if passes:
            self.state.way_out = None
        return passes

    def _tell(self, deaths: list[Attempt], run: RunState) -> None:
        step, last = max(map(_reach, deaths)), deaths[-1]
        failures = [attempt.failure for attempt in deaths if attempt.failure]
        if last.failure and last.failure.cause in _SCHEDULED:
            advice = _NEVER_SAVES
        elif last.trained:
            advice = _IN_TRAINING
        else:
            broken = unloadable(run)
            advice = _UNLOADABLE.format(max(broken)) if broken else _AT_START
        place = f"without getting past step {step}" if step else "before their first step"
        finding = Finding(
            kind=self.kind,
            severity=Severity.CRITICAL,
            summary=f"The job is in a restart loop: {len(deaths)} launches have died {place}.",
            advice=_ADVICE + advice,
            evidence=evidence(*(clip(failure.line) for failure in failures[-3:])),
            step=step or None,
            at=failures[-1].at if failures else None,
            follows=(Kind.CRASH,),
        )
        self.report(finding)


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
    was_routine = before.failure is None or before.failure.cause in _SCHEDULED
    is_routine = attempt.failure is not None and attempt.failure.cause in _SCHEDULED
    further = (attempt.resumed_from or 0) > (before.resumed_from or 0)
    return further and was_routine and is_routine and len(deaths) > 1


def _reach(attempt: Attempt) -> int:
    return (attempt.step if attempt.trained else attempt.resumed_from) or 0


def _way_out(first: Attempt, later: Attempt) -> int:
    """The later launch must get past this step to have done better than the first."""
    own_steps = _reach(first) - max(first.resumed_from or 0, later.resumed_from or 0)
    return _reach(first) + int(_BLUR * max(own_steps, 0))
