"""Applies what SLURM or the operating system reports of a job to its run."""

import math
import signal
import time
from collections.abc import Sequence

from msgspec import structs

from monitor.model.alerts import Kind
from monitor.model.events import Cause, Failure, Finish
from monitor.model.files import FileKind
from monitor.model.jobs import JobReport, Liveness
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.watched_run import WatchedRun
from monitor.tracking import overview, wall_clock
from monitor.tracking.causes import ROUTINE
from monitor.tracking.state import TrackerState

SHELL_SIGNAL_BASE = 128
PROLOGUE_SECONDS = 300.0
"""A batch script that takes longer to reach `trainmon run` is doing other work."""


def note_job(run: WatchedRun, report: JobReport) -> None:
    attempt, job, known = run.state.attempt, report.job, run.state.job
    if job is None:
        return
    is_another = known is not None and (known.id, known.restarts) != (job.id, job.restarts)
    if is_another and (attempt.failure or attempt.successor):
        # The next launch writes the same log, where it may show nothing for a long time.
        run.tracker.begin_attempt(f"SLURM: job {job.id} has started")
    if known is None or is_another or report.liveness not in (Liveness.ENDING, Liveness.GONE):
        run.state.attempt.job = job
    else:
        attempt.job = structs.replace(known, ended_at=job.ended_at)
    if report.is_output and job.started_at:
        wall_clock.see_launch(run.state, job.started_at)
    failure = run.state.attempt.failure
    if report.successor and failure and (failure.final or failure.uncaught):
        run.tracker.expect_restart(report.successor, failure.line)


def note_own_launch(run: WatchedRun, launched: float) -> None:
    """`trainmon run` first started the job at `launched`, and has started any later attempt now."""
    if run.state.attempt.number > 1:
        launched = time.time()
    elif (job := run.state.job) and job.started_at and launched - job.started_at < PROLOGUE_SECONDS:
        launched = min(launched, job.started_at)
    wall_clock.see_launch(run.state, launched)


def note_end(run: WatchedRun, report: JobReport, *, is_witnessed: bool) -> None:
    """`is_witnessed` says that the daemon saw the job at work, so it has only just gone."""
    ended = report.job.ended_at if report.job else None
    if ended is None and is_witnessed and run.state.attempt.successor is None:
        ended = time.time()
    if ended is not None:
        wall_clock.see_end(run.state, ended, is_whole_job=report.is_output)


def end_attempt(run: WatchedRun, report: JobReport, logs: Sequence[FollowedFile]) -> bool:
    """Returns True if the ending was routine and a queued job will resume the run."""
    note_job(run, report)
    attempt, has_crashed = run.state.attempt, run.is_firing(Kind.CRASH)
    if report.job and not (report.is_output or run.is_own_job) and attempt.finished:
        return False  # One job may train several models in turn, and this one was done.
    run.settle(logs)
    silence = time.time() - max((log.seen.modified for log in logs), default=math.inf)
    ending = ending_of(report, run.state, has_crashed=has_crashed, silence=silence)
    if isinstance(ending, Failure) and ending.cause is Cause.EXCEPTION and not attempt.trained:
        ending = _explained(ending, attempt.failure, logs)
    if ending is not None:
        run.tracker.end(ending)
    cause = attempt.failure and attempt.failure.cause
    if report.successor is None or (attempt.finished and cause is None):
        attempt.successor = None
        return False
    run.tracker.expect_restart(report.successor, report.detail)
    return cause in (None, *ROUTINE) and not report.successor_has_begun


def ending_of(
    report: JobReport, run: TrackerState, *, has_crashed: bool, silence: float = 0.0
) -> Failure | Finish | None:
    """None if nothing shows that it ended badly or well: some trainers print no last line."""
    attempt, code, left = run.attempt, report.exit_code, overview.steps_left(run)
    if report.cause is Cause.CANCELLED and (has_crashed or (attempt.finished and not left)):
        return None
    if report.cause is not None:
        return _failure(report.cause, report.detail, echo=report.cause is Cause.EXCEPTION)
    if code:
        killed = code < 0 or code - SHELL_SIGNAL_BASE in signal.valid_signals()
        detail = report.detail or f"The job exited with code {code}."
        return _failure(Cause.KILLED if killed else Cause.EXCEPTION, detail, echo=True)
    if attempt.failure is not None:
        # Also after exit code 0: a batch script often goes on past its failed command.
        return _failure(attempt.failure.cause, report.detail, echo=True)
    if code == 0:
        return None if left else Finish()  # With steps left, it saved on a signal or a timer.
    if attempt.has_ended or not (rest := overview.work_left(run, silence)):
        return None
    gone = f"The job is gone with {rest} left. {report.detail}"
    return _failure(Cause.KILLED, gone.strip(), echo=True)


def _explained(exit: Failure, known: Failure | None, logs: Sequence[FollowedFile]) -> Failure:
    """A job that dies before its first step says why in its last line, whatever the words."""
    if known is not None:
        is_vague = known.echo and not known.final
        return structs.replace(known, final=True, echo=False) if is_vague else exit
    sources = [log.source for log in logs if log.source and log.kind is FileKind.LOG]
    sources.sort(key=lambda source: source.path.endswith(".err"))
    lines = [line.strip() for source in sources for line in source.recent_lines if line.strip()]
    if not lines:
        return exit
    line = f"{exit.line}, after printing: {lines[-1]}"
    return structs.replace(exit, line=line, lines=(*lines[-3:], exit.line))


def _failure(cause: Cause, detail: str, *, echo: bool) -> Failure:
    return Failure(cause, (detail,) if detail else (), final=True, echo=echo, line=detail)
