"""No step and no bar has moved for much longer than the run's own rhythm allows.

Live, a timer tells. In a log's past, a gap between two timestamps does; that pause ended by
itself, so it must be longer, and one that recurs is taken for routine. Misses a hang during which
a bar keeps moving. Resembles the first long evaluation or save that the log does not announce.
"""

from msgspec import Struct, field

from monitor.detectors.base import Detector, Finding, Stretch
from monitor.detectors.rhythm import Allowance, Rhythm, is_stepping, scheduled_phase
from monitor.detectors.wording import at_step, duration, evidence, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause, Phase
from monitor.model.run import RunState
from monitor.model.signals import Began, Failed, Live, Signal, Skip, Tick

# Two gaps are alike if neither is this many times the other.
_ALIKE = 3
# A habit may begin this many of its own intervals into a launch.
_HABIT_SLACK = 1.1
_ENDS_OF_A_HANG = (Cause.NCCL, Cause.KILLED, Cause.TIME_LIMIT, Cause.PREEMPTED)
_ZONE_SECONDS = 1800
_ADVICE = (
    "Check that the job is alive. If so, dump each rank's stack (py-spy dump --pid PID) and look "
    "for the one that differs; the data loader, the file system and a failing GPU are the suspects."
)


class _Told(Struct):
    """A stall that the timer told of."""

    step: int | None
    over: bool = False
    timed: bool = False


class StallState(Struct, omit_defaults=True):
    allowance: Allowance = field(default_factory=Allowance)
    phase: Phase | None = None
    stepping: bool = False
    """These two are as of the last look, and so describe the silence that followed it."""
    first_step: int = 0
    steps_per_tick: int = 0
    line: str = ""
    at: float | None = None
    """These two are of the last tick."""
    told: _Told | None = None
    suspect: Tick | None = None
    """A long gap that will be a stall unless another like it shows it to be routine."""
    last_gap: float = 0.0
    """The last one that was told."""
    stalled_seconds: float = 0.0


class Stall(Detector[StallState]):
    kind = Kind.STALL
    blank = StallState

    def scan(self, stretch: Stretch, run: RunState) -> None:
        state, ticks = self.state, stretch.ticks
        if state.told and not state.told.over:
            self._look_for_progress(state.told, stretch)
        if not ticks:
            return
        state.line, state.at = quote(ticks[-1]), ticks[-1].at
        if not state.steps_per_tick:
            # The first step of a launch also compiles and fills caches.
            state.first_step = ticks[0].step
            state.steps_per_tick, ticks = ticks[0].steps or 1, ticks[1:]
        tuning = self.tuning.stall
        short = min(tuning.after or tuning.min_seconds, tuning.min_seconds)
        learn = state.allowance.logged.learn
        for tick in ticks:
            if tick.pause:
                state.allowance.learn_phase(tick.pause, tick.seconds)
            elif tick.seconds < short or self._is_routine(tick, run):
                learn(tick.seconds)
                state.steps_per_tick = tick.steps or 1

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Skip):
            self._resume("Steps are being taken again.")
        elif isinstance(signal, Failed) and signal.failure.cause in _ENDS_OF_A_HANG:
            self._judge_last_silence(signal, run)

    def restart(self, began: Began, run: RunState) -> None:
        """The rhythm is kept, since a resumed job will evaluate and save as it did."""
        self._tell_suspect()
        state = self.state
        state.steps_per_tick, state.stepping = 0, False
        state.told, state.phase, state.line, state.at = None, None, "", None

    def moved(self, silence: float, run: RunState) -> None:
        state, told = self.state, self.state.told
        stalled = told is not None and not told.timed
        self._resume(f"Progress resumed after {duration(silence)}.")
        if told:
            told.timed = True
        if state.stepping:
            state.allowance.learn_silence(silence, state.phase, self.tuning.stall, stalled=stalled)
        elif is_stepping(run):
            state.allowance.learn_opening(silence, run)

    def watch(self, live: Live, run: RunState) -> None:
        state = self.state
        if state.stepping and not is_stepping(run):
            # That bar was counting something else.
            state.allowance.arrivals = Rhythm()
        state.stepping, state.phase = is_stepping(run), _phase(run)
        wait = self.patience(live, run)
        if wait is None or wait > 0:
            return
        step = run.attempt.step if state.stepping else None
        state.told = _Told(step)
        summary = f"No progress for {duration(live.silence)}{at_step(step, 'since')}"
        if not state.stepping:
            summary += ", and the job has yet to log a training step"
        else:
            summary += f", while {run.phase}" if run.phase else self._norm()
        self.report(self._finding(f"{summary}.", step, state.line, None))

    def patience(self, live: Live, run: RunState) -> float | None:
        attempt, told = run.attempt, self.state.told
        if (told and not told.over) or attempt.finished or attempt.failure:
            return None
        if live.job_alive is False or not (live.job_alive or is_stepping(run)):
            return None
        return self.state.allowance.live(run, _phase(run), self.tuning.stall) - live.silence

    def conclude(self, run: RunState) -> None:
        self._resume("The run has ended.")
        self._tell_suspect()

    def _judge_last_silence(self, failed: Failed, run: RunState) -> None:
        """The job may have hung for hours before something put an end to it."""
        state, ended = self.state, failed.failure.at
        began, state.at = state.at, None
        if began is None or ended is None or state.told or _phase(run) or run.attempt.finished:
            return
        silence, tuning = ended - began, self.tuning.stall
        # A scheduler's clock may be in another zone, which adds a whole number of half hours.
        beyond_zones = silence % _ZONE_SECONDS > tuning.factor * state.allowance.logged.usual + 60
        if beyond_zones and silence > state.allowance.past(1, tuning):
            state.stalled_seconds += silence
            summary = f"No progress for {duration(silence)}{at_step(failed.step, 'after')}"
            self.report(self._finding(f"{summary}{self._norm()}.", failed.step, state.line, ended))

    def _look_for_progress(self, told: _Told, stretch: Stretch) -> None:
        for signal in stretch.signals:
            step = getattr(signal, "step", None)
            if step is not None and (told.step is None or step > told.step):
                self._resume(f"Progress resumed at step {step}.", signal)
                return

    def _resume(self, reason: str, shown_by: Signal | None = None) -> None:
        if self.state.told and not self.state.told.over:
            self.state.told.over = True
            self.clear(reason, shown_by)

    def _is_routine(self, tick: Tick, run: RunState) -> bool:
        state, tuning, start = self.state, self.tuning.stall, tick.step - tick.steps
        if state.suspect and self._are_a_habit(state.suspect, tick):
            state.allowance.logged.learn(state.suspect.seconds)
            state.suspect = None
        # A line that covers more steps than the last is allowed more time.
        limit = state.allowance.past(max(1, tick.steps / state.steps_per_tick), tuning)
        certain = tick.seconds > 2 * tuning.pause_seconds
        if tick.seconds <= limit or (not certain and scheduled_phase(run, start, tick.step - 1)):
            return True
        recurs = _are_alike(tick.seconds, state.last_gap)
        if state.told and start <= (state.told.step or 0) <= tick.step:
            state.stalled_seconds += tick.seconds
            state.last_gap = tick.seconds
        elif tuning.after or certain:
            self._tell_gap(tick, tick)
        else:
            self._tell_suspect(tick)
            state.suspect = tick
            return False
        return recurs

    def _are_a_habit(self, first: Tick, second: Tick) -> bool:
        """Not if, at their spacing, there would have been more such gaps before the first."""
        in_time = first.step - self.state.first_step < _HABIT_SLACK * (second.step - first.step)
        return in_time and _are_alike(first.seconds, second.seconds)

    def _tell_suspect(self, shown_by: Signal | None = None) -> None:
        if self.state.suspect:
            self._tell_gap(self.state.suspect, shown_by)
            self.state.suspect = None

    def _tell_gap(self, tick: Tick, shown_by: Signal | None) -> None:
        self.state.stalled_seconds += tick.seconds
        self.state.last_gap = tick.seconds
        step = tick.step - tick.steps
        summary = f"No progress for {duration(tick.seconds)} after step {step}{self._norm()}."
        self.report(self._finding(summary, step, quote(tick), tick.at), shown_by)
        self.clear(f"Progress resumed at step {tick.step}.", shown_by)

    def _norm(self) -> str:
        rhythm = self.state.allowance.rhythm
        return f"; it usually shows some every {duration(rhythm.usual)}" if rhythm.known else ""

    def _finding(self, summary: str, step: int | None, line: str, at: float | None) -> Finding:
        return Finding(
            kind=self.kind,
            severity=Severity.CRITICAL,
            summary=summary,
            advice=_ADVICE,
            evidence=evidence(line or f"nothing moved{at_step(step, 'after')}"),
            step=step,
            at=at,
            follows=(Kind.SLOWDOWN, Kind.DISK_LOW, Kind.CHECKPOINT_CORRUPT),
            repeat=bool(self.state.allowance.stalls),
        )


def _phase(run: RunState) -> Phase | None:
    """What the job said that it is doing, or what its config has it do at this step."""
    step = run.attempt.step
    return run.phase or (scheduled_phase(run, step, step) if step else None)


def _are_alike(one: float, other: float) -> bool:
    return one < _ALIKE * other and other < _ALIKE * one
