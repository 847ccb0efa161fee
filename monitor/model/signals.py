"""What tracking tells the detectors: each fact once, in the run's own order."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from math import inf

from msgspec import Struct, structs

from monitor.model.alerts import Culprit
from monitor.model.events import Failure, Phase
from monitor.model.run import Checkpoint


class Fidelity(IntEnum):
    """Between copies of one step in one attempt, the higher is shown."""

    COUNTED = 0
    """Printed with no step; ours is worked out and may yet be corrected."""
    PRINTED = 1
    SINGLE = 2
    """From an event file, which keeps about seven digits."""
    EXACT = 3
    """From a state or metrics file, as the trainer itself had it."""


class Record(Struct, gc=False):
    """A reading, placed in its run. This is also the row that is stored."""

    metrics: dict[str, float]
    step: int | None
    attempt: int
    source_id: int
    fidelity: Fidelity
    at: float | None = None
    step_seconds: float | None = None
    bar_step: int | None = None
    """Where the bar stood when a counted record was printed, so it can be counted again."""
    line: str = ""
    """Not stored, so empty in a replay."""
    offset: int | None = None
    """Where its line begins in its file, in bytes."""
    template: int = 0


class Rows(Struct):
    """Records that have the same metrics, as columns. Their steps rise, or are all None."""

    metrics: dict[str, Sequence[float]]
    steps: Sequence[int | None]
    fidelity: Fidelity
    at: Sequence[float | None] | None = None
    lines: Sequence[str] | None = None
    """The lines may be made on demand, since only evidence needs them."""
    attempt: int = 1
    source_id: int = 0
    step_seconds: Sequence[float | None] | None = None
    bar_steps: Sequence[int | None] | None = None
    offsets: Sequence[int | None] | None = None
    template: int = 0

    def part(self, start: int, stop: int, names: Iterable[str]) -> "Rows":
        cut = slice(start, stop)
        if stop - start == len(self.steps):
            return structs.replace(self, metrics={name: self.metrics[name] for name in names})
        columns = ("steps", "at", "lines", "step_seconds", "bar_steps", "offsets")
        parts = {name: column[cut] for name in columns if (column := getattr(self, name))}
        metrics = {name: self.metrics[name][cut] for name in names}
        return structs.replace(self, metrics=metrics, **parts)


class Ticks(Struct):
    """Each time, the run moved on by `steps` to `step` in `seconds`, by the log's own clock."""

    step: Sequence[int]
    steps: Sequence[int]
    seconds: Sequence[float]
    pause: Phase | None = None
    """An evaluation or a save was announced in each of these times."""
    at: Sequence[float | None] | None = None
    lines: Sequence[str] | None = None


class Skip(Struct, gc=False):
    """Steps that the loss scaler skipped; the fields are those of `Overflow`."""

    scale_before: float | None
    scale_after: float | None
    count: int
    step: int | None
    """As stated, or else about where the run stood; None if it has no steps."""
    attempt: int
    at: float | None = None
    line: str = ""


class Began(Struct):
    """A new attempt. The first has no such signal."""

    attempt: int
    at: float | None = None


class Miscounted(Struct):
    """The attempt's ticks so far came from a bar or a file that was counting something else."""


class Failed(Struct):
    """The newest attempt has a failure, or a better explanation of the one it had."""

    failure: Failure
    step: int | None
    earlier_attempt: int | None = None
    """Set if it is that attempt's instead, and has come to light only now."""


class CluesChanged(Struct):
    """More is known of the processes of the newest attempt, which has a failure."""


class Survived(Struct):
    """Training went on after the failure, so it was none."""


class Finished(Struct):
    at: float | None = None


class CheckpointChanged(Struct):
    checkpoint: Checkpoint


Signal = (
    Rows
    | Ticks
    | Skip
    | Began
    | Miscounted
    | Failed
    | CluesChanged
    | Survived
    | Finished
    | CheckpointChanged
)


class Live(Struct, frozen=True):
    """What only a daemon knows, timed on its monotonic clock."""

    silence: float
    """Seconds since a step or any bar last moved; since the attempt was first seen if none has."""
    failure_age: float | None = None
    """Seconds since the attempt's failure was read."""
    job_alive: bool | None = None
    """None if there is no process or scheduler to ask."""
    free_bytes: int | None = None
    """On the file system that holds the checkpoints."""
    io_age: float | None = None
    """Seconds since the job's processes last read or wrote in earnest; None if that is unseen."""
    files_age: float | None = None
    """Seconds since a file in the job's folder, other than its logs, last grew or appeared."""
    output_age: float = inf
    last_line: str = ""
    """The newest in its console logs, which was written that many seconds ago."""
    is_new_task: bool = False
    """That line tells of work that the lines before it do not, as in `Computing FID...`."""
    time_left: float | None = None
    """Seconds until the scheduler's time limit; None if there is none, or it is unknown."""
    culprit: Culprit | None = None
    """A rank on this machine whose process cannot run. It is sought only when an alert is due."""
