"""A checkpoint whose sampled weights hold a NaN, whatever the log says.

Misses NaNs outside the sample, and formats other than safetensors.
"""

from monitor.detectors.base import State, WeightsDetector
from monitor.detectors.learning.nan import Nan, NanSettings
from monitor.model.alerts import Kind, Severity
from monitor.model.run import CheckpointStatus, RunState
from monitor.model.signals import CheckpointChanged, Signal


class WeightsState(State):
    name: str | None = None
    step: int | None = None
    """The name and the step are those of the earliest checkpoint that holds a NaN."""


class NanWeights(WeightsDetector[NanSettings, WeightsState]):
    kind = Kind.NAN
    subject = "weights"
    replayable = False
    severity = Severity.CRITICAL
    move = "stop"
    symptom_of = (Kind.NAN,)
    advice = Nan.advice

    def notice(self, signal: Signal, run: RunState) -> None:
        if not isinstance(signal, CheckpointChanged):
            return
        state, changed = self.state, signal.checkpoint
        if changed.status is not CheckpointStatus.WHOLE or changed.attempt < run.attempt.number:
            return
        if changed.nan_in and (state.name is None or (changed.step or 0) < (state.step or 0)):
            state.name, state.step = name, step = changed.name, changed.step
            line = f"{changed.path or name}: {changed.nan_in} holds NaN"
            sound = None if step is None else step - 1
            self.fire(f"The weights in {name} are NaN.", step, line, sound_until=sound)
        elif changed.name == state.name and not changed.nan_in:
            # Weights never recover from a NaN, so a later sample that is clean proves nothing.
            self.state = WeightsState()
            self.resolve(f"The sampled weights of {changed.name} are finite.")
