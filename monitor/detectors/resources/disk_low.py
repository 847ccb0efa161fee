"""The next checkpoint will not fit.

Misses a quota, which free space does not show, and the first save, whose size is unknown.
Resembles the moment when a new checkpoint and the one that it replaces both exist.
"""

from pydantic import Field

from monitor.detectors.base import Detector, State, Switch
from monitor.detectors.wording import size
from monitor.model.alerts import Kind
from monitor.model.events import Phase
from monitor.model.run import CheckpointStatus, RunState
from monitor.model.signals import Finished, Live, Signal

# Others share the disk, so free space wobbles; the all-clear needs this much to spare.
_CLEAR_MARGIN = 1.2
_RECENT_SAVES = 3


class DiskSettings(Switch):
    checkpoints: float = Field(default=1.1, gt=0, description="Free space needed, in checkpoints.")


class DiskLow(Detector[DiskSettings, State]):
    kind = Kind.DISK_LOW
    advice = "Free some space before the next save, which would end the job."

    def restart(self, run: RunState) -> None:
        """The disk is as full as it was."""

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Finished) and self.state.firing:
            self.resolve("The run has finished.")

    def watch(self, live: Live, run: RunState) -> None:
        if live.free_bytes is None:
            return
        whole = [c for c in run.checkpoints.values() if c.status is CheckpointStatus.WHOLE]
        recent = sorted(whole, key=lambda checkpoint: checkpoint.modified or 0)[-_RECENT_SAVES:]
        expected = max((checkpoint.size_bytes or 0 for checkpoint in recent), default=0)
        needed, free = expected * self.settings.checkpoints, size(live.free_bytes)
        if self.state.firing:
            if live.free_bytes >= _CLEAR_MARGIN * needed:
                self.resolve(f"{free} is free.")
        elif live.free_bytes < needed and not _is_rotating(run, len(whole)):
            summary = f"Only {free} is free, and a checkpoint takes {size(expected)}."
            sizes = (f"{each.path or each.name}: {size(each.size_bytes or 0)}" for each in recent)
            self.fire(summary, run.attempt.step, *sizes)


def _is_rotating(run: RunState, whole: int) -> bool:
    """A save is under way, or has just ended and the oldest checkpoint is about to go."""
    writing = any(c.status is CheckpointStatus.WRITING for c in run.checkpoints.values())
    limit = run.config.save_total_limit
    saving = run.phase is Phase.SAVING
    return writing or (saving and limit is not None and whole > limit)
