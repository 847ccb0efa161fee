"""How numbers, times and saved state are spelled, in one place.

*Log time* is a timestamp as a log writes it, counted in seconds as if it were UTC. Its zone is
unknown, so it may be compared with log time from the same file and with nothing else.
"""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeVar

import msgspec

LOSS = "loss"
EVAL_LOSS = "eval_loss"
LEARNING_RATE = "learning_rate"
GRAD_NORM = "grad_norm"
LOSS_SCALE = "loss_scale"
EPOCH = "epoch"
REWARD = "reward"
REWARD_STD = "reward_std"
COMMON_METRICS = (LOSS, EVAL_LOSS, LEARNING_RATE, GRAD_NORM, LOSS_SCALE, EPOCH)

MAX_STEP = 2**53
"""A larger count is no step: JSON readers and databases could not hold it."""

JsonNumber = float | Literal["nan", "inf", "-inf"]

_NON_FINITE_IN_MSGPACK = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_EPOCH = datetime(1970, 1, 1)
_T = TypeVar("_T")


def json_number(value: float) -> JsonNumber:
    if math.isfinite(value):
        return value
    return "nan" if math.isnan(value) else "inf" if value > 0 else "-inf"


def number_text(value: float) -> str:
    """For people: four digits, or all that come before the point."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def log_time_text(at: float | None) -> str | None:
    """Log time in ISO form with no zone, or None if it is unknown or no date."""
    if at is None:
        return None
    try:
        return (_EPOCH + timedelta(seconds=math.floor(at))).isoformat()
    except (OverflowError, ValueError):
        return None


def utc_text(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def dump_state(state: object) -> str:
    """msgspec's JSON has null for NaN and refuses stray bytes in a name, so `json` takes over then.

    Looking for a NaN in msgpack first is still 4 to 15 times as quick as always using `json`.
    """
    with suppress(UnicodeError, OverflowError):
        if not _NON_FINITE_IN_MSGPACK.search(msgspec.msgpack.encode(state)):
            return msgspec.json.encode(state).decode()
    return json.dumps(msgspec.to_builtins(state), separators=(",", ":"))


def load_state(text: str, shape: type[_T]) -> _T:
    """Raises ValueError if the text is not of that shape."""
    plain: Any = json.loads(text)
    try:
        return msgspec.convert(plain, shape, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
