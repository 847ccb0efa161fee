"""When a silence ends, from what a person types."""

import re
from datetime import UTC, datetime, time, timedelta

from monitor.model.durations import seconds_in
from monitor.model.errors import TrainmonError


def after(written: str, now: datetime) -> datetime:
    """The end of a duration such as `90m`, `1.5h` or `1d12h`."""
    seconds = seconds_in(written)
    if seconds < 1:
        raise TrainmonError("a silence must last a second or more")
    try:
        return now.astimezone(UTC) + timedelta(seconds=seconds)
    except OverflowError:
        raise TrainmonError(f"{written} is too long for a silence") from None


def at(written: str, now: datetime) -> datetime:
    """An ISO date, with or without a time, or the next such time of day. Local unless it says."""
    try:
        end = _next(written, now) if re.match(r"\d\d?:", written) else _dated(written)
    except (ValueError, OverflowError):
        raise TrainmonError(f"{written!r} is no time such as 18:00 or 2031-03-10T09:00") from None
    if end <= now:
        raise TrainmonError(f"{written} has passed, and a silence must end in the future")
    return end


def _dated(written: str) -> datetime:
    return datetime.fromisoformat(written).astimezone(UTC)


def _next(written: str, now: datetime) -> datetime:
    clock = time.fromisoformat(re.sub(r"^(\d):", r"0\1:", written))
    today = datetime.combine(now.astimezone(clock.tzinfo).date(), clock)
    # The day is added on the wall clock, which may change to summer time tonight.
    end = today if today.astimezone(UTC) > now else today + timedelta(days=1)
    return end.astimezone(UTC)
