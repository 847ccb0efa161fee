"""The level and noise of a training loss, brought up to date once a block of readings."""

from collections.abc import Sequence
from operator import sub

from msgspec import Struct
from pydantic import Field

from monitor.detectors.base import Switch
from monitor.detectors.columns import Row
from monitor.model.values import LEARNING_RATE

# Blocks lengthen with the run: a short log is judged reading by reading, a long one cheaply.
_READINGS_PER_BLOCK_SIZE = 16
_MAX_BLOCK = 32
# A very long log logs every step, so its blocks may be longer still. Only the last `_MAX_BLOCK`
# readings of such a block are measured.
_READINGS_PER_LONG_BLOCK_SIZE = 64
_MAX_LONG_BLOCK = 256
_LEVEL_BLOCKS = 3
_NOISE_READINGS = 200
# For Gaussian noise, the mean upward move between readings is 0.564 standard deviations.
MOVE_TO_SIGMA = 1.77
# Near zero, ratios mean nothing: a rise must also give back this share of the first loss,
_SHARE_OF_START = 0.1
# though no more than this, since some runs start absurdly high.
_MAX_FLOOR = 0.5


class RiseSettings(Switch):
    rise: float = Field(
        default=0.4, gt=0, description="The rise that counts, as a share of the loss."
    )
    min_rise: float = Field(default=0.05, ge=0, description="A smaller rise never counts.")
    noise: float = Field(
        default=6, ge=0, description="The rise that counts, in units of the loss's noise."
    )

    def significant_rise(self, level: float, noise: float, start: float) -> float:
        """The smallest rise above that level that is neither noise nor too small to matter."""
        floor = min(_SHARE_OF_START * start, _MAX_FLOOR)
        return max(self.rise * abs(level), self.noise * noise, floor, self.min_rise)


class LossLevel(Struct, omit_defaults=True):
    block: list[float] = []
    """The newest readings of the block that is filling."""
    filled: int = 0
    block_size: int = 1
    readings: int = 0
    medians: list[float] = []
    """The medians of the last few blocks, whose own median is the level."""
    level: float = 0.0
    start: float = 0.0
    last: float | None = None
    ups: float = 0.0
    downs: float = 0.0
    """These two are the mean upward and downward moves from one reading to the next."""
    signed: bool = False
    """The loss has been negative, so ratios say nothing of it."""
    rate: float = 0.0
    peak_rate: float = 0.0

    @property
    def noise(self) -> float:
        """A trend adds to the moves one way only, so the smaller of the two is noise."""
        return MOVE_TO_SIGMA * min(self.ups, self.downs)

    @property
    def noise_with_trend(self) -> float:
        """This serves while there are too few readings to tell a trend from noise."""
        return MOVE_TO_SIGMA * max(self.ups, self.downs)

    @property
    def room(self) -> int:
        """The readings that would complete the block."""
        return max(self.block_size - self.filled, 1)

    def add(self, values: Sequence[float]) -> bool:
        """Returns whether the block is complete."""
        self.filled += len(values)
        self.block += values[-_MAX_BLOCK:]
        del self.block[:-_MAX_BLOCK]
        return self.filled >= self.block_size

    def close_block(self, newest: Row) -> None:
        block, count = self.block, len(self.block)
        before = block[0] if self.last is None or count < self.filled else self.last
        travel = abs(block[0] - before) + sum(map(abs, map(sub, block[1:], block)))
        net = block[-1] - before
        self.last = block[-1]
        self.readings, self.filled = self.readings + self.filled, 0
        weight = count / min(self.readings, _NOISE_READINGS)
        self.ups += ((travel + net) / 2 / count - self.ups) * weight
        self.downs += ((travel - net) / 2 / count - self.downs) * weight
        block.sort()
        self.signed |= block[0] < 0
        self.medians = [*self.medians, block[count // 2]][-_LEVEL_BLOCKS:]
        self.level = sorted(self.medians)[len(self.medians) // 2]
        if self.readings <= _LEVEL_BLOCKS:
            self.start = max(self.start, block[-1])
        if (rate := newest.get(LEARNING_RATE)) is not None:
            self.rate = rate
        self.peak_rate = max(self.peak_rate, self.rate)
        self.block_size = max(
            min(1 + self.readings // _READINGS_PER_BLOCK_SIZE, _MAX_BLOCK),
            min(self.readings // _READINGS_PER_LONG_BLOCK_SIZE, _MAX_LONG_BLOCK),
        )
        block.clear()


def is_warm_restart(row: Row, rate_before: float, peak_before: float) -> bool:
    """The schedule has gone back up to a rate that it had left, which lifts any loss."""
    return 2 * rate_before < (row.get(LEARNING_RATE) or 0) <= 1.1 * peak_before
