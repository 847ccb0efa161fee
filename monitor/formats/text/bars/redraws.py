"""Takes a run of drawings at once, for as long as the training bar only moves on."""

import math
from bisect import bisect_left
from typing import Any

from msgspec import structs

from monitor.formats.text.bars.choosing import OPENING_MOVES, Bars
from monitor.formats.text.bars.drawing import Counts
from monitor.formats.text.bars.training_bar import BAR, Drawing, TrainingBar
from monitor.formats.text.clock import durations
from monitor.formats.text.log import Authority, Log
from monitor.formats.text.roles import roles_of
from monitor.formats.text.rows import Rows
from monitor.model.events import Unit
from monitor.model.values import EVAL_LOSS, LOSS


def take(bars: Bars, rows: Rows, log: Log) -> None:
    log.recognise("Lightning" if "v_num" in rows.template.mask else "tqdm")
    start = 0
    while start < len(rows):
        stop = _take_redraws(bars, rows, start, log) if len(rows) > start + 1 else start
        if stop == start:
            stop += 1
            bars.take_drawing(rows.pick([start]), log)
        start = stop


def _is_steady(bars: Bars, log: Log) -> bool:
    is_calm = not (bars.wiped or bars.side_is_last or log.ended or bars.bar.closed)
    return is_calm and log.leader == BAR and bars.bar.moves >= OPENING_MOVES


def _take_redraws(bars: Bars, rows: Rows, start: int, log: Log) -> int:
    """Takes at once the rows for which `Bars.take_drawing` would only move on."""
    slots, bar, last = rows.template.bar, bars.bar, bars.bar.last
    if slots is None or not _is_steady(bars, log) or bar.heading != log.epoch:
        return start
    roles, first = roles_of(rows.template), Drawing.of(rows, start)
    loss, evaluation = roles.metrics.get(LOSS), roles.metrics.get(EVAL_LOSS)
    if structs.replace(first, count=last.count, elapsed=last.elapsed) != last:
        return start
    if evaluation is not None:
        shown = rows.number(evaluation, start)
        if shown != bars.postfix.evaluation or bars.postfix.evaluated:
            return start
    fixed = rows.getter([slots.total, roles.epoch, roles.epochs, evaluation])
    usual, counts, records = fixed(rows.records[start]), rows.counts(slots.count), rows.records
    stop, before, total = start, last.count, last.total or math.inf
    while stop < len(counts) and 0 < before <= counts[stop] < total:
        is_broken = loss is not None and not math.isfinite(rows.number(loss, stop))
        if is_broken or fixed(records[stop]) != usual:
            break
        before, stop = counts[stop], stop + 1
    if stop > start:
        _move_through(bars, rows.pick(range(start, stop)), counts[start:stop], log)
    return stop


def _move_through(bars: Bars, rows: Rows, counts: list[int], log: Log) -> None:
    bar, before = bars.bar, bars.bar.last.count
    clock = rows.template.bar.elapsed if rows.template.bar else None
    times = [None] * len(rows) if clock is None else durations(rows.texts(clock))
    drawn, moves = list(zip(counts, times, strict=True)), len(set(counts) - {before})
    if not bar.last.has_values and moves == len(counts) and (due := _due_and_last(bar, times)):
        rows, drawn = rows.pick(due), [drawn[row] for row in due]
    bar.follow(rows, drawn, before, bars.postfix, log)
    bar.last = structs.replace(bar.last, count=counts[-1], elapsed=drawn[-1][1])
    bar.moves, log.moves, log.steps = bar.moves + moves, log.moves + moves, log.steps + moves
    log.move_to(bar.position(log))


def _due_and_last(bar: TrainingBar, times: list[Any]) -> list[int]:
    """The few drawings of a bar with no values that are reported. Empty if its clock cannot say."""
    if times[0] is None or times != sorted(times):
        return []
    probe, row, last = structs.replace(bar), -1, len(times) - 1
    due: list[int] = []
    while (row := bisect_left(times, True, row + 1, last, key=probe.is_due)) < last:
        due.append(row)
        probe.reported_at = times[row]
    return [*due, last]


def is_plain(bars: Bars, log: Log) -> bool:
    """Whether it is a steady bar that shows only its count, between the Trainer's dicts."""
    bar, last = bars.bar, bars.bar.last
    is_bare = last.counts is Counts.UNLABELLED and not (last.has_values or last.nested)
    is_known = bar.has_dicts and bar.authority is Authority.FRAMEWORK and bar.unit is Unit.STEP
    return is_bare and is_known and last.total is not None and _is_steady(bars, log)


def jump_to(bars: Bars, count: int, elapsed: float, log: Log) -> None:
    """That plain bar was last drawn below a dict, with this count and elapsed time."""
    bars.bar.last = structs.replace(bars.bar.last, count=count, elapsed=elapsed)
    bars.bar.logged_count, bars.bar.reported_at, log.held_bar = count, elapsed, None
    log.move_to(bars.bar.position(log))
