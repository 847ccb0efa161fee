"""The level and noise of a training loss, brought up to date once a block of readings."""

from operator import sub

from msgspec import Struct

from monitor.detectors.tuning import DivergenceTuning, SpikeTuning
from monitor.model.signals import Record
from monitor.model.values import LEARNING_RATE

# Blocks lengthen with the run: a short log is judged reading by reading, a long one cheaply.
_READINGS_PER_BLOCK_SIZE = 16
_MAX_BLOCK = 32
_LEVEL_BLOCKS = 3
_NOISE_READINGS = 200
# For Gaussian noise, the mean upward move between readings is 0.564 standard deviations.
_MOVE_TO_SIGMA = 1.77
# Near zero, ratios mean nothing: a rise must also give back this share of the first loss,
_SHARE_OF_START = 0.1
# though no more than this, since some runs start absurdly high.
_MAX_FLOOR = 0.5


class LossLevel(Struct, omit_defaults=True):
    block: list[float] = []
    block_size: int = 1
    readings: int = 0
    medians: list[float] = []
    level: float = 0.0
    start: float = 0.0
    last: float | None = None
    ups: float = 0.0
    downs: float = 0.0
    signed: bool = False
    rate: float = 0.0
    peak_rate: float = 0.0

    @property
    def noise(self) -> float:
        """A trend adds to the moves one way only, so the smaller of the two is noise."""
        return _MOVE_TO_SIGMA * min(self.ups, self.downs)

    @property
    def unrest(self) -> float:
        """The same with the trend left in, for when there are too few readings to part them."""
        return _MOVE_TO_SIGMA * max(self.ups, self.downs)

    def close_block(self, newest: Record) -> None:
        block, count = self.block, len(self.block)
        before = block[0] if self.last is None else self.last
        travel = abs(block[0] - before) + sum(map(abs, map(sub, block[1:], block)))
        net = block[-1] - before
        self.last = block[-1]
        self.readings += count
        weight = count / min(self.readings, _NOISE_READINGS)
        self.ups += ((travel + net) / 2 / count - self.ups) * weight
        self.downs += ((travel - net) / 2 / count - self.downs) * weight
        block.sort()
        self.signed |= block[0] < 0
        self.medians = [*self.medians, block[count // 2]][-_LEVEL_BLOCKS:]
        self.level = sorted(self.medians)[len(self.medians) // 2]
        if self.readings <= _LEVEL_BLOCKS:
            self.start = max(self.start, block[-1])
        self.rate = newest.metrics.get(LEARNING_RATE, self.rate)
        self.peak_rate = max(self.peak_rate, self.rate)
        self.block_size = min(1 + self.readings // _READINGS_PER_BLOCK_SIZE, _MAX_BLOCK)
        block.clear()

    def telling_rise(self, base: float, tuning: SpikeTuning | DivergenceTuning) -> float:
        """The smallest rise above `base` that is neither noise nor too small to matter."""
        floor = min(_SHARE_OF_START * self.start, _MAX_FLOOR)
        return max(tuning.rise * abs(base), tuning.noise * self.noise, floor, tuning.min_rise)


def is_restart(record: Record, rate_before: float, peak_before: float) -> bool:
    """The schedule has gone back up to a rate that it had left, which lifts any loss."""
    rate = record.metrics.get(LEARNING_RATE, 0.0)
    return 2 * rate_before < rate <= 1.1 * peak_before
