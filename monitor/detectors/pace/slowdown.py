"""Steps that stay much slower than the run's own norm.

The norm is the median pace over the whole attempt. It may rise only a little above its best, or
a run that slows bit by bit would take it along. Misses a run that is slow from its launch.
Resembles a change of sequence length, batch size or rollout length that the log does not state.
"""

from bisect import bisect_right
from math import inf, prod
from statistics import median

from msgspec import Struct, field
from pydantic import Field

from monitor.detectors.base import Detector, State, Switch
from monitor.detectors.columns import Named, Readings, Tick
from monitor.detectors.pace.lap import Lap
from monitor.detectors.wording import duration, quote
from monitor.model.alerts import Kind
from monitor.model.events import Phase
from monitor.model.run import RunState
from monitor.model.signals import Miscounted, Signal, Ticks

# Pace is taken over laps, since a bar counts whole seconds. They lengthen as the run ages.
_MIN_LAP_SECONDS = 2.0
_MAX_LAP_SECONDS = 60.0
_LAPS_IN_AGE = 20
_MAX_SAMPLES = 24
# The alert is reworded each time that the pace has slowed by this factor.
_WORSE = 1.1
_MIN_LAPS = 3
_MIN_STEPS = 15
_SURE_SAMPLES = 8
_NORM_DRIFT = 1.25
# A norm from less than this is rough, so a step must be slower still to count.
_YOUNG_SECONDS = 60
_YOUNG_MARGIN = 1.5
# A young run that slows by this much was only skipping the data that it had already seen.
_FAST_FORWARD = 25
# An opening that is this brief, or has steps too quick for an update, may have been filling a
# replay buffer or emptying a loader's queue.
_BRIEF_SECONDS = 5
_QUICK_STEP_SECONDS = 0.001
# These metrics say how much work a step is. A change by this factor makes a new norm.
_SIZES = Named(
    r"(?:batch[ _-]size|seq_?len|ep_len_mean"
    r"|(?:completion|response)s?[/_](?:mean_)?length(?:/mean)?)$"
)
_RESIZED = 1.5


class SlowdownSettings(Switch):
    factor: float = Field(
        default=2, gt=1, description="How many times longer than usual a slow step is."
    )
    seconds: float = Field(
        default=600,
        gt=0,
        description="How long it must last; less in a run that is younger than this.",
    )


class _SlowPeriod(Struct):
    """Slow laps with no normal one between."""

    step: int
    laps: int = 0
    steps: int = 0
    seconds: float = 0.0
    longest: float = 0.0
    line: str = ""
    at: float | None = None
    reported_pace: float = 0.0
    """The seconds a step that the alert's text gives."""


class SlowdownState(State):
    lap: Lap = field(default_factory=Lap)
    lap_length: float = _MIN_LAP_SECONDS
    age: float = 0.0
    steps: int = 0
    """The seconds and the steps that the norm was learned from."""
    stride: int = 1
    samples: list[float] = []
    """Seconds a step in every `stride`th lap."""
    ticks_to_sample: int = 0
    """The next lap to be sampled begins after this many ticks."""
    norm: float = 0.0
    best_norm: float | None = None
    begun: bool = False
    is_training: bool = False
    """Until this is sure, the ticks may come from a bar that prepares data at an uneven pace."""
    pauses: int = 0
    """The ticks in a row that held an evaluation or a save, while there was no norm."""
    slow: _SlowPeriod | None = None
    alerts: int = 0
    size: float = 1
    """The product of the stated sizes, which the norm is for."""
    coming_sizes: list[tuple[int, float]] = []
    """The steps from which the size changes, which the ticks have yet to reach."""


class Slowdown(Detector[SlowdownSettings, SlowdownState]):
    kind = Kind.SLOWDOWN
    metrics = _SIZES
    advice = (
        "Look for time lost outside the step, in data loading or a busy file system, and for one "
        "slow rank: nvidia-smi -q -d PERFORMANCE shows a GPU that is throttled."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        state = self.state
        columns = [readings.metrics[name] for name in _SIZES.among(*readings.metrics)]
        is_constant = all(column.count(column[0]) == len(column) for column in columns)
        for index in range(1 if is_constant else len(readings.steps)):
            size = prod(column[index] for column in columns)
            before = state.coming_sizes[-1][1] if state.coming_sizes else state.size
            if 0 < size < inf and not before / _RESIZED < size < before * _RESIZED:
                state.coming_sizes.append((readings.steps[index] or 0, size))
        del state.coming_sizes[:-_MAX_SAMPLES]

    def time(self, ticks: Ticks, run: RunState) -> None:
        state, start, count = self.state, 0, len(ticks.seconds)
        state.is_training = state.is_training or run.attempt.trained
        while start < count and (ticks.pause or not state.begun):
            if not self._is_left_out(ticks.pause, ticks.seconds[start]):
                self._run_laps(ticks, start, start + 1)
            start += 1
        if not ticks.pause and not state.samples:
            state.pauses = 0
        self._run_laps(ticks, start, count)

    def _run_laps(self, ticks: Ticks, start: int, stop: int) -> None:
        while (start := self._skip_usual_ticks(ticks, start, stop)) < stop:
            lap, length, end = self.state.lap, self.state.lap_length, start + 1
            seconds = lap.seconds + ticks.seconds[start]
            while seconds < length and end < stop:
                seconds += ticks.seconds[end]
                end += 1
            lap.add(ticks, slice(start, end))
            if seconds >= length and lap.steps > 0:
                self.state.lap = Lap()
                self._judge(lap, ticks, end - 1)
            start = end

    def _skip_usual_ticks(self, ticks: Ticks, start: int, stop: int) -> int:
        """Between samples, a lap begins only at a slow tick or a new size. Returns where."""
        state = self.state
        stop = min(stop, start + state.ticks_to_sample)
        if state.coming_sizes:
            stop = bisect_right(ticks.step, state.coming_sizes[0][0], start, stop)
        if stop <= start or state.lap.ticks or state.slow:
            return start
        seconds, steps = ticks.seconds[start:stop], ticks.steps[start:stop]
        limit, usual = self.settings.factor * state.norm, len(seconds)
        if max(seconds) >= limit * min(steps):
            usual = next((i for i in range(usual) if seconds[i] >= limit * steps[i]), usual)
        state.age = sum(seconds[:usual], state.age)
        state.ticks_to_sample -= usual
        return start + usual

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Miscounted):
            if self.state.firing:
                self.resolve("That counter was not counting training steps.")
            self.state = SlowdownState()

    def settle(self, run: RunState) -> None:
        slow = self.state.slow
        if slow and self._is_due(slow, patience=0.5):
            self._report(slow, None)

    def _is_left_out(self, pause: Phase | None, seconds: float) -> bool:
        """A tick with a pause in it is left out, unless all ticks have one."""
        state = self.state
        state.begun = True
        if not pause:
            # The first tick has no evaluation in it even if all others do, so it is no lap alone.
            return seconds >= _MIN_LAP_SECONDS
        state.pauses += not state.samples
        return state.pauses <= _MIN_LAPS

    def _judge(self, lap: Lap, ticks: Ticks, index: int) -> None:
        state, pace, size = self.state, lap.pace, self.state.size
        while state.coming_sizes and state.coming_sizes[0][0] < ticks.step[index]:
            _, state.size = state.coming_sizes.pop(0)
        young, resized = state.age < _YOUNG_SECONDS, state.size != size
        if resized or (young and self._was_not_yet_training(pace)):
            state.samples, state.stride, state.ticks_to_sample = [], 1, 0
            state.best_norm, state.steps, state.age = None, 0, 0.0
            self._end_slow_period(pace, ticks, index)
            if resized:
                return  # This lap may hold steps of both sizes.
        factor = self.settings.factor * (_YOUNG_MARGIN if young else 1)
        known = state.samples and state.steps >= _MIN_STEPS
        if known and pace >= factor * state.norm:
            self._extend_slow_period(lap, Tick.of(ticks, index))
        elif not state.slow or pace < (1 + factor) / 2 * state.norm:
            self._end_slow_period(pace, ticks, index)
            self._learn(lap)

    def _was_not_yet_training(self, pace: float) -> bool:
        """Whether the faster steps before this lap were something other than training."""
        state = self.state
        is_doubtful = state.age < _BRIEF_SECONDS or state.norm < _QUICK_STEP_SECONDS
        return pace > (self.settings.factor if is_doubtful else _FAST_FORWARD) * state.norm > 0

    def _learn(self, lap: Lap) -> None:
        state = self.state
        state.age += lap.seconds
        state.steps += lap.steps
        if state.ticks_to_sample:
            state.ticks_to_sample = max(state.ticks_to_sample - lap.ticks, 0)
            return
        state.samples.append(lap.pace)
        if len(state.samples) > _MAX_SAMPLES:
            state.samples, state.stride = state.samples[::2], 2 * state.stride
        state.ticks_to_sample = (state.stride - 1) * lap.ticks
        state.norm = median(state.samples)
        if len(state.samples) >= _SURE_SAMPLES and state.age >= _YOUNG_SECONDS:
            state.best_norm = min(state.norm, state.best_norm or inf)
            state.norm = min(state.norm, _NORM_DRIFT * state.best_norm)
        state.lap_length = min(max(state.age / _LAPS_IN_AGE, _MIN_LAP_SECONDS), _MAX_LAP_SECONDS)

    def _end_slow_period(self, pace: float, ticks: Ticks, index: int) -> None:
        if self.state.firing:
            tick = Tick.of(ticks, index)
            self.resolve(f"A step takes {duration(pace)} again at step {tick.step}.", tick)
        self.state.slow = None

    def _extend_slow_period(self, lap: Lap, tick: Tick) -> None:
        state = self.state
        slow = state.slow = state.slow or _SlowPeriod(max(tick.step - lap.steps + 1, 0))
        slow.laps += 1
        slow.steps += lap.steps
        slow.seconds += lap.seconds
        slow.longest = max(slow.longest, lap.seconds)
        slow.line, slow.at = quote(tick), tick.at
        is_worse = state.firing and slow.seconds / slow.steps > _WORSE * slow.reported_pace
        if is_worse or self._is_due(slow):
            self._report(slow, tick)

    def _is_due(self, slow: _SlowPeriod, patience: float = 1) -> bool:
        state = self.state
        is_brief = slow.laps < _MIN_LAPS or slow.steps < _MIN_STEPS
        if is_brief or state.firing or not state.is_training:
            return False
        # Each alert doubles the wait for the next, so a flapping pace pages seldom.
        wait = patience * min(self.settings.seconds, state.age / 2) * 2.0**state.alerts
        # The longest lap is left out, since it may be a pause.
        return slow.seconds - slow.longest >= wait

    def _report(self, slow: _SlowPeriod, trigger: Tick | None) -> None:
        state, pace = self.state, slow.seconds / slow.steps
        slow.reported_pace = pace
        summary = (
            f"Steps have been {pace / state.norm:.1f} times slower since step {slow.step}: "
            f"{duration(pace)} each, where {duration(state.norm)} is usual."
        )
        state.alerts += not state.firing
        repeat = state.alerts > 1
        self.fire(summary, slow.step, slow.line, trigger=trigger, at=slow.at, repeat=repeat)
