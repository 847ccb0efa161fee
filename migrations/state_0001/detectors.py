"""The detectors' state. A detector whose version has since been raised catches up by a replay."""

from typing import Any

_RECENT_GAPS = 20


def convert(old: dict[str, Any]) -> dict[str, Any]:
    shared = {"IncidentState": old["book"], "Damper": old["damper"], "Objective": old["objective"]}
    states = shared | old["detectors"]
    stall = states["Stall"]
    stall["stall"], stall["silences"] = stall.get("told"), stall.get("allowance", {})
    for clock in ("logged", "arrivals"):
        stall["silences"][clock] = _gaps(stall["silences"].get(clock, {}))
    slowdown, overdue = states["Slowdown"], states["CheckpointOverdue"]
    slowdown["size"] = slowdown.get("size") or 1
    slowdown["slow"], slowdown["alerts"] = slowdown.get("spell"), slowdown.get("spells_told", 0)
    slowdown["firing"] = (slowdown["slow"] or {}).get("told", False)
    overdue["overdue_since"] = overdue.get("told_after")
    for name in ("Crash", "DiskLow"):
        states[name]["firing"] = states[name].get("told", False)
    return {name: {"version": 1, "state": state} for name, state in states.items()}


def _gaps(old: dict[str, Any]) -> dict[str, Any]:
    """A running mean and the longest pause beyond it become recent gaps and the longest one."""
    count, usual = old.get("gaps", 0), old.get("usual", 0.0)
    return {
        "count": count,
        "recent": [usual] * min(count, _RECENT_GAPS),
        "longest_today": usual + old.get("longest", 0.0),
    }
