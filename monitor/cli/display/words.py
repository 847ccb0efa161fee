"""Numbers, times and paths as a person would write them. What is unknown is empty."""

import math
import os
import time
from collections.abc import Iterable
from datetime import datetime

from monitor.detectors import wording
from monitor.model.values import JsonNumber

_DAY = 86400


def number(value: JsonNumber | None) -> str:
    if value is None:
        return ""
    return "NaN" if math.isnan(float(value)) else wording.number(float(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 2 * _DAY:
        return wording.duration(seconds).replace(" 0 min", "")
    days, hours = divmod(round(seconds / 3600), 24)
    return f"{days} d {hours} h" if hours else f"{days} d"


def pace(seconds_per_step: float | None) -> str:
    if not seconds_per_step:
        return ""
    if seconds_per_step >= 1:
        return f"{_rough(seconds_per_step)} s/step"
    return f"{_rough(1 / seconds_per_step)} steps/s"


def spaced(identifier: str) -> str:
    return identifier.replace("_", " ")


def listed(facts: Iterable[str | None]) -> str:
    return " · ".join(filter(None, facts))


def log_time(at: str | None) -> str:
    return (at or "").replace("T", " ")


def local_time(utc: str) -> str:
    """One of the daemon's own times, in the reader's zone."""
    return datetime.fromisoformat(utc).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def ago(utc: str) -> str:
    """It changes once a minute at most, so that a table that is redrawn keeps still."""
    seconds = time.time() - datetime.fromisoformat(utc).timestamp()
    for unit, name, from_count in ((_DAY, "d", 2), (3600, "h", 2), (60, "min", 1)):
        if seconds >= from_count * unit:
            return f"{int(seconds // unit)} {name} ago"
    return "just now"


def short_path(path: str) -> str:
    """Relative to the working directory, if it lies there."""
    try:
        relative = os.path.relpath(path)
    except OSError:
        return path
    return path if relative.split(os.sep)[0] == os.pardir else relative


def _rough(value: float) -> str:
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"
