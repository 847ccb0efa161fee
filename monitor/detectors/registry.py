"""Every built-in detector. Of two findings on one reading, the first listed opens the incident."""

from typing import Any

from monitor.detectors.base import Detector
from monitor.detectors.checkpoint_corrupt import CheckpointCorrupt
from monitor.detectors.checkpoint_overdue import CheckpointOverdue
from monitor.detectors.crash import Crash
from monitor.detectors.disk_low import DiskLow
from monitor.detectors.divergence import Divergence
from monitor.detectors.eval_regression import EvalRegression
from monitor.detectors.frozen_rate import FrozenRate
from monitor.detectors.gradient_explosion import GradientExplosion
from monitor.detectors.loss_scale import LossScale
from monitor.detectors.loss_spike import LossSpike
from monitor.detectors.memory_leak import GpuMemoryLeak, HostMemoryLeak
from monitor.detectors.nan import Nan
from monitor.detectors.nan_weights import NanWeights
from monitor.detectors.not_learning import NotLearning
from monitor.detectors.restart_loop import RestartLoop
from monitor.detectors.resume_regression import ResumeRegression
from monitor.detectors.reward_collapse import RewardCollapse
from monitor.detectors.slowdown import Slowdown
from monitor.detectors.stall import Stall
from monitor.detectors.time_limit_ahead import TimeLimitAhead

DETECTORS: tuple[type[Detector[Any, Any]], ...] = (
    RestartLoop,
    ResumeRegression,
    LossScale,
    FrozenRate,
    LossSpike,
    Divergence,
    Nan,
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
