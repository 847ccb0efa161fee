"""Steps that the loss scaler skips nearly on end."""

from msgspec import Struct


class SkipStreak(Struct):
    first: int
    last: int
    count: int = 0
    told: bool = False

    def covers(self, steps: int, stride: int) -> bool:
        """At least that many were skipped, and at least half of all since the first."""
        return self.count >= max(steps, (self.last - self.first + stride) / 2)


def extend_streak(streak: SkipStreak | None, count: int, step: int, stride: int) -> SkipStreak:
    """`stride` is the steps between two readings, within which a skip's place is unknown."""
    if streak is None or (step - streak.last > max(count, stride) + 1 and not streak.told):
        streak = SkipStreak(max(step - count + 1, 0), step)
    streak.last = step
    streak.count += count
    return streak
