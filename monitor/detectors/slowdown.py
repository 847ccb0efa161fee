"""Steps that stay much slower than the run's own norm.

The norm is the median pace over the whole attempt. It may rise only a little above its best, or
a run that slows bit by bit would take it along. Misses a run that is slow from its launch.
Resembles a change of sequence length or batch size that the log does not state.
"""

from functools import lru_cache
from math import inf, prod
from statistics import median

from msgspec import Struct

from monitor.detectors.base import Detector, Finding, Stretch
from monitor.detectors.wording import duration, evidence, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Miscounted, Record, Signal, Tick
from monitor.model.values import LOSS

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
_SIZE_WORDS = ("batch_size", "batch size", "batch-size", "seq_len", "seqlen")
_ADVICE = (
    "Look for time lost outside the step, in data loading or a busy file system, and for one slow "
    "rank: nvidia-smi -q -d PERFORMANCE shows a GPU that is throttled."
)


class _Lap(Struct):
    steps: int
    seconds: float
    pace: float


class _Spell(Struct):
    """Slow laps with no normal one between."""

    step: int
    laps: int = 0
    steps: int = 0
    seconds: float = 0.0
    longest: float = 0.0
    line: str = ""
    at: float | None = None
    told: bool = False
    told_pace: float | None = None
    """The seconds a step that the alert's text gives."""


class SlowdownState(Struct, omit_defaults=True):
    lap_steps: int = 0
    lap_seconds: float = 0.0
    lap_pause: tuple[int, float] = (0, 0.0)
    """The steps and seconds of the lap's longest tick."""
    lap_length: float = _MIN_LAP_SECONDS
    age: float = 0.0
    steps: int = 0
    laps: int = 0
    stride: int = 1
    samples: list[float] = []
    """Seconds a step in every `stride`th lap."""
    norm: float = 0.0
    best_norm: float | None = None
    begun: bool = False
    pauses: int = 0
    """Ticks with an evaluation or a save in them, while there was no norm."""
    spell: _Spell | None = None
    spells_told: int = 0
    size: float | None = None
    """The batch size or sequence length that the norm is for."""
    newest_size: float | None = None


class Slowdown(Detector[SlowdownState]):
    kind = Kind.SLOWDOWN
    blank = SlowdownState

    def scan(self, stretch: Stretch, run: RunState) -> None:
        state = self.state
        steps, seconds = state.lap_steps, state.lap_seconds
        pause_steps, pause_seconds = state.lap_pause
        newest = None
        for signal in stretch.signals:
            if type(signal) is Record:
                newest = signal if LOSS in signal.metrics else newest
            elif type(signal) is Tick:
                if (signal.pause or not state.begun) and self._is_left_out(signal):
                    continue
                steps += signal.steps
                seconds += signal.seconds
                if signal.seconds > pause_seconds:
                    pause_steps, pause_seconds = signal.steps, signal.seconds
                if seconds >= state.lap_length and steps > 0:
                    # The longest tick may hold an evaluation that was not announced.
                    rest = (seconds - pause_seconds) / (steps - pause_steps or inf)
                    pace = min(rest or inf, seconds / steps)
                    self._note_size(newest)
                    self._lap(_Lap(steps, seconds, pace), signal)
                    steps, seconds, pause_seconds = 0, 0.0, 0.0
        self._note_size(newest)
        state.lap_steps, state.lap_seconds = steps, seconds
        state.lap_pause = pause_steps, pause_seconds

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Miscounted):
            if self.state.spell and self.state.spell.told:
                self.clear("That counter was not counting training steps.")
            self.state = SlowdownState()

    def settle(self, run: RunState) -> None:
        spell = self.state.spell
        if spell and self._is_due(spell, self._wait() / 2):
            self._tell(spell, None)

    def _is_left_out(self, tick: Tick) -> bool:
        """A tick with a pause is, unless there is no other kind to go by."""
        state = self.state
        state.begun = True
        if not tick.pause:
            # The first is unlike the rest, with no evaluation before it, so it makes no norm alone.
            return tick.seconds >= _MIN_LAP_SECONDS
        state.pauses += not state.samples
        return state.pauses <= _MIN_LAPS

    def _note_size(self, record: Record | None) -> None:
        if record is not None:
            self.state.newest_size = _size(record)

    def _lap(self, lap: _Lap, tick: Tick) -> None:
        state, pace = self.state, lap.pace
        young = state.age < _YOUNG_SECONDS
        resized = state.newest_size is not None and state.newest_size != state.size
        if resized or (young and state.norm and pace > _FAST_FORWARD * state.norm):
            state.size, state.best_norm = state.newest_size, None
            state.samples, state.stride, state.laps, state.steps, state.age = [], 1, 0, 0, 0.0
            self._end_spell(pace, tick)
        factor = self.tuning.slowdown.factor * (_YOUNG_MARGIN if young else 1)
        known = state.samples and state.steps >= _MIN_STEPS
        if known and pace >= factor * state.norm:
            self._extend_spell(lap, tick)
        elif not state.spell or pace < (1 + factor) / 2 * state.norm:
            self._end_spell(pace, tick)
            self._learn(lap)

    def _learn(self, lap: _Lap) -> None:
        state = self.state
        state.age += lap.seconds
        state.steps += lap.steps
        state.laps += 1
        if state.laps % state.stride == 0:
            state.samples.append(lap.pace)
            if len(state.samples) > _MAX_SAMPLES:
                state.samples, state.stride = state.samples[::2], 2 * state.stride
            state.norm = median(state.samples)
            if len(state.samples) >= _SURE_SAMPLES and state.age >= _YOUNG_SECONDS:
                state.best_norm = min(state.norm, state.best_norm or inf)
                state.norm = min(state.norm, _NORM_DRIFT * state.best_norm)
            state.lap_length = min(
                max(state.age / _LAPS_IN_AGE, _MIN_LAP_SECONDS), _MAX_LAP_SECONDS
            )

    def _end_spell(self, pace: float, tick: Tick) -> None:
        if self.state.spell and self.state.spell.told:
            self.clear(f"A step takes {duration(pace)} again at step {tick.step}.", tick)
        self.state.spell = None

    def _extend_spell(self, lap: _Lap, tick: Tick) -> None:
        state = self.state
        spell = state.spell = state.spell or _Spell(max(tick.step - lap.steps + 1, 0))
        spell.laps += 1
        spell.steps += lap.steps
        spell.seconds += lap.seconds
        spell.longest = max(spell.longest, lap.seconds)
        spell.line, spell.at = quote(tick), tick.at
        if self._is_due(spell, self._wait()):
            self._tell(spell, tick)
        elif spell.told_pace and spell.seconds / spell.steps > _WORSE * spell.told_pace:
            self._report(spell, tick)

    def _wait(self) -> float:
        # Each spell that was told doubles the wait for the next, so a flapping pace pages seldom.
        return min(self.tuning.slowdown.seconds, self.state.age / 2) * 2.0**self.state.spells_told

    def _is_due(self, spell: _Spell, wait: float) -> bool:
        # The longest lap is left out, since it may be a pause.
        lasting = spell.seconds - spell.longest >= wait
        return lasting and not spell.told and spell.laps >= _MIN_LAPS and spell.steps >= _MIN_STEPS

    def _tell(self, spell: _Spell, shown_by: Tick | None) -> None:
        self._report(spell, shown_by)
        spell.told = True
        self.state.spells_told += 1

    def _report(self, spell: _Spell, shown_by: Tick | None) -> None:
        state, pace = self.state, spell.seconds / spell.steps
        spell.told_pace = pace
        finding = Finding(
            kind=self.kind,
            severity=Severity.WARNING,
            summary=(
                f"Steps have been {pace / state.norm:.1f} times slower since step {spell.step}: "
                f"{duration(pace)} each, where {duration(state.norm)} is usual."
            ),
            advice=_ADVICE,
            evidence=evidence(spell.line),
            step=spell.step,
            at=spell.at,
            repeat=state.spells_told > 0,
        )
        self.report(finding, shown_by)


def _size(record: Record) -> float | None:
    metrics = record.metrics
    sizes = [metrics[name] for name in _size_names(tuple(metrics)) if metrics[name] % 1 == 0]
    return prod(sizes) if sizes else None


@lru_cache(maxsize=256)
def _size_names(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.endswith(_SIZE_WORDS)]
