"""At this pace, the job's time limit comes before its next save, and much work will be lost.

Misses a job whose interval between saves is unknown. Resembles a job that will save on the
scheduler's signal or on its own timer, until an earlier attempt has shown that it does.
"""

from itertools import pairwise

from msgspec import field
from pydantic import Field

from monitor.detectors.base import SCHEDULED, Detector, State, Switch
from monitor.detectors.pace.lap import Lap
from monitor.detectors.wording import duration
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.signals import CheckpointChanged, Live, Miscounted, Signal, Ticks

_MIN_STEPS = 10
_MIN_TICKS = 3
# The pace is rough until it has been measured over this share of the time that is left.
_SHARE_TO_MEASURE = 0.05
# The forecast may be off by this share of the time that is left, or at first by twice that.
_MARGIN = 0.08
# In a short job, losing this share of its time is much, however few seconds that is.
_SHARE_OF_JOB = 0.5


class TimeLimitSettings(Switch):
    lost_seconds: float = Field(
        default=3600, gt=0, description="The lost work that counts; less in a short job."
    )


class TimeLimitState(State):
    plain: Lap = field(default_factory=Lap)
    paused: Lap = field(default_factory=Lap)
    """These are the ticks with no evaluation or save in them, and the rest."""
    at: float | None = None
    first_seen: tuple[int, float] | None = None
    """The step and the time left at the first live look, which time a log that has no clock."""
    stepless_saves: list[int] = []

    @property
    def seconds(self) -> float:
        return self.plain.seconds + self.paused.seconds


class TimeLimitAhead(Detector[TimeLimitSettings, TimeLimitState]):
    """Judges only when all has been read, since the future matters and the past does not."""

    kind = Kind.TIME_LIMIT_AHEAD
    follows = (Kind.SLOWDOWN,)
    advice = (
        "Have it save sooner, or on the scheduler's warning (sbatch --signal), or ask for the "
        "limit to be raised (scontrol update TimeLimit)."
    )

    def time(self, ticks: Ticks, run: RunState) -> None:
        state = self.state
        (state.paused if ticks.pause else state.plain).add(ticks)
        state.at = ticks.at[-1] if ticks.at else None

    def notice(self, signal: Signal, run: RunState) -> None:
        state, step = self.state, run.attempt.step
        if isinstance(signal, Miscounted):
            self.state = TimeLimitState(firing=state.firing)
        elif isinstance(signal, CheckpointChanged) and signal.checkpoint.step is None and step:
            state.stepless_saves = sorted({*state.stepless_saves, step})[-2:]

    def watch(self, live: Live, run: RunState) -> None:
        state, step = self.state, run.attempt.step
        if live.time_left is None:
            self._judge(self._time_left_by_the_log(run), run)
        elif step and run.attempt.trained:
            # The forecast starts from the last step, so that a long step does not sway it.
            left = live.time_left + live.silence
            state.first_seen = state.first_seen or (step, left)
            self._judge(left, run)

    def conclude(self, run: RunState) -> None:
        if not self.state.firing and not self.state.first_seen:
            self._judge(self._time_left_by_the_log(run), run)

    def _time_left_by_the_log(self, run: RunState) -> float | None:
        state, config = self.state, run.config
        left = None if config.time_limit is None else config.time_limit - state.seconds
        if config.ends_at is None or state.at is None:
            return left
        # More time than the limit allows means that the two clocks are in different zones.
        return config.ends_at - state.at if left is None else min(left, config.ends_at - state.at)

    def _judge(self, left: float | None, run: RunState) -> None:
        state, attempt = self.state, run.attempt
        if left is None or left <= 0 or attempt.finished or attempt.failure or not attempt.step:
            return
        # Pauses are left out of the pace if they can be, since they may not come again.
        work = state.plain if state.plain.ticks * _MIN_TICKS >= state.paused.ticks else state.paused
        steps, seconds = work.steps - work.longest[1], work.seconds - work.longest[0]
        if not work.ticks and state.first_seen:
            steps, seconds = attempt.step - state.first_seen[0], state.first_seen[1] - left
        if steps < _MIN_STEPS or 0 < work.ticks < _MIN_TICKS or seconds < _SHARE_TO_MEASURE * left:
            return
        pace = seconds / steps
        reach = attempt.step + left / pace
        # A young attempt's pace is less sure.
        margin = _MARGIN * (1 + left / (left + seconds)) * left / pace
        last, due = self._saves_around(attempt.step, reach, margin, run) or (reach, None)
        lost = (reach - last) * pace
        much = min(self.settings.lost_seconds, _SHARE_OF_JOB * (max(seconds, state.seconds) + left))
        if state.firing:
            if lost < much / 2:
                self.resolve("Little work will now be lost at the time limit.")
        elif lost >= much and not _saves_as_it_stops(run):
            summary = (
                f"The time limit comes in {duration(left)}, near step {round(reach)}, before the "
                f"next save at step {due}. About {duration(lost)} of work would be lost."
            )
            line = f"step {attempt.step}, at {duration(pace)} a step"
            self.fire(summary, attempt.step, line, at=state.at)

    def _saves_around(
        self, step: int, reach: float, margin: float, run: RunState
    ) -> tuple[int, int] | None:
        """The last save and the next, unless the next one or the finish comes in time."""
        saves = {c.step for c in run.checkpoints.values() if c.step and c.step <= step + 1}
        saves = {*saves, *self.state.stepless_saves}
        last = max(saves | {run.attempt.resumed_from or 0})
        if (interval := run.config.save_steps) and interval > 0:
            last = max(last, step - step % interval)
            due = last - last % interval + interval
        elif saves:
            due = last + max(b - a for a, b in pairwise([0, *sorted(saves)][-3:]))
        else:
            return None
        goal = min(due, run.planned_steps(run.attempt) or due)
        return (last, due) if goal > reach + (-margin if self.state.firing else margin) else None


def _saves_as_it_stops(run: RunState) -> bool:
    """An earlier attempt was cut short, yet the next went on from its last step."""
    return any(
        (before.failure is None or before.failure.cause in SCHEDULED)
        and before.step
        and not before.finished
        and (after.resumed_from or 0) >= before.step
        for before, after in pairwise(run.attempts)
    )
