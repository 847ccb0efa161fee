"""What an action's command is told of an alert, in its arguments and its variables."""

import os
import re
from collections.abc import Mapping, Sequence

from monitor.model.views import AlertView, RunView

PLACEHOLDERS = (
    *("id", "incident_id", "kind", "severity", "step", "attempt"),
    *("run", "run_id", "host", "folder", "job_id", "pid", "checkpoint", "checkpoint_path"),
    *("culprit_rank", "culprit_host"),
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_JOB_LOG = re.compile(r"slurm[-_.](\d+(?:_\d+)?)\.(?:out|err|log)")
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")


class Unfillable(Exception):
    """The command is not run: its text says why."""


def check(command: Sequence[str]) -> None:
    if _PLACEHOLDER.search(command[0]):
        raise ValueError("the program itself cannot be a placeholder")
    # An argument with spaces may be a script, whose braces are its own.
    for argument in (argument for argument in command if not _has_spaces(argument)):
        for name in _PLACEHOLDER.findall(argument):
            if name not in PLACEHOLDERS:
                raise ValueError(f"{{{name}}} is not one of {', '.join(PLACEHOLDERS)}")


def values_of(alert: AlertView, run: RunView, pid: int | None) -> dict[str, str]:
    """What is not known is an empty string."""
    good = next((c for c in run["checkpoints"] if c["name"] == run["last_good_checkpoint"]), None)
    culprit = alert["culprit"]
    values = {
        "id": alert["id"],
        "incident_id": alert["incident_id"],
        "kind": alert["kind"],
        "severity": alert["severity"],
        "step": alert["step"],
        "attempt": alert["attempt"],
        "summary": alert["summary"],
        "run": run["name"],
        "run_id": run["id"],
        "host": run["host"],
        "folder": run["folder"],
        "job_id": run["job"]["id"] if run["job"] else _job_id(run),
        "pid": pid,
        "checkpoint": run["last_good_checkpoint"],
        "checkpoint_path": good and (good["kept_at"] or good["path"]),
        "culprit_rank": culprit and culprit["rank"],
        "culprit_host": culprit and culprit["host"],
    }
    return {name: "" if value is None else str(value) for name, value in values.items()}


def variables(values: Mapping[str, str]) -> dict[str, str]:
    return {f"TRAINMON_ALERT_{name.upper()}": value for name, value in values.items()}


def fill(argument: str, values: Mapping[str, str]) -> str:
    """Names come from files and logs, so none may turn into an option or into a script's code."""

    def value_for(match: re.Match[str]) -> str:
        if match[1] not in PLACEHOLDERS:
            return match[0]
        value = values[match[1]]
        if not value:
            raise Unfillable(f"{match[0]} is not known for this alert")
        if value.startswith("-") and (match.start() == 0 or _has_spaces(argument)):
            raise Unfillable(f"{match[0]} begins with a dash, so it would be read as an option")
        if _has_spaces(argument) and not _PLAIN_WORD.fullmatch(value):
            raise Unfillable(f"{match[0]} is more than a plain word; use its variable instead")
        return value

    return _PLACEHOLDER.sub(value_for, argument)


def _has_spaces(argument: str) -> bool:
    return any(character.isspace() for character in argument)


def _job_id(run: RunView) -> str | None:
    """The newest SLURM job among the run's logs, for a daemon that cannot ask SLURM.

    Only SLURM's own naming counts: a number in any other name might be some other job's id.
    """
    found = (_JOB_LOG.fullmatch(os.path.basename(file)) for file in run["files"])
    ids = [match[1] for match in found if match]
    return max(ids, key=lambda job: int(job.partition("_")[0]), default=None)
