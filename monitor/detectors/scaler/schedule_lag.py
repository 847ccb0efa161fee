"""Counts skipped steps from how far the learning rate lags its schedule.

The Hugging Face Trainer does not advance its schedule on a step that the scaler skips, and
prints nothing of it. So the rate tells which step the schedule has reached.
"""

from math import acos, ceil, pi

from msgspec import Struct

from monitor.model.run import RunState

# How far from a whole step the rate may put the schedule, its rounding included.
_TOLERANCE = 0.25
_PRINTED_DIGITS = (4, 5)


class Schedule(Struct, frozen=True):
    cosine: bool
    peak: float
    warmup: int
    total: int

    def step_of(self, rate: float, *, warming: bool) -> float:
        share = min(rate / self.peak, 1.0)
        if warming:
            return share * self.warmup
        done = acos(2 * share - 1) / pi if self.cosine else 1 - share
        return self.warmup + done * (self.total - self.warmup)


def known_schedule(run: RunState) -> Schedule | None:
    config = run.config
    total = config.max_steps or run.attempt.total_steps or config.total_steps
    peak = config.learning_rate
    if config.lr_schedule not in ("linear", "cosine") or not total or not peak or peak < 0:
        return None
    warmup = config.warmup_steps or ceil((config.warmup_ratio or 0) * total)
    return Schedule(config.lr_schedule == "cosine", peak, warmup, total)


class ScheduleLag(Struct, omit_defaults=True):
    offset: int | None = None
    """Newer Trainers log the rate of the step just taken, which is one behind from the start."""
    last: int | None = None
    silent_skips: int | None = None

    def measure(self, schedule: Schedule, step: int, rate: float, reported: int) -> None:
        if not 0 < rate <= schedule.peak:
            return
        warming = step - (self.last or 0) <= schedule.warmup
        reached = schedule.step_of(rate, warming=warming)
        blur = abs(schedule.step_of(rate * (1 - _rounding(rate)), warming=warming) - reached)
        lag = step - round(reached)
        if blur + abs(reached - round(reached)) > _TOLERANCE or lag < 0:
            return
        if self.offset is None:
            self.offset = min(lag, 1)
        # A schedule other than the one we take it for would not give one lag twice running.
        if lag == self.last:
            self.silent_skips = max(0, lag - self.offset - reported)
        self.last = lag


def _rounding(rate: float) -> float:
    """The share by which printing may have changed the rate."""
    for digits in _PRINTED_DIGITS:
        text = f"{rate:.{digits - 1}e}"
        if float(text) == rate:
            return 0.5 * 10.0 ** (1 - digits) / float(text.partition("e")[0])
    return 0.0
