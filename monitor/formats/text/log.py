"""What the formats in one file share: who counts the steps, and where their events go."""

from msgspec import Struct, field

from monitor.formats.text.counter import Authority, EpochCounter, Position
from monitor.formats.text.line import Line
from monitor.formats.text.skips import SkipFilter
from monitor.formats.text.training_bar import TrainingBar
from monitor.model.config import RunConfig
from monitor.model.events import (
    Activity,
    Configured,
    Event,
    Failure,
    Finish,
    Launch,
    Overflow,
    Phase,
    Progress,
    Reading,
    Saved,
)
from monitor.model.values import EVAL_LOSS, LOSS, MAX_STEP


class Log(Struct, omit_defaults=True):
    events: list[Event] = []
    held: Reading | None = None
    """A reading that the next lines may still add to or correct."""
    rest: str = ""
    """Text that was glued to the line just read, and is to be read as a line of its own."""
    listening: list[str] = []
    """Formats that are inside a block, and so are given every line."""
    skimmer: str = ""
    """The format whose `skim` is tried first."""
    formats: list[str] = []
    config: RunConfig = field(default_factory=RunConfig)

    bar: TrainingBar = field(default_factory=TrainingBar)
    trainer: bool = False
    """The Hugging Face Trainer writes here, so any other loss is some script's own print."""
    resumed: bool = False
    leader: str = ""
    authority: Authority = Authority.NONE
    counter: EpochCounter = field(default_factory=EpochCounter)
    epoch: int | None = None
    """From a heading such as `Epoch 3/10`, for the lines below it."""
    epochs: int | None = None
    step: int | None = None
    rank: int | None = None
    rank_step: int = 0
    moves: int = 0
    losses: int = 0
    """How many lines have given a training or an evaluation loss."""
    step_losses: bool = False
    phase: Phase | None = None
    failed: bool = False
    failed_at_move: int = 0
    finished: bool = False
    skips: SkipFilter = field(default_factory=SkipFilter)
    stirred: Activity | None = None
    """Another bar has moved, and nothing has happened since."""

    @property
    def just_failed(self) -> bool:
        """No step or reading has come since the last error."""
        return self.failed and self.moves == self.failed_at_move

    def recognise(self, name: str) -> None:
        if name not in self.formats:
            self.formats.append(name)

    def listen(self, name: str, wanted: bool) -> None:
        self.listening = [other for other in self.listening if other != name] + [name] * wanted

    def leads(self, name: str, authority: Authority) -> bool:
        """Whether this counter is the one to follow. It takes over from a lower one."""
        if name == self.leader:
            self.authority = max(self.authority, authority)
            return True
        if authority <= self.authority:
            return False
        self.release()
        if self.authority is Authority.GUESS:
            self.events.append(Launch())
            self.step = None
        self.leader, self.authority = name, authority
        self.counter, self.rank = EpochCounter(), None
        return True

    def is_copy(self, step: int, rank: int) -> bool:
        """Whether this is a slower rank telling of a step that the log has passed."""
        own_last = -1
        if self.rank is None or rank == self.rank:
            self.rank, own_last, self.rank_step = rank, self.rank_step, step
        return own_last <= step < (self.step or 0) and not (self.failed or self.finished)

    def moved_to(self, step: int) -> None:
        if step != self.step:
            self.step, self.phase, self.failed = step, None, False
            self.moves += 1

    def take_step(
        self,
        line: Line,
        step: int,
        total: int | None,
        metrics: dict[str, float],
        *,
        step_seconds: float | None = None,
        elapsed: float | None = None,
    ) -> None:
        """A line of the leading counter."""
        if step > MAX_STEP or (line.rank is not None and self.is_copy(step, line.rank)):
            return
        self.release()
        if LOSS not in metrics and step < (self.step or 0) // 2:
            self.events.append(Launch(at=line.at, line=line.text))
        self.moved_to(step)
        total = total if total and step <= total <= MAX_STEP else None
        if not metrics:
            self.events.append(Progress(step, total, elapsed, at=line.at, line=line.text))
            return
        self.step_losses = self.step_losses or LOSS in metrics
        self.losses += LOSS in metrics or EVAL_LOSS in metrics
        self.events.append(
            Reading(metrics, step, total, step_seconds, elapsed, at=line.at, line=line.text)
        )

    def take_position(
        self,
        line: Line,
        position: Position,
        metrics: dict[str, float],
        step_seconds: float | None = None,
    ) -> None:
        """A line of the leading counter, which may start again with each epoch."""
        self.take_step(line, *self.counter.place(position), metrics, step_seconds=step_seconds)

    def note(self, line: Line, metrics: dict[str, float], step: int | None = None) -> None:
        """A reading that moves no counter: an evaluation, say."""
        if metrics:
            self.release()
            self.moves += 1
            self.losses += LOSS in metrics or EVAL_LOSS in metrics
            self.events.append(Reading(metrics, step, at=line.at, line=line.text))

    def release(self) -> None:
        if self.held is not None:
            self.events.append(self.held)
            self.held = None

    def overflow(
        self, line: Line, before: float | None, after: float | None, *, single: bool = False
    ) -> None:
        if self.skips.is_new(before, after, line.at, self.moves, single):
            self.events.append(Overflow(before, after, at=line.at, line=line.text))

    def activity(self, line: Line, phase: Phase, *, done: bool = False) -> None:
        self.phase = None if done else phase
        self.events.append(Activity(phase, done, at=line.at, line=line.text))

    def saved(
        self, line: Line, path: str, step: int | None = None, *, deleted: bool = False
    ) -> None:
        self.release()
        self.events.append(Saved(path, step, deleted, at=line.at, line=line.text))

    def configure(self, line: Line, config: RunConfig) -> None:
        if config != RunConfig():
            self.config = self.config.updated(config)
            self.events.append(Configured(config, at=line.at, line=line.text))

    def launch(
        self, line: Line, resumed_from: int | None = None, checkpoint: str | None = None
    ) -> None:
        self.release()
        self.events.append(Launch(resumed_from, checkpoint, at=line.at, line=line.text))
        self.bar, self.resumed = TrainingBar(), self.resumed or resumed_from is not None
        self.leader, self.authority = "", Authority.NONE
        self.step = self.epoch = self.epochs = self.phase = None
        self.failed = self.finished = False
        self.skips.recent = []

    def may_launch(
        self, line: Line, resumed_from: int | None = None, checkpoint: str | None = None
    ) -> None:
        """For words that are also printed during a run or after it, and then mean no launch."""
        if self.failed or not (self.finished or self.step or self.authority > Authority.GUESS):
            self.launch(line, resumed_from, checkpoint)

    def finish(self, line: Line, step: int | None = None) -> None:
        self.release()
        self.finished = True
        self.events.append(Finish(step, at=line.at, line=line.text))

    def fail(self, failure: Failure) -> None:
        self.release()
        self.failed, self.failed_at_move = True, self.moves
        self.events.append(failure)
