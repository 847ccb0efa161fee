"""Saved state comes in parts, each with its own version, so that one can change alone."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

Parts = Mapping[str, Any]
"""Plain JSON values: for each name, `{"version": 1, "state": ...}`."""

_T = TypeVar("_T")


def pack(version: int, state: object) -> dict[str, Any]:
    return {"version": version, "state": msgspec.to_builtins(state)}


def unpack(parts: Parts, name: str, version: int, shape: type[_T]) -> _T | None:
    """None if the part is missing, damaged or of another version."""
    match parts.get(name):
        case {"version": saved, "state": state} if saved == version:
            try:
                return msgspec.convert(state, shape, str_keys=True)
            except msgspec.ValidationError:
                return None
    return None
