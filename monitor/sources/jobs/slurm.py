"""Calls SLURM's commands, and reads their answers."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Sequence

from msgspec import Struct, structs

TIMEOUT_SECONDS = 20.0

_SEPARATOR = "\x1f"
_QUEUE_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "State", "Reason", "UserID", "UserName"),
    *("NodeList", "BatchHost", "tres-alloc", "SubmitTime", "StartTime", "EndTime", "PreemptTime"),
    *("RestartCnt", "exit_code", "Dependency", "BatchFlag", "Command", "WorkDir", "STDOUT"),
    *("STDERR", "Name"),
)
_ACCOUNT_FIELDS = (
    *("JobIDRaw", "JobID", "State", "ExitCode", "UID", "NodeList", "AllocTRES", "Submit", "Start"),
    *("End", "JobName"),
)
_UNSET = ("", "N/A", "n/a", "(null)", "None", "None assigned")
_AWAITED = re.compile(r"(?:(?<=afterany:)|(?<=afternotok:))\d+(?:_\d+)?|singleton|afterok")
_NO_TASK = 0xFFFFFFFE
"""What `%a` stands for in a job that is no array."""

log = logging.getLogger(__name__)


class SlurmJob(Struct, frozen=True, kw_only=True):
    """A job, one task of an array, or all components of a heterogeneous job."""

    number: str
    """SLURM's raw id, which `%j` stands for. Each task of an array has its own."""
    id: str
    """As people write it: `7001`, or `7001_3` for a task."""
    name: str
    state: str
    reason: str = ""
    owner: str = ""
    cancelled_by: str | None = None
    """This and `owner` are user ids."""
    exit_code: int | None = None
    """Negative for a signal."""
    nodes: str | None = None
    gpus: int | None = None
    submitted: float = 0.0
    started: float | None = None
    ends: float | None = None
    """When it ended, or else when its time limit comes."""
    is_preempted: bool = False
    restarts: int = 0
    waits_for: frozenset[str] = frozenset()
    """The jobs that it is to follow even if they fail, and the words `singleton` and `afterok`."""
    script: str | None = None
    folder: str | None = None
    pattern: str = ""
    """Its `--output`."""
    outputs: tuple[str, ...] = ()
    """The files of its stdout and stderr, once it has started."""
    saves_to: tuple[str, ...] = ()
    """The output folders that its script names."""


def is_installed() -> bool:
    return shutil.which("squeue") is not None


def queued_jobs(users: Sequence[str]) -> list[SlurmJob] | None:
    """Includes those that ended in the last few minutes. None if SLURM does not answer."""
    columns = ",".join(f"{field}:{_SEPARATOR}" for field in _QUEUE_FIELDS)
    text = _call("squeue", "--noheader", "--all", "--states=all", _user_flag(users), "-O", columns)
    if text is None:
        return None
    rows = sorted(_rows(text, _QUEUE_FIELDS), key=lambda row: _integer(row["JobID"]))
    jobs: dict[str, SlurmJob] = {}
    for row in rows:
        job, leader = _queued_job(row), jobs.get(row["HetJobID"])
        jobs[(leader or job).number] = _with_component(leader, job) if leader else job
    return list(jobs.values())


def accounted_jobs(users: Sequence[str], ids: Collection[str]) -> list[SlurmJob] | None:
    """None where the cluster keeps no accounts, or they cannot be reached."""
    layout = ("--noheader", "--allocations", "--parsable2", f"--delimiter={_SEPARATOR}")
    wanted = (f"--format={','.join(_ACCOUNT_FIELDS)}", f"--jobs={','.join(sorted(ids))}")
    text = _call("sacct", *layout, _user_flag(users), *wanted)
    return None if text is None else [_accounted_job(row) for row in _rows(text, _ACCOUNT_FIELDS)]


def kill_wait() -> int:
    """The seconds between the SIGTERM and the SIGKILL that end a job; 0 if unknown."""
    found = re.search(r"^KillWait += (\d+)", _call("scontrol", "show", "config") or "", re.M)
    return int(found[1]) if found else 0


def steps_by_srun(job_id: str) -> dict[str, tuple[str, int]] | None:
    """The job's running steps, each with the host and process id of the `srun` that began it."""
    text = _call("scontrol", "--oneliner", "show", "step", job_id)
    if text is None:
        return None
    steps = re.findall(r"^StepId=(\S+\.\d+) .* SrunHost:Pid=([^\s:]+):(\d+)", text, re.M)
    return {step: (host, int(pid)) for step, host, pid in steps}


def kill_steps(steps: Collection[str]) -> None:
    _call("scancel", "--signal=KILL", *steps)


def _user_flag(users: Sequence[str]) -> str:
    # For one user the controller sends that user's jobs alone, and not the whole queue.
    return f"--user={','.join(users) or os.getuid()}"


def _call(*command: str) -> str | None:
    # The user's own defaults, such as SQUEUE_PARTITION, would hide jobs.
    defaults = ("SQUEUE_", "SACCT_", "SCANCEL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(defaults)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        log.debug("%s did not answer: %s", command[0], error)
        return None
    if done.returncode:
        log.debug("%s failed: %s", command[0], os.fsdecode(done.stderr).strip())
        return None
    return os.fsdecode(done.stdout)


def _rows(text: str, fields: Sequence[str]) -> list[dict[str, str]]:
    lines = (line.split(_SEPARATOR) for line in text.split("\n"))
    return [
        {field: "" if cell in _UNSET else cell for field, cell in zip(fields, cells, strict=False)}
        for cells in lines
        if len(cells) >= len(fields) and cells[0].isdecimal()
    ]


def _queued_job(row: dict[str, str]) -> SlurmJob:
    task = row["ArrayTaskID"]
    # A pending job's start time is a guess, and one that is cancelled in the queue gets one too.
    has_started = bool(row["NodeList"]) and row["State"] != "PENDING"
    has_run = has_started or _integer(row["RestartCnt"]) > 0
    return SlurmJob(
        number=row["JobID"],
        id=f"{row['ArrayJobID']}_{task}" if task.isdecimal() else row["JobID"],
        name=row["Name"],
        state=row["State"],
        reason=row["Reason"],
        owner=row["UserID"],
        exit_code=_exit_code(row["exit_code"]),
        nodes=row["NodeList"] or None,
        gpus=_gpus(row["tres-alloc"]),
        submitted=_integer(row["SubmitTime"]),
        started=_integer(row["StartTime"]) or None if has_started else None,
        ends=_integer(row["EndTime"]) or None,
        is_preempted=bool(_integer(row["PreemptTime"])),
        restarts=_integer(row["RestartCnt"]),
        waits_for=frozenset(_AWAITED.findall(row["Dependency"])),
        script=row["Command"] or None,
        folder=row["WorkDir"] or None,
        pattern=row["STDOUT"],
        outputs=_outputs(row) if has_run and row["BatchFlag"] != "0" else (),
    )


def _accounted_job(row: dict[str, str]) -> SlurmJob:
    state, _, canceller = row["State"].partition(" by ")
    is_task = re.fullmatch(r"\d+_\d+", row["JobID"])
    return SlurmJob(
        number=row["JobIDRaw"],
        id=row["JobID"] if is_task else row["JobIDRaw"],
        name=row["JobName"],
        state=state,
        owner=row["UID"],
        cancelled_by=canceller or None,
        exit_code=_exit_code(row["ExitCode"]),
        nodes=row["NodeList"] or None,
        gpus=_gpus(row["AllocTRES"]),
        submitted=_integer(row["Submit"]),
        started=_integer(row["Start"]) or None,
        ends=_integer(row["End"]) or None,
    )


def _with_component(leader: SlurmJob, component: SlurmJob) -> SlurmJob:
    """Only the first component runs the script, and `scancel` of its id ends them all."""
    nodes = ",".join(dict.fromkeys(filter(None, (leader.nodes, component.nodes))))
    gpus = (leader.gpus or 0) + (component.gpus or 0)
    return structs.replace(leader, nodes=nodes or None, gpus=gpus or None)


def _outputs(row: dict[str, str]) -> tuple[str, ...]:
    """SLURM gives the patterns of `--output` and `--error` as they were written."""
    number, task, folder = row["JobID"], row["ArrayTaskID"], row["WorkDir"]
    index = int(task) if task.isdecimal() else _NO_TASK
    numbers = {"j": int(number), "J": int(number), "A": _integer(row["ArrayJobID"] or number)}
    numbers |= {"a": index, "b": index % 10, "n": 0, "t": 0, "r": _integer(row["RestartCnt"])}
    words = {"x": row["Name"], "u": row["UserName"], "N": row["BatchHost"], "s": "batch", "%": "%"}

    def expanded(found: re.Match[str]) -> str:
        if found[2] in numbers:
            return str(numbers[found[2]]).zfill(min(_integer(found[1]), 10))
        return words.get(found[2], found[0])

    def path_of(pattern: str) -> str:
        # With no pattern, squeue names a file by the raw id, which is wrong for an array.
        if pattern in ("", f"{folder}/slurm-{number}.out"):
            pattern = "slurm-%j.out" if index == _NO_TASK else "slurm-%A_%a.out"
        is_literal = "\\" in pattern
        name = pattern.replace("\\", "") if is_literal else re.sub(r"%(\d*)(.)", expanded, pattern)
        return os.path.normpath(os.path.join(folder, name))

    paths = map(path_of, (row["STDOUT"], row["STDERR"] or row["STDOUT"]))
    return tuple(dict.fromkeys(path for path in paths if path != os.devnull))


def _exit_code(text: str) -> int | None:
    """From `3:0`, or from the status of `wait(2)` that older versions of squeue print."""
    if ":" in text:
        status, signal = map(_integer, text.split(":", 1))
    else:
        status, signal = _integer(text) >> 8 & 0xFF, _integer(text) & 0x7F
    # A job that SLURM ended often shows 0:0, which is no clean exit.
    return -signal or status or None


def _gpus(resources: str) -> int | None:
    """A cluster counts all GPUs together, each type apart, or both."""
    counts = {kind: int(n) for kind, n in re.findall(r"gres/gpu(:[^=,]+)?=(\d+)", resources)}
    return counts.get("", sum(counts.values())) or None


def _integer(text: str) -> int:
    return int(text) if text.isdecimal() else 0
