"""What a file says, in words that are the same for every framework.

Formats make these from bytes, and report what was printed. Tracking works out the rest: the step
that a counter stands for, the attempt, and whether another file said the same.
"""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, structs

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
    CANCELLED = "cancelled"
    """A person stopped the job, with Ctrl-C or a plain `scancel`. That raises no alert."""


class Phase(StrEnum):
    """What a job does when it is not taking steps."""

    PREPARING = "preparing"
    EVALUATING = "evaluating"
    SAVING = "saving"


class Unit(StrEnum):
    """What a printed counter counts."""

    STEP = "step"
    """The run's own steps: a declaration, or a name such as `global_step`, says so."""
    STEP_FROM_ZERO = "step_from_zero"
    """The run's steps less one, as in Lightning's CSV."""
    BATCH = "batch"
    """The batches of one epoch, so the counter is known to start again with each."""
    STEP_OR_BATCH = "step_or_batch"
    """Either of those, as with a hand-written `iter 7`. What follows will tell."""
    LOGGING_INTERVAL = "logging_interval"
    """No counter is printed, but a loss comes every `logging_steps`: the Trainer's dicts."""


GLOBAL_UNITS = (Unit.STEP, Unit.STEP_FROM_ZERO)
"""Such a counter never starts again with an epoch."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """The process that printed a line, as far as the line says."""

    host: str | None = None
    rank: int | None = None
    pid: int | None = None


class Event(Struct, kw_only=True, gc=False):
    at: float | None = None
    """The line's own timestamp as log time: see `monitor.model.values`."""
    line: str = ""
    """The text that said so, kept as evidence."""


class Batch(Event, kw_only=True):
    """Rows of one template, as columns of equal length. A live line is a batch of one.

    A column that the template lacks is None. The inherited `at` and `line` are not used.
    """

    metrics: dict[str, list[float]]
    """Under their common names where they have one. Empty for lines that only show a counter."""
    lines: Sequence[str]
    """Only the few rows that become evidence are indexed, so this may decode on demand."""
    template: int = 0
    """Names the template within its file, for a later `Retraction` or `Renaming`."""
    offsets: list[int] | None = None
    """Where each row's line begins in the file, in bytes."""

    counters: list[int] | None = None
    """As printed. Rows with no counter go to the step at which their file stands.

    The Trainer's dicts print none. Giving them one says that the training bar was wiped for the
    dict and then drawn at that count, which spares two `Progress` events a row.
    """
    unit: Unit = Unit.STEP
    size: int | None = None
    """The 500 of `7/500`, which may be the planned steps or the length of an epoch."""
    rounded_to: int = 1
    """1000 for a counter printed as `12K`, and 100 for `2.06e+04`."""
    epochs: list[int] | None = None
    """From the line, or from a heading above it. With no counter, a row sums up its epoch."""
    planned_epochs: int | None = None
    """The 10 of `Epoch 3/10`."""
    first_epoch: int | None = None
    """0 or 1, where the framework is known to number its epochs from there."""
    is_fallback: bool = False
    """Its evaluation loss is only the last that a bar showed, so any other file's is better."""
    leads: bool = True
    """False for evaluations, other ranks and side lines, whose counters are only looked up."""

    times: list[float] | None = None
    """The lines' timestamps, as log time."""
    elapsed: list[float] | None = None
    """Seconds since this launch began, if the trainer or its bar counts them."""
    step_seconds: list[float] | None = None
    """The mean length of a step since the row before, if the trainer reports it."""

    def __len__(self) -> int:
        return len(self.lines)

    def time_of(self, row: int) -> float | None:
        return self.times[row] if self.times else None

    def part(self, start: int, stop: int) -> "Batch":
        if stop - start == len(self):
            return self
        cut = slice(start, stop)
        columns = ("lines", "offsets", "counters", "epochs", "times", "elapsed", "step_seconds")
        parts = {name: column[cut] for name in columns if (column := getattr(self, name))}
        metrics = {name: column[cut] for name, column in self.metrics.items()}
        return structs.replace(self, metrics=metrics, **parts)


class Retraction(Event):
    """The template was misread from this byte on. Its rows follow again, as they now read."""

    template: int
    offset: int = 0


class Renaming(Event):
    """The template's earlier rows keep their steps, but some of their metrics get new names."""

    template: int
    names: dict[str, str]
    """From old name to new, all applied at once, so two names may swap."""


class Progress(Event):
    """A drawing of the training bar. The fields that `Batch` also has mean the same here."""

    counter: int
    size: int | None = None
    elapsed: float | None = None
    sure: bool = True
    """False for an unlabelled bar that nothing has yet shown to be the training bar."""
    logged: bool = False
    """The bar was wiped and redrawn, as it is when the Trainer prints a loss dict at this step."""
    provisional: bool = False
    """The newest bar when the bytes ran out. It shows life, and may come again in earnest."""
    closing: bool = False
    """A quick bar's first drawing after an error, which may show steps from before it."""
    unit: Unit = Unit.STEP
    epoch: int | None = None
    planned_epochs: int | None = None
    first_epoch: int | None = None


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
    is_relaunch: bool = False
    """The launch before it had reached its first epoch, though perhaps no step."""


class LaunchHint(Event):
    """Words that open a launch. Some jobs print them in mid-run too, so steps must bear it out."""


class Finish(Event):
    """A finish line, a closing summary or a launcher's clean exit."""

    step: int | None = None
    epoch: float | None = None


class Closing(Event):
    """Words that a script may end with, or only a stage of it."""

    words: str
    """The line without its numbers, by which it is known if it comes again."""


class Stopping(Event):
    """The job says that it will stop early, on a signal or a timer. Its clean exit is no finish."""

    cause: Cause | None = None
    """`TIME_LIMIT`, `PREEMPTED` or `CANCELLED`, if the line says why."""


class Chatter(Event):
    """Ordinary output goes on below an error: sent at its 16th line, its 32nd, and so on."""

    lines: int


class Failure(Event):
    """An error or a cancel, which ends the job unless it goes on. `line` is its headline."""

    cause: Cause
    lines: tuple[str, ...] = ()
    """The few lines that explain it, from the failing rank alone."""
    final: bool = False
    """The job is going down even if more steps show: a scheduler or launcher said so."""
    echo: bool = False
    """Follows from an error elsewhere, so it gives the cause only if nothing else does."""
    uncaught: bool = False
    """It ended its process, whose buffered output and fellow ranks may yet show earlier steps."""
    origin: Origin = Origin()
    caught: bool = False
    """The script or the shell got control back, so it may well go on."""


class Configured(Event):
    """Settings, from a config file or a dump in a log. Those not given are None."""

    config: RunConfig
    settings: dict[str, object] = {}
    """Every setting as it was written, flat or nested. They are only stored and shown."""
