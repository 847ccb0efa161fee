"""Alerts, and the changes to them that get stored and sent."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    LOSS_SCALE_COLLAPSE = "loss_scale_collapse"
    NAN = "nan"
    STALL = "stall"
    SLOWDOWN = "slowdown"
    CRASH = "crash"
    LOSS_SPIKE = "loss_spike"
    DIVERGENCE = "divergence"
    EVAL_REGRESSION = "eval_regression"
    CHECKPOINT_OVERDUE = "checkpoint_overdue"
    CHECKPOINT_CORRUPT = "checkpoint_corrupt"
    DISK_LOW = "disk_low"
    NOT_LEARNING = "not_learning"
    RESTART_LOOP = "restart_loop"
    RESUME_REGRESSION = "resume_regression"
    REWARD_COLLAPSE = "reward_collapse"
    GRADIENT_EXPLOSION = "gradient_explosion"
    MEMORY_LEAK = "memory_leak"
    TIME_LIMIT_AHEAD = "time_limit_ahead"
    RULE = "rule"
    GAVE_UP = "gave_up"
    """`trainmon run --restart` had announced a restart, and will make no more."""
    # About the monitor itself, so of no run.
    CHANNEL_FAILED = "channel_failed"
    COLLECTOR_SILENT = "collector_silent"
    MONITOR_FAILED = "monitor_failed"
    SETTINGS_REFUSED = "settings_refused"


class Severity(StrEnum):
    WARNING = "warning"
    CRITICAL = "critical"


class Culprit(Struct, frozen=True):
    """The process to blame for a crash or a stall. Its rank or its host may be unknown."""

    rank: int | None
    host: str | None
    reason: str
    """A sentence that says what singles it out."""

    @property
    def name(self) -> str:
        if self.rank is None:
            return f"host {self.host}"
        return f"rank {self.rank} ({self.host})" if self.host else f"rank {self.rank}"


class Alert(Struct, frozen=True):
    """An alert as the detectors know it; the store adds its id and the daemon's times."""

    number: int
    """Counts from 1 within its run, and never changes."""
    incident: int
    """The number of the first alert of its incident."""
    kind: Kind
    severity: Severity
    firing: bool
    summary: str
    advice: str
    evidence: tuple[str, ...] = ()
    step: int | None = None
    at: float | None = None
    attempt: int = 1
    resolution: str | None = None
    """Why it resolved, as a sentence."""
    subject: str | None = None
    """Tells apart alerts of one kind that can fire together: a rule's name, or a leaking metric."""
    quiet: bool = False
    """It merely follows from another alert, so it is shown but not sent."""
    culprit: Culprit | None = None


class ChangeType(StrEnum):
    FIRING = "alert.firing"
    UPDATED = "alert.updated"
    """It grew more severe."""
    RESOLVED = "alert.resolved"
    REVISED = "alert.revised"
    """Its step or wording was corrected: stored and shown, never sent."""
    RUN_STARTED = "run.started"
    RUN_FINISHED = "run.finished"


class AlertChange(Struct, frozen=True):
    type: ChangeType
    alert: Alert
