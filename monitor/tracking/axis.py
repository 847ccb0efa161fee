"""What a file's step counter counts, as far as the epochs beside it show."""

from msgspec import Struct

_CLEARLY_FEWER = 0.8
_LEAST_STEPS_AN_EPOCH = 4


class Axis(Struct, omit_defaults=True):
    epoch: float | None = None
    """The latest."""
    from_zero: bool = False
    at_least: float = 0.0
    at_most: float | None = None
    """These two bound the steps in an epoch, if epochs count from 0."""

    def see(self, step: int, epoch: float) -> None:
        if not 0 <= epoch <= step + 1:
            return
        if self.epoch is None:
            self.from_zero = epoch == 0
        self.epoch = epoch
        self.at_least = max(self.at_least, step / (epoch + 1))
        if epoch >= 1:
            self.at_most = min(self.at_most or step, step / epoch)

    def outruns(self, other: "Axis") -> bool:
        """As a count of batches outruns the optimizer's steps, where gradients accumulate."""
        if not (self.from_zero and other.from_zero) or other.at_most is None:
            return False
        return other.at_most < _CLEARLY_FEWER * self.at_least

    def has_only_epochs_up_to(self, count: int) -> bool:
        """Whether another counter, now at `count`, is more likely to be counting its epochs."""
        long_epochs = self.at_least > _LEAST_STEPS_AN_EPOCH
        return long_epochs and self.epoch is not None and count <= self.epoch + 1
