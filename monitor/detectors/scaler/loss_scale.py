"""An fp16 loss scale that keeps falling, or steps that are all being skipped.

Misses a slow slide that stays high, and a burst between lines that are far apart. Resembles the
start-up search, which is judged only by where it ends, and a dip that will recover.
"""

from bisect import bisect_left
from itertools import compress, count
from math import inf
from operator import ne

from msgspec import Struct, field

from monitor.detectors.base import State, WeightsDetector
from monitor.detectors.columns import ALL_METRICS, Readings, Row
from monitor.detectors.scaler.history import Change, ScaleHistory, ScaleSettings, halvings
from monitor.detectors.wording import at_step, clip, duration, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause, Failure
from monitor.model.run import RunState
from monitor.model.signals import Failed, Signal, Skip
from monitor.model.values import LOSS_SCALE

# A search that has halved this often and reached 1 will find no scale.
_FAILED_SEARCH_HALVINGS = 10
_RECOVERY_DOUBLINGS = 4
_SETTLED_STEPS = 2000
# A log whose first step is later than this, with a steady scale, opens in the middle of a run.
_MID_RUN_STEP = 1000
# At scale 1 no search can be under way, so this many times fewer skips tell.
_SOONER_AT_FLOOR = 4
_EVIDENCE_LINES = 4


class _Collapse(Struct):
    origin: Change
    lowest: float
    lowest_step: int | None
    critical: bool = False


class _Skips(Struct):
    """Steps that were skipped nearly in a row."""

    first: int
    last: int
    count: int = 0


class ScaleState(State):
    history: ScaleHistory = field(default_factory=ScaleHistory)
    printed: float | None = None
    printed_step: int | None = None
    overflow_lines: bool = False
    """They tell of each fall as it happens, so readings need only show the growth."""
    stride: int = 1
    """How far the run may be past the step that an overflow line is placed at."""
    step: int | None = None
    lines: list[str] = []
    collapse: _Collapse | None = None
    skipping: _Skips | None = None


class LossScale(WeightsDetector[ScaleSettings, ScaleState]):
    kind = Kind.LOSS_SCALE_COLLAPSE
    metrics = ALL_METRICS
    """Any reading says where the run stands, and so places the overflow lines."""
    advice = (
        "Values are outgrowing fp16, as they often do in a model that was pretrained in bf16. "
        "Switch to bf16 or fp32; failing that, lower the learning rate."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        state, steps, scales = self.state, readings.steps, readings.metrics.get(LOSS_SCALE, ())
        # While all is calm, only a change of scale matters, and the two rows that lead up to it.
        changes = [*compress(count(1), map(ne, scales, scales[1:])), len(steps) - 1]
        index = 0
        while index < len(steps):
            step = steps[index]
            if scales:
                if scales[index] != state.printed or self._needs_every_row():
                    self._read(scales[index], readings.row(index), run)
                state.printed_step = step
            if step is not None and step != state.step:
                if state.step is None:
                    state.history.date(step)
                state.stride, state.step = step - (state.step or step - 1), step
                if self._needs_every_row():
                    self._look_for_calm(step, readings.row(index))
            index += 1
            if index < len(steps) and not self._needs_every_row():
                index = max(index, changes[bisect_left(changes, index)] - 2)

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Skip):
            self._skipped(signal, run)
        elif isinstance(signal, Failed) and signal.failure.cause is Cause.LOSS_SCALE_MINIMUM:
            self._hit_minimum(signal)

    def _needs_every_row(self) -> bool:
        return self.state.firing or self._opens_mid_run()

    def _opens_mid_run(self) -> bool:
        history = self.state.history
        untouched = history.searching and not history.changes and not self.state.overflow_lines
        return untouched and (history.first_step or 0) > _MID_RUN_STEP

    def _read(self, scale: float, row: Row, run: RunState) -> None:
        state, history = self.state, self.state.history
        steady, state.printed = scale == state.printed, scale
        if not 0 <= scale < inf:
            state.printed = None
        elif steady:
            if self._opens_mid_run():
                history.searching = False
        else:
            level = halvings(scale)
            before = level if history.level is None else history.level
            if level >= before or not state.overflow_lines:
                earliest = row.step if state.printed_step is None else state.printed_step
                change = Change(before, level, earliest, row.step, row.step, row.at)
                self._move(change, row, run)

    def _skipped(self, skip: Skip, run: RunState) -> None:
        state, history = self.state, self.state.history
        if self._opens_mid_run() and (skip.step or 0) > (state.printed_step or inf):
            history.searching = False  # A search would have skipped the first step too.
        after = skip.scale_after
        level = halvings(after) if after is not None and 0 <= after < inf else None
        # While skips still lower the scale, its fall is the better judge.
        if skip.step is not None and level in (None, history.level):
            self._count_skips(skip, skip.step)
        if level is None:
            return
        step, at = skip.step, skip.at
        earliest, latest = step, None if step is None else step + state.stride
        if skip.scale_before is not None and 0 < skip.scale_before < inf:
            before = halvings(skip.scale_before)
        elif skip.scale_before == 0 and history.level is not None:
            before = history.level
        elif history.level is not None and level + 1 < history.level <= level + skip.count:
            # One line sums up the skips since the line before.
            before = history.level
            if step is not None:
                earliest, latest = step - max(state.stride, skip.count), step
        else:
            before = level + 1
        if history.level is not None and before > history.level:
            self._move(Change(history.level, before, step, latest, step, at), skip, run)
        elif history.level is not None and not state.overflow_lines:
            before = history.level
        elif history.level is not None and before < history.level - 1:
            # Each fall has its line, so one that nothing told of is another scaler's.
            history.changes = []
        state.overflow_lines = True
        self._move(Change(before, level, earliest, latest, step, at), skip, run)

    def _move(self, change: Change, signal: Row | Skip, run: RunState) -> None:
        state, history, settings = self.state, self.state.history, self.settings
        history.move(change, settings)
        collapse = state.collapse
        if change.after >= change.before:
            if collapse and change.after > change.before and _has_recovered(collapse, change.after):
                self._end(f"The loss scale is back at {number(2**change.after)}.", signal)
            return
        state.lines = [*state.lines, quote(signal)][-_EVIDENCE_LINES:]
        at_floor = change.after <= history.floor(run.config)
        if collapse is None:
            origin = self._origin(change)
            if origin is None:
                return
            collapse = state.collapse = _Collapse(origin, change.after, change.step)
        elif change.after < collapse.lowest:
            collapse.lowest, collapse.lowest_step = change.after, change.step
        elif collapse.critical or not at_floor:
            return
        collapse.critical |= at_floor
        origin = collapse.origin
        summary = (
            f"The loss scale has fallen from {number(2**origin.before)} to "
            f"{number(2**change.after)}{at_step(origin.step, 'since')}"
        )
        if origin.step is None and origin.at is not None and change.at is not None:
            summary += f" in {duration(abs(change.at - origin.at))}"
        summary += ", which is as low as it can usefully go." if at_floor else "."
        self._report(summary, origin.step, origin.earliest, signal)

    def _origin(self, change: Change) -> Change | None:
        history, settings = self.state.history, self.settings
        if not history.searching:
            return history.burst(settings) or history.slide(settings)
        failed = change.after <= 0 and history.highest - change.after >= _FAILED_SEARCH_HALVINGS
        burst = history.burst(settings) if history.has_rested else None
        return burst or (history.onset if failed else None)

    def _count_skips(self, skip: Skip, step: int) -> None:
        state = self.state
        streak = state.skipping
        # Between two readings, the place of a skip is unknown.
        is_apart = streak and step - streak.last > max(skip.count, state.stride) + 1
        if streak is None or (is_apart and (state.collapse or not state.firing)):
            streak = state.skipping = _Skips(max(step - skip.count + 1, 0), step)
        streak.last, streak.count = step, streak.count + skip.count
        needed = self.settings.skipped_steps
        if skip.scale_after == state.printed == 1:
            needed //= _SOONER_AT_FLOOR
        half = (streak.last - streak.first + state.stride) / 2
        if not state.firing and streak.count >= max(needed, half):
            state.lines = [*state.lines, quote(skip)][-_EVIDENCE_LINES:]
            summary = f"{streak.count} steps have been skipped since step {streak.first}."
            self._report(summary, streak.first, streak.first - 1, skip)

    def _look_for_calm(self, step: int, row: Row) -> None:
        state = self.state
        collapse, skipping = state.collapse, state.skipping
        if collapse:
            calm = step - (step if collapse.lowest_step is None else collapse.lowest_step)
            if calm >= _SETTLED_STEPS and not collapse.critical:
                self._end(f"The loss scale has fallen no further in {calm} steps.", row)
        elif skipping and state.firing:
            needed = max(self.settings.skipped_steps, 2 * state.stride)
            if step - skipping.last > needed:
                self._end(f"No step has been skipped since step {skipping.last}.", row)

    def _hit_minimum(self, failed: Failed) -> None:
        state = self.state
        if state.collapse and state.collapse.critical:
            return
        origin = state.collapse.origin if state.collapse else state.history.onset
        origin = origin or Change(0, 0, failed.step, failed.step, failed.step, None)
        state.collapse = _Collapse(origin, state.history.level or 0, failed.step, critical=True)
        state.lines = [*state.lines, clip(failed.failure.line)][-_EVIDENCE_LINES:]
        summary = f"The loss scale has reached its minimum{at_step(failed.step)}."
        self._report(summary, origin.step, origin.earliest, failed.failure)

    def _end(self, reason: str, trigger: Row | Skip) -> None:
        state = self.state
        state.collapse = state.skipping = state.history.onset = None
        state.history.changes, state.lines = [], []
        self.resolve(reason, trigger if isinstance(trigger, Row) else None)

    def _report(
        self, summary: str, step: int | None, sound: int | None, trigger: Row | Skip | Failure
    ) -> None:
        collapse, row = self.state.collapse, trigger if isinstance(trigger, Row) else None
        severity = Severity.WARNING if collapse and not collapse.critical else Severity.CRITICAL
        lines = self.state.lines
        self.fire(
            summary, step, *lines, trigger=row, at=trigger.at, severity=severity, sound_until=sound
        )


def _has_recovered(collapse: _Collapse, level: float) -> bool:
    return level >= min(collapse.origin.before - 1, max(collapse.lowest, 0) + _RECOVERY_DOUBLINGS)
