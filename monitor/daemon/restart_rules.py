"""Whether a job that has gone wrong is started again, and from which checkpoint."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from monitor.detectors.wording import duration
from monitor.model.alerts import Alert, Kind, Severity
from monitor.model.events import Cause
from monitor.model.run import Checkpoint, CheckpointStatus, RestartStage, RunState
from monitor.pipeline.watched_run import WatchedRun
from monitor.sources.jobs.relayed import RelayedJob

PLACEHOLDER = "{checkpoint_path}"
SHORTEST_LAUNCH_SECONDS = 30.0
"""With less than this until the time limit, the job died of the limit's warning signal."""

_TROUBLE = (Kind.CRASH, Kind.STALL, Kind.NAN, Kind.DIVERGENCE, Kind.RESTART_LOOP)
_ENDED_FROM_OUTSIDE = {
    Cause.TIME_LIMIT: "it has reached its time limit",
    Cause.PREEMPTED: "it was preempted",
}


@dataclass(frozen=True)
class Resume:
    path: str
    announcement: str


@dataclass(frozen=True)
class RestartRules:
    limit: int
    resume_with: Sequence[str]
    grace: float
    """Seconds between SIGTERM and SIGKILL."""
    launched: float

    def words(self, checkpoint: str) -> list[str]:
        return [word.replace(PLACEHOLDER, checkpoint) for word in self.resume_with]

    def plan(self, run: WatchedRun, job: RelayedJob) -> Resume | str:
        """A restart, or the reason why there is none."""
        state = run.state
        if obstacle := self._obstacle(run, job):
            return obstacle
        # Until the job has been stopped, its newest save may not have been looked at.
        is_final = state.restarts.stage is not RestartStage.WATCHING
        saves = [each for each in state.checkpoints.values() if self._is_own(each, state)]
        usable = {each.name: each for each in saves if each.path or not is_final}
        good = run.detectors.last_good_checkpoint(structs.replace(state, checkpoints=usable))
        if good is None:
            is_hidden = saves and not usable
            return f"it has no good checkpoint{' in a watched folder' if is_hidden else ''}"
        path = (good.path if good.status is CheckpointStatus.WHOLE else good.kept_at) or good.name
        picks_its_own = not any(PLACEHOLDER in word for word in self.resume_with)
        if picks_its_own and (newest := _newest(state, is_final)) is not good:
            which = f"{newest.name}, which is not good" if newest else "nothing"
            return f"it would resume from {which} (--resume-with could give it {good.name})"
        count = f"restart {state.restarts.count + 1} of {self.limit}"
        doing = f"trainmon is restarting the job from {os.path.basename(path)} ({count})."
        return Resume(path, f"{doing} {_loss(run, good)}".strip())

    def _obstacle(self, run: WatchedRun, job: RelayedJob) -> str | None:
        state, attempt = run.state, run.state.attempt
        ends_at = attempt.job.ends_at if attempt.job else None
        if attempt.failure and attempt.failure.cause in _ENDED_FROM_OUTSIDE:
            return _ENDED_FROM_OUTSIDE[attempt.failure.cause]
        if job.status.signal or not job.has_relay:
            return "it was told to stop"
        if ends_at and ends_at - time.time() < SHORTEST_LAUNCH_SECONDS:
            return _ENDED_FROM_OUTSIDE[Cause.TIME_LIMIT]
        if attempt.finished and state.restarts.stage is RestartStage.WATCHING:
            return "it has finished"
        if not any(each.trained for each in state.attempts):
            return "it failed before its first step"
        if any(alert.firing and alert.kind is Kind.RESTART_LOOP for alert in run.detectors.alerts):
            return "it keeps failing at the same step"
        if state.restarts.count >= self.limit:
            return f"it has been restarted {_counted(self.limit, 'time')}"
        return None

    def _is_own(self, checkpoint: Checkpoint, run: RunState) -> bool:
        """An earlier job's checkpoint counts only if this job began from it, or from past it."""
        if checkpoint.modified is None or checkpoint.modified >= self.launched:
            return True
        began = run.attempts[0].resumed_from
        return began is not None and (checkpoint.step or 0) <= began


def trouble_of(run: WatchedRun) -> Alert | None:
    """The newest alert that calls for a restart of the newest attempt."""
    alerts = (
        alert
        for alert in reversed(run.detectors.alerts)
        if alert.firing and alert.kind in _TROUBLE and alert.severity is Severity.CRITICAL
    )
    return next((alert for alert in alerts if alert.attempt == run.state.attempt.number), None)


def _newest(run: RunState, is_final: bool) -> Checkpoint | None:
    """The one that a job would pick by itself. A half-written one counts, and breaks its resume."""
    absent = (
        CheckpointStatus.DELETED,
        CheckpointStatus.UNSEEN if is_final else CheckpointStatus.WRITING,
    )
    present = (each for each in run.checkpoints.values() if each.status not in absent)
    return max(present, key=lambda each: (each.step or 0, each.modified or 0), default=None)


def _loss(run: WatchedRun, checkpoint: Checkpoint) -> str:
    alert, pace = trouble_of(run), run.state.seconds_per_step
    # srun holds back a bar until a line ends, so the alert may know of a later step than the run.
    reached = max(run.state.attempt.step or 0, (alert and alert.step) or 0)
    if checkpoint.step is None:
        return ""
    if (steps := reached - checkpoint.step) <= 0:
        return "No step that it logged is lost."
    took = f" ({duration(steps * pace)})" if pace else ""
    return f"That loses {_counted(steps, 'step')}{took}."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
