"""No step and no bar has moved for much longer than the run's own history allows.

Live, a timer tells. In a log's past, a gap between two timestamps does; that pause ended by
itself, so it must be longer, and one that recurs is taken for routine. Misses a hang during which
a bar keeps moving. Resembles the first long evaluation or save that the log does not announce, so
it waits longer where one is likely (see `pause_points.py`), and while the job reads or writes.
"""

import re
from typing import Any

from msgspec import Struct, field

from monitor.detectors.base import SCHEDULED, Detector, State, Trigger
from monitor.detectors.columns import ALL_METRICS, Readings, Tick
from monitor.detectors.pace.pause_points import PausePoints, scheduled_phase
from monitor.detectors.pace.silences import Gaps, Silences, StallSettings, is_stepping
from monitor.detectors.wording import at_step, duration, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause, Phase
from monitor.model.run import RunState
from monitor.model.signals import Failed, Live, Signal, Skip, Ticks

# Two gaps are alike if neither is this many times the other.
_ALIKE = 3
# A habit may begin this many of its own intervals into a launch.
_HABIT_SLACK = 1.1
_ENDS_OF_A_HANG = (Cause.NCCL, Cause.KILLED, *SCHEDULED)
_ZONE_SECONDS = 1800
# A job that has read or written this lately is at work, but not for more than this many pauses.
_BUSY_SECONDS = 90
_BUSY_PAUSES = 2
# Nobody plans a pause for more than this share of the training before it. A pause that is merely
# likely still gets this share of the time that an announced one does.
_PAUSE_PER_TRAINING = 0.5
_LEAST_PAUSE = 1 / 3
# A job that is stuck as it starts may say so for ever.
_COMPLAINT = re.compile(r"(?i)wait|retr[yi]|timed? ?out|warn|error|fail|refused|unable")


class _LiveStall(Struct):
    """A stall that the daemon's timer reported."""

    step: int | None
    over: bool = False
    timed: bool = False
    """Its length has been learned."""


class StallState(State):
    silences: Silences = field(default_factory=Silences)
    pause_points: PausePoints = field(default_factory=PausePoints)
    phase: Phase | None = None
    stepping: bool = False
    """These two are as of the last `watch`, and so describe the silence that followed it."""
    first_step: int = 0
    steps_per_tick: int = 0
    line: str = ""
    at: float | None = None
    """The line and the time are the last tick's."""
    stall: _LiveStall | None = None
    suspect: Tick | None = None
    """A long gap that will be a stall unless another like it shows it to be routine."""
    last_gap: float = 0.0
    """The length of the last gap that was reported."""


class Stall(Detector[StallSettings, StallState]):
    kind = Kind.STALL
    metrics = ALL_METRICS
    severity = Severity.CRITICAL
    follows = (Kind.SLOWDOWN, Kind.DISK_LOW, Kind.CHECKPOINT_CORRUPT)
    advice = (
        "Check that the job is alive. If so, dump each rank's stack (py-spy dump --pid PID) and "
        "look for the one that differs; the data loader, the file system and a failing GPU are the "
        "suspects."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        self.state.pause_points.read(readings)
        if (stall := self.state.stall) and not stall.over:
            rows = (row for row in readings.each() if _is_past(row.step, stall))
            if row := next(rows, None):
                self._resume(f"Progress resumed at step {row.step}.", row)

    def time(self, ticks: Ticks, run: RunState) -> None:
        state, seconds, start = self.state, ticks.seconds, 0
        last = Tick.of(ticks, -1)
        if state.stall and _is_past(last.step, state.stall):
            self._resume(f"Progress resumed at step {last.step}.", last)
        state.line, state.at = quote(last), last.at
        if not state.steps_per_tick:
            # The first step of a launch also compiles and fills caches.
            state.first_step, state.steps_per_tick, start = ticks.step[0], ticks.steps[0] or 1, 1
        if ticks.pause:
            if start < len(seconds):
                state.silences.learn_phase(ticks.pause, max(seconds[start:]))
            return
        short = min(self.settings.after or self.settings.min_seconds, self.settings.min_seconds)
        rest = range(start, len(seconds))
        for index in () if max(seconds) < short else (i for i in rest if seconds[i] >= short):
            self._learn(ticks, start, index)
            start = index if self._is_routine(Tick.of(ticks, index), run) else index + 1
        self._learn(ticks, start, len(seconds))

    def _learn(self, ticks: Ticks, start: int, stop: int) -> None:
        if start < stop:
            self.state.silences.logged.learn(ticks.seconds[start:stop])
            self.state.steps_per_tick = ticks.steps[stop - 1] or 1

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Skip):
            self._resume("Steps are being taken again.")
        elif isinstance(signal, Failed) and signal.failure.cause in _ENDS_OF_A_HANG:
            self._judge_last_silence(signal, run)

    def restart(self, run: RunState) -> None:
        """The gaps are kept, since a resumed job will evaluate and save as it did."""
        self._report_suspect(run)
        state = self.state
        state.steps_per_tick, state.stepping = 0, False
        state.stall, state.phase, state.line, state.at = None, None, "", None

    def moved(self, silence: float, run: RunState) -> None:
        state, stall = self.state, self.state.stall
        stalled = stall is not None and not stall.timed
        self._resume(f"Progress resumed after {duration(silence)}.")
        if stall:
            stall.timed = True
        if state.stepping:
            state.silences.learn_silence(silence, state.phase, self.settings, stalled=stalled)
        elif is_stepping(run):
            state.silences.learn_opening(silence, run)

    def watch(self, live: Live, run: RunState) -> None:
        state = self.state
        if state.stepping and not is_stepping(run):
            # That bar was counting something else.
            state.silences.arrivals = Gaps()
        state.stepping, state.phase = is_stepping(run), _phase(run)
        wait = self.patience(live, run)
        if wait is None or wait > 0:
            return
        step = run.attempt.step if state.stepping else None
        state.stall = _LiveStall(step)
        summary = f"No progress for {duration(live.silence)}{at_step(step, 'since')}"
        if not state.stepping:
            summary += ", and the job has yet to log a training step"
        else:
            summary += f", while {run.phase}" if run.phase else self._norm()
        if live.culprit:
            summary += f". It is waiting for {live.culprit.name}"
        self._report(summary, step, state.line, culprit=live.culprit)

    def patience(self, live: Live, run: RunState) -> float | None:
        attempt, stall = run.attempt, self.state.stall
        if (stall and not stall.over) or attempt.finished or attempt.failure:
            return None
        if live.job_alive is False or not (live.job_alive or is_stepping(run)):
            return None
        quiet = live.silence
        may_be_at_work = run.phase is Phase.EVALUATING or not is_stepping(run)
        if may_be_at_work and not _COMPLAINT.search(live.last_line):
            # It may be telling of its progress in words that we cannot read.
            quiet = min(quiet, live.output_age)
        wait = self._limit(live, run) - quiet
        ages = [age for age in (live.io_age, live.files_age) if age is not None]
        if ages and not self.settings.after:
            longest = _BUSY_PAUSES * self.settings.pause_seconds
            wait = max(wait, min(_BUSY_SECONDS - min(ages), longest - live.silence))
        return wait

    def _limit(self, live: Live, run: RunState) -> float:
        """The seconds of silence that make a stall at this step."""
        state, settings, step = self.state, self.settings, run.attempt.step
        limit = state.silences.live_limit(run, _phase(run), settings)
        if live.is_new_task and not settings.after:
            return max(limit, settings.pause_seconds)
        if settings.after or not step or not run.attempt.trained or _phase(run) is Phase.EVALUATING:
            return limit
        reach = step + (state.steps_per_tick or state.pause_points.stride)
        if state.pause_points.may_pause_anew(step, reach, run):
            trained = step * (run.seconds_per_step or state.silences.gaps.usual / (reach - step))
            likely = max(_PAUSE_PER_TRAINING * trained, _LEAST_PAUSE * settings.pause_seconds)
            return max(limit, min(likely, settings.pause_seconds))
        if state.pause_points.is_evaluation_due(step, reach):
            return max(limit, state.silences.live_limit(run, Phase.EVALUATING, settings))
        return limit

    def conclude(self, run: RunState) -> None:
        if run.attempt.failure is None:  # Otherwise the crash must first join the stall's incident.
            self._resume("The run has ended.")
        self._report_suspect(run)

    def _judge_last_silence(self, failed: Failed, run: RunState) -> None:
        """The job may have hung for hours before something put an end to it."""
        state, ended = self.state, failed.failure.at
        began, state.at = state.at, None
        if began is None or ended is None or state.stall or _phase(run) or run.attempt.finished:
            return
        silence, settings = ended - began, self.settings
        # A scheduler's clock may be in another zone, which adds a whole number of half hours.
        beyond_zones = silence % _ZONE_SECONDS > settings.factor * state.silences.logged.usual + 60
        if beyond_zones and silence > state.silences.past_limit(1, settings):
            summary = f"No progress for {duration(silence)}{at_step(failed.step, 'after')}"
            self._report(summary + self._norm(), failed.step, state.line, at=ended)

    def _resume(self, reason: str, trigger: Trigger = None) -> None:
        if self.state.stall and not self.state.stall.over:
            self.state.stall.over = True
            self.resolve(reason, trigger)

    def _is_routine(self, tick: Tick, run: RunState) -> bool:
        state, settings, start = self.state, self.settings, tick.step - tick.steps
        if state.suspect and self._are_a_habit(state.suspect, tick):
            state.silences.logged.learn([state.suspect.seconds])
            state.suspect = None
        # A line that covers more steps than the last is allowed more time.
        limit = state.silences.past_limit(max(1, tick.steps / state.steps_per_tick), settings)
        certain = tick.seconds > 2 * settings.pause_seconds
        if tick.seconds <= limit or (not certain and scheduled_phase(run, start, tick.step - 1)):
            return True
        recurs = _are_alike(tick.seconds, state.last_gap)
        if state.stall and start <= (state.stall.step or 0) <= tick.step:
            state.last_gap = tick.seconds
        elif settings.after or certain:
            self._report_gap(tick, tick)
        else:
            self._report_suspect(run, tick)
            state.suspect = tick
            return False
        return recurs

    def _are_a_habit(self, first: Tick, second: Tick) -> bool:
        """Not if, at their spacing, there would have been more such gaps before the first."""
        in_time = first.step - self.state.first_step < _HABIT_SLACK * (second.step - first.step)
        return in_time and _are_alike(first.seconds, second.seconds)

    def _report_suspect(self, run: RunState, trigger: Trigger = None) -> None:
        suspect, self.state.suspect = self.state.suspect, None
        if suspect is None:
            return
        is_likely = self.state.pause_points.may_pause_anew(
            suspect.step - suspect.steps, suspect.step, run
        )
        if not is_likely or suspect.seconds > self.settings.pause_seconds:
            self._report_gap(suspect, trigger)

    def _report_gap(self, tick: Tick, trigger: Trigger) -> None:
        self.state.last_gap = tick.seconds
        step = tick.step - tick.steps
        summary = f"No progress for {duration(tick.seconds)} after step {step}{self._norm()}"
        self._report(summary, step, quote(tick), trigger=trigger, at=tick.at)
        self.resolve(f"Progress resumed at step {tick.step}.", trigger)

    def _norm(self) -> str:
        gaps = self.state.silences.gaps
        return f"; it usually shows some every {duration(gaps.usual)}" if gaps.known else ""

    def _report(self, summary: str, step: int | None, line: str, **fields: Any) -> None:
        line = line or f"nothing moved{at_step(step, 'after')}"
        self.fire(f"{summary}.", step, line, repeat=bool(self.state.silences.stalls), **fields)


def _phase(run: RunState) -> Phase | None:
    """What the job said that it is doing, or what its config has it do at this step."""
    step = run.attempt.step
    return run.phase or (scheduled_phase(run, step, step) if step else None)


def _is_past(step: int | None, stall: _LiveStall) -> bool:
    return step is not None and (stall.step is None or step > stall.step)


def _are_alike(one: float, other: float) -> bool:
    return one < _ALIKE * other and other < _ALIKE * one
