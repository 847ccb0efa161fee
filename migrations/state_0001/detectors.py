"""The detectors' state. A detector whose version has since been raised catches up by a replay."""

from typing import Any

_RECENT_GAPS = 20


def convert(old: dict[str, Any]) -> dict[str, Any]:
    shared = {"IncidentState": old["book"], "Damper": old["damper"], "Objective": old["objective"]}
    states = shared | old["detectors"]
    allowance = states["Stall"].get("allowance", {})
    for clock in ("logged", "arrivals"):
        allowance[clock] = _gaps(allowance.get(clock, {}))
    states["Slowdown"]["size"] = states["Slowdown"].get("size") or 1
    return {name: {"version": 1, "state": state} for name, state in states.items()}


def _gaps(old: dict[str, Any]) -> dict[str, Any]:
    """A running mean and the longest pause beyond it become recent gaps and the longest one."""
    count, usual = old.get("gaps", 0), old.get("usual", 0.0)
    return {
        "count": count,
        "recent": [usual] * min(count, _RECENT_GAPS),
        "longest_today": usual + old.get("longest", 0.0),
    }
