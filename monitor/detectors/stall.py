"""No step and no bar has moved for much longer than the run's own rhythm allows.

Live, a timer tells. In a log's past, a gap between two timestamps does; that pause ended by
itself, so it must be longer, and one that recurs is taken for routine. Misses a hang during which
a bar keeps moving. Resembles the first long evaluation or save that the log does not announce.
"""

from msgspec import Struct, field

from monitor.detectors.base import Detector, Finding, Stretch
from monitor.detectors.rhythm import Rhythm
from monitor.detectors.wording import at_step, duration, evidence, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Phase
from monitor.model.run import RunState
from monitor.model.signals import Began, Live, Signal, Skip, Tick

# A pause may take this many times as long as the longest one so far.
_PAUSE_MARGIN = 2
_PHASE_MARGIN = 4
# A gap in a log's past must be this many times the live limit.
_HINDSIGHT = 4
# A fixed limit is meant for steps; loading a model is allowed this many times as long.
_STARTUP_LIMITS = 20
_FREE_STALLS = 2
# Progress for this many limits forgives earlier stalls.
_FORGIVE_LIMITS = 20
_ADVICE = (
    "Check that the job is alive. If so, dump each rank's stack (py-spy dump --pid PID) and look "
    "for the one that differs; the data loader, the file system and a failing GPU are the suspects."
)


class _Silence(Struct):
    """A stall that the timer told of."""

    step: int | None
    over: bool = False


class StallState(Struct, omit_defaults=True):
    logged: Rhythm = field(default_factory=Rhythm)
    """By the log's clock."""
    arrivals: Rhythm = field(default_factory=Rhythm)
    """By the daemon's, which also sees buffering."""
    phases: dict[Phase, float] = {}
    """The longest silence so far in each."""
    phase: Phase | None = None
    stepping: bool = False
    """These two are as of the last look, and so describe the silence that followed it."""
    steps_per_tick: int = 0
    line: str = ""
    told: _Silence | None = None
    suspect: Tick | None = None
    """A long gap that will be a stall unless another like it shows it to be routine."""
    recent: list[float] = []
    """The lengths of the last stalls."""
    since_stall: float = 0.0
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
        state.line = quote(ticks[-1])
        if not state.steps_per_tick:
            # The first step of a launch also compiles and fills caches.
            state.steps_per_tick, ticks = max(1, ticks[0].steps), ticks[1:]
        tuning = self.tuning.stall
        short = min(tuning.after or tuning.min_seconds, tuning.min_seconds)
        learn = state.logged.learn
        for tick in ticks:
            if tick.pause:
                self._learn_phase(tick.pause, tick.seconds)
            elif tick.seconds < short or not self._judge_gap(tick, run):
                learn(tick.seconds)
                state.steps_per_tick = tick.steps or 1

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Skip):
            self._resume("Steps are being taken again.")

    def restart(self, began: Began, run: RunState) -> None:
        self._tell_suspect()
        state = self.state
        state.steps_per_tick, state.stepping = 0, False
        state.told, state.phase, state.line = None, None, ""

    def moved(self, silence: float, run: RunState) -> None:
        state = self.state
        stalled = state.told is not None and silence >= self._limit(run, state.phase)
        self._resume(f"Progress resumed after {duration(silence)}.")
        if not state.stepping:
            return
        state.since_stall += silence
        if stalled:
            state.recent, state.since_stall = [*state.recent, silence][-_FREE_STALLS:], 0.0
        elif state.recent and state.since_stall > _FORGIVE_LIMITS * max(state.recent):
            state.recent = []
        if state.phase:
            self._learn_phase(state.phase, silence)
        elif not stalled or silence <= self.tuning.stall.pause_seconds:
            state.arrivals.learn(silence)

    def watch(self, live: Live, run: RunState) -> None:
        state = self.state
        state.stepping, state.phase = run.attempt.trained, _phase(run)
        wait = self.patience(live, run)
        if wait is None or wait > 0:
            return
        step = run.attempt.step if state.stepping else None
        state.told = _Silence(step)
        silent = duration(live.silence)
        if not state.stepping:
            summary = f"The job has shown no progress for {silent}, and has yet to log a step."
        else:
            summary = f"No progress for {silent}{at_step(step, 'since')}"
            summary += f", while {run.phase}." if run.phase else f"{self._norm()}."
        self.report(self._finding(summary, step, state.line, None))

    def patience(self, live: Live, run: RunState) -> float | None:
        attempt, told = run.attempt, self.state.told
        if (told and not told.over) or attempt.finished or attempt.failure:
            return None
        # An unlabelled bar that stops part-way is stuck, whatever it counts.
        midway = 0 < (attempt.step or 0) < (attempt.total_steps or 0)
        if live.job_alive is False or not (attempt.trained or live.job_alive or midway):
            return None
        return self._limit(run, _phase(run)) - live.silence

    def conclude(self, run: RunState) -> None:
        self._resume("The run has ended.")
        self._tell_suspect()

    def _limit(self, run: RunState, phase: Phase | None) -> float:
        state, tuning = self.state, self.tuning.stall
        if not run.attempt.trained:
            if tuning.after is None:
                return tuning.startup_seconds
            scaled = max(_STARTUP_LIMITS * tuning.after, tuning.min_seconds)
            return max(tuning.after, min(scaled, tuning.startup_seconds))
        limit = tuning.after or self._learned_limit(run, phase)
        if len(state.recent) >= _FREE_STALLS:
            return max(limit, _PAUSE_MARGIN * min(state.recent))
        return limit

    def _learned_limit(self, run: RunState, phase: Phase | None) -> float:
        state, tuning = self.state, self.tuning.stall
        rhythm = state.arrivals if state.arrivals.known else state.logged
        limit = max(
            tuning.min_seconds if rhythm.known else tuning.startup_seconds,
            tuning.factor * max(rhythm.usual, run.seconds_per_step or 0),
            rhythm.usual + _PAUSE_MARGIN * max(state.arrivals.longest, state.logged.longest),
        )
        if phase is None:
            return limit
        seen = state.phases.get(phase)
        return max(limit, tuning.pause_seconds if seen is None else _PHASE_MARGIN * seen)

    def _learn_phase(self, phase: Phase, seconds: float) -> None:
        self.state.phases[phase] = max(seconds, self.state.phases.get(phase, 0.0))

    def _look_for_progress(self, told: _Silence, stretch: Stretch) -> None:
        for signal in stretch.signals:
            step = getattr(signal, "step", None)
            if step is not None and (told.step is None or step > told.step):
                self._resume(f"Progress resumed at step {step}.", signal)
                return

    def _resume(self, reason: str, shown_by: Signal | None = None) -> None:
        if self.state.told and not self.state.told.over:
            self.state.told.over = True
            self.clear(reason, shown_by)

    def _judge_gap(self, tick: Tick, run: RunState) -> bool:
        """Whether it is too long to learn from."""
        state, tuning, rhythm = self.state, self.tuning.stall, self.state.logged
        if not rhythm.known:
            return False
        # A line that covers more steps than the others is allowed more time.
        usual = rhythm.usual * max(1, tick.steps / state.steps_per_tick)
        routine = max(tuning.factor * usual, _PAUSE_MARGIN * rhythm.longest)
        limit = max(tuning.after, routine) if tuning.after else self._hindsight(usual)
        if state.suspect and tick.seconds * _PHASE_MARGIN > state.suspect.seconds > 0:
            rhythm.learn(state.suspect.seconds)
            state.suspect = None
            return self._judge_gap(tick, run)
        if tick.seconds <= limit or _scheduled(run, tick.step - tick.steps, tick.step):
            return False
        if state.told and tick.step - tick.steps <= (state.told.step or 0) <= tick.step:
            state.stalled_seconds += tick.seconds
        elif tuning.after or tick.seconds > _PAUSE_MARGIN * tuning.pause_seconds:
            self._tell_gap(tick, tick)
            if state.stalled_seconds > _FREE_STALLS * tick.seconds:
                return False
        else:
            self._tell_suspect(tick)
            state.suspect = tick
        return True

    def _hindsight(self, usual: float) -> float:
        tuning = self.tuning.stall
        return max(
            _HINDSIGHT * tuning.min_seconds,
            _PAUSE_MARGIN * tuning.factor * usual,
            _PHASE_MARGIN * self.state.logged.longest,
        )

    def _tell_suspect(self, shown_by: Signal | None = None) -> None:
        if self.state.suspect:
            self._tell_gap(self.state.suspect, shown_by)
            self.state.suspect = None

    def _tell_gap(self, tick: Tick, shown_by: Signal | None) -> None:
        self.state.stalled_seconds += tick.seconds
        step = tick.step - tick.steps
        summary = f"No progress for {duration(tick.seconds)} after step {step}{self._norm()}."
        self.report(self._finding(summary, step, quote(tick), tick.at), shown_by)
        self.clear(f"Progress resumed at step {tick.step}.", shown_by)

    def _norm(self) -> str:
        rhythm = self.state.logged if self.state.logged.known else self.state.arrivals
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
            repeat=bool(self.state.recent),
        )


def _phase(run: RunState) -> Phase | None:
    """What the job said that it is doing, or what its config has it do at this step."""
    step = run.attempt.step
    return run.phase or (_scheduled(run, step, step) if step else None)


def _scheduled(run: RunState, first: int, last: int) -> Phase | None:
    config = run.config
    for every, phase in ((config.eval_steps, Phase.EVALUATING), (config.save_steps, Phase.SAVING)):
        if every and every > 0 and last - last % every >= max(first, 1):
            return phase
    return None
