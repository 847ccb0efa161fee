"""What the readers of one file share: whose counter leads, and where their events go."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import groupby
from math import inf
from operator import attrgetter
from typing import cast

from msgspec import Struct, field, structs

from monitor.formats.text.clock import Clock, durations
from monitor.formats.text.error_clues import clue_of
from monitor.formats.text.line import Line
from monitor.formats.text.rows import Evidence, Rows
from monitor.formats.text.slots import Role
from monitor.model.columns import chained
from monitor.model.config import RunConfig
from monitor.model.events import (
    Activity,
    Batch,
    Configured,
    Event,
    Failure,
    Finish,
    Launch,
    LaunchHint,
    Phase,
    Progress,
    Unit,
)
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_RANKS_APART_SECONDS = 5
_COLUMNS = ("offsets", "counters", "epochs", "times", "elapsed", "step_seconds")
_get_columns = attrgetter(*_COLUMNS)
_get_scalars = attrgetter(
    "template",
    "unit",
    "size",
    "rounded_to",
    "planned_epochs",
    "first_epoch",
    "leads",
    "is_fallback",
)


class Authority(IntEnum):
    """Of two counters in one log, the higher is followed."""

    NONE = 0
    GUESS = 1
    """A bar that might be counting anything."""
    HINT = 2
    """Lines with a counter and no loss."""
    BAR = 3
    LOSS = 4
    """Lines, or a bar, with a counter and the loss."""
    FRAMEWORK = 5
    USER = 6


class Position(Struct, omit_defaults=True, gc=False):
    """Where a line says that training stands: at `counter` of `size`, in `epoch` of `epochs`."""

    counter: int | None = None
    size: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    unit: Unit = Unit.STEP_OR_BATCH
    first_epoch: int | None = None
    rounded_to: int = 1

    def batch(self, metrics: dict[str, list[float]], lines: Sequence[str]) -> Batch:
        """Every row stands here. Where the counter or the epoch varies, set its column after."""
        return Batch(
            metrics=metrics,
            lines=lines,
            counters=None if self.counter is None else [self.counter] * len(lines),
            unit=self.unit,
            size=self.size,
            rounded_to=self.rounded_to,
            epochs=None if self.epoch is None else [self.epoch] * len(lines),
            planned_epochs=self.epochs,
            first_epoch=self.first_epoch,
        )


def batch_of(
    rows: Rows, slots: dict[str, int], at: Position, template: int, *, leads: bool = True
) -> Batch:
    metrics = {name: rows.numbers(slot) for name, slot in slots.items()}
    if at.epoch is not None and LOSS in metrics and EPOCH not in metrics:
        metrics[EPOCH] = [float(at.epoch)] * len(rows)
    batch = at.batch(metrics, rows.evidence())
    batch.template, batch.leads = template, leads
    batch.offsets, batch.times = list(rows.offsets), rows.times and list(rows.times)
    if (slot := rows.template.by_role.get(Role.STEP_SECONDS)) is not None and leads:
        unit = rows.template.slots[slot].seconds
        batch.step_seconds = [length * unit for length in rows.numbers(slot)]
    if (slot := rows.template.by_role.get(Role.ELAPSED)) is not None:
        batch.elapsed = durations(rows.texts(slot))
    return batch


def merged(events: list[Event]) -> list[Event]:
    """Makes one batch of each run of like ones."""
    result: list[Event] = []
    for kind, group in groupby(events, _kind):
        alike = list(group)
        result += [_joined(cast(list[Batch], alike))] if kind and len(alike) > 1 else alike
    return result


def _kind(event: Event) -> tuple[object, ...]:
    if not isinstance(event, Batch):
        return ()
    return *_get_scalars(event), *event.metrics, *map(bool, _get_columns(event))


def _joined(batches: list[Batch]) -> Batch:
    first = batches[0]
    columns = {n: chained(map(attrgetter(n), batches)) for n in _COLUMNS if getattr(first, n)}
    metrics = {name: chained(batch.metrics[name] for batch in batches) for name in first.metrics}
    lines = Evidence(chained(Evidence.of(batch.lines).lines for batch in batches))
    return structs.replace(first, metrics=metrics, lines=lines, **columns)


class Log(Struct, omit_defaults=True):
    events: list[Event] = []
    held_bar: Progress | None = None
    held_row: Batch | None = None
    """The newest drawing of the bar, which the next may replace. Any other event sends it."""
    held_step: Batch | None = None
    """A training row that waits for more lines of its step. Any other event sends it."""
    held_evaluation: Batch | None = None
    """The last loss in an evaluation's bar. It is sent if training goes on with no other told."""
    tells_evaluations: bool = False
    gathered: list[Line] = []
    """What blocks have put together from several lines, to be read as one."""
    sign_of_life: Activity | None = None
    """Another bar has moved, and nothing has happened since."""

    clock: Clock = field(default_factory=Clock)
    formats: list[str] = []
    config: RunConfig = field(default_factory=RunConfig)
    trainer: bool = False
    """The Hugging Face Trainer writes here, so any other loss is some script's own print."""
    loss_subject: str = "-"
    """What the training loss measures, such as `rmse`."""
    has_users_loss: bool = False
    header: tuple[str, ...] = ()
    """The columns of the last table."""
    evaluation_heading: int | None = None
    """The offset of a line such as `Validation:`, which waits for its loss."""
    epoch: int | None = None
    """From a heading such as `Epoch 3/10`, for the lines below it."""
    epochs: int | None = None
    epoch_opened_at: float | None = None

    leader: str = ""
    """Whose counter is followed: a bar's, some lines' or a user's pattern's."""
    authority: Authority = Authority.NONE
    at: Position = field(default_factory=Position)
    """Where the leading counter stands."""
    began: bool = False
    """That counter has left 0 since the launch."""
    launches: int = 0
    resumed: bool = False
    hinted_at_step: int | None = None
    """Where `steps` stood when the log last seemed to begin again."""
    hinted_in_epoch: int | None = None
    moves: int = 0
    """How many steps and readings there have been."""
    steps: int = 0
    """How many of those were training's own."""
    losses: int = 0
    """How many lines have given a training or an evaluation loss."""
    phase: Phase | None = None
    failed: bool = False
    failed_at_move: int = 0
    launcher_failed: bool = False
    """The last error was an old torch launcher's, whose buffered banner comes after it."""
    lines_after_error: int | None = None
    """Counts ordinary output below an error, which shows that the job outlived it."""
    finished: bool = False

    @property
    def just_failed(self) -> bool:
        return self.failed and self.moves == self.failed_at_move

    @property
    def ended(self) -> bool:
        return self.failed or self.finished

    @property
    def held(self) -> list[Event]:
        return [each for each in (self.held_bar, self.held_step, self.held_row) if each is not None]

    def heading(self) -> Position:
        return Position(epoch=self.epoch, epochs=self.epochs)

    def recognise(self, name: str) -> None:
        if name and name not in self.formats:
            self.formats.append(name)

    def send(self, event: Event, line: Line | None = None) -> None:
        """The `line` that told of the event gives it its time and its evidence."""
        self.release()
        if line is not None:
            event.at, event.line = line.at, line.evidence
        if event.at is not None and not (self.clock.dated or self.clock.relied_on):
            # A later stamp may yet give the year, and this time would then be decades off.
            event.at = event.at if isinstance(event, Failure) else None
        self.events.append(event)

    def send_rows(self, batch: Batch) -> None:
        self.release()
        self.moves += len(batch)
        if LOSS in batch.metrics or EVAL_LOSS in batch.metrics:
            self.losses += len(batch)
        if EVAL_LOSS in batch.metrics:
            self.tells_evaluations, self.held_evaluation = True, None
        self.clock.relied_on |= bool(batch.times and batch.leads and not self.clock.dated)
        self.events.append(batch)

    def hold_step(self) -> Batch:
        """Takes back the training rows that were sent last."""
        step = self.held_step = cast(Batch, self.events.pop())
        return step

    def hold_evaluation(self, row: Rows, slot: int, template: int) -> None:
        if self.began and not (self.tells_evaluations or self.may_start_over):
            batch = batch_of(row, {EVAL_LOSS: slot}, Position(), template, leads=False)
            self.held_evaluation = structs.replace(batch, is_fallback=True)

    def release_evaluation(self) -> None:
        if self.held_evaluation is not None:
            self.release()
            self.events.append(self.held_evaluation)
            self.held_evaluation = None

    def release(self) -> None:
        """Sends the events that are held back, but for the evaluation."""
        for event in (self.held_bar, self.held_step):
            if event is not None:
                self.events.append(event)
        self.held_bar = self.held_step = None
        if self.held_row is not None:
            row, self.held_row = self.held_row, None
            self.send_rows(row)

    def last_offset(self) -> int:
        """That of the last row which has been sent or is held, or else -1."""
        batches = (event for event in self.events + self.held if isinstance(event, Batch))
        return max((batch.offsets[-1] for batch in batches if batch.offsets), default=-1)

    def claims_lead(self, name: str, authority: Authority) -> bool:
        """Whether this counter is the one to follow. It takes over from a lower one."""
        if name == self.leader:
            self.authority = max(self.authority, authority)
            return True
        if authority <= self.authority:
            return False
        if self.authority is Authority.GUESS:
            self.forget_bar()
        self.leader, self.authority = name, authority
        return True

    def forget_bar(self) -> None:
        """A launch with no line tells tracking that the doubtful bar counted something else."""
        self.send(Launch())
        self.at, self.began = Position(), False

    def move_to(self, at: Position) -> None:
        if at.counter != self.at.counter or at.epoch != self.at.epoch:
            self.phase, self.sign_of_life = None, None
            self.failed, self.lines_after_error = False, None
            self.began |= bool(at.counter)
        if at.epoch is not None and at.epoch + 1 < (self.at.epoch or 0):
            self.epoch = at.epoch  # The last heading was an earlier training's.
        self.at = at

    def activity(self, line: Line, phase: Phase, *, done: bool = False) -> None:
        self.phase = None if done else phase
        self.send(Activity(phase, done), line)

    def evaluating(self, line: Line) -> None:
        if self.phase is Phase.EVALUATING:
            self.sign_of_life = Activity(Phase.EVALUATING, provisional=True, line=line.evidence)
        elif self.at.counter is not None:
            self.activity(line, Phase.EVALUATING)

    def configure(
        self, line: Line, config: RunConfig, settings: dict[str, object] | None = None
    ) -> None:
        if settings or config != RunConfig():
            self.config = self.config.updated(config)
            self.send(Configured(config, settings or {}), line)

    def launch(
        self, line: Line, resumed_from: int | None = None, checkpoint: str | None = None
    ) -> None:
        # A slower rank prints the same opening, but at much the same time.
        is_later = (line.at or 0) > (self.epoch_opened_at or inf) + _RANKS_APART_SECONDS
        is_relaunch = self.abandoned_epoch is not None and is_later
        self.send(Launch(resumed_from, checkpoint, is_relaunch=is_relaunch), line)
        self.launches += 1
        self.resumed |= resumed_from is not None
        self.leader, self.authority, self.at = "", Authority.NONE, Position()
        self.epoch = self.epochs = self.phase = self.hinted_in_epoch = None
        self.lines_after_error = self.evaluation_heading = self.held_evaluation = None
        self.began = self.failed = self.finished = False

    def hint_at_launch(self, line: Line) -> None:
        self.send(LaunchHint(), line)
        self.hinted_at_step, self.hinted_in_epoch = self.steps, self.epoch
        self.evaluation_heading = None

    @property
    def may_start_over(self) -> bool:
        """The next row may be another launch's, and so is no copy of the last."""
        return self.ended or self.hinted_at_step == self.steps

    @property
    def abandoned_epoch(self) -> int | None:
        """The epoch that was open when the log seemed to begin again, until a step follows."""
        return self.hinted_in_epoch if self.hinted_at_step == self.steps else None

    @property
    def is_idle(self) -> bool:
        """No run is under way, so words that scripts also print in mid-run mean a launch."""
        return self.failed or not (self.finished or self.began or self.authority > Authority.GUESS)

    def finish(self, line: Line, step: int | None = None, epoch: float | None = None) -> None:
        self.finished = True
        self.release_evaluation()
        self.send(Finish(step, epoch), line)

    def fail(self, failure: Failure, line: Line) -> None:
        failure.lines = failure.lines or (line.evidence,)
        self.send(failure, line)
        if clue := clue_of(failure):
            self.events.append(clue)
        self.failed, self.failed_at_move = True, self.moves
        self.launcher_failed = "CalledProcessError" in failure.line
        self.lines_after_error = None if failure.final or failure.uncaught else 0
