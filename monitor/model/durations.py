"""Lengths of time as a person types them."""

import re

from monitor.model.errors import TrainmonError

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*([a-z]+)\s*")


def seconds_in(written: str) -> float:
    """Takes a duration such as `90m`, `1.5h` or `1d12h`."""
    parts = _PART.findall(written.lower())
    if not parts or _PART.sub("", written.lower()) or any(unit not in _UNITS for _, unit in parts):
        raise TrainmonError(f"{written!r} is no duration such as 30m, 2h or 1d12h")
    return float(sum(float(amount) * _UNITS[unit] for amount, unit in parts))
