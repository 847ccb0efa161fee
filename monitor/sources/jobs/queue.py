"""What is known of the user's SLURM jobs: which one wrote a log, and what has become of it."""

import os
import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct, structs

from monitor.model.events import Cause
from monitor.model.jobs import JobFacts, JobReport, Liveness
from monitor.sources.jobs import output_folders, slurm
from monitor.sources.jobs.slurm import SlurmJob
from monitor.sources.settings import SlurmSettings

CLOCK_SLACK_SECONDS = 60.0
"""Between the controller's clock and the file server's, and for a job's last lines."""
ACCOUNTING_TRIES = 3
"""Accounting lags behind the queue, so an ending waits this many rounds for its details."""
RESUBMIT_SECONDS = 900.0
"""A job that submits its own successor does so on a warning signal, shortly before its end."""
REMEMBER_SECONDS = 3600.0
LAUNCH_FAILED = -53
"""The exit code of a job whose output file could not be opened."""

_LEFT = "no longer in the queue"
_RUNNING = {"RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT"}
_PAUSED = {"SUSPENDED", "STOPPED"}
_QUEUED = {"PENDING", "EXPEDITING", "REQUEUED", "REQUEUE_FED"}
_HELD = {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_NEEDS_A_PERSON = re.compile(r"JobHeldAdmin|JobHoldMaxRequeue|NeverSatisfied|requeued.*held")
_ENDED = {
    "COMPLETED": None,
    _LEFT: None,
    "FAILED": Cause.EXCEPTION,
    "CANCELLED": Cause.CANCELLED,
    "REVOKED": Cause.KILLED,
    "TIMEOUT": Cause.TIME_LIMIT,
    "DEADLINE": Cause.TIME_LIMIT,
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
    "NODE_FAIL": Cause.HARDWARE,
    "BOOT_FAIL": Cause.HARDWARE,
    "PREEMPTED": Cause.PREEMPTED,
}
# A short number in a path is more likely a rank, a seed or a size.
_JOB_ID = re.compile(r"(?:(?<=slurm[-_.])\d{1,9}|(?<!\d)[1-9]\d{4,8})(?:_\d{1,7})?(?!\d)")


@dataclass(eq=False)
class Entry:
    job: SlurmJob
    listed: float
    """When the queue last listed it. All times here are Unix seconds."""
    files: frozenset[str] = frozenset()
    """Its outputs, with symbolic links resolved."""
    is_completing: bool = False
    """Its fate is sealed, but its processes may still be running."""
    over_by: float | None = None
    """What is written after this is the work of some other launch."""
    accounting_tries: int = 0


class Clues(Struct, frozen=True):
    """What may show which job is behind a run."""

    logs: Sequence[str]
    written: float
    ids: frozenset[str] = frozenset()
    """From the writer's environment, or as stored with the run."""


class Queue:
    def __init__(self, settings: SlurmSettings, *, is_inside: bool = False) -> None:
        """`is_inside`: we run in the job, which is therefore COMPLETING until we have left."""
        self._users, self._is_inside = () if is_inside else settings.users, is_inside
        self._reads_scripts = settings.follow and not is_inside
        self.entries: dict[str, Entry] = {}
        """By raw id."""
        self._by_name: dict[str, list[Entry]] = {}
        """By both kinds of id, and by output file."""
        self._looked_up: set[str] = set()

    def update(self, runs: Collection[Clues]) -> bool:
        """Calls `squeue`, and `sacct` if a job of these runs has ended. False with no answer."""
        if (jobs := slurm.queued_jobs(self._users)) is None:
            return False
        now = time.time()
        for job in jobs:
            self._enter(job, now)
        for entry in self.entries.values():
            if entry.listed < now and entry.over_by is None:
                state = entry.job.state if entry.job.state in _ENDED else _LEFT
                entry.job = structs.replace(entry.job, state=state, ends=now)
                entry.is_completing, entry.over_by = False, now + 1
        self._index()
        wanted = {entry.job.number: entry for entry in map(self.job_behind, runs) if entry}
        self._consult_accounts(wanted.values(), runs, now)
        for number, entry in list(self.entries.items()):
            if now - entry.listed > REMEMBER_SECONDS and number not in wanted:
                del self.entries[number]
        self._index()
        return True

    def job_behind(self, run: Clues) -> Entry | None:
        """The newest of the jobs that wrote the run's logs, unless they have been written since."""
        paths = [os.path.realpath(log) for log in run.logs]
        found = [entry for name in (*paths, *run.ids) for entry in self._by_name.get(name, ())]
        found += [
            entry
            for path in paths
            for job_id in _JOB_ID.findall(path)
            for entry in self._by_name.get(job_id, ())
            if _may_have_written(entry, path, run.written)
        ]
        launched = (entry for entry in found if entry.job.started or entry.job.restarts)
        newest = max(launched, key=lambda entry: entry.job.started or 0, default=None)
        is_outlived = newest and newest.over_by and run.written > newest.over_by
        return None if is_outlived else newest

    def report_on(self, run: Clues) -> JobReport:
        if (entry := self.job_behind(run)) is None:
            return JobReport()
        # The accounts name no files, but such a job was found by the id in a log's own name.
        is_output = not entry.files.isdisjoint(map(os.path.realpath, run.logs))
        is_output |= entry.job.folder is None and bool(run.logs)
        where = {"folder": entry.job.folder, "saves_to": entry.job.saves_to if is_output else ()}
        return structs.replace(self._report(entry), is_output=is_output, **where)

    def _report(self, entry: Entry) -> JobReport:
        job = entry.job
        is_requeued = job.state in _QUEUED | _HELD
        limit = job.ends if job.state in _RUNNING | _PAUSED | {"TIMEOUT"} else None
        launch = job.restarts - is_requeued
        facts = JobFacts(job.id, job.name, job.nodes, job.gpus, limit, max(launch, 0))
        ended = job.ends if job.state in _ENDED else None
        facts = structs.replace(facts, started_at=job.started, ended_at=ended)
        if job.state in _RUNNING | _PAUSED:
            liveness = Liveness.ALIVE if job.state in _RUNNING else Liveness.WAITING
            report = JobReport(liveness, job=facts)
        elif is_requeued or job.state in _ENDED or entry.is_completing:
            code, cause, detail = _ending(job)
            is_going = entry.is_completing and code is None and not self._is_inside
            liveness = Liveness.ENDING if is_going or _lacks_details(entry) else Liveness.GONE
            report = JobReport(liveness, code, cause, f"SLURM: job {job.id} {detail}", facts)
        else:
            return JobReport(job=facts)
        successor = job if is_requeued and _will_start(job) else self._successor(job)
        if successor is None:
            return report
        has_begun = successor is not job and successor.started is not None
        return structs.replace(report, successor=successor.id, successor_has_begun=has_begun)

    def _enter(self, job: SlurmJob, now: float) -> None:
        known = self.entries.get(job.number)
        is_completing = job.state == "COMPLETING"
        if is_completing:
            job = structs.replace(job, state=_state_while_completing(job, known))
        if known is None:
            entry = self.entries[job.number] = Entry(job, now)
        else:
            entry, old = known, known.job
            is_same_ending = old.state in _ENDED and job.state in (old.state, "COMPLETING")
            if job.state in _QUEUED | _HELD or not job.started:
                job = structs.replace(job, nodes=old.nodes, outputs=old.outputs or job.outputs)
                job = structs.replace(job, started=old.started)
            # SLURM forgets a dependency as soon as it is met.
            job = structs.replace(job, waits_for=job.waits_for | old.waits_for)
            if is_same_ending and old.restarts == job.restarts:
                job = structs.replace(job, state=old.state, cancelled_by=old.cancelled_by)
            elif not is_completing:
                entry.over_by, entry.accounting_tries = None, 0
        saves_to = entry.job.saves_to
        if known is None or job.outputs != entry.job.outputs:
            entry.files = frozenset(map(os.path.realpath, job.outputs))
            saves_to = _named_in_script(job) if self._reads_scripts and job.outputs else ()
        job = structs.replace(job, saves_to=saves_to)
        entry.job, entry.listed, entry.is_completing = job, now, is_completing
        if job.state in _ENDED and not is_completing and entry.over_by is None:
            entry.over_by = now + 1 if known else _over_by(job, now)

    def _consult_accounts(self, wanted: Iterable[Entry], runs: Iterable[Clues], now: float) -> None:
        """For what the queue does not tell: who cancelled a job, and how an earlier one ended."""
        vague = [entry for entry in wanted if _lacks_details(entry)]
        names = (os.path.basename(log) for run in runs for log in run.logs)
        ids = {job_id for name in names for job_id in _JOB_ID.findall(name)}
        ids = ids.union(*(run.ids for run in runs)) - self._by_name.keys()
        unknown, self._looked_up = ids - self._looked_up, ids
        if not vague and not unknown:
            return
        accounts = slurm.accounted_jobs(self._users, unknown | {e.job.number for e in vague})
        for entry in vague:
            entry.accounting_tries += ACCOUNTING_TRIES if accounts is None else 1
        for job in accounts or ():
            known = self.entries.get(job.number)
            if known is None and job.state in _ENDED:
                self.entries[job.number] = Entry(job, now, over_by=_over_by(job, now))
                self.entries[job.number].accounting_tries = ACCOUNTING_TRIES
            elif known is not None and known in vague and _tells_more(job, known.job):
                details = {"cancelled_by": job.cancelled_by, "exit_code": job.exit_code}
                known.job = structs.replace(known.job, state=job.state, **details)
                known.accounting_tries = ACCOUNTING_TRIES

    def _index(self) -> None:
        self._by_name = {}
        for entry in self.entries.values():
            for name in {entry.job.number, entry.job.id, *entry.files}:
                self._by_name.setdefault(name, []).append(entry)

    def _successor(self, job: SlurmJob) -> SlurmJob | None:
        others = (entry.job for entry in self.entries.values())
        followers = [other for other in others if _goes_on_from(other, job)]
        return min(followers, key=lambda other: other.submitted, default=None)


def _named_in_script(job: SlurmJob) -> tuple[str, ...]:
    array, _, task = job.id.partition("_")
    variables = {
        name: os.environ[name] for name in ("HOME", "USER", "SCRATCH") if name in os.environ
    }
    variables |= {"SLURM_JOB_ID": job.number, "SLURM_JOB_NAME": job.name}
    variables |= {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": task}
    named = output_folders.in_script(job.script, variables) if job.script else []
    return tuple(os.path.normpath(os.path.join(job.folder or "/", each)) for each in named)


def _may_have_written(entry: Entry, path: str, written: float) -> bool:
    """Ids recur across clusters, so a job's id in a path is not enough."""
    is_elsewhere = any(os.path.basename(own) == os.path.basename(path) for own in entry.files)
    return not is_elsewhere and written >= (entry.job.started or 0) - CLOCK_SLACK_SECONDS


def _over_by(job: SlurmJob, now: float) -> float:
    return min(now + 1, (job.ends or now) + CLOCK_SLACK_SECONDS)


def _state_while_completing(job: SlurmJob, known: Entry | None) -> str:
    """COMPLETING hides how the job ended, but the other fields often show it."""
    if known and (job.restarts > known.job.restarts or known.job.state == "REQUEUED"):
        return "REQUEUED"
    if job.reason == "TimeLimit":
        return "TIMEOUT"
    return "FAILED" if job.reason == "NonZeroExitCode" else job.state


def _lacks_details(entry: Entry) -> bool:
    is_vague = entry.job.state in (_LEFT, "COMPLETING", "CANCELLED") and not entry.job.cancelled_by
    return is_vague and entry.accounting_tries < ACCOUNTING_TRIES


def _tells_more(accounted: SlurmJob, queued: SlurmJob) -> bool:
    if queued.state == "CANCELLED":
        return accounted.state == queued.state
    is_this_launch = (accounted.ends or 0) >= (queued.started or 0) or accounted.state == "REQUEUED"
    return is_this_launch and accounted.state in {*_ENDED, "REQUEUED"}


def _ending(job: SlurmJob) -> tuple[int | None, Cause | None, str]:
    """Its exit code, its cause, and the words for it."""
    code, cause = job.exit_code, _ENDED.get(job.state)
    if job.state in _QUEUED | _HELD:
        held = "" if _will_start(job) else f", and is held ({job.reason or job.state})"
        return None, Cause.PREEMPTED, f"was requeued{held}"
    if job.state == "COMPLETED":
        return 0, None, "is COMPLETED"
    if job.is_preempted:
        return None, Cause.PREEMPTED, "was preempted"
    if job.cancelled_by not in (None, job.owner):
        return None, Cause.KILLED, f"was cancelled by user {job.cancelled_by}, not by its owner"
    if job.state != "FAILED" or code is None:
        return None, cause, f"is {job.state}"
    if code == LAUNCH_FAILED:
        return code, cause, f"could not be launched, or could not write {' or '.join(job.outputs)}"
    if code < 0:
        return code, Cause.KILLED, f"FAILED on signal {-code}"
    return code, Cause.KILLED if code in (137, 143) else cause, f"FAILED with exit code {code}"


def _will_start(job: SlurmJob) -> bool:
    return job.state in _QUEUED and not _NEEDS_A_PERSON.search(job.reason)


def _goes_on_from(later: SlurmJob, job: SlurmJob) -> bool:
    """A sweep's jobs look alike too, but they neither wait for each other nor are sent so late."""
    is_alike = later.name == job.name or (job.script is not None and later.script == job.script)
    if later is job or not is_alike or later.folder != job.folder or not job.started:
        return False
    end = min(job.ends or time.time(), time.time())
    if not (later.started >= end if later.started else _will_start(later)):
        return False
    array, _, task = job.id.partition("_")
    if later.waits_for:
        is_next = "singleton" in later.waits_for and later.name == job.name
        return is_next or not later.waits_for.isdisjoint((job.id, job.number, array))
    if job.outputs and later.pattern == job.pattern and not re.search(r"^$|%\d*[ajJ]", job.pattern):
        return True  # Both write one file, as the tasks of an array with `%1` may.
    is_late = later.submitted > max(job.started, end - RESUBMIT_SECONDS)
    return is_late and later.name == job.name and later.id.partition("_")[2] == task
