"""Skips the chatter in a chunk, and reads runs of lines that have a known layout as columns.

What it knows is only a cache. A line reads the same with it as without, only faster.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache
from itertools import cycle, islice

from monitor.formats.names import CUES
from monitor.formats.text import blocks, closing
from monitor.formats.text.bars import redraws
from monitor.formats.text.cues import Finder, any_of
from monitor.formats.text.declarations import declarations
from monitor.formats.text.frames import LINE_AT, Frames
from monitor.formats.text.layout import Layout, layout_of, shape_of
from monitor.formats.text.line import Line
from monitor.formats.text.reader import PlainLine, Reader
from monitor.formats.text.rows import Rows

Found = re.Match[bytes]
RECORD = re.compile(rb"[\r\n]*+([^\r\n]*+)")

_MISSES_BEFORE_A_LAYOUT = 8
_MAX_SHAPES = 512
_LAYOUTS_OF_A_SHAPE = 4
"""Padding and thousands separators come and go as a line's numbers grow."""
_MAX_LAYOUT_SLOTS = 400
_MAX_LAYOUT_BYTES = 16384
_MAX_STEPS_OF_A_RUN = 2048
_LEAST_REACH, _MOST_REACH = 2 << 10, 1 << 20
_BARS_AND_DICTS = ("it/s", "s/it", "%|", "/s]", "/s,", "━━", "──", '{"', "{'", '{ "')
_SHORT_COUNTERS = r"(?i:\b(?:ep|it)\W{0,3}\d)"
_WIPES_AND_BOXES = r"(?m: {16}(?:\r|$)|^\| .*\d +\|\r?$)"
_NUMBERS = r"\d\.\d|\d:\d\d:\d|(?i:nan)"

logger = logging.getLogger(__name__)


@cache
def _cues() -> str:
    declared = (cue for line in declarations() for cue in line.cues)
    words = any_of((*CUES, *_BARS_AND_DICTS, *blocks.CUES, *closing.CUES, *declared))
    return f"{words}|{_SHORT_COUNTERS}|{_WIPES_AND_BOXES}"


class Layouts:
    """The layouts of the lines that recur in one file."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._header = reader, reader.log.header
        self._by_shape: dict[bytes, list[Layout]] = {}
        self._misses: Counter[bytes] = Counter()
        self.by_mask: dict[str, Layout] = {}
        """The newest of each template."""

    def at(self, data: bytes, position: int, end: int) -> tuple[Layout, Found] | None:
        if record := RECORD.match(data, position, end):
            for layout in self._by_shape.get(shape_of(record[1]), ()):
                if found := layout.match(data, record.start(1), end):
                    return layout, found
        return None

    def note(self, record: bytes, line: Line, plain: PlainLine | None) -> None:
        """A record had to be read by itself. If that keeps happening, its shape gets a layout."""
        reader = self._reader
        if self._header != reader.log.header or len(self._by_shape) > _MAX_SHAPES:
            self._header, self._by_shape, self.by_mask = reader.log.header, {}, {}
        if plain is None or len(record) > _MAX_LAYOUT_BYTES or reader.wants_every_line:
            return
        if len(self._misses) > _MAX_SHAPES:
            self._misses = Counter(dict(self._misses.most_common(_MAX_SHAPES // 8)))
        (template, tokens), shape = plain, shape_of(record)
        misses = self._misses[shape] = self._misses[shape] + 1
        # A layout is dear to make and may not fit the next line, so the tries grow rarer.
        if misses < _MISSES_BEFORE_A_LAYOUT or misses.bit_count() > 1:
            return
        is_leading = template is not None and template.key == reader.learner.loss_series
        is_wanted = is_leading or Finder(_cues()).is_in(record)
        if not is_wanted or len(tokens) > _MAX_LAYOUT_SLOTS:
            return
        if layout := layout_of(record, line, template, tokens):
            known = self._by_shape.get(shape, [])
            self._by_shape[shape] = [layout, *known][:_LAYOUTS_OF_A_SHAPE]
            self.by_mask[template.mask if template else ""] = layout


class FastPath:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._log, self.layouts = reader, reader.log, Layouts(reader)
        self._cued, self._numeric = Finder(_cues()), Finder(_NUMBERS)
        self._data, self._base, self._end = b"", 0, 0
        self._careful_until = 0
        self._last: Layout | None = None
        """That of the last run that was not a bar's."""
        self._chatter: Layout | None = None
        """That of the last line skipped in this run, which is likely to come again."""
        self._reach = _LEAST_REACH
        """How many bytes to search for frames. It grows while the bar is steady."""

    def begin(self, data: bytes, base: int) -> None:
        """The next chunk is `data`, which lies at the offset `base` of its file."""
        self._data, self._base, self._careful_until = data, base, 0
        self._cued.forget()
        self._numeric.forget()

    def read(self, position: int, end: int) -> int:
        """Returns where it meets a record that needs a closer look."""
        self._end = end
        while self._careful_until <= position < end:
            stop = self._read_frames(position)
            if stop == position:
                stop, layout = self._skip(position)
                if layout is not None:
                    stop = self._read_run(layout, stop)
                elif stop == position:
                    break
            position = stop
        return position

    def _skip(self, position: int) -> tuple[int, Layout | None]:
        """Passes over some chatter, or else gives the layout of the next line, if it has one."""
        if known := self.layouts.at(self._data, position, self._end):
            layout, found = known
            if layout.template and not self._reader.learner.ignores(layout.template, self._log):
                return found.start(), layout
            self._chatter = layout
            return found.end(), None
        cued, base = self._cued.next_in(self._data, position), self._base
        if cued > position and self._reader.reads_all_numbers(base + position):
            numeric = self._numeric.next_in(self._data, position)
            cued = min(cued, numeric) if self._reader.reads_all_numbers(base + numeric) else cued
        return min(cued, self._end), None

    def _read_run(self, layout: Layout, position: int) -> int:
        """Reads the lines of that layout, with the second lines of each step if there are any."""
        template, reader = layout.template, self._reader
        assert template is not None
        self._last = self._last if template.bar else layout
        is_settled = reader.learner.is_settled_on(template, self._log)
        masks = [line.mask for line in reader.step_lines.awaited] if is_settled else []
        layouts = [layout, *filter(None, map(self.layouts.by_mask.get, masks))]
        # The drawing below a line is read alone, so that the next line may be found from there.
        steps = 1 if template.bar and reader.bars.wiped else _MAX_STEPS_OF_A_RUN
        turns = islice(cycle(layouts), steps * len(layouts))
        found = self._gather(turns, position, across_chatter=is_settled)
        # A step that lacks some of its lines is left to the next run, unless it is the only one.
        del layouts[len(found) :]
        del found[len(found) - len(found) % len(layouts) :]
        try:
            reader.take_steps(list(self._as_rows(layouts, found)))
        except Exception:
            return self._go_back([line.start() for line in found], found[-1].end())
        return found[-1].end()

    def _as_rows(self, layouts: list[Layout], found: list[Found]) -> Iterator[Rows]:
        # The stamps of each layout span the same hours, so each is read from the same start.
        base, clocks = self._base, [self._log.clock, *(copy(self._log.clock) for _ in layouts[1:])]
        for place, (layout, clock) in enumerate(zip(layouts, clocks, strict=True)):
            lines = found[place :: len(layouts)]
            offsets = [base + line.start() for line in lines]
            yield layout.rows(list(map(re.Match.groups, lines)), offsets, clock)

    def _gather(
        self, turns: Iterable[Layout], position: int, *, across_chatter: bool
    ) -> list[Found]:
        """The lines from that position on, for as long as they have these layouts in turn."""
        data, end, self._chatter = self._data, self._end, None
        found: list[Found] = []
        for layout in turns:
            while not (line := layout.match(data, position, end)):
                if self._chatter and (line := self._chatter.match(data, position, end)):
                    position = line.end()
                elif across_chatter and (stop := self._skip(position)[0]) > position:
                    position = stop
                else:
                    return found
            found.append(line)
            position = line.end()
        return found

    def _read_frames(self, position: int) -> int:
        """Reads the lines that a steady bar makes room for, and skips the redraws between them."""
        layout, reader, log = self._last, self._reader, self._log
        is_framed = layout and layout.template and reader.dicts.is_framed(layout.template)
        if not (layout and is_framed and redraws.is_plain(reader.context.bars, log)):
            return position
        end = min(position + self._reach, self._end)
        frames = Frames(layout, reader.bars.bar, self._data, position, end)
        self._reach = min(2 * self._reach, _MOST_REACH) if frames.are_all_steady else _LEAST_REACH
        try:
            if frames.records:
                rows = layout.rows(frames.records, frames.offsets(self._base), log.clock, LINE_AT)
                reader.dicts.take_framed(rows, frames, log, reader.bars)
        except Exception:
            return self._go_back(frames.starts, frames.end)
        return frames.end

    def _go_back(self, starts: list[int], stop: int) -> int:
        """After an error, the lines not yet sent are read singly, so only a bad one is lost."""
        logger.debug("could not read a run of lines", exc_info=True)
        self._careful_until, sent = stop, self._log.last_offset() - self._base
        return next((start for start in starts if start > sent), stop)
