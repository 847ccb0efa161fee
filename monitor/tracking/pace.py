"""Times the steps by the log's own clocks. A tick is the time from one step shown to the next."""

import statistics
from bisect import bisect_right
from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate
from math import inf, isfinite
from operator import mul, sub, truediv

from msgspec import Struct

from monitor.model.columns import Picked
from monitor.model.events import Batch, Phase
from monitor.model.signals import Ticks
from monitor.tracking.timesheet import Timesheet

RECENT_TICKS = 15
HOUR = 3600.0
LONGEST_TICK = 1e9
LONGEST_STARTUP = 86400.0
MISSES_IN_A_FILE = 3
MISSES_ACROSS_FILES = 50
"""Files are flushed at different times, so another file may run ahead for this many steps."""


class Clock(IntEnum):
    ELAPSED = 0
    TIMESTAMP = 1
    STEP_LENGTH = 2


class Pace(Struct):
    """Follows one clock of one file, since no two agree, and moves to another if it stops."""

    source_id: int | None = None
    clock: Clock = Clock.ELAPSED
    step: int = -1
    time: float = 0.0
    misses: int = 0
    """How many steps other clocks have shown since this one last did."""
    pause: Phase | None = None
    pause_step: int = -1
    began_at: float | None = None
    ready_at: float | None = None
    """The last timestamp before the first step."""
    recent: list[tuple[int, float]] = []
    """The steps and the seconds of the last few ticks."""
    seconds: float = 0.0
    unreported: tuple[int, float] = (0, 0.0)
    """The steps and the seconds since the last training loss."""

    def announce(self, phase: Phase, step: int | None) -> None:
        # The bar may not have drawn the step after which the pause comes, hence the 1.
        self.pause, self.pause_step = phase, (step or 0) + 1

    def pause_at(self, step: int) -> Phase | None:
        """What was announced for the time after that step."""
        return self.pause if step <= self.pause_step else None

    def see_time(self, at: float) -> None:
        if self.source_id is None:
            self.began_at, self.ready_at = self.began_at or at, at

    def advance(
        self, source_id: int, steps: list[int], batch: Batch, start: int, sheet: Timesheet
    ) -> list[Ticks]:
        """Times the batch's rows from `start` on, whose `steps` rise."""
        clock, times = self._read_clock(steps, batch)
        start = max(start, bisect_right(steps, self.step))
        while start < len(times) and (source_id != self.source_id or clock is not self.clock):
            self._consider(source_id, clock, steps[start], times[start], sheet)
            start += 1
        if start >= len(times):
            return []
        rows, counts, durations = self._ticks(steps, times, batch, start)
        ends = [steps[row] for row in rows] if isinstance(rows, list) else steps[start:]
        paused = bisect_right(range(len(ends)), self.pause_step, key=lambda n: ends[n] - counts[n])
        ticks = []
        for part, pause in ((slice(paused), self.pause), (slice(paused, None), None)):
            if chosen := rows[part]:
                at = batch.times and Picked(batch.times, chosen)
                lines = Picked(batch.lines, chosen)
                ticks.append(Ticks(ends[part], counts[part], durations[part], pause, at, lines))
                self._remember(counts[part], durations[part], pause)
        return ticks

    def _ticks(
        self, steps: list[int], times: list[float], batch: Batch, start: int
    ) -> tuple[Sequence[int], list[int], list[float]]:
        """The rows at which the clock moved, with the steps and the seconds since it last did."""
        counts = list(map(sub, steps[start:], [self.step, *steps[start:]]))
        durations = list(map(sub, times[start:], [self.time, *times[start:]]))
        self.misses = 0
        if min(durations) > 0 and max(durations) < HOUR and isfinite(sum(durations)):
            self.step, self.time = steps[-1], times[-1]
            return range(start, len(steps)), counts, durations
        rows, counts, durations = [], [], []
        for row in range(start, len(steps)):
            # Under a clock of whole seconds, a step that shows no time goes into the next tick.
            if seconds := times[row] - self.time:
                count = steps[row] - self.step
                if self.clock is Clock.ELAPSED and times[row] < self.time / 2:
                    seconds = times[row]  # Each epoch has a bar of its own.
                self.step, self.time = steps[row], times[row]
                if not 0 < seconds < HOUR:
                    seconds = _without_clock_changes(seconds, count, batch, row)
                if seconds:
                    rows.append(row)
                    counts.append(count)
                    durations.append(seconds)
        return rows, counts, durations

    def step_lengths(
        self, steps: Sequence[int | None], ticks: Sequence[Ticks]
    ) -> list[float | None]:
        """For each training loss, the mean length of the steps since the loss before it."""
        (count, seconds), self.unreported = self.unreported, (0, 0.0)
        if len(steps) == 1:
            return [seconds / count if count else None]
        lengths: dict[int | None, float] = {}
        for tick in ticks:
            if tick.pause is None:
                means = list(map(truediv, tick.seconds, tick.steps))
                if tick.step == steps:
                    return list(means)
                lengths.update(zip(tick.step, means, strict=True))
        return list(map(lengths.get, steps))

    def timestamp(self) -> float | None:
        """The log time of the latest step."""
        return self.time if self.clock is Clock.TIMESTAMP else None

    def seconds_per_step(self) -> float | None:
        if not self.recent:
            return None
        limit = 3 * statistics.median_low(seconds / steps for steps, seconds in self.recent)
        usual = [(steps, seconds) for steps, seconds in self.recent if seconds / steps <= limit]
        return sum(seconds for _, seconds in usual) / sum(steps for steps, _ in usual)

    def _read_clock(self, steps: list[int], batch: Batch) -> tuple[Clock, list[float]]:
        if batch.elapsed:
            return Clock.ELAPSED, batch.elapsed
        if batch.times or not batch.step_seconds:
            return Clock.TIMESTAMP, batch.times or []
        counts = (max(count, 0) for count in map(sub, steps, [self.step, *steps]))
        times = accumulate(map(mul, counts, batch.step_seconds), initial=self.time)
        return Clock.STEP_LENGTH, list(times)[1:]

    def _consider(
        self, source_id: int, clock: Clock, step: int, time: float, sheet: Timesheet
    ) -> None:
        """Changes to this clock if it is the first, or if the one followed has fallen silent."""
        self.misses += 1
        patience = MISSES_IN_A_FILE if source_id == self.source_id else MISSES_ACROSS_FILES
        if self.source_id is None:
            began, startup = self.began_at, 0.0
            if clock is Clock.ELAPSED:
                startup = time + max(0.0, (self.ready_at or 0) - (began or inf))
            elif clock is Clock.TIMESTAMP:
                began = began if began and 0 < time - began < LONGEST_STARTUP else time
                startup = time - began
            sheet.start(step, startup, began)
        elif self.misses < patience:
            return
        self.source_id, self.clock, self.step, self.time = source_id, clock, step, time
        self.misses = 0

    def _remember(self, counts: list[int], durations: list[float], pause: Phase | None) -> None:
        steps, seconds = sum(counts), sum(durations)
        self.seconds += seconds
        if pause is None:
            self.unreported = (self.unreported[0] + steps, self.unreported[1] + seconds)
            newest = zip(counts[-RECENT_TICKS:], durations[-RECENT_TICKS:], strict=True)
            self.recent = [*self.recent, *newest][-RECENT_TICKS:]


def _without_clock_changes(seconds: float, steps: int, batch: Batch, row: int) -> float:
    """Returns 0 for a time that cannot be right, as when the clock was set back."""
    stated = batch.step_seconds and steps * batch.step_seconds[row]
    if stated and abs(seconds - stated - HOUR) < 2:
        return stated  # Summer time began.
    return seconds if 0 < seconds < LONGEST_TICK else 0.0
