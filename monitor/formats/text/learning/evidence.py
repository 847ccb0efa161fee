"""Judges a template's slots by how their numbers behave from one row to the next."""

import math
import re
from collections import Counter
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from msgspec import structs

from monitor.formats.names import common_name, is_evaluation, reward_rank, sureness, words_of
from monitor.formats.text.roles import NO_SLOT, Choice, roles_of
from monitor.formats.text.rows import Rows, count, number
from monitor.formats.text.slots import Role, Slot, Trust

ROWS_FOR_A_GUESS = 16
_ROWS_TO_DROP_A_COUNTER = 8
_MOST_RANKS = 512
_MOST_PARTS = 6
_AMOUNT = re.compile(
    r"\b(?:samples?|tokens?|tok|images?|imgs?|kimg|examples|seen|consumed|words|frames|files|bytes"
    r"|time|elapsed|wall\w*|secs?|seconds|s|ms|mem\w*|[kmg]i?b|len|length|size|count|total)\b"
)
_NEVER_A_LOSS = re.compile(
    r"\b(?:acc\w*|top|precision|recall|f|auc|map|m?io ?u|dice|bleu|psnr|ssim|wer|cer|score|ppl"
    r"|perplexity|lr|rate|eta|norm|grad\w*|scale|momentum|wd|decay|eps\w*|temp\w*|tau|alpha|beta"
    r"|gamma|lambda|sigma|std|entropy|kl|data|speed|fps|sps|ips|throughput|mfu|tflops|util\w*|gpu"
    r"|cpu|per|it|progress|ratio|prob|noise|weight|max|min|best)\b"
)


class Column(NamedTuple):
    slot: Slot
    texts: list[bytes]

    @property
    def counts(self) -> list[int] | None:
        """None unless all are whole. `100.0` is whole only under a counter's name."""
        counts = [count(text) for text in self.texts]
        has_point = any(
            text.endswith(b"0") and b"." in text and b"e" not in text.lower() for text in self.texts
        )
        is_whole = None not in counts and (self.slot.trust <= Trust.BATCH or not has_point)
        return [each or 0 for each in counts] if is_whole else None

    @property
    def varies(self) -> bool:
        return len(set(self.texts)) > max(2, len(self.texts) / 2)

    @property
    def values(self) -> list[float]:
        return list(map(number, self.texts))


class Course(NamedTuple):
    """How a whole number moves."""

    rises: int
    falls: int
    regular: bool
    stride: int

    @classmethod
    def of(cls, counts: list[int], epochs: list[int] | None = None) -> "Course":
        steps = [after - before for before, after in pairwise(counts)]
        same = [before == after for before, after in pairwise(epochs or [0] * len(counts))]
        rises = Counter(step for step in steps if step > 0)
        stride, usual = rises.most_common(1)[0] if rises else (0, 0)
        falls = sum(step < 0 and within for step, within in zip(steps, same, strict=True))
        return cls(rises.total(), falls, usual >= max(2, rises.total() / 2), stride)

    @property
    def counts(self) -> bool:
        return self.rises > 0 and (not self.falls or (self.regular and self.falls < self.rises))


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
    epochs = whole.get(epoch or "") or (headings if len(set(headings)) > 1 else None)
    courses = {label: Course.of(counts, epochs) for label, counts in whole.items()}
    has_total = size not in courses or not courses[size].rises
    choice = structs.replace(choice, counter=None, epoch=None, rank=None, has_total=has_total)
    if size in courses and counter in courses and _is_epoch_of(whole[counter], whole[size]):
        return structs.replace(choice, counter=size, epoch=counter)  # As in `Batch 7/6200`.
    rivals = [
        (min(columns[label].slot.trust, Trust.NONE), not course.regular, course.stride, label)
        for label, course in courses.items()
        if course.counts and label != epoch and _may_count(columns[label].slot, course, epochs)
    ]
    if counter is None:
        inner = [whole[label] for *_, label in rivals]
        rivals = [
            r for r in rivals if not any(_rises_at_each_reset(whole[r[-1]], n) for n in inner)
        ]
    best = _best_counter(rivals, counter, len(rows))
    best = next(
        (label for *_, label in rivals if _outlasts(columns[label], columns[best or label])), best
    )
    if best is None and counter is not None:
        if not _is_no_counter(counter, columns, courses, epochs, has_size=size is not None):
            return choice
        is_rank = named.trust is Trust.BARE and max(whole.get(counter, [_MOST_RANKS])) < _MOST_RANKS
        return structs.replace(choice, counter=NO_SLOT, rank=counter if is_rank else None)
    if best is not None and epoch is None:
        outer = (label for label in whole if _rises_at_each_reset(whole[label], whole[best]))
        choice = structs.replace(choice, epoch=next(outer, None))
    return choice if best == counter else structs.replace(choice, counter=best)


def _is_epoch_of(first: list[int], second: list[int]) -> bool:
    outer, inner = Course.of(first), Course.of(second, first)
    return inner.counts and inner.rises > outer.rises and not outer.falls


def _may_count(slot: Slot, course: Course, epochs: list[int] | None) -> bool:
    if slot.role is Role.COUNTER:
        return True
    if slot.role is Role.TOTAL:
        return course.rises > 1
    within_epochs = epochs is None or course.rises > Course.of(epochs).rises
    is_amount = slot.seconds or slot.is_percent or _AMOUNT.search(" ".join(words_of(slot.name)))
    is_free = slot.role in (Role.METRIC, Role.IGNORED) and sureness(slot.name) is None
    return is_free and course.regular and within_epochs and not is_amount


def _best_counter(
    rivals: list[tuple[Trust, bool, int, str]], named: str | None, rows: int
) -> str | None:
    """The name decides, unless that counter moves unevenly and another named one does not."""
    if not rivals:
        return None
    trust, uneven, _, label = min(
        rivals, key=lambda rival: (rival[0], rival[3] != named, rival[1:])
    )
    if uneven and trust > Trust.GLOBAL and rows >= _ROWS_TO_DROP_A_COUNTER:
        even = [rival for rival in rivals if not rival[1] and rival[0] <= Trust.ROUND]
        return min(even)[3] if even else label
    return label


def _outlasts(column: Column, other: Column) -> bool:
    """Of two counters in step, the one that does not start again with each epoch is the run's."""
    counts, others = column.counts or [], other.counts or []
    is_total = column.slot.role is Role.TOTAL or (
        others != sorted(others) and counts == sorted(counts)
    )
    return is_total and column is not other and Course.of(counts).stride == Course.of(others).stride


def _is_no_counter(
    label: str,
    columns: dict[str, Column],
    courses: dict[str, Course],
    epochs: list[int] | None,
    *,
    has_size: bool,
) -> bool:
    """Every rank may print the same step, so standing still for a few rows proves nothing."""
    if label not in courses:
        return label in columns
    course, (slot, texts) = courses[label], columns[label]
    if has_size or slot.trust is Trust.GLOBAL:
        return False
    epochs_move = epochs is not None and Course.of(epochs).rises > 0
    if not course.rises and not course.falls:
        return (
            epochs_move
            or slot.trust is Trust.BARE
            or (slot.trust >= Trust.PLURAL and len(texts) >= ROWS_FOR_A_GUESS)
        )
    enough = len(texts) >= _ROWS_TO_DROP_A_COUNTER and not course.regular
    return slot.trust is Trust.BARE or (enough and course.falls > len(texts) / 4)


def _rises_at_each_reset(outer: list[int], inner: list[int]) -> bool:
    resets = [after < before for before, after in pairwise(inner)]
    moves = [after - before for before, after in pairwise(outer)]
    return any(resets) and moves == resets


def total_among(rows: list[Rows], loss: str) -> str | None:
    """The label of the sum of `loss` and of the numbers beside it, or else of a plain `total`."""
    metrics = (each for each in columns_of(rows).values() if each.slot.role is Role.METRIC)
    columns = [each for each in metrics if not is_evaluation(each.slot.name)]
    first = next((n for n, each in enumerate(columns) if each.slot.label == loss), len(columns))
    runs = [columns[first : first + length] for length in range(2, _MOST_PARTS + 1)]
    named = [each for each in columns if sureness(each.slot.name) is not None]
    for total in columns[: 2 * _MOST_PARTS]:
        sums = ([each for each in parts if each is not total] for parts in (named, *runs))
        if total.slot.label != loss and any(_adds_up(parts, total) for parts in sums):
            return total.slot.label
    totals = (each for each in loss_candidates(rows) if each.slot.name.lower() == "total")
    return next((each.slot.label for each in totals if each.values != sorted(each.values)), None)


def _adds_up(parts: list[Column], total: Column) -> bool:
    rows = zip(total.values, *(part.values for part in parts), strict=True)
    return (
        len(parts) > 1
        and len(set(total.texts)) > 1
        and all(
            math.isclose(whole, sum(values), rel_tol=0.005) and max(values) < 0.99 * whole
            for whole, *values in rows
        )
    )


def loss_candidates(rows: list[Rows]) -> list[Column]:
    """The varying decimals whose names do not rule them out, in the order of the line."""
    return [
        column
        for column in columns_of(rows).values()
        if _may_be_a_loss(column.slot) and column.counts is None and column.varies
    ]


def _may_be_a_loss(slot: Slot) -> bool:
    words = " ".join(words_of(slot.name))
    if slot.role is not Role.METRIC and (
        slot.name or slot.role not in (Role.IGNORED, Role.COUNTER)
    ):
        return False
    if slot.seconds or slot.is_percent or is_evaluation(slot.name) or common_name(slot.name):
        return False
    is_other = _NEVER_A_LOSS.search(words) or (_AMOUNT.search(words) and "total" not in words)
    return not is_other and reward_rank(slot.name) is None


def guess_loss(rows: list[Rows], *, is_counted: bool) -> str | None:
    """The first number that falls as a loss does. A number that turns NaN needs no more rows.

    With no counter beside it, a number must stand alone on its line, and fall beyond doubt.
    """
    for column in loss_candidates(rows):
        values, part = column.values, len(rows) // 4
        if is_counted and not math.isfinite(values[-1]) and all(map(math.isfinite, values[:-1])):
            return column.slot.label
        if len(values) < ROWS_FOR_A_GUESS or _is_a_schedule(values):
            continue
        early, late = values[:part], values[-part:]
        if (is_counted or max(late) < min(early)) and median(early) - median(late) > 0.03 * abs(
            median(early)
        ):
            return column.slot.label
    return None


def _is_a_schedule(values: list[float]) -> bool:
    """A schedule falls by even steps or an even factor, or stands still for a while."""
    steps = [after - before for before, after in pairwise(values)]
    if max(steps) > 0:
        return False
    factors = [step / value for step, value in zip(steps, values, strict=False) if value]
    is_even = any(max(each) - min(each) <= 0.2 * -median(each) for each in (steps, factors) if each)
    return is_even or steps == sorted(steps, reverse=True) or steps.count(0) > len(steps) / 2
