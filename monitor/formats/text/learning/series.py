"""The lines of one template and its variants, and what they have shown so far."""

import math
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field, structs

from monitor.formats.names import Sureness, is_training
from monitor.formats.text.learning import evidence
from monitor.formats.text.line import split_line
from monitor.formats.text.log import Log, Position, batch_of
from monitor.formats.text.roles import Choice, Roles, roles_of
from monitor.formats.text.rows import Rows, count, number, rounded_to, row_of
from monitor.formats.text.slots import Role, Trust
from monitor.formats.text.template import Template
from monitor.model.events import Batch, Origin, Unit
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS, REWARD

EARLY_ROWS = 32
_REVIEWS = (2, 3, 4, 6, 8, 12, 16, 24, EARLY_ROWS)
_MAX_KEPT_CHARS = 4000
_LEAST_FIRST_SCALE = 256
_STAGES_OF_A_SCRIPT = 20


class EarlyRow(Struct, array_like=True):
    """One of a series' first rows, kept so that it can be read again with other roles."""

    text: str
    offset: int
    at: float | None
    above: Position
    """What the headings above it said."""

    def row(self, header: tuple[str, ...]) -> Rows | None:
        row = row_from_text(self.text, header)
        times = None if self.at is None else [self.at]
        return row and structs.replace(row, offsets=[self.offset], times=times)


@lru_cache(maxsize=512)
def row_from_text(text: str, header: tuple[str, ...]) -> Rows | None:
    return row_of(split_line(text), header)[0]


class Series(Struct, omit_defaults=True):
    number: int
    sample: str
    header: tuple[str, ...] = ()
    rows: int = 0
    early: list[EarlyRow] | None = None
    """None once its roles are settled."""
    choice: Choice = field(default_factory=Choice)
    sureness: Sureness | None = None
    believed: bool = False
    """Its loss is plainly a measured one, or else its counter has plainly counted."""
    candidates: list[str] = []
    """The names of the numbers that might be a loss, where none is plainly called one."""
    has_counter: bool = False
    sent: bool = False
    at: Position = field(default_factory=Position)
    values: bytes = b""
    """Of its last row, by which a second print of that row is known."""
    several_an_epoch: bool = False
    fractional: bool = False
    """It counts epochs in fractions, so its counter cannot start again with each."""
    first_epoch: int | None = None
    rounds: int = 0
    streak: int = 0
    """Its rows since the leading series last had one, when the log stood at `streak_began`."""
    streak_began: int = 0
    beside: bool = False
    """It repeats the leading series' steps."""
    in_bursts: bool = False
    """It is an evaluation that counts its own batches."""
    end: int = 0
    """The offset at which its last evaluation's text ended."""

    @property
    def sample_row(self) -> Rows | None:
        return row_from_text(self.sample, self.header)

    def note(self, row: Rows, at: Position, log: Log) -> None:
        is_loss = row.template.loss == self.choice.loss and not row.template.sums_up
        self.several_an_epoch |= is_loss and at == self.at and self.streak > 0 and bool(self.values)
        self.at, self.values, self.streak_began = at, row.fingerprint(), log.steps

    def keep(self, row: Rows, above: Position) -> None:
        if self.early is None:
            return
        line = row.line()
        if len(self.early) + 1 >= EARLY_ROWS or len(line.text) > _MAX_KEPT_CHARS:
            self.early = None
        else:
            self.early.append(EarlyRow(line.text, line.offset, line.at, above))

    def learn(self, row: Rows, above: Position, may_guess: bool) -> bool:
        """Weighs one more row. True if the rows before it have to be read again."""
        before, template = (self.choice, self.believed), row.template
        rank, is_open = template.sureness, self.early is not None
        if rank is not None and (self.sureness is None or (rank < self.sureness and is_open)):
            if self.sureness is None:
                self.believed, self.sample = False, row.line().text[:_MAX_KEPT_CHARS]
                self.early = [] if is_open else None
            self.choice, self.sureness = structs.replace(self.choice, loss=template.loss), rank
        if not self.choice.has_scale and "cale" in template.mask and _has_loss_scale(row):
            self.choice = structs.replace(self.choice, has_scale=True)
        is_review_due = len(self.early or ()) + 1 in _REVIEWS
        is_wanted = is_review_due or not self.believed or may_guess
        earlier = ((each.row(self.header), each.above) for each in self.early or () if is_wanted)
        alike = [(r, at) for r, at in earlier if r and bool(r.template.loss) == bool(template.loss)]
        rows = [each for each, _ in alike] + [row]
        if alike and not template.declared:
            if is_review_due and row.fingerprint() != self.values:
                self._review(rows, [at.epoch or 0 for _, at in (*alike, (row, above))])
            if may_guess and self.sureness is None:
                self._guess(rows)
        self.believed = self.believed or self._is_believable(rows, above)
        return (self.choice, self.believed) != before

    def _review(self, rows: list[Rows], headings: list[int]) -> None:
        has_loss = rows[-1].template.loss is not None or self.sureness is Sureness.BEHAVIOUR
        if has_loss or self.sureness is None:
            self.choice = evidence.with_counters_judged(self.choice, rows, headings)
        if self.sureness is None or self.sureness > Sureness.FORMULA:
            self.candidates = [column.slot.label for column in evidence.loss_candidates(rows)][:8]
        may_be_a_part = self.sureness not in (None, Sureness.WHOLE)
        if has_loss and may_be_a_part and (loss := self.choice.loss):
            total = evidence.total_among(rows, loss)
            self.choice = structs.replace(self.choice, loss=total or loss)

    def _guess(self, rows: list[Rows]) -> None:
        template = rows[-1].template
        roles = roles_of(template, self.choice)
        slots = [template.slots[slot] for slot in (roles.counter, roles.epoch) if slot is not None]
        is_counted = any(slot.role is Role.EPOCH or slot.trust <= Trust.ROUND for slot in slots)
        # A line such as `Train: 0.5` has its epoch on the line above.
        is_counted |= all(map(evidence.is_called_train, template.slots))
        may_be_loss = is_counted or template.is_bare or roles.counter is not None
        loss = may_be_loss and roles.reward_rank is None and evidence.guess_loss(rows, is_counted)
        if loss:
            self.sureness, self.believed = Sureness.BEHAVIOUR, True
            self.choice = structs.replace(self.choice, loss=loss)

    def _is_believable(self, rows: list[Rows], above: Position) -> bool:
        """Settings and prose have the words of a reading too, but their numbers do not move."""
        row = rows[-1]
        template, roles = row.template, roles_of(row.template, self.choice)
        if LOSS not in roles.metrics:
            return self.sureness is None and _counts_steps(rows, roles)
        text = row.text(roles.metrics[LOSS])
        is_decimal = not text.lstrip(b"-").isdigit()
        if template.declared or (roles.counter, roles.epoch) != (None, None):
            is_plain = (self.sureness or 0) <= Sureness.PART and not template.is_wordy
            return is_decimal or is_plain
        is_headed = above.counter is not None or above.epoch is not None
        is_urgent = is_headed or not math.isfinite(number(text))
        is_named = self.sureness is Sureness.WHOLE or (self.sureness is Sureness.PART and is_urgent)
        if is_decimal and is_named and (is_headed or not row.indented) and not template.is_list:
            return True
        losses = evidence.columns_of(rows).get(self.choice.loss or "")
        return is_decimal and losses is not None and len(set(losses.texts)) > 2

    def place(self, rows: Rows, above: Position, log: Log, row: int = 0) -> "PlacedRows":
        """`above` fills in what the line leaves out."""
        roles = roles_of(rows.template, self.choice, log.loss_subject)
        if roles.rank is not None and rows.origins is None:
            origins = {rank: Origin(rank=rank) for rank in set(rows.counts(roles.rank))}
            rows.origins = [origins[rank] for rank in rows.counts(roles.rank)]
        if LOSS in roles.metrics:
            self.has_counter = roles.counter is not None
        return PlacedRows(self, rows, roles, self._position(rows, roles, above, row))

    def with_round(self, at: Position) -> Position:
        """A loop that prints only `50/50` again and again has an epoch between each two."""
        if at.counter is None or at.counter != at.size or at.epochs not in (None, 1):
            return at
        self.rounds += at == self.at
        in_round = structs.replace(at, epoch=self.rounds + 1, epochs=None, unit=Unit.BATCH)
        return in_round if self.rounds else at

    def _position(self, rows: Rows, roles: Roles, above: Position, row: int) -> Position:
        at = Position(unit=roles.unit)
        if roles.epoch is None:
            at.epoch, at.epochs = above.epoch, above.epochs
        elif self.fractional or not (text := rows.text(roles.epoch, row)).lstrip(b"-").isdigit():
            self.fractional, at.unit = True, Unit.STEP
        else:
            at.epoch, at.epochs = count(text), rows.count(roles.epochs, row) or above.epochs
        if (declared := rows.template.declared) and declared.first_epoch is not None:
            # Copies of a script that counts from 0 are often changed to count from 1.
            if self.first_epoch is None:
                self.first_epoch = int(at.epoch == 1) or declared.first_epoch
            at.first_epoch = self.first_epoch
        if roles.counter is not None:
            text = rows.text(roles.counter, row)
            at.counter, at.size = count(text), rows.count(roles.size, row) or None
            at.rounded_to = 1 if text.isdigit() else rounded_to(text)
            if roles.trust is Trust.BATCH and at.size and at.epoch is None:
                at.unit = Unit.BATCH
        elif above.counter is not None and LOSS in roles.metrics and at.epoch == above.epoch:
            at.counter, at.size, at.unit = above.counter, above.size, above.unit
        return at


class Standing(NamedTuple):
    """Of two series with a loss, the higher is more like the training curve."""

    is_named: int
    has_steps: int
    sureness: int
    is_plain: int
    """With steps, it sums nothing up. Without, it at least has an epoch."""
    is_alone: int
    """With steps, no evaluation shares its line. Without, it says that it is training's."""


class PlacedRows(Struct):
    """Rows of a series, with their roles and the position of the first."""

    series: Series
    rows: Rows
    roles: Roles
    at: Position

    @property
    def template(self) -> Template:
        return self.rows.template

    @property
    def loss(self) -> float:
        return self.rows.number(self.roles.metrics[LOSS])

    def name_of(self, metric: str) -> str:
        """As it is printed."""
        return self.template.slots[self.roles.metrics[metric]].name

    @property
    def standing(self) -> Standing:
        rank, template = self.series.sureness or 0, self.template
        is_named = int(rank != Sureness.BEHAVIOUR)
        if self.at.counter is None:
            is_plain, is_alone = self.at.epoch is not None, is_training(template.key)
            return Standing(is_named, 0, -rank, int(is_plain), int(is_alone))
        is_alone = EVAL_LOSS not in self.roles.metrics
        return Standing(is_named, 1, -rank, int(not template.sums_up), int(is_alone))

    @property
    def is_second_print(self) -> bool:
        """Every rank may print a line, and so may two handlers of one logger."""
        series, at = self.series, self.at
        if at.counter is None and series.at.counter is not None:
            at = series.at  # The heading above its first print has been used up.
        is_placed = at.counter is not None or (at.epoch is not None and not series.several_an_epoch)
        is_same = (self.rows.fingerprint(), at) == (series.values, series.at)
        return is_same and (is_placed or self.roles.metrics.keys().isdisjoint((LOSS, REWARD)))

    def batch(self, metrics: dict[str, int], at: Position, *, leads: bool = True) -> Batch:
        self.series.sent = True
        return batch_of(self.rows, metrics, at, self.series.number, leads=leads)


def _has_loss_scale(row: Rows) -> bool:
    """A plain `scale` is a loss scale if it begins as one does."""
    numbers = ((n, slot) for n, slot in enumerate(row.template.slots) if slot.is_number)
    scales = (row.count(n) or 0 for n, slot in numbers if slot.name.lower() == "scale")
    return any(scale >= _LEAST_FIRST_SCALE and scale.bit_count() == 1 for scale in scales)


def _counts_steps(rows: list[Rows], roles: Roles) -> bool:
    """Whether lines with no loss count the steps of training."""
    row, measures = rows[-1], bool(roles.metrics.keys() - {EPOCH})
    template = row.template
    if roles.counter is None:
        return False
    is_a_record = template.mask.startswith('{"') and measures and roles.trust <= Trust.PLURAL
    if template.declared or is_a_record:
        return True
    column = evidence.columns_of(rows).get(template.slots[roles.counter].label)
    counts = column and column.counts
    if not counts or not evidence.Trend.of(counts).is_counting:
        return False
    is_in_epoch = roles.trust is Trust.FRACTION and roles.epoch is not None
    if roles.trust > Trust.BATCH and roles.reward_rank is None and not is_in_epoch:
        return len(rows) >= evidence.ROWS_FOR_A_GUESS and len(evidence.loss_candidates(rows)) > 1
    is_long = (row.count(roles.size) or 0) > _STAGES_OF_A_SCRIPT
    is_long |= roles.trust is Trust.STEP and counts[-1] > _STAGES_OF_A_SCRIPT
    return measures or is_long or roles.trust is Trust.GLOBAL
