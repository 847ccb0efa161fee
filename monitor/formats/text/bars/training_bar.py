"""The bar that is followed as the training's: its steps, and the numbers in its postfix."""

import math
from itertools import groupby
from operator import itemgetter

from msgspec import Struct, field, structs

from monitor.formats.names import is_evaluation, subject_of
from monitor.formats.text.bars.drawing import MAY_TRAIN, Counts
from monitor.formats.text.clock import duration
from monitor.formats.text.line import Line
from monitor.formats.text.log import Authority, Log, Position, batch_of
from monitor.formats.text.roles import roles_of
from monitor.formats.text.rows import Rows
from monitor.model.events import Phase, Progress, Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

BAR = "bar"
TEMPLATE = -1
"""The template number of the readings in a bar."""
_UNREPORTED_SECONDS = 30
_UNREPORTED_SECONDS_BETWEEN_DICTS = 120
_EMPTY_MEAN_BATCHES = 256
_FRESH_STEPS = 4
_LONG_WORK_SECONDS = 60
_QUICK_STEP_SECONDS = 0.5
"""Under this, tqdm may leave steps undrawn until the bar is closed."""

Drawn = list[tuple[int, float | None]]
"""The count and the elapsed seconds in each of some drawings."""


class Drawing(Struct, gc=False):
    counts: Counts = Counts.OTHER
    count: int = 0
    total: int | None = None
    elapsed: float | None = None
    label: str = ""
    epoch: int | None = None
    epochs: int | None = None
    nested: bool = False
    has_loss: bool = False
    has_values: bool = False

    @classmethod
    def of(cls, rows: Rows, row: int = 0) -> "Drawing":
        bar, roles = rows.template.bar, roles_of(rows.template)
        assert bar is not None
        drawing = cls(bar.counts, rows.count(bar.count, row) or 0, rows.count(bar.total, row))
        is_a_count = rows.text(bar.count, row).replace(b",", b"").isdigit()
        if not is_a_count and bar.counts in (Counts.UNLABELLED, Counts.TRAINING):
            drawing.counts = Counts.OTHER  # It counts bytes or the like, as in `1.2M/5.0M`.
        if bar.elapsed is not None:
            drawing.elapsed = duration(rows.text(bar.elapsed, row))
        if roles.epoch is not None and rows.text(roles.epoch, row).isdigit():
            drawing.epoch = rows.count(roles.epoch, row)
            drawing.epochs = rows.count(roles.epochs, row)
        drawing.label, drawing.nested = bar.label[:16], rows.nested
        drawing.has_loss = LOSS in roles.metrics
        drawing.has_values = len(roles.metrics) > (EPOCH in roles.metrics)
        return drawing

    @property
    def complete(self) -> bool:
        return self.total is not None and self.count >= self.total

    def is_interrupted_by(self, other: "Drawing") -> bool:
        """A shorter bar in the middle of long work is an evaluation's, even if it is not nested."""
        total, is_long = self.total or 0, (self.elapsed or 0) > _LONG_WORK_SECONDS
        return is_long and self.count < 0.9 * total and 0 < (other.total or 0) < total

    def is_the_plan(self, log: Log) -> bool:
        return bool(self.total) and self.total in (log.config.total_steps, log.config.max_steps)

    def phase(self, log: Log) -> Phase:
        if self.counts is Counts.SAVING:
            return Phase.SAVING
        evaluates = self.counts is Counts.EVALUATING or (self.counts in MAY_TRAIN and log.began)
        return Phase.EVALUATING if evaluates else Phase.PREPARING


def is_same(value: float, before: float | None) -> bool:
    return value == before or (before is not None and math.isnan(value) and math.isnan(before))


class Postfix(Struct, omit_defaults=True):
    """The numbers in the training bar. They stay on show until they are set again."""

    sample: str = ""
    """The first drawing that gave a loss, or else the last that showed any number."""
    loss: float | None = None
    rest: bytes = b""
    """The numbers that are set together with it, which show when the same loss is a new one."""
    at: tuple[int, int] | None = None
    """The round and the count at which that loss was last drawn."""
    is_sent: bool = False
    """The loss at that count has been sent, so a redraw gives no second reading."""
    by_epoch: bool = False
    """The loss has only changed as an epoch ended, so its redraws are no readings."""
    fresh: int = 0
    """How many steps in a row have come with a new loss, which makes a repeat mere chance."""
    evaluation: float | None = None
    evaluated: bool = False

    def is_news(
        self, loss: float, rest: bytes | None, at: tuple[int, int], *, complete: bool
    ) -> bool:
        """Lightning draws a step twice, first with the old loss, so a redraw may be the reading.

        It also sets each number at its own time, so it gives no `rest`.
        """
        again, changed = at == self.at, loss != self.loss and not is_same(loss, self.loss)
        self.is_sent &= again
        if rest is not None:
            changed, self.rest = changed or rest != self.rest, rest
            if not again:
                is_chance = self.fresh >= _FRESH_STEPS and at[1] > 1
                self.fresh, changed = (self.fresh + 1) * changed, changed or is_chance
        if changed:
            self.by_epoch = complete and (self.by_epoch or self.loss is None)
        self.at, self.loss = at, loss
        if self.is_sent or changed:
            return not self.is_sent
        # Only a NaN is worth hearing of again.
        return not math.isfinite(loss) or (again and not self.by_epoch)

    def take_epochs_loss(self, row: Rows, log: Log) -> None:
        metrics = roles_of(row.template).metrics
        if not is_same(loss := row.number(metrics[LOSS]), self.loss):
            self.loss, self.sample = loss, row.line().evidence
            log.send_rows(batch_of(row, metrics, Position(), TEMPLATE))


class TrainingBar(Struct, omit_defaults=True):
    """It is made anew with each launch."""

    last: Drawing = field(default_factory=Drawing)
    authority: Authority = Authority.NONE
    labelled: bool = False
    """Its label says that it is training's."""
    nested: bool = False
    unit: Unit = Unit.STEP
    first_epoch: int | None = None
    heading: int | None = None
    """The epoch of the heading below which it was opened."""
    lacks_headings: bool = False
    """One of its rounds had no heading of its own, so headings do not number its epochs."""
    is_sparse: bool = False
    """It ran for seconds and was only drawn full, as in a copy of a terminal."""
    drawn_at_move: int = 0
    """Where `Log.moves` stood after its last drawing."""
    moves: int = 0
    rounds: int = 0
    """How often it has started again."""
    reported_at: float = 0
    """Its elapsed seconds when it was last reported."""
    logged_count: int = 0
    longest_done: int = 0
    """The longest unlabelled bar that ran to its end before this one."""
    shares_steps: bool = False
    """Lines beside it state the same steps."""
    may_repeat: bool = False
    """It may count one epoch's batches."""
    has_dicts: bool = False
    """The Trainer has printed a loss beside it."""
    closed: bool = False
    """It has moved once since an error."""

    def position(self, log: Log) -> Position:
        last = self.last
        is_headed = last.epoch is None and self.unit is not Unit.STEP and not self.lacks_headings
        epoch = self.heading if is_headed else last.epoch
        epochs = last.epochs or log.epochs
        return Position(last.count, last.total, epoch, epochs, self.unit, self.first_epoch)

    def progress(self, line: Line, log: Log) -> Progress:
        at = self.position(log)
        return Progress(
            self.last.count,
            at.size,
            self.last.elapsed,
            sure=self.authority > Authority.GUESS,
            unit=at.unit,
            epoch=at.epoch,
            planned_epochs=at.epochs,
            first_epoch=at.first_epoch,
            at=line.at,
            line=line.evidence,
        )

    def is_continued_by(self, drawing: Drawing, log: Log) -> bool:
        last, unlabelled = self.last, drawing.counts is Counts.UNLABELLED
        if not self.authority or (drawing.nested and not self.nested and unlabelled):
            return False
        if None not in (drawing.epoch, last.epoch) and drawing.epoch != last.epoch:
            return True
        if drawing.total != last.total:
            # Lightning resizes its bar to take in validation, and so may a data loader.
            is_same_epoch = drawing.epoch is not None and drawing.epoch == last.epoch
            return is_same_epoch and drawing.count > last.count > 0
        evaluating = log.phase is Phase.EVALUATING and unlabelled and self.heading == log.epoch
        return not (evaluating and drawing.count < last.count and not log.failed)

    def is_ahead_of(self, drawing: Drawing, log: Log) -> bool:
        last = self.last
        if drawing.epoch is not None and last.epoch is not None and drawing.epoch != last.epoch:
            return drawing.epoch < last.epoch or (drawing.count == 0 and bool(drawing.total))
        has_new_heading = drawing.epoch is None and self.heading != log.epoch
        is_sparse = self.is_sparse and drawing.epoch is None and not log.trainer
        was_summed_up = is_sparse and log.moves > self.drawn_at_move
        return drawing.count < last.count or (last.complete and (has_new_heading or was_summed_up))

    def rolls_over(self, log: Log) -> bool:
        last = self.last
        if log.epoch is not None and self.heading is not None and log.epoch != self.heading:
            return log.epoch > self.heading
        repeats = self.labelled or self.may_repeat or self.shares_steps
        repeats |= self.authority is Authority.GUESS and last.complete
        # A quick bar that clears itself may never be drawn near its end.
        nearly_done = last.count >= 0.9 * (last.total or 0) - 1 or (last.elapsed or 0) < 2
        return nearly_done and (repeats or self.authority is Authority.LOSS) and not log.finished

    def begin_round(self, drawing: Drawing, line: Line, log: Log) -> None:
        """It has started again for the next epoch."""
        log.release()
        hides_the_fall = drawing.count >= self.last.count
        self.lacks_headings |= log.epoch is not None and self.heading in (None, log.epoch)
        self.unit, self.heading, self.rounds = Unit.BATCH, log.epoch, self.rounds + 1
        self.last = structs.replace(self.last, count=0)
        if hides_the_fall and log.leader == BAR:  # Tracking has to see the count fall.
            log.send(structs.replace(self.progress(line, log), elapsed=None))
        self.reported_at = -1  # A round's first drawing is due, since it shows the new start.
        # A terminal's copy has one drawing an epoch, which shows no pace.
        drawing.elapsed = None if drawing.complete else drawing.elapsed

    def may_be_closing(self, drawing: Drawing, log: Log) -> bool:
        """A dying job closes its bar, which draws it once more."""
        last = self.last
        if not (log.failed and log.leader == BAR and self.moves) or self.closed:
            return False
        is_quick = (last.elapsed or 0) < _QUICK_STEP_SECONDS * last.count
        return is_quick and drawing.count > last.count and drawing.epoch == last.epoch

    def is_due(self, elapsed: float | None) -> bool:
        """Most drawings of a quick bar go unreported, the more so the longer it has run."""
        most = _UNREPORTED_SECONDS_BETWEEN_DICTS if self.has_dicts else _UNREPORTED_SECONDS
        gap = min(max(self.reported_at / 20, 1), most)
        return elapsed is None or elapsed - self.reported_at >= gap

    def follow(self, rows: Rows, drawn: Drawn, before: int, postfix: Postfix, log: Log) -> None:
        """Reports the counts and elapsed times that were `drawn` after the count `before`.

        The last step is held back, since a second drawing of it may bring its loss.
        """
        if postfix.loss is None and self.last.has_values:
            postfix.sample = rows.line().evidence
        metrics = roles_of(rows.template).metrics
        loss = metrics.get(LOSS)
        losses = [] if loss is None or self._is_placeholder(rows, postfix) else rows.numbers(loss)
        others = [slot for slot in metrics.values() if slot > (loss or 0)]
        rests = rows.texts(others[0]) if losses and others else [b""] * len(drawn)
        sent: list[tuple[int, bool]] = []
        waiting, is_reading, total = None, False, self.last.total
        for row, (count, _) in enumerate(drawn):
            if count > before:
                if waiting is None:
                    self._settle(log)
                    log.held_bar = None
                elif is_reading or self._report_if_due(drawn[waiting][1]):
                    sent.append((waiting, is_reading))
                waiting, is_reading, before = row, False, count
            at, rest = (self.rounds, count), rests[row] if self.first_epoch is None else None
            if losses and postfix.is_news(losses[row], rest, at, complete=count == total):
                if waiting is None:
                    log.held_bar = log.held_row = None
                waiting, is_reading = row, True
        if waiting is not None:
            self._hold(rows, drawn, [*sent, (waiting, is_reading)], log)
        if log.held_row is not None:
            log.loss_subject = subject_of(rows.template.loss or "")
        if not losses:
            self._settle(log)
        elif not math.isfinite(losses[-1]):
            log.release()
            postfix.is_sent = True

    def _report_if_due(self, elapsed: float | None) -> bool:
        if is_due := self.is_due(elapsed):
            self.reported_at = elapsed or 0
        return is_due

    def _settle(self, log: Log) -> None:
        if log.held_bar is None or self._report_if_due(log.held_bar.elapsed):
            log.release()

    def _hold(self, rows: Rows, drawn: Drawn, steps: list[tuple[int, bool]], log: Log) -> None:
        """Sends all but the last of some rows, each of which is a reading or else only a step."""
        metrics = roles_of(rows.template).metrics
        metrics = {name: slot for name, slot in metrics.items() if not is_evaluation(name)}
        for is_reading, group in groupby(steps, itemgetter(1)):
            picked = [row for row, _ in group]
            if is_reading:
                log.release()
                batch = batch_of(rows.pick(picked), metrics, self.position(log), TEMPLATE)
                # A bar that never counts gives its loss no step.
                is_counting = self.last.total is not None or drawn[picked[0]][0] > 0
                batch.counters = [drawn[row][0] for row in picked] if is_counting else None
                if self.last.elapsed is not None:
                    batch.elapsed = [drawn[row][1] or 0.0 for row in picked]
                if len(picked) > 1:
                    log.send_rows(batch.part(0, len(picked) - 1))
                log.held_row = batch.part(len(picked) - 1, len(picked))
            else:
                for row in picked:
                    log.release()
                    log.held_bar = self.progress(rows.line(row), log)
                    log.held_bar.counter, log.held_bar.elapsed = drawn[row]

    def _is_placeholder(self, rows: Rows, postfix: Postfix) -> bool:
        """A bar may open with the mean of no losses. Lightning 1 keeps that nan on show for a
        while, and every Lightning opens an epoch with the last one's loss."""
        last, loss = self.last, rows.number(roles_of(rows.template).metrics[LOSS])
        if "v_num" not in rows.template.mask and self.first_epoch is None:
            return not (last.count or last.elapsed or math.isfinite(loss)) and bool(last.total)
        is_unset = postfix.loss is None and math.isnan(loss) and last.count <= _EMPTY_MEAN_BATCHES
        return (is_unset and rows.template.loss == LOSS) or (last.count == 0 and bool(last.total))

    def take_evaluation(self, row: Rows, postfix: Postfix, log: Log) -> None:
        metrics = roles_of(row.template).metrics
        if EVAL_LOSS not in metrics:
            return
        value = row.number(metrics[EVAL_LOSS])
        is_new = not is_same(value, postfix.evaluation) or (postfix.evaluated and math.isnan(value))
        postfix.evaluation, postfix.evaluated = value, False
        if is_new:
            postfix.is_sent |= log.held_row is not None
            scores = {name: slot for name, slot in metrics.items() if is_evaluation(name)}
            at = structs.replace(self.position(log), counter=None, epoch=None)
            log.send_rows(batch_of(row, scores, at, TEMPLATE, leads=False))
