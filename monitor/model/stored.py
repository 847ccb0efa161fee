"""What a collector hands to the store, and gets back after a restart."""

from enum import StrEnum

from msgspec import Struct

from monitor.model.alerts import Alert
from monitor.model.config import RunConfig
from monitor.model.events import Cause
from monitor.model.files import Cursor, FileKind, Note
from monitor.model.jobs import JobFacts
from monitor.model.run import Checkpoint, Status
from monitor.model.timeline import Timeline


class Place(Struct, frozen=True):
    """A job folder: the unit that a collector leases."""

    volume: str
    """The host's name for a local disk, the share's for a shared file system."""
    folder: str


class RunSummary(Struct, frozen=True, kw_only=True):
    name: str
    status: Status
    cause: Cause | None
    attempt: int
    step: int | None
    total_steps: int | None
    seconds_per_step: float | None
    overflows: int
    silent_skips: int | None
    loss_scale: float | None
    config: RunConfig
    last_good_checkpoint: str | None
    timeline: Timeline
    notes: tuple[Note, ...]
    job: JobFacts | None = None
    moved_at: float | None = None
    """When a file last showed any news. The store keeps the latest time that it was given."""


class SavedRun(Struct, frozen=True):
    id: int
    place: Place
    key: str
    """Tells the jobs of one folder apart."""
    summary: RunSummary | None
    """None until it is first saved."""
    state: str
    """The collector's versioned JSON; empty until it is first saved."""
    alerts: list[Alert] = []
    checkpoints: list[Checkpoint] = []

    @property
    def name(self) -> str:
        return self.summary.name if self.summary else self.key


class Source(Struct):
    """A file that is being followed."""

    id: int
    path: str
    label: str
    """The path as the run's `files` show it."""
    kind: FileKind
    run_id: int | None
    """None while the file has said nothing that makes it part of a run."""
    cursor: Cursor
    state: str
    """The parser's versioned JSON."""
    recent_lines: tuple[str, ...] = ()


class EventKind(StrEnum):
    OVERFLOW = "overflow"
    CHECKPOINT = "checkpoint"
    RESTART = "restart"
    ERROR = "error"
    FINISH = "finish"


class RunEvent(Struct, frozen=True):
    kind: EventKind
    attempt: int
    step: int | None
    at: float | None
    data: dict[str, str | int | float | list[str] | None]
