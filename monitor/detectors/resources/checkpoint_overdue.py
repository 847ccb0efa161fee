"""Training goes on, but the saves that it used to make have stopped.

Misses a run that never saves, since its saves may be out of sight. Resembles a trainer that
saves only when it improves, so a mere habit counts only while the evaluation loss still falls.
"""

from itertools import pairwise
from math import inf

from pydantic import Field

from monitor.detectors.base import Detector, State, Switch
from monitor.detectors.columns import Readings
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.signals import CheckpointChanged, Live, Signal
from monitor.model.values import EVAL_LOSS

# With no interval in the config, the last few gaps between saves give one if they are this even.
_HABIT_GAPS = 3
_HABIT_SPREAD = 1.25
# Saves whose numbers are this many times lower than the step are numbered by epoch.
_STEPS_IN_AN_EPOCH = 20


class OverdueSettings(Switch):
    intervals: float = Field(
        default=2.5, gt=1, description="Save intervals that may pass with no save."
    )


class OverdueState(State):
    stepless_save: int = 0
    """Where the run stood when a checkpoint that states no step last changed."""
    best_eval: float | None = None
    improving: bool = True
    overdue_since: int | None = None
    """The step of the last save, while the alert fires."""


class CheckpointOverdue(Detector[OverdueSettings, OverdueState]):
    """Judges only when all has been read, since a log and its checkpoints arrive in any order."""

    kind = Kind.CHECKPOINT_OVERDUE
    metrics = (EVAL_LOSS,)
    follows = (Kind.DISK_LOW, Kind.CHECKPOINT_CORRUPT)
    advice = (
        "All work since then is at risk. Check free space, quotas and permissions in the output "
        "folder, and look in the log for a save that failed."
    )

    def read(self, readings: Readings, run: RunState) -> None:
        state = self.state
        for value in readings.metrics[EVAL_LOSS]:
            state.improving = value < (inf if state.best_eval is None else state.best_eval)
            if state.improving:
                state.best_eval = value

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, CheckpointChanged) and signal.checkpoint.step is None:
            self.state.stepless_save = run.attempt.step or 0

    def watch(self, live: Live, run: RunState) -> None:
        if not run.attempt.failure:
            self._judge(run, saves_needed=1)

    def conclude(self, run: RunState) -> None:
        # A folder at rest may have been tidied by hand, so one checkpoint in it proves nothing.
        self._judge(run, saves_needed=2)

    def _judge(self, run: RunState, saves_needed: int) -> None:
        state, step = self.state, run.attempt.step
        if step is None or not run.checkpoints:
            return
        saves = _saves(run)
        last = max(*saves, state.stepless_save, run.attempt.resumed_from or 0)
        if state.overdue_since is not None:
            if last > state.overdue_since:
                state.overdue_since = None
                self.resolve(f"A checkpoint was saved at step {last}.")
            return
        interval = self._interval(saves, run) if len(saves) >= saves_needed else None
        if interval is None or step - last <= self.settings.intervals * interval:
            return
        state.overdue_since = last
        summary = (
            f"No checkpoint since step {last}, though the run is at step {step} and saves every "
            f"{interval} steps."
        )
        self.fire(summary, last + interval, *(f"saved at step {n}" for n in saves[-_HABIT_GAPS:]))

    def _interval(self, saves: list[int], run: RunState) -> int | None:
        planned = run.config.save_steps
        if planned and planned > 0 and saves[-1] % planned == 0:
            return planned
        if (run.attempt.step or 0) > _STEPS_IN_AN_EPOCH * saves[-1]:
            return None
        gaps = [later - earlier for earlier, later in pairwise(saves)][-_HABIT_GAPS:]
        regular = len(gaps) >= _HABIT_GAPS - 1 and max(gaps) <= _HABIT_SPREAD * min(gaps)
        return max(gaps) if regular and not self._may_save_only_the_best(saves[-1], run) else None

    def _may_save_only_the_best(self, last: int, run: RunState) -> bool:
        names = [c.name for c in run.checkpoints.values() if c.step == last]
        if all("best" in name.lower() for name in names):
            return True
        if self.state.best_eval is not None:
            return not self.state.improving
        # With no evaluation loss to go by, only plain `checkpoint-500` names count as periodic.
        return not any(str(last) in name and "=" not in name for name in names)


def _saves(run: RunState) -> list[int]:
    """The steps of the saves that would show a later one too, were there any."""
    attempt = run.attempt
    saves = set()
    for checkpoint in run.checkpoints.values():
        # This launch may log less than the last, and name only what it resumed from.
        own = checkpoint.attempt == attempt.number and checkpoint.step != attempt.resumed_from
        if checkpoint.step and (own or checkpoint.path is not None):
            saves.add(checkpoint.step)
    return sorted(saves)
