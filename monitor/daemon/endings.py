"""What it means for a run that its job is gone."""

import signal

from monitor.model.events import Cause, Failure, Finish
from monitor.model.jobs import JobReport
from monitor.model.run import RunState
from monitor.tracking import overview

SHELL_SIGNAL_BASE = 128


def ending_of(report: JobReport, run: RunState) -> Failure | Finish | None:
    """None if nothing shows that it ended badly or well: some trainers print no last line."""
    attempt, code = run.attempt, report.exit_code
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
        return Finish()
    total = overview.total_steps(run)
    if attempt.finished or total is None or not attempt.trained or attempt.step is None:
        return None
    if total - attempt.step <= _steps_between_lines(run):
        return None
    left = f"The job is gone with {total - attempt.step:,} of {total:,} steps left."
    return _failure(Cause.KILLED, f"{left} {report.detail}".strip(), echo=True)


def _steps_between_lines(run: RunState) -> int:
    """A log with no bar may end this far before the last step, and one that counts from 0 does."""
    return max(1, (run.config.logging_steps or 1) - 1)


def _failure(cause: Cause, detail: str, *, echo: bool) -> Failure:
    return Failure(cause, (detail,) if detail else (), final=True, echo=echo, line=detail)
