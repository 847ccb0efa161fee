"""What a run is recognised by."""

from typing import Any

_JOB_FIELDS = {
    "keys": "log_keys",
    "founder": "first_artifact",
    "spoke": "has_events",
    "shelves": "artifact_sets",
    "annexes": "other_folders",
    "likeness": "losses",
    "origin": "resume",
    "stands_in_for": "placeholder_for",
}
_ARTIFACT_FIELDS = {"sort": "kind", "likeness": "losses"}


def convert(old: dict[str, Any]) -> dict[str, Any]:
    job = _renamed(old, _JOB_FIELDS)
    if job.get("first_artifact"):
        job["first_artifact"] = _renamed(job["first_artifact"], _ARTIFACT_FIELDS)
    # A launch that has yet to show where it begins is still looked for among the earlier ones.
    is_settled = job.get("resume", {}).get("is_settled")
    job["first_written"] = 1.0 if is_settled else job.get("written", 0.0)
    return {"version": 2, "state": job}


def _renamed(fields: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in fields.items()}
