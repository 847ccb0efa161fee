"""How far a file's loss had fallen by each stretch of its steps."""

from math import inf, isfinite

from msgspec import Struct

_LOSSES_A_STRETCH = 32
_ENOUGH_LOSSES = 3
_CLEARLY_LOWER = 0.2


class _Stretch(Struct, array_like=True):
    losses: int = 0
    low: float = inf
    high: float = -inf


def _is_clearly_under(loss: float, other: float) -> bool:
    return loss + _CLEARLY_LOWER * abs(loss) < other


class Descent(Struct, omit_defaults=True):
    stretches: dict[int, _Stretch] = {}
    """The first losses from each power of two on, so a billion steps take thirty."""

    def has_room_at(self, step: int) -> bool:
        stretch = self.stretches.get(step.bit_length())
        return stretch is None or stretch.losses < _LOSSES_A_STRETCH

    def see(self, step: int, loss: float) -> None:
        if isfinite(loss) and self.has_room_at(step):
            stretch = self.stretches.setdefault(step.bit_length(), _Stretch())
            stretch.losses += 1
            stretch.low, stretch.high = min(stretch.low, loss), max(stretch.high, loss)

    def has_been_under(self, loss: float) -> bool:
        return any(_is_clearly_under(stretch.high, loss) for stretch in self.stretches.values())

    def is_ahead_of(self, other: "Descent") -> bool:
        """Whether it stayed, for a whole stretch, under all that the other had shown by then."""
        return any(
            _is_clearly_under(stretch.high, other._lowest_by(power))
            for power, stretch in self.stretches.items()
            if stretch.losses >= _ENOUGH_LOSSES
        )

    def _lowest_by(self, power: int) -> float:
        """It looks further if it has too few losses by then, and gives -inf if it has no more."""
        losses, low = 0, inf
        for own_power, stretch in sorted(self.stretches.items()):
            if own_power > power and losses >= _ENOUGH_LOSSES:
                break
            losses, low = losses + stretch.losses, min(low, stretch.low)
        return low if losses >= _ENOUGH_LOSSES else -inf
