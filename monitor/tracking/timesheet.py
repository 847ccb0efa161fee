"""What one attempt's clocks have shown. `accounting.py` turns that into a timeline.

The log's own clock times the steps. The wall clock (files' modification times, and the word of
the scheduler or the daemon) covers what the log leaves out: start-up, and a hang at the end.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import truediv
from statistics import median_high, median_low

from msgspec import Struct, structs

from monitor.model.events import Phase
from monitor.model.run import RunState
from monitor.model.timeline import Span

STALL_SECONDS = 60.0
STALL_STEPS = 10
"""A pause that nothing explains is a stall if it lasts this long, and as long as so many steps."""
_PAUSE_SECONDS = 3.0
"""Bars count whole seconds, so a shorter delay cannot be told from a step."""
_PAUSE_FACTOR = 1.5
_OVERLONG_SECONDS = 600.0
_OVERLONG_FACTOR = 10
_ALIKE_FACTOR = 2
_RECENT_TICKS = 9
_MAX_POINTS = 24
_POINT_SPACING = 1.005
_MAX_PAUSES = 16
_RECENT_PAUSES = 3


class Pause(Struct, array_like=True):
    """The seconds that the steps from `after` to `before` took beyond their usual time."""

    after: int
    before: int
    seconds: float
    phase: Phase | None = None
    is_routine: bool = False
    """Like pauses come at even intervals."""

    def holds_any(self, steps: Iterable[int | None]) -> bool:
        return any(step is not None and self.after <= step < self.before for step in steps)

    def part(self, run: RunState, step_seconds: float) -> str:
        def is_due(every: int | None) -> bool:
            return bool(every and (self.before - 1) // every > (self.after - 1) // every)

        if self.phase is not None:
            return "saves" if self.phase is Phase.SAVING else "evaluation"
        if is_due(run.config.eval_steps):
            return "evaluation"
        if self.is_routine or is_due(run.config.save_steps):
            return "saves"
        return "stalls" if is_stall(self.seconds, step_seconds) else "steps"


class Evaluation(Struct, array_like=True):
    """The newest one. Jobs often save right after it, and the two make one pause."""

    step: int
    at: float | None = None
    seconds: float | None = None

    def share_of(self, pause: float) -> float:
        return pause / 2 if self.seconds is None else min(pause, self.seconds)


class Timesheet(Struct, omit_defaults=True):
    origin: int | None = None
    """The step that the attempt went on from, once it has trained."""
    began: float | None = None
    """The log time of its first line, if that is known."""
    startup: float = 0.0
    """The seconds until the first step that was timed."""
    curve: list[tuple[int, float]] = []
    """Points of (step, seconds spent on steps so far). The last is the latest step."""
    next_point: float = 0.0
    stride: int = 0
    """The steps in its first tick."""
    step_lengths: list[float] = []
    """Of the last few ticks."""
    pauses: list[Pause] = []
    """The longest and the newest."""
    other_pauses: Span = Span()
    evaluation: Evaluation | None = None
    has_bar: bool = False
    last_phase: Phase | None = None
    """What it was doing when the next attempt began."""

    # The rest is on the wall clock.
    opened: float | None = None
    closed: float | None = None
    is_launch_known: bool = False
    first_tick: float | None = None
    last_progress: float | None = None
    last_live_progress: float | None = None
    """Only a daemon that sees a step come can tell its time from that of later lines."""
    is_timed_by_files: bool = False
    """The log has no clock, so the curve is drawn from the times at which it was written."""

    @property
    def step_seconds(self) -> float:
        return median_low(self.step_lengths) if self.step_lengths else 0.0

    @property
    def seconds_timed(self) -> float:
        paused = self.other_pauses.seconds + sum(pause.seconds for pause in self.pauses)
        return paused + (self.curve[-1][1] if self.curve else 0.0)

    @property
    def lag(self) -> float:
        """The seconds between its steps that the log's clock has missed."""
        if not (self.first_tick and self.last_live_progress):
            return 0.0
        return max(0.0, self.last_live_progress - self.first_tick - self.seconds_timed)

    def is_overlong(self, pause: Pause) -> bool:
        """Whether an evaluation or a save has hung, judged by the others of its kind."""
        if pause.phase is None or pause.seconds < _OVERLONG_SECONDS:
            return False
        alike = (each.seconds for each in self.pauses if each.phase is pause.phase)
        lengths = [seconds for seconds in alike if seconds >= _PAUSE_SECONDS]
        return pause.seconds > _OVERLONG_FACTOR * median_high(lengths)

    def seconds_to(self, step: float) -> float:
        """The time that the steps up to this one took, less pauses."""
        index = bisect_left(self.curve, (step, 0.0))
        if index in (0, len(self.curve)):
            return self.curve[-1][1] if index else 0.0
        return _between(self.curve[index - 1], self.curve[index], step)

    def start(self, step: int, startup: float = 0.0, began: float | None = None) -> None:
        """The first step that has a time. Any ticks so far were of another clock."""
        self.forget_steps()
        self.curve, self.startup, self.began = [(step, 0.0)] * 2, startup, began

    def forget_steps(self) -> None:
        self.curve, self.step_lengths, self.pauses, self.other_pauses = [], [], [], Span()
        self.startup = self.next_point = 0.0
        self.first_tick, self.stride, self.is_timed_by_files = None, 0, False

    def announce(
        self, phase: Phase, step: int, at: float | None, seconds: float | None = None
    ) -> None:
        known = self.evaluation_after(step)
        if phase is Phase.EVALUATING:
            known = self.evaluation = known or Evaluation(step, at)
            known.seconds = (known.seconds or 0) + seconds if seconds else known.seconds
        elif known and known.seconds is None and at and known.at and at > known.at:
            known.seconds = at - known.at

    def evaluation_after(self, step: int) -> Evaluation | None:
        # The bar may not have drawn the step after which the pause comes, hence the 1.
        return self.evaluation if self.evaluation and step <= self.evaluation.step + 1 else None

    def add(
        self,
        ends: Sequence[int],
        counts: Sequence[int],
        durations: Sequence[float],
        phase: Phase | None,
        run: RunState,
    ) -> None:
        """Takes ticks, each of which took that many steps to reach its end."""
        self.curve = self.curve or [(ends[0] - counts[0], 0.0)] * 2
        self.stride = self.stride or counts[0]
        lengths, start = list(map(truediv, durations, counts)), 0
        quickest = min(lengths + self.step_lengths)
        if phase or max(durations) - quickest * min(counts) >= _PAUSE_SECONDS:
            slow = _PAUSE_FACTOR * quickest
            for row in [row for row, length in enumerate(lengths) if phase or length > slow]:
                self._take_steps(ends[start:row], durations[start:row], lengths[start:row])
                self._take_slow_tick(ends[row], counts[row], durations[row], phase, run)
                start = row + 1
        self._take_steps(ends[start:], durations[start:], lengths[start:])

    def joined(self, other: "Timesheet") -> "Timesheet":
        """Both are of one attempt, whose files were taken for two runs."""
        timed, rest = (other, self) if other.curve and not self.curve else (self, other)
        for seen in filter(None, (rest.opened, rest.closed)):
            timed.see_wall_clock(seen)
        timed.is_launch_known |= rest.is_launch_known
        return timed

    def outline(self) -> "Timesheet":
        """The same totals in little room, for an attempt that is long past."""
        return structs.replace(
            self, curve=self.curve[:1] + self.curve[-1:], step_lengths=[self.step_seconds]
        )

    def see_wall_clock(self, now: float) -> None:
        self.opened, self.closed = min(self.opened or now, now), max(self.closed or now, now)

    def see_progress(self, now: float, *, live: bool) -> None:
        """Output may come late but never early, so the earliest time that fits is the true one."""
        latest = now - self.seconds_timed
        self.first_tick, self.last_progress = min(self.first_tick or latest, latest), now
        if live:
            self.last_live_progress = now

    def _take_steps(
        self, ends: Sequence[int], durations: Sequence[float], lengths: Sequence[float]
    ) -> None:
        if not ends:
            return
        self.step_lengths = [*self.step_lengths, *lengths[-_RECENT_TICKS:]][-_RECENT_TICKS:]
        totals = list(accumulate(durations, initial=self.curve.pop()[1]))[1:]
        while (row := bisect_left(totals, self.next_point)) < len(totals):
            self.curve.append((ends[row], totals[row]))
            self.next_point = totals[row] * _POINT_SPACING + 1
            if len(self.curve) > _MAX_POINTS:
                self._thin_curve()
        self.curve.append((ends[-1], totals[-1]))

    def _thin_curve(self) -> None:
        """Drops the points that matter least, but no two neighbours, so changes of pace stay."""
        dropped: set[int] = set()
        for index in sorted(range(1, len(self.curve) - 1), key=self._bend)[: _MAX_POINTS * 2 // 3]:
            if dropped.isdisjoint((index - 1, index + 1)):
                dropped.add(index)
        self.curve = [point for index, point in enumerate(self.curve) if index not in dropped]

    def _bend(self, index: int) -> float:
        before, (step, seconds), after = self.curve[index - 1 : index + 2]
        return abs(seconds - _between(before, after, step))

    def _take_slow_tick(
        self, end: int, count: int, seconds: float, phase: Phase | None, run: RunState
    ) -> None:
        length, usual = seconds / count, self.step_seconds
        extra = seconds - count * usual if usual else 0.0
        if phase is None:
            if length <= _PAUSE_FACTOR * usual or extra < _PAUSE_SECONDS:
                extra = 0.0
            elif _are_alike(length, self.step_lengths[-1]) and self.step_lengths[-1] > usual:
                # Two slow ticks in a row are a slowdown, so the first was no pause either.
                extra, last = 0.0, self.pauses[-1] if self.pauses else None
                if last and last.before == end - count and last.phase is None:
                    seconds += self.pauses.pop().seconds
        evaluation = self.evaluation_after(end - count) if phase is Phase.SAVING else None
        evaluating = evaluation.share_of(extra) if evaluation else 0.0
        for part, kind in ((evaluating, Phase.EVALUATING), (extra - evaluating, phase)):
            if part > 0:
                seconds += self._note_pause(Pause(end - count, end, part, kind), run) - part
        self._take_steps([end], [seconds], [] if phase else [length])

    def _note_pause(self, new: Pause, run: RunState) -> float:
        """Returns the seconds of an older pause that made room for it, if they were steps."""
        alike = [p for p in self.pauses if p.phase is None and _are_alike(p.seconds, new.seconds)]
        for second in alike[-_RECENT_PAUSES:] if new.phase is None else ():
            due, slack = 2 * second.after - new.after, new.before - new.after
            for first in alike:
                if first.before < second.after and abs(first.after - due) <= slack:
                    first.is_routine = second.is_routine = new.is_routine = True
        self.pauses.append(new)
        if len(self.pauses) <= _MAX_PAUSES:
            return 0.0
        shortest = min(self.pauses[:-_RECENT_PAUSES], key=lambda pause: pause.seconds)
        self.pauses.remove(shortest)
        if (part := shortest.part(run, self.step_seconds)) == "steps":
            return shortest.seconds
        self.other_pauses += Span(**{part: shortest.seconds})
        return 0.0


def is_stall(seconds: float, step_seconds: float) -> bool:
    return seconds >= max(STALL_SECONDS, STALL_STEPS * step_seconds)


def _between(before: tuple[int, float], after: tuple[int, float], step: float) -> float:
    share = (step - before[0]) / (after[0] - before[0]) if after[0] > before[0] else 1
    return before[1] + share * (after[1] - before[1])


def _are_alike(one: float, other: float) -> bool:
    return one < _ALIKE_FACTOR * other and other < _ALIKE_FACTOR * one
