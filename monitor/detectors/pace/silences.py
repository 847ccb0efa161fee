"""How long a run may go with no sign of progress, learned from how long it has gone."""

from collections.abc import Sequence
from math import inf
from statistics import median_high

from msgspec import Struct, field
from pydantic import Field

from monitor.detectors.base import Switch
from monitor.model.events import Phase
from monitor.model.run import RunState

_KNOWN_AFTER_GAPS = 3
_RECENT_GAPS = 20
# One pause says little of the usual gap, so it counts as no more than this many.
_CLIP = 4
_DAY = 86_400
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


class StallSettings(Switch):
    after: float | None = Field(
        default=None, gt=0, description="A fixed limit in seconds, in place of the learned one."
    )
    min_seconds: float = Field(default=150, gt=0, description="The learned limit is never shorter.")
    factor: float = Field(
        default=5, gt=1, description="The limit, in usual gaps between signs of progress."
    )
    pause_seconds: float = Field(
        default=1800, gt=0, description="Silence allowed in the first evaluation or save."
    )
    startup_seconds: float = Field(
        default=1800, gt=0, description="Silence allowed to a live job before its first step."
    )


class Gaps(Struct, omit_defaults=True):
    """The routine gaps between signs of progress, in seconds."""

    count: int = 0
    recent: list[float] = []
    longest_today: float = 0.0
    longest_yesterday: float = 0.0
    today: float = 0.0
    """A day here is 24 hours of training, and this many seconds of it have passed."""

    @property
    def known(self) -> bool:
        return self.count >= _KNOWN_AFTER_GAPS

    @property
    def usual(self) -> float:
        if not self.recent:
            return 0.0
        # Bars count whole seconds, so the usual gap may well be under one.
        clip = _CLIP * median_high(self.recent) + 1
        clipped = self.recent if max(self.recent) <= clip else [min(g, clip) for g in self.recent]
        return sum(clipped) / len(clipped)

    @property
    def longest(self) -> float:
        return max(self.longest_today, self.longest_yesterday, *self.recent)

    def learn(self, gaps: Sequence[float]) -> None:
        today = sum(gaps, self.today)
        if len(gaps) > 1 and (today > _DAY or not self.known):
            self.learn(gaps[: len(gaps) // 2])
            self.learn(gaps[len(gaps) // 2 :])
            return
        if today > _DAY:
            self.longest_yesterday, self.longest_today, today = self.longest_today, 0.0, 0.0
        if self.known and gaps:
            # The first steps also compile and fill caches, which is soon to be forgotten.
            self.longest_today = max(self.longest_today, max(gaps))
        self.count, self.today = self.count + len(gaps), today
        self.recent += gaps[-_RECENT_GAPS:]
        del self.recent[:-_RECENT_GAPS]


class Silences(Struct, omit_defaults=True):
    """The silences that a run has had, and the limits that follow from them."""

    logged: Gaps = field(default_factory=Gaps)
    """These are by the log's clock."""
    arrivals: Gaps = field(default_factory=Gaps)
    """These are by the daemon's clock, which also sees buffering."""
    opening: float = 0.0
    """The wait for the first step, which stands in for the arrivals until they are known."""
    phases: dict[Phase, float] = {}
    """The longest silence so far in each phase."""
    stalls: list[float] = []
    """The lengths of the last stalls, which a flapping job must then outlast."""
    since_stall: float = 0.0

    @property
    def gaps(self) -> Gaps:
        return self.arrivals if self.arrivals.known else self.logged

    def learn_phase(self, phase: Phase, seconds: float) -> None:
        self.phases[phase] = max(seconds, self.phases.get(phase, 0.0))

    def learn_opening(self, silence: float, run: RunState) -> None:
        # Buffered output comes as one burst, whose own clock says how long it took to fill.
        self.opening = min(silence, run.seconds_timed) if self.logged.known else silence

    def learn_silence(
        self, silence: float, phase: Phase | None, settings: StallSettings, *, stalled: bool
    ) -> None:
        self.since_stall += silence
        if stalled:
            self.stalls, self.since_stall = [*self.stalls, silence][-_FREE_STALLS:], 0.0
        elif self.stalls and self.since_stall > _FORGIVE_LENGTHS * max(self.stalls):
            self.stalls = []
        if phase:
            self.learn_phase(phase, silence)
        elif not stalled or silence <= settings.pause_seconds or not self.gaps.known:
            self.arrivals.learn([silence])

    def live_limit(self, run: RunState, phase: Phase | None, settings: StallSettings) -> float:
        """The seconds of silence that make a stall."""
        if not is_stepping(run):
            return _startup_limit(settings)
        limit = settings.after or self._learned(run, phase, settings)
        if len(self.stalls) >= _FREE_STALLS:
            return max(limit, _PAUSE_MARGIN * min(self.stalls))
        return limit

    def past_limit(self, lines: float, settings: StallSettings) -> float:
        """The same for a gap that is over, in which that many lines were due."""
        if not self.logged.known:
            return inf
        usual = self.logged.usual
        slow, pause = settings.factor * usual * lines, self.logged.longest - usual
        if settings.after:
            return max(settings.after, slow, _PAUSE_MARGIN * pause)
        return max(_HINDSIGHT * settings.min_seconds, _PAUSE_MARGIN * slow, _PHASE_MARGIN * pause)

    def _learned(self, run: RunState, phase: Phase | None, settings: StallSettings) -> float:
        gaps = self.gaps
        usual = max(gaps.usual, run.seconds_per_step or 0)
        pause = max(self.arrivals.longest, self.logged.longest) - usual
        if not self.arrivals.known:
            pause = max(pause, self.opening)
        limit = max(
            settings.min_seconds if gaps.known else settings.startup_seconds,
            settings.factor * usual,
            usual + _PAUSE_MARGIN * pause,
        )
        if phase is None:
            return limit
        seen = self.phases.get(phase)
        return max(limit, settings.pause_seconds if seen is None else _PHASE_MARGIN * seen)


def is_stepping(run: RunState) -> bool:
    """An unlabelled bar that stops part-way is stuck, whatever it turns out to count."""
    attempt = run.attempt
    return attempt.trained or (attempt.resumed_from or 0) < (attempt.step or 0) < (
        attempt.total_steps or 0
    )


def _startup_limit(settings: StallSettings) -> float:
    if settings.after is None:
        return settings.startup_seconds
    scaled = max(_STARTUP_LIMITS * settings.after, settings.min_seconds)
    return max(settings.after, min(scaled, settings.startup_seconds))
