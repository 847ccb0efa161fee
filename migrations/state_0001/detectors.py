"""The detectors' state. A detector whose version has since been raised catches up by a replay."""

from typing import Any


def convert(old: dict[str, Any]) -> dict[str, Any]:
    shared = {"BookState": old["book"], "Damper": old["damper"], "Objective": old["objective"]}
    states = shared | old["detectors"]
    return {name: {"version": 1, "state": state} for name, state in states.items()}
