"""What the operating system or the scheduler says of a job."""

from enum import StrEnum

from msgspec import Struct

from monitor.model.events import Cause


class Liveness(StrEnum):
    UNKNOWN = "unknown"
    ALIVE = "alive"
    WAITING = "waiting"
    """Queued, requeued or suspended: neither a crash nor a stall."""
    GONE = "gone"


class JobFacts(Struct, frozen=True):
    """A scheduler's job. What the scheduler has not said is None."""

    id: str
    """As `scancel` takes it: `7001`, or `7001_3` for a task of an array."""
    name: str | None = None
    nodes: str | None = None
    """In the scheduler's own notation, such as `gpu[01-04]`."""
    gpus: int | None = None
    ends_at: float | None = None
    """When its time limit comes, in Unix seconds."""


class JobReport(Struct, frozen=True):
    liveness: Liveness = Liveness.UNKNOWN
    exit_code: int | None = None
    """Negative for a signal; None if nobody could tell us."""
    cause: Cause | None = None
    """Where the scheduler names one."""
    detail: str = ""
    """A line of evidence, such as `sacct: job 7001 is TIMEOUT`."""
