"""A checkpoint that cannot be loaded whole.

Misses weights that are complete but wrong, and formats that give no way to tell. Resembles a
checkpoint that is still being written, which has its own status until its writer has stopped.
"""

from monitor.detectors.base import Detector, State, Switch
from monitor.model.alerts import Kind
from monitor.model.run import Checkpoint, CheckpointStatus, RunState
from monitor.model.signals import CheckpointChanged, Signal


class CorruptState(State):
    name: str | None = None
    """The checkpoint that the alert is about."""


class CheckpointCorrupt(Detector[Switch, CorruptState]):
    kind = Kind.CHECKPOINT_CORRUPT
    follows = (Kind.CRASH, Kind.STALL, Kind.DISK_LOW)

    def notice(self, signal: Signal, run: RunState) -> None:
        if not isinstance(signal, CheckpointChanged):
            return
        changed = signal.checkpoint
        if changed.status is CheckpointStatus.CORRUPT:
            name = self.state.name = changed.name
            problem = (changed.problem or "it is incomplete").rstrip(".")
            advice = (
                f"Move {name} away before you resume, or the trainer will pick it as the newest "
                "and fail."
            )
            line = f"{changed.path or name}: {problem}"
            self.fire(f"{name} is corrupt: {problem}.", changed.step, line, advice=advice)
        corrupt = run.checkpoints.get(self.state.name or "")
        if corrupt and (reason := _why_harmless(corrupt, run)):
            self.state.name = None
            self.resolve(reason)


def _why_harmless(corrupt: Checkpoint, run: RunState) -> str | None:
    if corrupt.status in (CheckpointStatus.WHOLE, CheckpointStatus.DELETED):
        return f"{corrupt.name} is now {corrupt.status}."
    for other in run.checkpoints.values():
        newer = corrupt.step is not None and other.step is not None and other.step > corrupt.step
        if newer and other.status is CheckpointStatus.WHOLE:
            return f"{other.name} is newer, and whole."
    return None
