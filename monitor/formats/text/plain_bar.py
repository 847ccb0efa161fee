"""Skims the bulk of a Trainer's log: a plain bar, drawn again and again, and the loss dicts.

Of a row of redraws only the last is read. What `TrainingBar.advance` would set for each is kept in
local names and set once, at the end.
"""

import re
from functools import lru_cache

from monitor.formats.text.counter import Authority
from monitor.formats.text.gate import WIPE
from monitor.formats.text.log import Log
from monitor.formats.text.readers.trainer import plain_metrics
from monitor.model.events import Progress, Reading

_LONGEST_ROW = 12
_ROW_SECONDS = 30


@lru_cache(maxsize=64)
def _row(total: int, length: int) -> re.Pattern[bytes]:
    """Up to `length` redraws in a row, with the parts of the last.

    If that one is wiped for a dict and drawn again, then also where the wipe begins, and the dict.
    """
    rate = rb"(?<=s/it|it/s)\]"
    earlier = rb"...%%\|[^/]{1,999}+/%d \[[^\]]{9,60}+%b *+\r(?=...%%)" % (total, rate)
    clock = rb"(\d{1,6}+:(?=..:)|)(\d\d:\d\d)<[^\]]{4,60}+"
    last = rb"[ \d]{3}%%\|[^|]{0,999}+\| (\d{1,15}+)/%d \[%b%b" % (total, clock, rate)
    logged = rb"()%b *+\r(\{'loss': [^\n]{1,900}+)(?<=\})\n\r\1\r" % WIPE
    return re.compile(rb"(?:%b){0,%d}(%b) *+\r(?:%b)?" % (earlier, length - 1, last, logged))


@lru_cache(maxsize=4096)
def _seconds(clock: bytes) -> float:
    """In `MM:SS`, or in the `H:` before that, if any. Apart, both come again and again."""
    first, _, second = clock.partition(b":")
    return 60.0 * int(first) + int(second) if second else 3600.0 * int(first or 0)


def skim_plain_bar(data: bytes, start: int, end: int, total: int, log: Log) -> int:
    """As `Format.skim`, for a bar that leads and has moved before."""
    bar, append, losses_known = log.bar, log.events.append, log.bar.printed
    count, elapsed, wiped, logged_step = bar.count, bar.elapsed, bar.wiped, bar.logged_step
    sure, moves = bar.authority is not Authority.GUESS, 0
    length, match = 1, _row(total, 1).match
    while start < end:
        fits = 1 if wiped else _ROW_SECONDS * count // int(elapsed or 1) or 1
        if (fits := fits if fits < _LONGEST_ROW else _LONGEST_ROW) != length:
            length, match = fits, _row(total, fits).match
        if not (row := match(data, start, end)):
            break
        if data.find(b"\n", start, row.end(1)) >= 0:
            break  # a torn drawing, which the pattern would join to the lines below it
        drawn, digits, hours, minutes, _, printed = row.groups()
        if not printed and row.end() == end and data.count(b"\r", start, end) < length:
            start = ~start
            break
        if (step := int(digits)) < count:
            break
        text = drawn.decode("utf-8", "replace").lstrip()
        elapsed = _seconds(hours) + _seconds(minutes)
        if wiped and step != logged_step:
            sure, logged_step = True, step
            append(Progress(step, total, elapsed, True, True, line=text))
        elif step > count:
            append(Progress(step, total, elapsed, sure, line=text))
        moves += step > count
        count, wiped, start = step, False, row.end()
        if printed:
            if not (losses_known and (metrics := plain_metrics(printed))):
                start = row.start(5)
                break
            append(Reading(metrics, None, None, None, None, True, line=printed.decode()))
            moves += 1
            if step != logged_step:
                sure, logged_step = True, step
                append(Progress(step, total, elapsed, True, True, line=text))
    _catch_up(log, count, moves, sure=sure)
    bar.elapsed, bar.wiped, bar.logged_step = elapsed, wiped, logged_step
    return start


def _catch_up(log: Log, count: int, moves: int, *, sure: bool) -> None:
    bar = log.bar
    if count > bar.count:
        bar.count = bar.step = count
        log.moved_to(count)
        log.stirred, moves = None, moves - 1
    if sure and bar.authority is Authority.GUESS:
        bar.authority = log.authority = Authority.BAR
    log.moves += moves
