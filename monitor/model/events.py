"""What a file says, in words that are the same for every framework.

Formats make these from bytes. They describe one file alone: which run and attempt they belong
to, and whether another file said the same, is for tracking to work out.
"""

from enum import StrEnum

from msgspec import Struct

from monitor.model.config import RunConfig


class Cause(StrEnum):
    OUT_OF_MEMORY = "out_of_memory"
    NCCL = "nccl"
    LOSS_SCALE_MINIMUM = "loss_scale_minimum"
    DISK_FULL = "disk_full"
    KILLED = "killed"
    TIME_LIMIT = "time_limit"
    PREEMPTED = "preempted"
    HARDWARE = "hardware"
    EXCEPTION = "exception"


class Phase(StrEnum):
    """What a job does when it is not taking steps."""

    PREPARING = "preparing"
    EVALUATING = "evaluating"
    SAVING = "saving"


class Event(Struct, kw_only=True, gc=False):
    at: float | None = None
    """The line's own timestamp as log time: see `monitor.model.values`."""
    line: str = ""
    """The text that said so, kept as evidence."""


class Reading(Event):
    """Numbers that a trainer logged together, under their common names where they have one."""

    metrics: dict[str, float]
    step: int | None = None
    """The global step, only if the file states it. Per-epoch counters are already added up."""
    total_steps: int | None = None
    step_seconds: float | None = None
    """The mean length of a step since the last reading, if the trainer reports it."""
    elapsed: float | None = None
    """Seconds since this launch began, if the trainer counts them."""
    counted: bool = False
    """A Trainer dict: it states no step, but comes every `logging_steps` and holds the epoch."""


class Progress(Event):
    """The training bar, or a line that gives a step and no metric."""

    step: int
    total_steps: int | None = None
    elapsed: float | None = None
    sure: bool = True
    """False for an unlabelled bar that nothing has yet shown to be the training bar."""
    logged: bool = False
    """The bar was wiped and redrawn, as it is when the Trainer prints a loss dict at this step."""
    provisional: bool = False
    """The newest bar when the bytes ran out. It shows life, and may come again in earnest."""
    parting: bool = False
    """A quick bar's first drawing after an error, which may show steps from before it."""


class Overflow(Event):
    """Skipped steps, each reported once however many ranks and wordings told of it."""

    scale_before: float | None = None
    scale_after: float | None = None
    """Equal to `scale_before` under hysteresis; 0 stands for some value below 1."""
    step: int | None = None
    count: int = 1


class Activity(Event):
    """Work between steps was announced or ended, or one of its bars moved."""

    phase: Phase
    done: bool = False
    provisional: bool = False


class Saved(Event):
    """A log or state file names a checkpoint."""

    path: str
    """As written, so relative to a folder that we don't know."""
    step: int | None = None
    deleted: bool = False


class Launch(Event):
    """A sign that a launch is beginning. One launch may give many."""

    resumed_from: int | None = None
    checkpoint: str | None = None
    """The path that it resumes from, as written."""
    leapt: bool = False
    """The only sign is a bar that leapt from 0, which it may also do for being quick."""


class Finish(Event):
    """A finish line, a closing summary or a launcher's clean exit."""

    step: int | None = None


class Failure(Event):
    """An error that ends the job, unless training goes on after it. `line` is its headline."""

    cause: Cause
    lines: tuple[str, ...] = ()
    """The few lines that explain it, from the failing rank alone."""
    rank: int | None = None
    final: bool = False
    """The job is going down even if more steps show: a scheduler or launcher said so."""
    echo: bool = False
    """Follows from an error elsewhere, so it gives the cause only if nothing else does."""
    uncaught: bool = False
    """It ended its process, whose buffered output and fellow ranks may yet show earlier steps."""


class Configured(Event):
    """Settings, from a config file or a dump in a log. Those not given are None."""

    config: RunConfig
    settings: dict[str, object] = {}
    """Every setting as it was written, flat or nested. They are only stored and shown."""
