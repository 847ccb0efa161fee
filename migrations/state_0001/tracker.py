"""A run's attempts, steps and endings."""

from typing import Any


def convert(old: dict[str, Any], parser_states: dict[int, str]) -> dict[str, Any]:
    """`parser_states` are the first release's own, by source id."""
    return {"version": 1, "state": old}
