"""All that a tracker remembers. It is saved with every chunk, so it stays small.

Two clocks appear here. A field named `at` is log time, which only lines of one file share. A field
named `written` is a file's modification time, the only clock that different files share.
"""

from enum import IntEnum
from typing import Literal

from msgspec import Struct, field

from monitor.model.clues import Clue
from monitor.model.config import RunConfig
from monitor.model.events import Batch, Failure
from monitor.model.files import FileKind
from monitor.model.run import Attempt, RunState
from monitor.model.timeline import Span
from monitor.tracking.pace import Pace
from monitor.tracking.steps import DictCounter, PrintedCounter
from monitor.tracking.timesheet import Timesheet
from monitor.tracking.units import EpochLength, LossProfile

REMEMBERED_ATTEMPTS = 20
"""Only an outline is kept of older attempts, or a crash loop would swell the saved state."""
Counts = dict[str, int]
"""How many dicts, overflows or losses with no step have come. Only order tells a copy of one."""
DICTS, EVALUATION_DICTS, OVERFLOWS = "dicts", "evaluation_dicts", "overflows"


class FileAttempt(Struct, omit_defaults=True):
    """What one file has shown of the attempt that it is in."""

    number: int = 1
    used: bool = False
    """It has shown steps or an ending, so the next sign of a launch means another attempt."""
    launch_line: tuple[str, float | None] | None = None
    """The words and the time of the first sign of its launch."""
    may_be_relaunched: bool = False
    """Since the last training loss, it has printed its settings or its first line again."""

    step_map: PrintedCounter = field(default_factory=PrintedCounter)
    step: int | None = None
    loss_steps: list[int] = []
    """The steps of the last few losses tell a restart from a rank that prints late."""
    first_offset: int | None = None
    """Where its first row began, in bytes."""
    lag: int = 0
    """How many steps a rank may be behind, where the ranks' lines come in whole buffers."""
    widest_gap: int = 0
    """The most steps that have lain between two lines, to tell a stray line by."""
    template: int | None = None
    first_template: int | None = None
    """The templates of the last and of the first training line."""
    doubtful_row: Batch | None = None
    """A row far from the others, which waits until the next one shows whether it is a stray."""
    summary_epoch: int | None = None
    """The epoch of the last training loss that had no counter."""
    several_an_epoch: bool = False
    """Such losses come more than once an epoch, so they do not sum it up."""
    evaluated: tuple[int, int] | None = None
    """The template and the epoch of the last evaluation, for a log that has no training loss."""

    bar: int | None = None
    """The step that its training bar last showed."""
    bar_is_new: bool = False
    """The bar has been drawn since the last Trainer dict."""
    elapsed: float | None = None
    clock_offset: float | None = None
    """Log time minus the bar's elapsed time."""
    last_dict: dict[str, float] = {}

    metrics: set[str] = set()
    epoch_length: EpochLength = field(default_factory=EpochLength)
    loss_profile: LossProfile = field(default_factory=LossProfile)
    counts: Counts = {}

    def follow(self, template: int) -> None:
        if self.template is None:
            self.first_template = template
        self.template = template


class FileState(Struct, omit_defaults=True):
    """One file's place in the run."""

    source_id: int
    kind: FileKind
    launch: str
    """A name that the files of one launch share, such as a job's `.out` and `.err`."""
    first_attempt: int = 1
    current: FileAttempt = field(default_factory=FileAttempt)
    rank: int | None = None
    """The number in a name such as `rank3.log`."""
    has_steps: bool = False
    evaluations: Literal["none", "fallback", "told"] = "none"
    """Whether it has given evaluation losses, and whether those were only a bar's."""
    counts_other_units: bool = False
    """Its counter is not the run's, so its readings have no step."""
    offset: int = -1
    """Where its last row began, in bytes."""
    overwritten_in: int = 0
    """Records from before this attempt are of lines that the file no longer holds."""
    last_at: float | None = None
    written: float | None = None
    """When it was last written, until its attempt's timesheet has that."""
    ending_written: float = 0.0
    """When it last showed an error or a finish."""
    reread_to: int | None = None
    """A table was rewritten in place. If it is the same table, its rows to this step are known."""
    reread_written: float = 0.0
    first_loss: tuple[int, float] | None = None
    undated_errors: list[Failure] = []
    """Errors in a file with no steps, which wait until the other files have been read."""
    undated_clues: dict[str, Clue] = {}
    """The clues to the last death among these errors."""
    errors_written: float = 0.0
    lines_since_error: int = 0
    output_after_errors: bool = False
    """More has been printed below them than a dying job prints."""

    def enter(self, number: int) -> None:
        self.current = FileAttempt(number, step_map=self.current.step_map.for_next_attempt())


class Ending(Struct, omit_defaults=True):
    """Where and when an attempt's failure or finish was read, to judge what follows it."""

    failure_source: int | None = None
    failure_written: float = 0.0
    seconds_trained: float = 0.0
    failed_in_training: bool = False
    chars_since_failure: int = 0
    """This counts only the lines of its file that showed steps."""
    lines_since_failure: int = 0
    """This counts lines of ordinary output."""
    outlived_written: float | None = None
    """When another file first showed a step after the failure."""
    stopping_step: int = 0
    """Where the attempt stood when it said that it would stop early."""
    finish_source: int | None = None
    """The file that said so, if the attempt did more than reach its planned steps."""
    finish_written: float = 0.0
    outlived_finishes: int = 0
    """How many finish lines have been followed by more steps."""
    closing_words: list[str] = []
    """Words such as `Done!` that have followed a step. Those that come again end only a stage."""
    may_have_closed: bool = False
    """New ones have come since the last step."""


class IntervalEvidence(Struct, omit_defaults=True):
    """What shows how often a Trainer logs. It wipes its bar to make room for each dict."""

    wiped_at: list[int] = []
    """The first few steps at which it did so."""
    bar_steps: list[int] = []
    """Where the bar stood at each dict that had a fresh drawing before it."""
    loss_steps: list[int] = []
    """The steps of the losses in files that state them."""
    last_wipe: int = 0
    wipes: int = 0
    bursts: bool = False
    """Two dicts came with no bar between them."""
    fitted: int | None = None
    """The one interval that fits the number of dicts that came before a bar."""
    fits: int = 0
    """How often `fitted` has changed. Each change costs a recount."""
    epochs: list[float] = []
    """The epochs of the first three dicts."""
    closing_epoch: float | None = None


class AttemptState(Attempt, omit_defaults=True):
    """An attempt, with what only tracking needs to know of it."""

    stated_step: int | None = None
    """The highest that a counter or a bar has shown, as opposed to a count of dicts."""
    epochs_done: int = 0
    epochs_left: int = 0
    """Of those that are planned; 0 if there is no room for another line."""
    best_evaluation: float | None = None
    unimproved_at: int | None = None
    """The step of the last evaluation that was worse than the best."""
    progress_source: int | None = None
    progress_written: float | None = None
    ending: Ending = field(default_factory=Ending)
    timesheet: Timesheet = field(default_factory=Timesheet)

    doubtful_bar_source: int | None = None
    """The file whose unlabelled bar gave `stated_step`, and might be counting anything."""
    resume_is_guessed: bool = False
    """The only sign of a resume was a leap of that bar."""
    had_other_bars: bool = False
    interval: IntervalEvidence = field(default_factory=IntervalEvidence)
    dict_steps: DictCounter = field(default_factory=DictCounter)
    losses_are_buffered: bool = False
    """Losses with no counter arrive in bursts, so they cannot take the bar's step."""

    counts: Counts = field(default_factory=dict)
    state_file_step: int = -1
    """How far `trainer_state.json` has been read, since each one repeats the whole history."""
    metric_sources: dict[str, int] = field(default_factory=dict)
    """The first file to give each metric with steps. Others' stepless values are duplicates."""
    stepless_nan_source: int | None = None
    """The file with no steps that has shown a NaN loss, until one with steps shows it too."""
    last_loss_is_nan: bool = False

    @property
    def dicts(self) -> int:
        return self.counts.get(DICTS, 0)

    @property
    def is_blank(self) -> bool:
        """Nothing is known of the run, whose first attempt this is."""
        blank = Attempt(1)
        return all(getattr(self, name) == getattr(blank, name) for name in blank.__struct_fields__)

    @property
    def has_ended(self) -> bool:
        return self.failure is not None or self.finished or self.stopped_early


class Judged(Struct, omit_defaults=True):
    """For each metric, the steps of the newest attempt that the detectors have been given."""

    first: dict[str, int] = {}
    last: dict[str, int] = {}
    last_non_finite: dict[str, int] = {}
    had_late_nan: bool = False


class ConfigSource(IntEnum):
    """Where settings disagree, the higher source is believed."""

    CONFIG_FILE = 0
    LOG = 1
    STATE_FILE = 2


class TrackerState(RunState):
    """A run, with what only tracking needs to know of it."""

    attempts: list[AttemptState] = field(default_factory=lambda: [AttemptState(1)])
    files: dict[int, FileState] = field(default_factory=dict)
    configs: list[RunConfig] = field(default_factory=lambda: [RunConfig() for _ in ConfigSource])
    pace: Pace = field(default_factory=Pace)
    earlier_time: tuple[Span, ...] = ()
    """Time that no attempt's timesheet has: from before an upgrade, or a rebuild of this state."""
    judged: Judged = field(default_factory=Judged)
    next_clues: dict[str, Clue] = field(default_factory=dict)
    """The ranks of the next launch have named their hosts, but its attempt has yet to begin."""
    replay_due: bool = False
    """Earlier history has turned up, and the detectors are to go over it once all is read."""
    has_duplicates: bool = False
    """Some stored values may be duplicates, which are to be taken out once all is read."""
    counts_batches: bool = False
    """The run's steps are batches, several to each of the optimizer's steps."""

    @property
    def attempt(self) -> AttemptState:
        return self.attempts[-1]

    def has_console(self) -> bool:
        return any(file.kind is FileKind.LOG and file.has_steps for file in self.files.values())

    def console_with_losses(self) -> FileState | None:
        """The newest attempt's console log, if it has shown losses at steps of its own."""
        for file in self.files.values():
            is_newest = file.current.number == self.attempt.number
            if file.kind is FileKind.LOG and is_newest and file.current.loss_steps:
                return file
        return None
