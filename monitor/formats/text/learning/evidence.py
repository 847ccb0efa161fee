"""Judges a template's slots by how their numbers behave from one row to the next."""

import math
import re
from collections import Counter
from itertools import pairwise
from statistics import median
from typing import NamedTuple, TypeVar

from msgspec import structs

from monitor.formats.names import (
    common_name,
    is_evaluation,
    is_training,
    reward_rank,
    subject_of,
    sureness,
    words_of,
)
from monitor.formats.text.roles import NO_SLOT, Choice, roles_of
from monitor.formats.text.rows import Rows, count, number
from monitor.formats.text.slots import Role, Slot, Trust

ROWS_FOR_A_GUESS = 16
_ROWS_TO_DROP_A_COUNTER = 8
_MOST_RANKS = 512
_MOST_PARTS = 6
_LEAST_FALL = 0.03
_POINT_ZERO = re.compile(rb"[\d,]*\.0+")
_AMOUNT = re.compile(
    r"\b(?:samples?|tokens?|tok|images?|imgs?|kimg|examples|seen|consumed|words|frames|files|bytes"
    r"|time|elapsed|wall\w*|secs?|seconds|s|ms|mem\w*|[kmg]i?b|len|length|size|total)\b"
)
_NEVER_A_LOSS = re.compile(
    r"\b(?:acc\w*|top|precision|recall|f|auc|map|m?io ?u|dice|bleu|psnr|ssim|wer|cer|score|ppl"
    r"|perplexity|lr|rate|eta|norm|grad\w*|scale|momentum|wd|decay|eps\w*|temp\w*|tau|alpha|beta"
    r"|gamma|lambda|sigma|std|entropy|kl|data|speed|fps|sps|ips|throughput|mfu|tflops|util\w*|gpu"
    r"|cpu|per|it|progress|ratio|prob|noise|weight|max|min|best|delta|rew(?:ards?)?|returns?)\b"
)

Number = TypeVar("Number", int, float)


class Column(NamedTuple):
    slot: Slot
    texts: list[bytes]

    @property
    def counts(self) -> list[int] | None:
        """None unless all are whole. `100.0` is whole only under a counter's name."""
        counts = [whole for whole in map(count, self.texts) if whole is not None]
        has_point = self.slot.trust > Trust.BATCH and any(map(_POINT_ZERO.fullmatch, self.texts))
        return counts if len(counts) == len(self.texts) and not has_point else None

    @property
    def values(self) -> list[float]:
        return list(map(number, self.texts))


class Trend(NamedTuple):
    """How a whole number moves. A fall as the epoch changes is none."""

    rises: int
    falls: int
    regular: bool
    stride: int

    @classmethod
    def of(cls, counts: list[int], epochs: list[int] | None = None) -> "Trend":
        steps = _moves(counts)
        rises = Counter(step for step in steps if step > 0)
        stride, usual = rises.most_common(1)[0] if rises else (0, 0)
        turns = _moves(epochs or [0] * len(counts))
        falls = sum(step < 0 and not turn for step, turn in zip(steps, turns, strict=True))
        return cls(rises.total(), falls, usual >= max(2, rises.total() / 2), stride)

    @property
    def is_counting(self) -> bool:
        return self.rises > 0 and (not self.falls or (self.regular and self.falls < self.rises))


def _moves(numbers: list[Number]) -> list[Number]:
    return [after - before for before, after in pairwise(numbers)]


def columns_of(rows: list[Rows]) -> dict[str, Column]:
    """The numbers that all of the rows have, by the label of their slot."""
    columns = {slot.label: Column(slot, []) for slot in rows[-1].template.slots if slot.is_number}
    for row in rows:
        for index, slot in enumerate(row.template.slots):
            if slot.is_number and slot.label in columns:
                columns[slot.label].texts.append(row.text(index))
    return {label: column for label, column in columns.items() if len(column.texts) == len(rows)}


def with_counters_judged(choice: Choice, rows: list[Rows], headings: list[int]) -> Choice:
    """A constant or wandering number is never the step, whatever its name.

    `headings` are the epochs below whose headings the rows stand.
    """
    template, columns = rows[-1].template, columns_of(rows)
    named = roles_of(template)
    counter, epoch, size = (
        None if slot is None else template.slots[slot].label
        for slot in (named.counter, named.epoch, named.size)
    )
    whole = {label: counts for label, column in columns.items() if (counts := column.counts)}
    if epoch in whole and counter not in whole and columns[epoch].slot.trust is Trust.BARE:
        return structs.replace(choice, counter=epoch, epoch=NO_SLOT)  # As in `100 0.52`.
    epochs = whole.get(epoch or "") or headings
    trends = {label: Trend.of(counts, epochs) for label, counts in whole.items()}
    has_total = size not in trends or not trends[size].rises
    choice = structs.replace(choice, counter=None, epoch=None, rank=None, has_total=has_total)
    if size in trends and counter in trends and _is_epoch_of(whole[counter], whole[size]):
        return structs.replace(choice, counter=size, epoch=counter)  # As in `Batch 7/6200`.
    turns = Trend.of(epochs).rises  # How often a new epoch began.
    rivals = [
        label
        for label, trend in trends.items()
        if trend.is_counting and label != epoch and _may_count(columns[label].slot, trend, turns)
    ]
    if rivals:
        best = _best_counter(rivals, counter, columns, trends)
        outer = [label for label in whole if _counts_resets(whole[label], whole[best])]
        choice = structs.replace(choice, epoch=outer[0] if outer and not epoch else None)
        return choice if best == counter else structs.replace(choice, counter=best)
    if counter is None or counter not in columns:
        return choice
    is_within = size and (named.counter or 0) >= (named.epoch or 0)  # `fold 1/5 epoch 3` is not.
    column = columns[counter]
    if counter in whole and (is_within or _may_yet_count(column, trends[counter], turns)):
        return choice
    is_rank = named.trust is Trust.BARE and max(whole.get(counter, [_MOST_RANKS])) < _MOST_RANKS
    return structs.replace(choice, counter=NO_SLOT, rank=counter if is_rank else None)


def _is_epoch_of(first: list[int], second: list[int]) -> bool:
    outer, inner = Trend.of(first), Trend.of(second, first)
    return inner.is_counting and inner.rises > outer.rises and not outer.falls


def _may_count(slot: Slot, trend: Trend, turns: int) -> bool:
    """A number that no name calls a counter has to rise evenly, and more often than the epoch."""
    if slot.role in (Role.COUNTER, Role.TOTAL):
        return slot.role is Role.COUNTER or trend.rises > 1
    is_amount = slot.seconds or slot.is_percent or _AMOUNT.search(" ".join(words_of(slot.name)))
    is_free = slot.role in (Role.METRIC, Role.IGNORED) and sureness(slot.name) is None
    # `Set 0` and `Set 1` in each epoch rise once more than the epoch does, and count nothing.
    least_rises = turns + 2 if turns else 1
    return is_free and trend.regular and trend.rises >= least_rises and not is_amount


def _best_counter(
    rivals: list[str], named: str | None, columns: dict[str, Column], trends: dict[str, Trend]
) -> str:
    """The name decides, unless that counter moves unevenly or starts again, and another not."""

    def doubt(label: str) -> tuple[bool, Trust, bool, bool, int]:
        (slot, texts), trend = columns[label], trends[label]
        is_uneven = not trend.regular and len(texts) >= _ROWS_TO_DROP_A_COUNTER
        is_weak = slot.trust > Trust.ROUND or (is_uneven and slot.trust > Trust.GLOBAL)
        return is_weak, slot.trust, label != named, not trend.regular, trend.stride

    best = min(sorted(rivals, key=lambda label: -trends[label].rises), key=doubt)
    for label in rivals:
        outlasts = _ever_falls(columns[best]) and not _ever_falls(columns[label])
        is_total = outlasts or columns[label].slot.role is Role.TOTAL
        if is_total and named and trends[label].stride == trends[best].stride:
            return label
    return best


def _ever_falls(column: Column) -> bool:
    return column.values != sorted(column.values)


def _may_yet_count(column: Column, trend: Trend, turns: int) -> bool:
    """Every rank may print the same step, so standing still within an epoch proves nothing."""
    rows = len(column.texts)
    if column.slot.trust in (Trust.GLOBAL, Trust.BARE):
        return column.slot.trust is Trust.GLOBAL
    if not trend.rises and not trend.falls:
        return not turns and (column.slot.trust < Trust.PLURAL or rows < ROWS_FOR_A_GUESS)
    return rows < _ROWS_TO_DROP_A_COUNTER or trend.regular or trend.falls <= rows / 4


def _counts_resets(outer: list[int], inner: list[int]) -> bool:
    resets = [move < 0 for move in _moves(inner)]
    return any(resets) and _moves(outer) == resets


def total_among(rows: list[Rows], loss: str) -> str | None:
    """The label of the sum of `loss` and the numbers beside it, or else of one called a total."""
    metrics = (each for each in columns_of(rows).values() if each.slot.role is Role.METRIC)
    columns = [each for each in metrics if not is_evaluation(each.slot.name)]
    first = next((n for n, each in enumerate(columns) if each.slot.label == loss), len(columns))
    runs = [columns[first : first + length] for length in range(2, _MOST_PARTS + 1)]
    named = [each for each in columns if sureness(each.slot.name) is not None]
    for total in columns[: 2 * _MOST_PARTS]:
        sums = ([each for each in parts if each is not total] for parts in (named, *runs))
        if total.slot.label != loss and any(_adds_up(parts, total) for parts in sums):
            return total.slot.label
    totals = (each for each in named if words_of(each.slot.name)[-1] in ("total", "tot"))
    return next((each.slot.label for each in totals if _ever_falls(each)), None)


def _adds_up(parts: list[Column], total: Column) -> bool:
    rows = zip(total.values, *(part.values for part in parts), strict=True)
    sums = (
        math.isclose(whole, sum(values), rel_tol=0.005) and max(values) < 0.99 * whole
        for whole, *values in rows
    )
    return len(parts) > 1 and len(set(total.texts)) > 1 and all(sums)


def loss_candidates(rows: list[Rows]) -> list[Column]:
    """The varying decimals whose names do not rule them out, in the order of the line."""
    return [
        column
        for column in columns_of(rows).values()
        if _may_be_a_loss(column.slot)
        and sum(b"." in text for text in column.texts) > len(rows) / 2
        and len(set(column.texts)) > max(2, len(rows) / 2)
    ]


def _may_be_a_loss(slot: Slot) -> bool:
    words = " ".join(words_of(slot.name))
    is_other = _NEVER_A_LOSS.search(words) or (_AMOUNT.search(words) and "total" not in words)
    is_known = is_evaluation(slot.name) or common_name(slot.name) or slot.seconds or slot.is_percent
    is_free = slot.role is Role.METRIC or not slot.name
    return is_free and not (is_other or is_known) and reward_rank(slot.name) is None


def guess_loss(rows: list[Rows], is_counted: bool) -> str | None:
    """The first number that falls as a loss does. A number that turns NaN needs no more rows.

    With no named counter beside it, it may be a row of scores, so it has to fall beyond doubt.
    """
    for column in loss_candidates(rows):
        values, part = column.values, len(rows) // 4
        if is_counted and not math.isfinite(values[-1]) and all(map(math.isfinite, values[:-1])):
            return column.slot.label
        if part and is_called_train(column.slot) and _falls_at_every_row(values):
            return column.slot.label
        if len(values) < ROWS_FOR_A_GUESS or _is_a_schedule(values):
            continue
        early, late = values[:part], values[-part:]
        falls = median(early) - median(late) > _LEAST_FALL * abs(median(early))
        if falls and (is_counted or max(late) < min(early)):
            return column.slot.label
    return None


def is_called_train(slot: Slot) -> bool:
    """A number that is called just `train` is a loss or a score, and only a loss falls."""
    return is_training(slot.name) and not subject_of(slot.name)


def _falls_at_every_row(values: list[float]) -> bool:
    """An accuracy may dip at first too, but not by a tenth."""
    return max(_moves(values)) < 0 and values[-1] < 0.9 * values[0]


def _is_a_schedule(values: list[float]) -> bool:
    """A schedule falls by even steps or an even factor, or stands still for a while."""
    steps = _moves(values)
    if max(steps) > 0:
        return False
    factors = [step / value for step, value in zip(steps, values, strict=False) if value]
    is_even = any(max(each) - min(each) <= 0.2 * -median(each) for each in (steps, factors) if each)
    return is_even or steps == sorted(steps, reverse=True) or steps.count(0) > len(steps) / 2
