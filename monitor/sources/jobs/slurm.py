"""Asks SLURM about many jobs at once."""

import logging
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping

from monitor.model.events import Cause
from monitor.model.jobs import JobReport, Liveness

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 20.0

_LOG_NAME = re.compile(r"slurm[-_](\d{1,10})(_\d{1,10})?\.(?:out|err|log)")
_EXIT = re.compile(r"(\d{1,3}):(\d{1,3})")
_MAX_SIGNAL = 64
_ALIVE = {"RUNNING", "CONFIGURING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"}
_WAITING = {"PENDING", "SUSPENDED", "STOPPED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_ENDED = {
    "COMPLETED": None,
    "FAILED": Cause.EXCEPTION,
    "CANCELLED": Cause.KILLED,
    "REVOKED": Cause.KILLED,
    "TIMEOUT": Cause.TIME_LIMIT,
    "DEADLINE": Cause.TIME_LIMIT,
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
    "NODE_FAIL": Cause.HARDWARE,
    "BOOT_FAIL": Cause.HARDWARE,
    "PREEMPTED": Cause.PREEMPTED,
}


def job_of(logs: Iterable[str]) -> str | None:
    """`7001` or `7001_3`; of several submissions, the newest."""
    names = [found for log in logs if (found := _LOG_NAME.fullmatch(os.path.basename(log)))]
    newest = max(names, key=lambda found: int(found[1]), default=None)
    return newest[1] + (newest[2] or "") if newest else None


def ask(jobs: Mapping[str, JobReport]) -> dict[str, JobReport] | None:
    """News of jobs, given what was last known. None if the controller does not answer."""
    # %A is an array task's own id, which names its log under `--output=slurm-%j.out`.
    queue = _call("squeue", "-h", "-r", "-t", "all", "-o", "%i|%T|%A", jobs=jobs)
    if queue is None:
        return None
    reports = {}
    for job, state, own_id in queue:
        for name in {job, own_id} & jobs.keys():
            reports[name] = _report("squeue", name, state, "")
    ended = {job for job in jobs if job not in reports or reports[job].liveness is Liveness.GONE}
    if ended:
        accounts = _call("sacct", "-n", "-X", "-P", "-o", "JobID,State,ExitCode", jobs=ended)
        for job, state, exit_text in accounts or ():
            report = _report("sacct", job, state, exit_text)
            # Accounting lags, so it may add to an ending but not undo one.
            if job in ended and (job not in reports or report.liveness is Liveness.GONE):
                reports[job] = report
    for job in jobs.keys() - reports.keys():
        left = JobReport(Liveness.GONE, detail=f"squeue: job {job} has left the queue")
        reports[job] = JobReport() if jobs[job].liveness is Liveness.UNKNOWN else left
    return reports


def _call(*command: str, jobs: Collection[str]) -> list[list[str]] | None:
    """Rows of three fields."""
    # A user's own defaults, such as SQUEUE_PARTITION, would hide jobs.
    env = {key: text for key, text in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            [*command, "-j", ",".join(sorted(jobs))],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            env=env,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        logger.debug("%s did not answer: %s", command[0], error)
        return None
    if done.returncode and "Invalid job id" not in done.stderr:
        logger.debug("%s failed: %s", command[0], done.stderr.strip())
        return None
    return [[*line.strip().split("|"), "", ""][:3] for line in done.stdout.splitlines()]


def _report(source: str, job: str, state_text: str, exit_text: str) -> JobReport:
    state = state_text.partition(" ")[0].rstrip("+")  # `CANCELLED by 1001`
    detail = f"{source}: job {job} is {state_text}"
    if state in _ALIVE:
        return JobReport(Liveness.ALIVE)
    if state in _WAITING or state.startswith("REQUEUE"):
        return JobReport(Liveness.WAITING, detail=detail)
    if state not in _ENDED:
        return JobReport()
    if state == "COMPLETED":
        return JobReport(Liveness.GONE, 0, detail=detail)
    # A job that SLURM ended often shows 0:0, which is no clean exit.
    found = _EXIT.fullmatch(exit_text)
    status, signal = map(int, found.groups()) if found else (0, 0)
    code = (-signal if signal <= _MAX_SIGNAL else 0) or status or None
    was_killed = state == "FAILED" and code is not None and (code < 0 or code in (137, 143))
    return JobReport(Liveness.GONE, code, Cause.KILLED if was_killed else _ENDED[state], detail)
