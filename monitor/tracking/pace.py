"""Turns steps and the log's own clocks into ticks, and accounts for where the time went."""

import math
import statistics
from enum import IntEnum

from msgspec import Struct

from monitor.model.events import Phase
from monitor.model.run import TimeSpent
from monitor.model.signals import Tick

WINDOW = 15
HOUR = 3600.0
LONGEST_TICK = 1e9
MISSES_IN_A_FILE = 3
MISSES_ACROSS_FILES = 50
"""Files are flushed at different times, so one may run ahead for a while."""


class Clock(IntEnum):
    ELAPSED = 0
    TIMESTAMP = 1
    STEP_LENGTH = 2


# Looking up a member of an enum is slow, and these are wanted at every step.
_ELAPSED, _TIMESTAMP = Clock.ELAPSED, Clock.TIMESTAMP


class Pace(Struct):
    """Follows one clock of one file, since no two agree, and moves to another if it stops."""

    source_id: int | None = None
    clock: Clock = Clock.ELAPSED
    step: int = -1
    time: float = 0.0
    misses: int = 0
    pause: Phase | None = None
    pause_step: int = -1
    began_at: float | None = None
    ready_at: float | None = None
    """The last timestamp before the first step."""
    recent: list[tuple[int, float]] = []
    seconds: float = 0.0
    """In all ticks so far."""
    unreported: tuple[int, float] = (0, 0.0)
    """Steps and seconds since the last reading."""

    def announce(self, phase: Phase, step: int | None) -> None:
        # The bar may not have drawn the step after which the pause comes.
        self.pause, self.pause_step = phase, (step or 0) + 1

    def advance(
        self,
        source_id: int,
        step: int,
        at: float | None,
        elapsed: float | None,
        step_seconds: float | None,
        line: str,
        spent: TimeSpent,
    ) -> Tick | None:
        steps = step - self.step
        if steps <= 0:
            return None
        if elapsed is not None:
            clock, time = _ELAPSED, elapsed
        elif at is not None:
            clock, time = _TIMESTAMP, at
        elif step_seconds is not None:
            clock, time = Clock.STEP_LENGTH, self.time + steps * step_seconds
        else:
            return None
        if source_id != self.source_id or clock is not self.clock:
            self._consider(source_id, clock, step, time, spent)
            return None
        if self.misses:
            self.misses = 0
        seconds = time - self.time
        if seconds == 0:
            return None  # a clock of whole seconds; these steps go into the next tick
        paused = self.pause if self.step <= self.pause_step else None
        self.step, self.time = step, time
        if seconds >= HOUR and step_seconds and abs(seconds - steps * step_seconds - HOUR) < 2:
            seconds = steps * step_seconds  # summer time began
        if not 0 < seconds < LONGEST_TICK:
            return None
        self._account(steps, seconds, paused, spent)
        return Tick(step, steps, seconds, paused, at, line)

    def follows_a_bar(self) -> bool:
        """By its elapsed time, with no pause announced and no other clock in the running."""
        return self.clock is _ELAPSED and self.step > self.pause_step and not self.misses

    def take_ticks(
        self, ticks: list[Tick], time: float, unreported: tuple[int, float], spent: TimeSpent
    ) -> None:
        """Those that `advance` would have made while it `follows_a_bar`, up to that time."""
        seconds = time - self.time
        self.seconds += seconds
        spent.steps += seconds
        self.step, self.time = ticks[-1].step if ticks else self.step, time
        self.recent = (self.recent + [(t.steps, t.seconds) for t in ticks[-WINDOW:]])[-WINDOW:]
        self.unreported = unreported

    def see_time(self, at: float) -> None:
        if self.source_id is None:
            self.began_at, self.ready_at = self.began_at or at, at

    def timestamp(self) -> float | None:
        """Of the latest step."""
        return self.time if self.clock is Clock.TIMESTAMP else None

    def report(self) -> float | None:
        """The mean length of the steps since this was last asked."""
        (steps, seconds), self.unreported = self.unreported, (0, 0.0)
        return seconds / steps if steps else None

    def seconds_per_step(self) -> float | None:
        if not self.recent:
            return None
        limit = 3 * statistics.median_low(seconds / steps for steps, seconds in self.recent)
        usual = [(steps, seconds) for steps, seconds in self.recent if seconds / steps <= limit]
        return sum(seconds for _, seconds in usual) / sum(steps for steps, _ in usual)

    def _consider(
        self, source_id: int, clock: Clock, step: int, time: float, spent: TimeSpent
    ) -> None:
        self.misses += 1
        if self.source_id is None:
            if clock is Clock.ELAPSED:
                spent.startup += time + max(0.0, (self.ready_at or 0) - (self.began_at or math.inf))
            elif clock is Clock.TIMESTAMP and self.began_at is not None:
                spent.startup += max(0.0, time - self.began_at)
        elif self.misses < (
            MISSES_IN_A_FILE if source_id == self.source_id else MISSES_ACROSS_FILES
        ):
            return
        self.source_id, self.clock, self.step, self.time = source_id, clock, step, time
        self.misses = 0

    def _account(self, steps: int, seconds: float, pause: Phase | None, spent: TimeSpent) -> None:
        self.seconds += seconds
        if pause is None:
            spent.steps += seconds
            self.unreported = (self.unreported[0] + steps, self.unreported[1] + seconds)
            self.recent.append((steps, seconds))
            if len(self.recent) > WINDOW:
                del self.recent[0]
            return
        usual = self.seconds_per_step()
        stepping = seconds if usual is None else min(seconds, steps * usual)
        spent.steps += stepping
        if pause is Phase.SAVING:
            spent.saves += seconds - stepping
        else:
            spent.evaluation += seconds - stepping
