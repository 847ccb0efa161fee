"""Picks the training bar out of the many that a job draws, and follows it."""

from typing import TYPE_CHECKING

from msgspec import Struct, field

from monitor.formats.text.bar import Bar, Role
from monitor.formats.text.counter import Authority, EpochCounter, Position
from monitor.formats.text.line import Line
from monitor.formats.text.side_bar import SideBar, phase_of
from monitor.model.events import Activity, Launch, Phase, Progress

if TYPE_CHECKING:
    from monitor.formats.text.log import Log

LEADER = "bar"
_LAGGING_RANK_STEPS = 2
_LAGGING_RANK_SECONDS = 1
_LEAP_OF_A_RESUME = 10
_PATIENCE_WITH_RIVAL = 50
_QUICK_STEP_SECONDS = 0.5
"""Under this, tqdm may leave steps undrawn until the bar is closed."""


class TrainingBar(Struct, omit_defaults=True):
    authority: Authority = Authority.NONE
    count: int = 0
    total: int | None = None
    epoch: int | None = None
    elapsed: float | None = None
    nested: bool = False
    labelled: bool = False
    step: int = 0
    planned: int | None = None
    counter: EpochCounter = field(default_factory=EpochCounter)
    moves: int = 0
    side: SideBar | None = None
    """The other bar that was drawn last."""
    side_is_last: bool = False
    wiped: bool = False
    logged_step: int = 0
    longest_done: int = 0
    """The longest unlabelled bar that ran to its end before this one."""
    shares_steps: bool = False
    """Lines beside it state the same steps."""
    may_repeat: bool = False
    printed: bool = False
    """The Trainer has printed a loss beside it."""
    parted: bool = False
    """It has moved once since an error."""

    @property
    def complete(self) -> bool:
        return self.total is not None and self.count >= self.total

    def see(self, bar: Bar, line: Line, log: "Log", claim: Authority) -> bool:
        """`claim` is how much the bar looks like training. True if its steps are the log's."""
        wiped, self.wiped = self.wiped, False
        if claim and self._continues(bar, log):
            if self._went_back(bar):
                return self._start_over(bar, line, log, claim)
            self.authority = max(self.authority, claim)
            return self.advance(bar, line, log, wiped=wiped)
        if claim and self._yields_to(bar, log, claim, wiped):
            return self._replace(bar, line, log, claim, wiped=wiped)
        self._note_side(bar, line, log, rival=bool(claim))
        return False

    def advance(self, bar: Bar, line: Line, log: "Log", *, wiped: bool = False) -> bool:
        parting = self._may_be_parting(bar, log)
        self.parted = parting or (self.parted and bar.count == self.count)
        logged = wiped and not self.side_is_last and not self.labelled and bar.count > 0
        if self.moves == 0 and bar.count > 0:
            self._note_first_move(bar, line, log)
        self.count, self.total, self.elapsed = bar.count, bar.total, bar.elapsed
        self.side_is_last = False
        if bar.epoch is not None or self.counter.per_epoch:
            self.epoch = bar.epoch
            first = (1 if bar.epoch else 0) if "Lightning" not in log.formats else 0
            known = first if self.counter.epoch is None and bar.epoch in (0, 1) else None
            position = Position(bar.count, bar.total, bar.epoch, bar.epochs or log.epochs, known)
            step, self.planned = self.counter.place(position)
            if bar.epoch is None and bar.total and log.epochs:
                self.planned = bar.total * log.epochs
        else:
            # Lightning first draws one epoch's bar under this label.
            is_opening = bar.label == "Training" and "Lightning" in log.formats
            step, self.planned = bar.count, None if is_opening else bar.total
        moved = step > self.step
        self.step = step
        self.moves += moved
        if parting:
            log.step = step
            log.events.append(Progress(step, self.planned, parting=True, line=line.text))
            return True
        return self._tell(line, log, moved=moved, logged=logged)

    def _may_be_parting(self, bar: Bar, log: "Log") -> bool:
        """A dying job closes its bar, which draws it once more."""
        if not (log.failed and log.leader == LEADER and self.moves) or self.parted:
            return False
        is_quick = (self.elapsed or 0) < _QUICK_STEP_SECONDS * self.count
        return is_quick and bar.count > self.count and bar.epoch == self.epoch

    def _tell(self, line: Line, log: "Log", *, moved: bool, logged: bool) -> bool:
        step = self.step
        logged = logged and step != self.logged_step
        if logged:
            self.logged_step, self.authority = step, max(self.authority, Authority.BAR)
        if not log.leads(LEADER, self.authority):
            log.stirred = Activity(log.phase or Phase.PREPARING, provisional=True)
            return False
        if moved or logged or log.step is None:
            if log.held is not None and log.held.step != step:
                log.release()
            log.moved_to(step)
            log.stirred = None
            sure = self.authority > Authority.GUESS
            log.events.append(
                Progress(step, self.planned, self.elapsed, sure, logged, at=line.at, line=line.text)
            )
        return True

    def confirm(self, line: Line, log: "Log", *, relaunched: bool) -> None:
        """The Trainer has printed a loss, so the bar that it was drawing is the training bar."""
        side = self.side
        if side and side.rival and self.side_is_last and (self.wiped or relaunched):
            bar = Bar(Role.UNLABELLED, side.count, side.total, side.elapsed)
            wiped = self.wiped
            self._replace(bar, line, log, Authority.FRAMEWORK)
            log.bar.wiped = wiped
        elif self.authority and (self.wiped or self.labelled or not self.complete):
            self.authority = Authority.FRAMEWORK
            log.leads(LEADER, self.authority)

    def confirm_by_epoch(self, line: Line, log: "Log", *, numbered: bool) -> None:
        """A loss with no step: an unlabelled bar counts epochs, or else one epoch's batches."""
        if self.authority is not Authority.GUESS or not self.count:
            return
        if self.complete and (numbered or self.longest_done > self.count):
            # It was one epoch's, or it prepared the data: either way its end is not the run's.
            size = max(self.longest_done, self.count)
            self._replace(Bar(Role.UNLABELLED, size, None, None), line, log, Authority.BAR)
            log.bar.total = size
        log.bar.authority, log.bar.may_repeat = Authority.BAR, True
        log.bar.counter.per_epoch = log.bar.complete or None
        log.bar.counter.index = log.bar.count

    def spans_first_of(self, epochs: int, line: Line, log: "Log") -> None:
        """A bar that is full as the first epoch ends did not show the whole plan."""
        if not self.complete or log.leader != LEADER:
            return
        log.epochs = epochs
        if self.step == self.planned:
            self.planned = self.step * epochs
            log.events.append(Progress(self.step, self.planned, at=line.at, line=line.text))

    def is_glimpsed_by(self, bar: Bar, log: "Log") -> bool:
        """A copy of a terminal has the Trainer's dicts, and its bar only where a line broke it."""
        unknown = self.authority <= Authority.GUESS and not (
            self.side and self.side.total == bar.total
        )
        return self.printed and unknown and bar.count > 0 and (log.finished or not bar.complete)

    def evaluated(self) -> None:
        if self.side:
            self.side.rival = False

    def step_for(self, index: int, log: "Log") -> int | None:
        """The global step of a line, if its counter is the one that the bar shows."""
        if log.leader != LEADER or self.authority >= Authority.LOOP:
            return None
        gap, step = min(
            (abs(index - self.count), self.step - self.count + index),
            (abs(index - self.step), index),
        )
        if not self.shares_steps and (gap > max(2, index // 10) or self.side_is_last or not index):
            return None
        self.shares_steps, self.authority = True, Authority.BAR
        log.leads(LEADER, self.authority)
        return step

    def peek(
        self, bar: Bar, line: Line, log: "Log", claim: Authority
    ) -> Progress | Activity | None:
        """What a drawing that is not yet ended shows, with nothing changed."""
        ours = log.leader == LEADER and claim and self._continues(bar, log)
        if ours and self._may_be_parting(bar, log):
            return None
        if ours and bar.epoch == self.epoch and bar.count >= self.count:
            step = self.step - self.count + bar.count
            sure = max(self.authority, claim) > Authority.GUESS
            return Progress(step, self.planned, bar.elapsed, sure, False, True, line=line.text)
        if ours or (log.finished and not claim):
            return None
        phase = phase_of(bar, training_began=bool(log.step))
        return Activity(phase, provisional=True, line=line.text)

    def _continues(self, bar: Bar, log: "Log") -> bool:
        if not self.authority or (bar.nested and not self.nested and bar.role is Role.UNLABELLED):
            return False
        if bar.epoch is not None and self.epoch is not None and bar.epoch != self.epoch:
            return True
        if bar.total != self.total:
            # Lightning resizes its bar to take in validation, and so may a data loader.
            return bar.epoch is not None and bar.epoch == self.epoch and bar.count > self.count > 0
        evaluating = log.phase is Phase.EVALUATING and bar.role is Role.UNLABELLED
        return not (evaluating and bar.count < self.count and not log.failed)

    def _went_back(self, bar: Bar) -> bool:
        if bar.epoch is not None and self.epoch is not None and bar.epoch != self.epoch:
            return bar.epoch < self.epoch or bar.count == 0
        return bar.count < self.count

    def _start_over(self, bar: Bar, line: Line, log: "Log", claim: Authority) -> bool:
        """A bar like the training bar is behind it: a new epoch, a new launch or a slow rank."""
        ended = log.failed or log.finished
        if self.epoch is not None and bar.epoch is not None:
            # A new epoch's bar is first drawn with the old label and the old numbers.
            stale = bar.count == 0 and (bar.epoch > self.epoch or self.complete)
            if stale and not (ended and bar.epoch < self.epoch):
                return False
        elif self._rolls_over() and not log.trainer and not ended:
            if bar.count == 0:
                return False
            self.counter.size = self.total or self.count
            self.counter.next_epoch()
            return self.advance(bar, line, log)
        restarted = bar.count == 0 or (bar.elapsed or 0) < (self.elapsed or 0) / 2
        if bar.epoch != self.epoch:
            restarted = restarted or bar.count < (bar.total or 0) / 2
        if ended or (restarted and not self._is_a_slower_ranks(bar)):
            return self._replace(bar, line, log, claim)
        return False

    def _is_a_slower_ranks(self, bar: Bar) -> bool:
        soon = self.labelled and (self.elapsed or 0) - (bar.elapsed or 0) <= _LAGGING_RANK_SECONDS
        return bar.epoch == self.epoch and (soon or self.count - bar.count <= _LAGGING_RANK_STEPS)

    def _rolls_over(self) -> bool:
        by_epoch = self.labelled or self.may_repeat or self.shares_steps
        # A quick bar that clears itself may never be drawn near its end.
        nearly_done = self.count >= 0.9 * (self.total or 0) - 1 or (self.elapsed or 0) < 2
        return nearly_done and (by_epoch or self.authority is Authority.LOOP)

    def _yields_to(self, bar: Bar, log: "Log", claim: Authority, wiped: bool) -> bool:
        side = self.side if self.side and self.side.total == bar.total else None
        if self.printed and max(claim, self.authority) is Authority.GUESS:
            return log.failed or (wiped and side is not None and side.rival and bar.count > 0)
        if not self.authority or claim > self.authority:
            evaluates = self.labelled and self.moves and bar.role is not Role.TRAINING
            return not evaluates and not (log.finished and claim is Authority.GUESS)
        if (bar.nested and not self.nested) or (side and not side.rival and self.side_is_last):
            return False
        if self.authority is Authority.GUESS:
            return not log.finished and log.phase is not Phase.EVALUATING
        if bar.role is Role.TRAINING:
            return not self.moves or log.failed or log.finished
        if side is None or not self.side_is_last or not bar.count:
            return False
        outlasts = claim is Authority.LOOP and bar.count > _PATIENCE_WITH_RIVAL
        return wiped or (outlasts and not self.complete) or (claim is Authority.LOOP and log.failed)

    def _replace(
        self, bar: Bar, line: Line, log: "Log", claim: Authority, *, wiped: bool = False
    ) -> bool:
        doubtful = self.authority is Authority.GUESS
        if self.authority > Authority.GUESS and log.leader == LEADER:
            log.launch(line)
        elif doubtful and log.leader == LEADER and not (log.failed or self.printed):
            log.events.append(Launch())
            log.step = None
        done = max(self.longest_done, self.count if doubtful and self.complete else 0)
        labelled = bar.role is Role.TRAINING
        log.bar = TrainingBar(claim, nested=bar.nested, labelled=labelled, longest_done=done)
        if bar.epoch is not None and "Lightning" in log.formats:
            log.bar.counter = EpochCounter(per_epoch=True, first_epoch=0)
        elif labelled and bar.epoch is None and log.epochs and "step" not in bar.label.lower():
            # It was opened below a heading such as `Epoch 1/10`.
            log.bar.counter.per_epoch = bar.total != log.config.total_steps or None
        return log.bar.advance(bar, line, log, wiped=wiped)

    def _note_first_move(self, bar: Bar, line: Line, log: "Log") -> None:
        if log.authority > self.authority and log.leader != LEADER:
            return
        watched_from_zero = log.leader == LEADER and log.step == 0 and not self.printed
        leapt = watched_from_zero and bar.count > _LEAP_OF_A_RESUME and not bar.values
        if leapt and not (log.resumed or bar.complete) and bar.epoch is None:
            log.events.append(Launch(bar.count - 1, leapt=True, at=line.at, line=line.text))
        elif (log.failed and self.authority > Authority.GUESS) or (log.failed and log.step == 0):
            log.events.append(Launch(at=line.at, line=line.text))
        log.resumed = False

    def _note_side(self, bar: Bar, line: Line, log: "Log", *, rival: bool) -> None:
        earlier, side = self.side, SideBar.of(bar, rival=rival)
        phase = phase_of(bar, training_began=bool(log.step))
        if earlier and side.redraws(earlier):
            side.rival = side.rival and earlier.rival
            if side.count > earlier.count:
                log.stirred = Activity(phase, provisional=True, line=line.text)
        else:
            log.events.append(Activity(phase, at=line.at, line=line.text))
            log.stirred = None
        self.side, self.side_is_last = side, True
