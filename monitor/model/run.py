"""What is known of a run, all its files taken together."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, field

from monitor.model.clues import Clue
from monitor.model.config import RunConfig
from monitor.model.events import Failure, Phase
from monitor.model.jobs import JobFacts


class Status(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STALLED = "stalled"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNFINISHED = "unfinished"


class CheckpointStatus(StrEnum):
    WHOLE = "whole"
    WRITING = "writing"
    CORRUPT = "corrupt"
    DELETED = "deleted"
    UNSEEN = "unseen"


class Checkpoint(Struct, frozen=True):
    name: str
    step: int | None
    status: CheckpointStatus
    path: str | None = None
    """Where it is on this machine; None while it is unseen."""
    size_bytes: int | None = None
    modified: float | None = None
    """The newest modification time among its files."""
    problem: str | None = None
    """Why it is not whole, naming the file."""
    attempt: int = 1
    kept_at: str | None = None
    """A copy by hard links, which outlives the trainer's own rotation."""
    nan_in: str | None = None
    """The file and tensor in which a sample of the weights held a NaN."""
    spoiled: bool = False
    """It is complete, but training should not resume from it."""


class AttemptTimes(Struct, omit_defaults=True):
    """In log time, as far as the log's lines have timestamps."""

    began: float | None = None
    first_step: float | None = None
    last_step: float | None = None
    ended: float | None = None
    """The time of its last line so far."""

    def see(self, at: float) -> None:
        self.began, self.ended = self.began or at, max(self.ended or at, at)


class Attempt(Struct):
    """One launch of a job."""

    number: int
    resumed_from: int | None = None
    step: int | None = None
    total_steps: int | None = None
    trained: bool = False
    """It has surely taken a step: more was seen than a bar that might be counting anything."""
    finished: bool = False
    failure: Failure | None = None
    """The first error that no step has followed."""
    failure_step: int | None = None
    job: JobFacts | None = None
    """The scheduler's job that it ran in."""
    successor: str | None = None
    """The id of a job that is queued to go on from it, which after a requeue is its own."""
    checkpoint: str | None = None
    """The one that it tried to resume from, as its log writes the path."""
    failures: list[Failure] = []
    """The headline and origin of each error of its death, to tell the next launch's from them."""
    clues: dict[str, Clue] = {}
    """What its logs show of each process. These two are kept only for the last few attempts."""
    stopped_early: bool = False
    """It said that it would stop on a signal or a timer, so its clean exit is no finish."""
    times: AttemptTimes = field(default_factory=AttemptTimes)
    dataset: str | None = None
    """The training data that was named when it took its first step."""
    epoch_steps: int | None = None
    """The length of an epoch, where a counter starts again with each."""

    @property
    def caught_its_errors(self) -> bool:
        return bool(self.failures) and all(each.caught for each in self.failures)


class RestartStage(StrEnum):
    WATCHING = "watching"
    RESTARTING = "restarting"
    GIVING_UP = "giving_up"
    """In this stage and the one above, the job is being stopped."""
    OVER = "over"


class Restarts(Struct, omit_defaults=True):
    """What `trainmon run --restart` has decided."""

    stage: RestartStage = RestartStage.WATCHING
    count: int = 0
    checkpoint: str | None = None
    """The path that the newest restart resumes from."""


class RunState(Struct):
    name: str
    attempts: Sequence[Attempt] = field(default_factory=lambda: [Attempt(1)])
    config: RunConfig = field(default_factory=RunConfig)
    checkpoints: dict[str, Checkpoint] = {}
    overflows: int = 0
    loss_scale: float | None = None
    seconds_per_step: float | None = None
    phase: Phase | None = None
    """What the job said it was doing since its last step."""
    seconds_timed: float = 0.0
    """How long the newest attempt has trained, by the log's own clock."""
    restarts: Restarts = field(default_factory=Restarts)

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def job(self) -> JobFacts | None:
        return self.attempt.job

    def planned_steps(self, attempt: Attempt) -> int | None:
        return attempt.total_steps or self.config.total_steps or self.config.max_steps
