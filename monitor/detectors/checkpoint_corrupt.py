"""A checkpoint that cannot be loaded whole.

Misses weights that are complete but wrong, and formats that give no way to tell. Resembles a
checkpoint that is still being written, which has its own status until its writer has stopped.
"""

from msgspec import Struct

from monitor.detectors.base import Detector, Finding, Switch
from monitor.detectors.wording import evidence
from monitor.model.alerts import Kind, Severity
from monitor.model.run import Checkpoint, CheckpointStatus, RunState
from monitor.model.signals import CheckpointChanged, Signal


class CorruptState(Struct, omit_defaults=True):
    name: str | None = None


class CheckpointCorrupt(Detector[Switch, CorruptState]):
    kind = Kind.CHECKPOINT_CORRUPT
    settings_type = Switch
    state_type = CorruptState

    def notice(self, signal: Signal, run: RunState) -> None:
        if not isinstance(signal, CheckpointChanged):
            return
        changed = signal.checkpoint
        if changed.status is CheckpointStatus.CORRUPT:
            self.state.name = changed.name
            self._tell(changed)
        told = run.checkpoints.get(self.state.name or "")
        if told and (reason := _why_harmless(told, run)):
            self.state.name = None
            self.clear(reason)

    def _tell(self, checkpoint: Checkpoint) -> None:
        problem = (checkpoint.problem or "it is incomplete").rstrip(".")
        self.report(
            Finding(
                kind=self.kind,
                severity=Severity.WARNING,
                summary=f"{checkpoint.name} is corrupt: {problem}.",
                advice=(
                    f"Move {checkpoint.name} away before you resume, or the trainer will pick it "
                    "as the newest and fail."
                ),
                evidence=evidence(f"{checkpoint.path or checkpoint.name}: {problem}"),
                step=checkpoint.step,
                follows=(Kind.CRASH, Kind.STALL, Kind.DISK_LOW),
            )
        )


def _why_harmless(told: Checkpoint, run: RunState) -> str | None:
    if told.status in (CheckpointStatus.WHOLE, CheckpointStatus.DELETED):
        return f"{told.name} is now {told.status}."
    for other in run.checkpoints.values():
        newer = told.step is not None and other.step is not None and other.step > told.step
        if newer and other.status is CheckpointStatus.WHOLE:
            return f"{other.name} is newer, and whole."
    return None
