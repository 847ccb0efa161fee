"""Step counters: which to follow, and adding up one that starts again with each epoch."""

from enum import IntEnum

from msgspec import Struct

_EPOCHS_KEPT = 3


class Authority(IntEnum):
    """Of two step counters in one log, the higher is followed."""

    NONE = 0
    GUESS = 1
    """A bar that might be counting anything."""
    HINT = 2
    """Lines with a step and no loss."""
    BAR = 3
    LOOP = 4
    FRAMEWORK = 5
    USER = 6


class Position(Struct, gc=False):
    """Where a line says that training stands: `index` of `size`, in `epoch` of `epochs`."""

    index: int
    size: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    first_epoch: int | None = None
    """Given by formats that are known to count within an epoch: the number of their first."""


class EpochCounter(Struct, omit_defaults=True):
    """Unless told, it learns at the first change of epoch whether the counter is global."""

    per_epoch: bool | None = None
    epoch: int | None = None
    first_epoch: int = 1
    index: int = 0
    stride: int = 0
    size: int | None = None
    offset: int = 0
    offsets: dict[int, int] = {}

    def place(self, at: Position) -> tuple[int, int | None]:
        """The global step, and the planned total if it can be known."""
        if at.first_epoch is not None:
            self.per_epoch, self.first_epoch = True, at.first_epoch
        if at.epoch == 0:
            self.first_epoch = 0
        same_epoch = at.epoch in (None, self.epoch)
        if at.epoch is not None and not same_epoch:
            self._enter(at.epoch, at)
        if at.index > self.index and (same_epoch or self.per_epoch is False):
            self.stride = at.index - self.index
        self.index, self.size = at.index, at.size
        return self.offset + at.index, self._total(at)

    def next_epoch(self) -> None:
        """For a counter that starts again with no epoch to say so."""
        self.per_epoch = True
        self.offset += self.size or self.index
        self.index = 0

    def _enter(self, epoch: int, at: Position) -> None:
        if epoch in self.offsets:
            self.offset = self.offsets[epoch]
        elif self.epoch is None or epoch < self.epoch:
            done = max(0, epoch - self.first_epoch)
            self.offset = done * (at.size or 0) if self.per_epoch else 0
            self.offsets = {}
        else:
            if self.per_epoch is None:
                repeated = at.index == self.index and not self.stride
                self.per_epoch = at.index < self.index or repeated
            if self.per_epoch and (at.index <= self.index or self.size):
                length = self.size or self.index + (0 if at.index else self.stride or 1)
                self.offset += max(length, self.index) * (epoch - self.epoch)
        self.epoch = epoch
        self.offsets = dict([*self.offsets.items(), (epoch, self.offset)][-_EPOCHS_KEPT:])

    def _total(self, at: Position) -> int | None:
        if self.per_epoch is False or (at.epoch is None and not self.per_epoch):
            return at.size
        if not (at.size and at.epochs and at.epoch is not None):
            return None
        left = max(at.epochs - at.epoch + self.first_epoch, 1)
        return self.offset + left * at.size
