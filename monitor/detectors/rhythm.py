"""How long a run may go with no sign of progress, learned from how long it has gone."""

from math import inf

from msgspec import Struct, field

from monitor.detectors.tuning import StallTuning
from monitor.model.events import Phase
from monitor.model.run import RunState

_KNOWN_AFTER_GAPS = 3
_SMOOTHING = 0.05
# One pause says little of the usual gap, so it counts as no more than this many.
_CLIP = 3
_FORGET_SECONDS = 86_400
# A pause, and an announced one, may take this many times as long as the longest so far.
_PAUSE_MARGIN = 2
_PHASE_MARGIN = 4
# A gap in a log's past must be this many times the shortest live limit.
_HINDSIGHT = 4
# A fixed limit is meant for steps; loading a model is allowed this many times as long.
_STARTUP_LIMITS = 20
_FREE_STALLS = 2
# Progress for this many stalls' lengths forgives them.
_FORGIVE_LENGTHS = 20


class Rhythm(Struct, omit_defaults=True):
    gaps: int = 0
    usual: float = 0.0
    longest: float = 0.0
    """The longest routine pause, beyond the usual gap."""
    since_pause: float = 0.0
    """Seconds since one anything like as long."""

    @property
    def known(self) -> bool:
        return self.gaps >= _KNOWN_AFTER_GAPS

    def learn(self, seconds: float) -> None:
        # This runs at every step, so it does without min() and max(), which are slow.
        self.gaps = gaps = self.gaps + 1
        usual = self.usual
        excess = seconds - usual
        if gaps <= _KNOWN_AFTER_GAPS:
            self.usual += excess / gaps
            return
        # Bars count whole seconds, so the usual gap may well be under one.
        clip = _CLIP * usual + 1
        self.usual = usual + (excess if excess < clip else clip) * _SMOOTHING
        self.since_pause = since_pause = self.since_pause + seconds
        if since_pause > _FORGET_SECONDS and self.longest:
            self.longest = 0.0
        if 2 * excess > self.longest:
            self.longest, self.since_pause = max(self.longest, excess), 0.0


class Allowance(Struct, omit_defaults=True):
    logged: Rhythm = field(default_factory=Rhythm)
    """By the log's clock."""
    arrivals: Rhythm = field(default_factory=Rhythm)
    """By the daemon's, which also sees buffering."""
    opening: float = 0.0
    """What the wait for the first step suggests, until the arrivals are known."""
    phases: dict[Phase, float] = {}
    """The longest silence so far in each."""
    stalls: list[float] = []
    """The lengths of the last ones, which a flapping job must then outlast."""
    since_stall: float = 0.0

    @property
    def rhythm(self) -> Rhythm:
        return self.arrivals if self.arrivals.known else self.logged

    def learn_phase(self, phase: Phase, seconds: float) -> None:
        self.phases[phase] = max(seconds, self.phases.get(phase, 0.0))

    def learn_opening(self, silence: float, run: RunState) -> None:
        # Buffered output comes as one burst, whose own clock says how long it took to fill.
        self.opening = min(silence, run.time_spent.steps) if self.logged.known else silence

    def learn_silence(
        self, silence: float, phase: Phase | None, tuning: StallTuning, *, stalled: bool
    ) -> None:
        self.since_stall += silence
        if stalled:
            self.stalls, self.since_stall = [*self.stalls, silence][-_FREE_STALLS:], 0.0
        elif self.stalls and self.since_stall > _FORGIVE_LENGTHS * max(self.stalls):
            self.stalls = []
        if phase:
            self.learn_phase(phase, silence)
        elif not stalled or silence <= tuning.pause_seconds or not self.rhythm.known:
            self.arrivals.learn(silence)

    def live(self, run: RunState, phase: Phase | None, tuning: StallTuning) -> float:
        """The seconds of silence that make a stall."""
        if not is_stepping(run):
            return _startup_limit(tuning)
        limit = tuning.after or self._learned(run, phase, tuning)
        if len(self.stalls) >= _FREE_STALLS:
            return max(limit, _PAUSE_MARGIN * min(self.stalls))
        return limit

    def past(self, lines: float, tuning: StallTuning) -> float:
        """The same for a gap that is over, in which that many lines were due."""
        if not self.logged.known:
            return inf
        slow, longest = tuning.factor * self.logged.usual * lines, self.logged.longest
        if tuning.after:
            return max(tuning.after, slow, _PAUSE_MARGIN * longest)
        return max(_HINDSIGHT * tuning.min_seconds, _PAUSE_MARGIN * slow, _PHASE_MARGIN * longest)

    def _learned(self, run: RunState, phase: Phase | None, tuning: StallTuning) -> float:
        rhythm = self.rhythm
        usual = max(rhythm.usual, run.seconds_per_step or 0)
        longest = max(self.arrivals.longest, self.logged.longest)
        if not self.arrivals.known:
            longest = max(longest, self.opening)
        limit = max(
            tuning.min_seconds if rhythm.known else tuning.startup_seconds,
            tuning.factor * usual,
            usual + _PAUSE_MARGIN * longest,
        )
        if phase is None:
            return limit
        seen = self.phases.get(phase)
        return max(limit, tuning.pause_seconds if seen is None else _PHASE_MARGIN * seen)


def is_stepping(run: RunState) -> bool:
    """An unlabelled bar that stops part-way is stuck, whatever it turns out to count."""
    attempt = run.attempt
    return attempt.trained or (attempt.resumed_from or 0) < (attempt.step or 0) < (
        attempt.total_steps or 0
    )


def _startup_limit(tuning: StallTuning) -> float:
    if tuning.after is None:
        return tuning.startup_seconds
    scaled = max(_STARTUP_LIMITS * tuning.after, tuning.min_seconds)
    return max(tuning.after, min(scaled, tuning.startup_seconds))


def scheduled_phase(run: RunState, first: int, last: int) -> Phase | None:
    """What the config has the job do after one of these steps."""
    config = run.config
    for every, phase in ((config.eval_steps, Phase.EVALUATING), (config.save_steps, Phase.SAVING)):
        if every and every > 0 and last - last % every >= max(first, 1):
            return phase
    return None
