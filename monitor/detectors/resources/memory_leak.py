"""Logged GPU or host memory that keeps growing, as fast lately as it did earlier.

Misses a leak that has lasted less than a third of the attempt. Resembles a peak counter that
climbs as larger batches turn up, and a cache or replay buffer that is still filling.
"""

from itertools import pairwise
from statistics import median_low

from pydantic import Field

from monitor.detectors.base import Detector, State, Switch
from monitor.detectors.columns import Named, Readings, Row
from monitor.detectors.samples import Point, Samples
from monitor.detectors.wording import at_step, duration, number
from monitor.model.alerts import Kind
from monitor.model.run import RunState

_MEMORY = r"(?<![a-z])(?:(?:[cg]pu|max|peak)?_?mem(?:ory)?|rss|v?ram)(?![a-z])"
_NOT_IN_USE = "free|avail|loss|size|len|bandwidth|clock|temp|time|buffer|bank"
_HOST = r"cpu|host|rss|sys|(?<!v)ram"
_CAPACITY = Named("total|capacity|limit")
_PERCENT = Named("percent|pct|%")
_MAX_METRICS = 4
_MIN_READINGS = 24
_MIN_STEPS = 40
# Over fewer steps than this, memory must have grown more, since it may still be warming up.
_SURE_STEPS = 200
# Memory is judged by the medians of this many groups of samples, which smooths a saw-tooth.
_GROUPS = 8
# Allocators and caches fill in this first share of the samples.
_WARM_UP = 0.1
# The later half must grow by at least this share of what the earlier half did.
_STEADY = 0.6
# No one jump from group to group may make up more than this share of the growth.
_JUMP = 0.35
# Only one may make up less than this share.
_LULL = 0.05


class LeakSettings(Switch):
    growth: float = Field(
        default=0.1, gt=0, description="The steady growth that counts, as a share of the memory."
    )


class LeakState(State):
    samples: dict[str, Samples] = {}
    metric: str | None = None
    """The one that the alert is about."""


class _MemoryLeak(Detector[LeakSettings, LeakState]):
    kind = Kind.MEMORY_LEAK
    replayable = True
    metrics: Named

    def read(self, readings: Readings, run: RunState) -> None:
        state, due = self.state, []
        for name in self.metrics.among(*readings.metrics):
            has_room = name in state.samples or len(state.samples) < _MAX_METRICS
            if has_room and name not in _CAPACITY:
                series, samples = readings.measured(name), state.samples.setdefault(name, Samples())
                for index in samples.take(series):
                    leak = _leak(samples, self.settings.growth)
                    due.append((series.row(index), name, leak, _has_levelled_off(samples)))
        # Several metrics may show one leak, and the first to do so speaks for it.
        for row, name, leak, is_level in sorted(due, key=lambda each: each[0].index):
            if leak and state.metric in (None, name):
                state.metric = name
                self._report(name, leak, row, run)
            elif is_level and state.metric == name:
                state.metric = None
                self.resolve(f"{self.subject} has stopped growing{at_step(row.step, 'by')}.", row)

    def _report(self, name: str, leak: list[Point], row: Row, run: RunState) -> None:
        first, now = leak[0], row.get(name) or 0
        summary = (
            f"{self.subject} keeps growing: {name} has gone from {number(first.value)} to "
            f"{number(now)}{at_step(first.step, 'since')}.{self._forecast(name, leak, row, run)}"
        )
        self.fire(summary, first.step, row, trigger=row)

    def _forecast(self, name: str, leak: list[Point], row: Row, run: RunState) -> str:
        first, last, now = leak[len(leak) // 2 - 1], leak[-1], row.get(name) or 0
        size = _size(name, row, self.metrics)
        if size is None or size <= now or row.step is None or first.step == last.step:
            return ""
        growth = (last.value - first.value) / ((last.step or 0) - (first.step or 0))
        step = row.step + round((size - now) / growth)
        planned = run.planned_steps(run.attempt)
        if planned and step > planned:
            return f" At this rate it would run out near step {step}, after the planned end."
        pace = run.seconds_per_step
        when = f", in about {duration((step - row.step) * pace)}" if pace else ""
        return f" At this rate it runs out near step {step}{when}."


class GpuMemoryLeak(_MemoryLeak):
    subject = "GPU memory"
    metrics = Named(_MEMORY, but=f"{_NOT_IN_USE}|{_HOST}")
    advice = (
        "Save now. Then look for tensors that are kept with their graphs, such as a loss summed "
        "without .item(), and compare two snapshots from torch.cuda.memory."
    )


class HostMemoryLeak(_MemoryLeak):
    subject = "Host memory"
    metrics = Named(f"^(?=.*(?:{_HOST})).*{_MEMORY}", but=_NOT_IN_USE)
    advice = (
        "Save now. Then look at the data loader's workers, at lists that only grow and at the "
        "rollout engine, and compare two snapshots from tracemalloc."
    )


def _size(name: str, row: Row, memories: Named) -> float | None:
    """All the memory that there is, in the metric's own unit, if the reading shows it."""
    for other in (name, *memories.among(*row.rows.metrics)):
        value = row.get(other) or 0
        if other in _PERCENT and 0 < value <= 100:
            return (row.get(name) or 0) * 100 / value
        if other in _CAPACITY and 0 < value < float("inf"):
            return value
    return None


def _leak(samples: Samples, growth: float) -> list[Point] | None:
    """The levels over a stretch in which memory has grown steadily up to now, if there is one."""
    points = samples.points
    if samples.readings < _MIN_READINGS:
        return None
    for stretch in (points[round(_WARM_UP * len(points)) :], points[-2 * _GROUPS :]):
        if stretch[-1].value > stretch[0].value and (steps := samples.span(stretch)) >= _MIN_STEPS:
            levels, needed = _levels(stretch), growth * max(1, _SURE_STEPS / steps)
            if levels[-1].value >= (1 + needed) * levels[0].value and _grows_steadily(levels):
                return levels
    return None


def _has_levelled_off(samples: Samples) -> bool:
    values = [point.value for point in samples.points[-_GROUPS:]]
    return max(values[_GROUPS // 2 :], default=0) <= max(values[: _GROUPS // 2])


def _levels(points: list[Point]) -> list[Point]:
    bounds = [len(points) * group // _GROUPS for group in range(_GROUPS + 1)]
    groups = [points[start:stop] for start, stop in pairwise(bounds)]
    return [
        Point(group[(len(group) - 1) // 2].step, median_low(point.value for point in group))
        for group in groups
    ]


def _grows_steadily(levels: list[Point]) -> bool:
    rises = [later.value - earlier.value for earlier, later in pairwise(levels)]
    half, growth = len(rises) // 2, sum(rises)
    keeps_pace = sum(rises[-half:]) >= _STEADY * sum(rises[:half]) > 0
    is_even = sorted(rises)[1] > _LULL * growth and max(rises) <= _JUMP * growth
    return keeps_pace and is_even
