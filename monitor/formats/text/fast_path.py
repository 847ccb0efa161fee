"""Skips the chatter in a chunk, and reads runs of lines that have a known layout as columns.

What it knows is only a cache. A line reads the same with it as without, only faster.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache

from monitor.formats.names import CUES, Sureness
from monitor.formats.text import blocks, ranks, trainer
from monitor.formats.text.bars import redraws
from monitor.formats.text.clock import duration
from monitor.formats.text.cues import Finder, any_of
from monitor.formats.text.declarations import declarations
from monitor.formats.text.layout import Layout, between_redraws, layout_of, shape_of
from monitor.formats.text.line import Line
from monitor.formats.text.reader import Plain, Reader
from monitor.formats.text.rows import Record, Rows

RECORD = re.compile(rb"[\r\n]*+([^\r\n]*+)")

_OPENING_BYTES = 512 << 10
"""This far into a file with no loss yet, any line with a decimal in it may be a reading."""
_MISSES_BEFORE_A_LAYOUT = 8
_MISSES_BEFORE_A_RETRY = 128
_MAX_SHAPES = 512
_MAX_LAYOUT_SLOTS = 400
_MAX_LAYOUT_BYTES = 16384
_BARS_AND_DICTS = ("it/s", "s/it", "%|", "/s]", "/s,", "━━", "──", '{"', "{'", '{ "')
_SHORT_COUNTERS = r"(?i:\b(?:ep|it)\W{0,3}\d)"
_WIPES_AND_BOXES = r"(?m: {16}(?:\r|$)|^\| .*\d +\|\r?$)"
_NUMBERS = r"\d\.\d|\d:\d\d:\d|(?i:nan)"


@cache
def _cues() -> str:
    declared = (cue for line in declarations() for cue in line.cues)
    words = any_of((*CUES, *_BARS_AND_DICTS, *blocks.CUES, *ranks.CUES, *declared))
    return f"{words}|{_SHORT_COUNTERS}|{_WIPES_AND_BOXES}"


class FastPath:
    def __init__(self, reader: Reader, take: Callable[[Rows], None]) -> None:
        self._reader, self._log, self._take = reader, reader.log, take
        self._cued, self._numeric = Finder(_cues()), Finder(_NUMBERS)
        self._layouts: dict[bytes, Layout] = {}
        self._misses: Counter[bytes] = Counter()
        self._loss_dict: Layout | None = None
        self._header = self._log.header

    def read(self, data: bytes, position: int, end: int, base: int) -> int:
        """Returns where it meets a record that needs a closer look. `data` is at offset `base`."""
        while position < end:
            if (stop := self._read_dicts(data, position, end, base)) == position:
                position, layout = self._next_to_read(data, position, end, base)
                if layout is None:
                    break
                stop = self._read_run(layout, data, position, end, base)
            position = stop
        return position

    def forget_chunk(self) -> None:
        self._cued.forget()
        self._numeric.forget()

    def _next_to_read(
        self, data: bytes, position: int, end: int, base: int
    ) -> tuple[int, Layout | None]:
        """The next record that may say something, and its layout if it has one."""
        while position < end and (record := RECORD.match(data, position, end)):
            position = record.start(1)
            layout = self._layouts.get(shape_of(record[1]))
            if layout and (found := layout.match(data, position, end)):
                template = layout.template
                if template and not self._reader.learner.ignores(template, self._log):
                    return position, layout
                position = found.end()
            elif (cued := self._next_with_cue(data, position, base)) > position:
                position = cued
            else:
                break
        return min(position, end), None

    def _next_with_cue(self, data: bytes, position: int, base: int) -> int:
        cued = self._cued.next_in(data, position)
        if cued > position and self._reads_all_numbers(base + position):
            numeric = self._numeric.next_in(data, position)
            return min(cued, numeric) if self._reads_all_numbers(base + numeric) else cued
        return cued

    def _reads_all_numbers(self, offset: int) -> bool:
        learner, log = self._reader.learner, self._log
        if log.header or (learner.sureness or 0) > Sureness.FORMULA:
            return True
        has_loss = learner.loss_series or log.trainer or self._reader.bars.has_loss
        return not has_loss and offset < _OPENING_BYTES

    def _read_run(self, layout: Layout, data: bytes, position: int, end: int, base: int) -> int:
        """A settled training curve's run goes on across the lines that say nothing."""
        records: list[Record] = []
        offsets: list[int] = []
        following: Layout | None = layout
        match, is_wiped = layout.match, self._reader.bars.wiped
        spans_chatter = self._reader.learner.is_settled_on(layout.template, self._log)
        while following is layout:
            while found := match(data, position, end):
                records.append(found.groups())
                offsets.append(base + position)
                position = found.end()
                if is_wiped:
                    break
            if not spans_chatter:
                break
            position, following = self._next_to_read(data, position, end, base)
        self._take(layout.rows(records, offsets, self._log.clock))
        return position

    def _read_dicts(self, data: bytes, position: int, end: int, base: int) -> int:
        """Reads the Trainer's dicts together with the redraws between them, as one run."""
        layout, log = self._loss_dict, self._log
        if layout is None or not (total := redraws.plain_total(self._reader.context.bars, log)):
            return position
        bars = self._reader.bars
        match, bar = between_redraws(layout, total).match, bars.bar
        records: list[Record] = []
        offsets, counts, times = [], [bar.last.count], []
        while found := match(data, position, end):
            groups, start = found.groups(), found.start(3)
            count, elapsed = int(groups[0]), duration(groups[1]) or 0.0
            is_torn = data.find(b"\n", position, start) > position
            if is_torn or bar.is_due(elapsed) or not counts[-1] < count < total:
                break
            records.append(groups[2:])
            offsets.append(base + start)
            counts.append(count)
            times.append(elapsed)
            position, bar.told_at = found.end(), elapsed
        if records:
            batch = trainer.loss_dicts(layout.rows(records, offsets, log.clock))
            batch.counters, batch.elapsed, batch.size = counts[1:], times, total
            redraws.jump_to(bars, counts[-1], times[-1], log)
            log.send_rows(batch)
        return position

    def note(self, record: bytes, line: Line, plain: Plain | None) -> None:
        """A record had to be read by itself. If that keeps happening, its shape gets a layout."""
        if self._header != self._log.header or len(self._layouts) > _MAX_SHAPES:
            self._header, self._layouts = self._log.header, {}
        if plain is None or len(record) > _MAX_LAYOUT_BYTES or self._reader.wants_every_line:
            return
        if len(self._misses) > _MAX_SHAPES:
            self._misses = Counter(dict(self._misses.most_common(_MAX_SHAPES // 8)))
        (template, tokens), shape = plain, shape_of(record)
        self._misses[shape] += 1
        if self._misses[shape] % _MISSES_BEFORE_A_RETRY != _MISSES_BEFORE_A_LAYOUT:
            return
        is_leading = template is not None and template.key == self._reader.learner.loss_series
        is_wanted = len(tokens) <= _MAX_LAYOUT_SLOTS and (is_leading or self._cued.is_in(record))
        if is_wanted and (layout := layout_of(record, line, template, tokens)):
            self._layouts[shape] = layout
            if template and trainer.is_loss_dict(template):
                self._loss_dict = layout
