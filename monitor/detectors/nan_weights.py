"""A checkpoint whose sampled weights hold a NaN, whatever the log says.

Misses NaNs outside the sample, and formats other than safetensors.
"""

from msgspec import Struct

from monitor.detectors.base import LOSS_TROUBLE, Detector, Finding
from monitor.detectors.nan import ADVICE, NanSettings
from monitor.model.alerts import Kind, Severity
from monitor.model.run import Checkpoint, CheckpointStatus, RunState
from monitor.model.signals import CheckpointChanged, Signal


class WeightsState(Struct, omit_defaults=True):
    name: str | None = None
    step: int | None = None
    """These two are of the earliest checkpoint that holds a NaN."""


class NanWeights(Detector[NanSettings, WeightsState]):
    kind = Kind.NAN
    subject = "weights"
    settings_type = NanSettings
    state_type = WeightsState

    def notice(self, signal: Signal, run: RunState) -> None:
        if not isinstance(signal, CheckpointChanged):
            return
        state, changed = self.state, signal.checkpoint
        if changed.status is not CheckpointStatus.WHOLE or changed.attempt < run.attempt.number:
            return
        if changed.nan_in and (state.name is None or (changed.step or 0) < (state.step or 0)):
            self.state = WeightsState(changed.name, changed.step)
            self._tell(changed)
        elif changed.name == state.name and not changed.nan_in:
            # Weights never recover from a NaN, so a later sample that is clean proves nothing.
            self.state = WeightsState()
            self.clear(f"The sampled weights of {changed.name} are finite.")

    def _tell(self, checkpoint: Checkpoint) -> None:
        finding = Finding(
            kind=self.kind,
            subject=self.subject,
            severity=Severity.CRITICAL,
            summary=f"The weights in {checkpoint.name} are NaN.",
            advice=ADVICE,
            move="stop",
            evidence=(f"{checkpoint.path or checkpoint.name}: {checkpoint.nan_in} holds NaN",),
            step=checkpoint.step,
            harms_weights=True,
            sound_until=None if checkpoint.step is None else checkpoint.step - 1,
            follows=LOSS_TROUBLE,
            symptom_of=(Kind.NAN,),
        )
        self.report(finding)
