"""What a run is recognised by."""

from typing import Any


def convert(old: dict[str, Any]) -> dict[str, Any]:
    return {"version": 1, "state": old}
