"""Makes one series of readings from tags that arrive one at a time, each with its own counter."""

from msgspec import Struct

from monitor.formats.names import common_name, common_names, loss_kind, words_of
from monitor.model.events import Event, Reading
from monitor.model.values import EPOCH, LOSS

_MAX_RIVALS = 64
_MAX_HELD = 256
_MAX_STRAYS = 256
_STEPS_TO_AWAIT_STEP_LOSS = 100
"""Twice Lightning's default interval: with short epochs `loss_epoch` comes before `loss_step`."""


class Scalar(Struct, array_like=True, gc=False):
    key: str
    value: float
    step: int | None
    at: float | None
    epoch: int | None = None


class Series(Struct, omit_defaults=True):
    """It is its own saved state."""

    names: dict[str, str] = {}
    """For each key that might be a common metric, the name that it has for now."""
    held: list[Scalar] = []
    """Scalars wait here while a better tag for the loss may be about to show."""
    settled: bool = False
    loss_step: int | None = None
    ahead: dict[str, int] = {}
    """The keys that have gone past the loss's step, and how far."""
    strays: set[str] = set()
    """Keys that proved to run on a faster counter than the loss."""

    def add(self, scalar: Scalar) -> list[Event]:
        key = scalar.key
        is_new_rival = key not in self.names and (common_name(key) or loss_kind(key))
        if is_new_rival and len(self.names) < _MAX_RIVALS:
            keys = (*self.names, key)
            self.names = dict(zip(keys, common_names(keys), strict=True))
        if self.settled:
            return [self._reading(scalar)]
        loss_key = next((key for key, name in self.names.items() if name == LOSS), None)
        if loss_key is None:
            return [self._reading(scalar)]
        self.held.append(scalar)
        return self.release() if self._is_final(loss_key, scalar) else []

    def release(self) -> list[Event]:
        held, self.held = self.held, []
        self.settled = self.settled or bool(held)
        return [self._reading(scalar) for scalar in held]

    def restart(self) -> None:
        self.loss_step = None
        self.ahead.clear()

    def _is_final(self, loss_key: str, newest: Scalar) -> bool:
        if len(self.held) >= _MAX_HELD:
            return True
        if loss_key.endswith("_epoch"):
            return (newest.step or 0) > _STEPS_TO_AWAIT_STEP_LOSS
        is_part = common_name(loss_key) is None or {"ce", "entropy"} & set(words_of(loss_key))
        first = self.held[0]
        return not is_part or (newest.step, newest.epoch) != (first.step, first.epoch)

    def _reading(self, scalar: Scalar) -> Reading:
        name = self.names.get(scalar.key, scalar.key)
        metrics = {name: scalar.value}
        line = f"{scalar.key}={scalar.value:g}"
        if scalar.epoch is not None:
            metrics[EPOCH] = float(scalar.epoch)
            line = f"epoch={scalar.epoch} {line}"
        if scalar.step is None:
            return Reading(metrics, at=scalar.at, line=line)
        step = scalar.step if self._on_loss_counter(scalar.key, name, scalar.step) else None
        return Reading(metrics, step, at=scalar.at, line=f"step={scalar.step} {line}")

    def _on_loss_counter(self, key: str, name: str, step: int) -> bool:
        """Loops often log the loss by step and the rest by epoch, which is no going back."""
        if name == LOSS:
            if self.loss_step is None or step > self.loss_step:
                passed = [key for key, reached in self.ahead.items() if reached > step]
                self.strays.update(passed[: _MAX_STRAYS - len(self.strays)])
            self.loss_step = step
            self.ahead.clear()
            return True
        if key in self.strays or (self.loss_step is not None and step < self.loss_step):
            return False
        if step != self.loss_step and (key in self.ahead or len(self.ahead) < _MAX_STRAYS):
            self.ahead[key] = step
        return True
