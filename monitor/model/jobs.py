"""What the operating system or the scheduler says of a job."""

from enum import StrEnum

from msgspec import Struct

from monitor.model.events import Cause


class Liveness(StrEnum):
    UNKNOWN = "unknown"
    ALIVE = "alive"
    WAITING = "waiting"
    """Suspended, or about to be launched again: neither a crash nor a stall."""
    ENDING = "ending"
    """It is on its way out, and it is too early to say what that means."""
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
    restarts: int = 0
    """How often it had been requeued before this launch."""
    started_at: float | None = None
    ended_at: float | None = None
    """These two are of this launch, in Unix seconds."""


class JobReport(Struct, frozen=True):
    liveness: Liveness = Liveness.UNKNOWN
    exit_code: int | None = None
    """Negative for a signal; None if nobody could tell us."""
    cause: Cause | None = None
    """Where the scheduler names one."""
    detail: str = ""
    """A line of evidence, such as `SLURM: job 7001 is TIMEOUT`."""
    job: JobFacts | None = None
    folder: str | None = None
    """The job's working folder."""
    saves_to: tuple[str, ...] = ()
    """The output folders that its script names."""
    is_output: bool = False
    """The run's log is the job's own stdout or stderr, so it is written for as long as the job."""
    successor: str | None = None
    """The id of a job that goes on from this one, which after a requeue is its own."""
    successor_has_begun: bool = False
    launch: int = 1
    """Counts the launches of `trainmon run --restart`."""
