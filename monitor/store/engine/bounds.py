"""Numbers that no database or JSON reader could hold become unknown."""

from math import isfinite

from monitor.model.values import MAX_STEP


def fit_integer(value: int | None) -> int | None:
    return value if value is not None and abs(value) <= MAX_STEP else None


def finite(value: float | None) -> float | None:
    return value if value is not None and isfinite(value) else None
