"""Evidence on whether two files' counters count the same thing.

A console may count batches while its event file counts epochs, samples or optimizer steps.
"""

from bisect import bisect_left
from collections.abc import Sequence
from math import inf, isfinite

from msgspec import Struct

_CLEARLY_FEWER = 0.8
_LEAST_STEPS_AN_EPOCH = 4
_LOSSES_A_RANGE = 32
ENOUGH_LOSSES = 3
_CLEARLY_LOWER = 0.2


class EpochLength(Struct, omit_defaults=True):
    """Bounds on the steps in an epoch, from the epochs that are printed beside steps."""

    epoch: float | None = None
    from_zero: bool = False
    at_least: float = 0.0
    at_most: float | None = None

    def see(self, steps: Sequence[int], epochs: Sequence[float]) -> None:
        # The first and the last row of each epoch give the tightest bounds.
        if epochs[0] == epochs[-1]:
            steps, epochs = [steps[0], steps[-1]], [epochs[0]] * 2
        firsts = dict(zip(reversed(epochs), reversed(steps), strict=True))
        for epoch, last in dict(zip(epochs, steps, strict=True)).items():
            if 0 <= epoch <= (first := firsts.get(epoch, last)) + 1:
                self.from_zero = epoch == 0 if self.epoch is None else self.from_zero
                self.epoch, self.at_least = epoch, max(self.at_least, last / (epoch + 1))
                if epoch >= 1:
                    self.at_most = min(self.at_most or first, first / epoch)

    def exceeds(self, other: "EpochLength") -> bool:
        """An epoch has more batches than optimizer steps where gradients are accumulated."""
        if not (self.from_zero and other.from_zero) or other.at_most is None:
            return False
        return other.at_most < _CLEARLY_FEWER * self.at_least

    def is_counted_by(self, count: int) -> bool:
        """Whether another counter, now at `count`, is more likely to be counting these epochs."""
        long_epochs = self.at_least > _LEAST_STEPS_AN_EPOCH
        return long_epochs and self.epoch is not None and count <= self.epoch + 1


class _LossRange(Struct, array_like=True):
    losses: int = 0
    low: float = inf
    high: float = -inf


class LossProfile(Struct, omit_defaults=True):
    """How far a file's loss had fallen by steps 1, 2, 4, 8 and so on."""

    ranges: dict[int, _LossRange] = {}
    """By power of two, the range of the first few losses from that step on."""

    def see(self, steps: Sequence[int], losses: Sequence[float]) -> None:
        row = 0
        while row < len(losses):
            power = steps[row].bit_length()
            known = self.ranges.setdefault(power, _LossRange())
            if known.losses >= _LOSSES_A_RANGE:
                row = max(row + 1, bisect_left(steps, 1 << power))
                continue
            if isfinite(loss := losses[row]):
                known.losses += 1
                known.low, known.high = min(known.low, loss), max(known.high, loss)
            row += 1

    def has_been_under(self, loss: float) -> bool:
        return any(_is_clearly_under(known.high, loss) for known in self.ranges.values())

    def falls_sooner_than(self, other: "LossProfile") -> bool:
        return any(
            _is_clearly_under(known.high, other._lowest_by(power))
            for power, known in self.ranges.items()
            if known.losses >= ENOUGH_LOSSES
        )

    def _lowest_by(self, power: int) -> float:
        """This looks further if there are too few losses by then, and is -inf if there are none."""
        losses, low = 0, inf
        for own_power, known in sorted(self.ranges.items()):
            if own_power > power and losses >= ENOUGH_LOSSES:
                break
            losses, low = losses + known.losses, min(low, known.low)
        return low if losses >= ENOUGH_LOSSES else -inf


def _is_clearly_under(loss: float, other: float) -> bool:
    return loss + _CLEARLY_LOWER * abs(loss) < other
