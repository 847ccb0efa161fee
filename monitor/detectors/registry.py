"""Every built-in detector. Of two findings on one reading, the first listed opens the incident."""

from typing import Any

from monitor.detectors.base import Detector
from monitor.detectors.launches.crash import Crash
from monitor.detectors.launches.restart_loop import RestartLoop
from monitor.detectors.launches.resume_regression import ResumeRegression
from monitor.detectors.learning.divergence import Divergence
from monitor.detectors.learning.eval_regression import EvalRegression
from monitor.detectors.learning.gradient_explosion import GradientExplosion
from monitor.detectors.learning.loss_spike import LossSpike
from monitor.detectors.learning.nan import Nan
from monitor.detectors.learning.nan_parts import NanParts
from monitor.detectors.learning.nan_weights import NanWeights
from monitor.detectors.learning.not_learning import NotLearning
from monitor.detectors.learning.reward_collapse import RewardCollapse
from monitor.detectors.pace.slowdown import Slowdown
from monitor.detectors.pace.stall import Stall
from monitor.detectors.pace.time_limit_ahead import TimeLimitAhead
from monitor.detectors.resources.checkpoint_corrupt import CheckpointCorrupt
from monitor.detectors.resources.checkpoint_overdue import CheckpointOverdue
from monitor.detectors.resources.disk_low import DiskLow
from monitor.detectors.resources.memory_leak import GpuMemoryLeak, HostMemoryLeak
from monitor.detectors.scaler.frozen_rate import FrozenRate
from monitor.detectors.scaler.loss_scale import LossScale

DETECTORS: tuple[type[Detector[Any, Any]], ...] = (
    RestartLoop,
    ResumeRegression,
    LossScale,
    FrozenRate,
    LossSpike,
    Divergence,
    Nan,
    NanParts,
    NanWeights,
    RewardCollapse,
    GradientExplosion,
    NotLearning,
    EvalRegression,
    GpuMemoryLeak,
    HostMemoryLeak,
    Slowdown,
    Stall,
    DiskLow,
    TimeLimitAhead,
    Crash,
    CheckpointCorrupt,
    CheckpointOverdue,
)
