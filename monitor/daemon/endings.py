"""What it means for a run that its job is gone."""

import signal

from monitor.model.events import Cause, Failure, Finish
from monitor.model.jobs import JobReport
from monitor.model.run import Attempt, RunState
from monitor.tracking import overview

SHELL_SIGNAL_BASE = 128


def ending_of(report: JobReport, run: RunState, *, has_crashed: bool) -> Failure | Finish | None:
    """None if nothing shows that it ended badly or well: some trainers print no last line."""
    attempt, code, left = run.attempt, report.exit_code, _steps_left(run)
    if report.cause is Cause.CANCELLED and (has_crashed or (attempt.finished and not left)):
        return None
    if report.cause is Cause.CANCELLED:
        return _failure(Cause.KILLED, report.detail, echo=True)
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
    if attempt.finished or not left:
        return None
    gone = f"The job is gone with {left:,} of {overview.total_steps(run):,} steps left."
    return _failure(Cause.KILLED, f"{gone} {report.detail}".strip(), echo=True)


def is_routine(attempt: Attempt) -> bool:
    """Whether it ended in a way that needs nobody, if another job goes on from it."""
    if attempt.failure is None:
        return not attempt.finished
    return attempt.failure.cause in (Cause.TIME_LIMIT, Cause.PREEMPTED)


def _steps_left(run: RunState) -> int:
    """0 if unknown. A log with no bar, or one that counts from 0, may end short of the total."""
    total, attempt = overview.total_steps(run), run.attempt
    if total is None or not attempt.trained or attempt.step is None:
        return 0
    left = total - attempt.step
    return left if left > max(1, (run.config.logging_steps or 1) - 1) else 0


def _failure(cause: Cause, detail: str, *, echo: bool) -> Failure:
    return Failure(cause, (detail,) if detail else (), final=True, echo=echo, line=detail)
