"""All that a tracker remembers. It is saved with every chunk, so it stays small."""

from enum import IntEnum

from msgspec import Struct, field

from monitor.model.config import RunConfig
from monitor.model.events import Failure
from monitor.model.files import FileKind
from monitor.model.run import RunState
from monitor.tracking.axis import Axis
from monitor.tracking.cadence import Cadence
from monitor.tracking.counting import Counter
from monitor.tracking.descent import Descent
from monitor.tracking.frontier import Frontier
from monitor.tracking.pace import Pace


class Arrival(Struct):
    """Of the bytes in hand."""

    written: float = 0.0
    live: bool = False
    """They are being read as they come, so they belong to the newest attempt."""


class Stint(Struct, omit_defaults=True):
    """What one file has shown of the attempt that it is in."""

    attempt: int = 1
    used: bool = False
    """It has shown steps or an ending, so the next sign of a launch means another attempt."""
    step: int | None = None
    loss_steps: list[int] = []
    """The last few, to tell a restart from a rank that prints late."""
    bar: int | None = None
    bar_is_new: bool = False
    epoch: float | None = None
    last_dict: dict[str, float] = {}
    clock_offset: float | None = None
    """Log time minus the bar's elapsed time."""
    elapsed: float | None = None
    axis: Axis = field(default_factory=Axis)
    descent: Descent = field(default_factory=Descent)
    told: set[str] = set()
    """The judged metrics that it has given."""
    # A file's n-th dict, overflow or stepless reading is a copy if another file has given n.
    dicts: int = 0
    evals: int = 0
    overflows: int = 0
    stepless: dict[str, int] = {}


class Lane(Struct, omit_defaults=True):
    """One file's place in the run."""

    source_id: int
    kind: FileKind
    group: str
    """Shared by the files that one launch writes, such as `.out` and `.err`."""
    first_attempt: int = 1
    stint: Stint = field(default_factory=Stint)
    has_steps: bool = False
    is_off_axis: bool = False
    """Its counter is not the run's, so its readings have no step."""
    last_at: float | None = None
    reread_to: int | None = None
    """A table was rewritten in place; rows up to this step are known, if it is the same table."""
    reread_from: float = 0.0
    first_loss: tuple[int, float] | None = None
    held: list[Failure] = []
    """Errors that are yet to be placed in an attempt."""
    held_written: float = 0.0


class Ledger(Struct, omit_defaults=True):
    """The tracker's own notes on one attempt."""

    stated_step: int | None = None
    doubtful_source: int | None = None
    """The file whose unconfirmed bar gave `stated_step`."""
    leapt: bool = False
    """The step that it resumed from is a guess, from a leap of that bar."""
    cadence: Cadence = field(default_factory=Cadence)
    other_bars: bool = False
    """An unconfirmed bar has already proved to be counting something else."""
    counter: Counter = field(default_factory=Counter)
    overflows: int = 0
    stepless: dict[str, int] = {}
    tellers: dict[str, int] = {}
    """For each judged metric, the file beside which others' stepless values are copies."""
    first_with_nan: int | None = None
    """The file with no steps that has shown a NaN loss, until one with steps does."""
    nan_has_step: bool = False
    """The last loss with a step was NaN, so one with none tells nothing new."""
    adrift: bool = False
    """Losses with no step arrive in bursts, so they cannot take the bar's."""
    state_step: int = -1
    """How far `trainer_state.json` has been read: each one repeats the whole history."""
    failure_source: int | None = None
    failure_written: float = 0.0
    failure_clock: float = 0.0
    """How long the attempt had trained by then."""
    failed_in_training: bool = False
    chars_since_failure: int = 0
    """In the lines of its file that showed steps."""
    outlived_at: float | None = None
    """When another file first showed a step after the failure."""
    finish_source: int | None = None
    """The file that said so, if it finished by more than reaching its plan."""
    finish_written: float = 0.0
    progress_source: int | None = None
    progress_written: float | None = None
    """File times: the only clock that two files share."""

    def outline(self) -> "Ledger":
        """Enough that nothing is counted twice."""
        cadence = Cadence(dicts=self.cadence.dicts, evals=self.cadence.evals)
        return Ledger(self.stated_step, cadence=cadence, overflows=self.overflows)


class Authority(IntEnum):
    """Where settings disagree, the higher is believed."""

    CONFIG_FILE = 0
    LOG = 1
    STATE_FILE = 2


class TrackerState(Struct):
    run: RunState
    ledgers: list[Ledger] = field(default_factory=lambda: [Ledger()])
    lanes: dict[int, Lane] = {}
    configs: list[RunConfig] = field(default_factory=lambda: [RunConfig() for _ in Authority])
    pace: Pace = field(default_factory=Pace)
    frontier: Frontier = field(default_factory=Frontier)
    earlier_pace: float | None = None
    replay_due: bool = False
    """Earlier history has turned up, and the detectors are to go over it once all is read."""
    told_twice: bool = False
    """Stored values are or may be copies, which are to be taken out once all is read."""
    counts_batches: bool = False
    """The run's steps are batches, several to each of the optimizer's steps."""

    def has_console(self) -> bool:
        return any(lane.kind is FileKind.LOG and lane.has_steps for lane in self.lanes.values())

    def console_with_losses(self) -> Lane | None:
        """The newest attempt's, if it has shown losses at steps of its own."""
        for lane in self.lanes.values():
            is_newest = lane.stint.attempt == self.run.attempt.number
            if lane.kind is FileKind.LOG and is_newest and lane.stint.loss_steps:
                return lane
        return None
