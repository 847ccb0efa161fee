"""Skips the redraws of a steady bar, to reach the lines that tqdm makes room for.

A frame is such a line with its surroundings: the bar is redrawn some times, wiped, and drawn again
below the line. Only that last drawing is read.
"""

import re
from functools import lru_cache
from itertools import accumulate, takewhile
from operator import add, itemgetter, sub

from monitor.formats.text.bars.training_bar import TrainingBar
from monitor.formats.text.clock import durations
from monitor.formats.text.cues import WIPE
from monitor.formats.text.layout import PLAIN_NUMBER, Layout
from monitor.formats.text.masking import PATTERNS
from monitor.formats.text.rows import Record

_NEWLINE = ord("\n")
LINE_AT = 2
"""A record has the redraws, all that follows them, the line's own groups, a count and a time."""


class Frames:
    """Those that follow one another from a position, for as long as the bar only moves on."""

    def __init__(self, line: Layout, bar: TrainingBar, data: bytes, start: int, end: int) -> None:
        records: list[Record] = _regex(line, bar.last.total).findall(data, start, end)
        records = list(takewhile(_is_whole, records))
        counts = [int(record[-2]) for record in records]
        times = durations([record[-1] for record in records])
        steady = _count_steady(bar, counts, times)
        self.are_all_steady = steady == len(records)
        self.records, self.counts, self.times = records[:steady], counts[:steady], times[:steady]
        self._above, below = (list(map(len, map(itemgetter(n), self.records))) for n in (0, 1))
        *self.starts, self.end = accumulate(map(add, self._above, below), initial=start)

    def offsets(self, base: int) -> list[int]:
        """Those of the lines in their file, in which the bytes searched lie at `base`."""
        return [base + line for line in map(add, self.starts, self._above)]


@lru_cache(maxsize=64)
def _regex(line: Layout, total: int) -> re.Pattern[bytes]:
    # The engine is many times quicker over `[^x]` than over any other set of characters.
    redraw = rb"...%%[^/]{1,999}+/%d \[[^\]]{4,60}+\] *+\r" % total
    below = rb"...%%\|[^|]{0,999}+\| (\d{1,15}+)/%d \[([^<]{5,12}+)" % total
    below += rb"[^\]]{4,60}+(?<=\d(?:s/it|it/s))\] *+\r"
    # A line with a value that is not finite is no frame's, since it must not wait for the bar.
    finite = line.pattern.replace(PATTERNS["number"].encode(), PLAIN_NUMBER.encode())
    # The rest of the bytes give one empty record, so that the search ends where frames do.
    parts = (redraw, WIPE, finite, below)
    return re.compile(rb"((?:%b)*+%b *+\r)((%b)\r?\n\r%b)|(?s:.+)" % parts)


def _is_whole(record: Record) -> bool:
    """Another process may print a line into the middle of a redraw."""
    return record[0] != b"" and _NEWLINE not in record[0]


def _count_steady(bar: TrainingBar, counts: list[int], times: list[float]) -> int:
    """How many of these drawings move the bar on so soon that no redraw before them is due."""
    gaps, total = list(map(sub, times, [bar.reported_at, *times])), bar.last.total or 0
    short = {gap for gap in set(gaps) if gap >= 0 and not bar.is_due(bar.reported_at + gap)}
    steps = enumerate(zip([bar.last.count, *counts], counts, gaps, strict=False))
    odd = (row for row, (before, now, gap) in steps if not (before < now < total and gap in short))
    return next(odd, len(counts))
