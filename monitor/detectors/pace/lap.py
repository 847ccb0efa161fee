"""A stretch of timed steps, over which their pace is measured."""

from math import inf

from msgspec import Struct

from monitor.model.signals import Ticks


class Lap(Struct, omit_defaults=True):
    ticks: int = 0
    steps: int = 0
    seconds: float = 0.0
    longest: tuple[float, int] = (0.0, 0)
    """The seconds and the steps of the longest tick, which may hold an unannounced pause."""

    def add(self, ticks: Ticks, part: slice = slice(None)) -> None:
        seconds, steps = ticks.seconds[part], ticks.steps[part]
        self.ticks += len(steps)
        self.steps += sum(steps)
        self.seconds = sum(seconds, self.seconds)
        if (longest := max(seconds)) > self.longest[0]:
            self.longest = longest, steps[seconds.index(longest)]

    @property
    def pace(self) -> float:
        """The seconds that a step takes, with the longest tick left out if it slows them."""
        rest = (self.seconds - self.longest[0]) / (self.steps - self.longest[1] or inf)
        return min(rest or inf, self.seconds / self.steps)
