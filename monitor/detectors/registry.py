"""Every detector. Of two findings on one signal, the one listed first opens the incident."""

from typing import Any

from monitor.detectors.base import Detector
from monitor.detectors.checkpoint_corrupt import CheckpointCorrupt
from monitor.detectors.checkpoint_overdue import CheckpointOverdue
from monitor.detectors.crash import Crash
from monitor.detectors.disk_low import DiskLow
from monitor.detectors.divergence import Divergence
from monitor.detectors.eval_regression import EvalRegression
from monitor.detectors.frozen_rate import FrozenRate
from monitor.detectors.loss_scale import LossScale
from monitor.detectors.loss_spike import LossSpike
from monitor.detectors.nan import Nan
from monitor.detectors.slowdown import Slowdown
from monitor.detectors.stall import Stall

DETECTORS: tuple[type[Detector[Any]], ...] = (
    LossScale,
    FrozenRate,
    LossSpike,
    Divergence,
    Nan,
    EvalRegression,
    Slowdown,
    Stall,
    DiskLow,
    Crash,
    CheckpointCorrupt,
    CheckpointOverdue,
)
