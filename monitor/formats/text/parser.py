"""Cuts a growing text into records, skips the chatter, and reads runs of like lines as columns."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from monitor.formats.names import CUES, Sureness
from monitor.formats.parser import ParseReport
from monitor.formats.text import blocks, ranks, trainer
from monitor.formats.text.containers import Envelope
from monitor.formats.text.cues import WIPE, Finder, any_of
from monitor.formats.text.declarations import declarations
from monitor.formats.text.last_line import is_whole, without_cut_number
from monitor.formats.text.layout import Layout, between_redraws, elapsed_in, layout_of, shape_of
from monitor.formats.text.line import EVIDENCE_CHARS, Line, clean, split_line, unglued
from monitor.formats.text.reader import Plain, Reader
from monitor.formats.text.report import report_on
from monitor.formats.text.rows import Record, Rows, row_of
from monitor.formats.text.screen import Screen
from monitor.formats.text.user_patterns import UserPatterns
from monitor.model.events import Batch, Event, Overflow
from monitor.model.values import LOSS, dump_state, load_state

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

MAX_LINE_BYTES = 4 << 20
_TOO_LONG = "line longer than 4 MiB"
_MAX_EARLY_BYTES = 16384
_OPENING_BYTES = 512 << 10
"""This far into a file with no loss yet, any line with a decimal in it may be a reading."""
_SEEN_BEFORE_A_LAYOUT = 8
_MAX_LAYOUTS = 512
_MAX_LAYOUT_SLOTS = 400
_MODEL_LINES = 3
_STATE_VERSION = 2
_BAR_CUES = ("it/s", "s/it", "%|", "/s]", "/s,", "━━", "──", '{"', "{'", '{ "')
_SHORT_COUNTERS = r"(?i:\b(?:ep|it)\W{0,3}\d)|"
_SPELT_RETURN = re.compile(r"\^M|#015")
"""How editors and log stores write a carriage return."""
_RECORD = re.compile(rb"[\r\n]*+([^\r\n]*+)")

logger = logging.getLogger(__name__)


@cache
def _cues() -> str:
    declared = (cue for line in declarations() for cue in line.cues)
    return (
        _SHORT_COUNTERS
        + any_of((*CUES, *_BAR_CUES, *blocks.CUES, *ranks.CUES, *declared))
        + r"|(?m: {16}(?:\r|$)|^\| .*\d +\|\r?$)"
    )


class _State(Struct, omit_defaults=True, forbid_unknown_fields=True):
    version: int
    tail: bytes = b""
    """The bytes after the last line end."""
    offset: int = 0
    """Where they begin in the file."""
    skipping: bool = False
    envelope: Envelope = field(default_factory=Envelope)
    reader: Reader = field(default_factory=Reader)
    screen: Screen = field(default_factory=Screen)
    model_lines: list[str] = []
    """The last lines that held values, to judge a last line by."""
    skipped: dict[str, int] = {}


class TextParser:
    def __init__(
        self, patterns: Sequence["UserPattern"] = (), saved: str = "", year: int | None = None
    ) -> None:
        """`year` is assumed for stamps that give none, until some line does."""
        state = load_state(saved, _State) if saved else _State(_STATE_VERSION)
        if state.version != _STATE_VERSION:
            raise ValueError(f"parser state of version {state.version}")
        self._state, self._reader, self._log = state, state.reader, state.reader.log
        if year and not saved:
            self._log.clock.year = year
        self._patterns = UserPatterns(patterns) if patterns else None
        self._cued, self._numeric = Finder(_cues()), Finder(r"\d\.\d|\d:\d\d:\d|(?i:nan)")
        self._layouts: dict[bytes, Layout | int] = {}
        """By a line's shape: its layout, or how often such a line has been read without one."""
        self._loss_dict: Layout | None = None
        self._header = self._log.header

    def feed(self, data: bytes) -> list[Event]:
        self._take(self._state.envelope.unwrap(data))
        log, tail, drawing = self._log, self._state.tail, None
        if 0 < len(tail) < _MAX_EARLY_BYTES:
            text = clean(tail)
            if is_whole(text):
                self._read_tail(text)
            elif "]" in text:
                drawing = row_of(split_line(next(unglued(text), "")), log.header)[0]
        glimpse = self._reader.context.bars.peek(drawing, log) or log.stirred
        log.stirred = None
        return self._take_events() + ([glimpse] if glimpse else [])

    def flush(self) -> list[Event]:
        state, log = self._state, self._log
        self._take(state.envelope.unwrap(b"", last=True))
        events, unread = self._take_events(), (state.tail, state.offset)
        text = clean(state.tail)
        whole = without_cut_number(text, state.model_lines)
        self._read_tail(whole)
        log.release()
        if not any(whole is text or _is_telling(event) for event in log.events):
            state.tail, state.offset = unread  # Nothing is lost by reading it again when complete.
        self._reader.blocks.close(log)
        self._reader.read_gathered()
        log.release()
        log.stirred = None
        return events + self._take_events()

    def dump(self) -> str:
        if (held := self._log.held_row) is not None:
            held.lines = list(held.lines)
        return dump_state(structs.replace(self._state, screen=self._state.screen.to_save()))

    def report(self) -> ParseReport:
        return report_on(self._reader, dict(self._state.skipped))

    def rotate(self) -> None:
        """The lines go on in a new file, so offsets start again."""
        self._state.offset = -len(self._state.tail)
        for series in self._reader.learner.series.values():
            series.early = None

    def recent_lines(self) -> list[str]:
        return self._state.screen.lines()

    def _take(self, data: bytes) -> None:
        state = self._state
        state.screen.write(data)
        if state.skipping:
            skipped = _end_of(data, 0)
            state.offset, state.skipping, data = (
                state.offset + skipped,
                skipped == len(data),
                data[skipped:],
            )
        data = state.tail + data
        end = data.rfind(b"\n") + 1
        end = max(end, data.rfind(b"\r", end) + 1)
        self._read_records(data, end)
        state.tail = data[end:].lstrip(b"\0")
        state.offset += len(data) - len(state.tail)
        if len(state.tail) > MAX_LINE_BYTES:
            self._read_tail("")
            self._skip(_TOO_LONG)
            state.skipping = True

    def _read_records(self, data: bytes, end: int) -> None:
        position, reader = 0, self._reader
        users = self._patterns.finders if self._patterns else []
        while position < end:
            found = _RECORD.match(data, position, end)
            assert found is not None
            position, stop = found.span(1)
            limit = min([finder.next_in(data, position, end) for finder in users], default=end)
            if position < limit and not reader.wants_every_line:
                reached = self._read_fast(data, found[1], position, limit)
                if reached == position:
                    reached = min(self._next_with_cue(data, position, end), limit)
                if reached > position:
                    position = reached
                    continue
            self._read_record(found[1], position, for_users=position >= limit)
            position = stop + 1
        for finder in (self._cued, self._numeric, *users):
            finder.forget()

    def _reads_all_numbers(self, position: int) -> bool:
        learner, log = self._reader.learner, self._log
        if log.header or (learner.sureness or 0) > Sureness.FORMULA:
            return True
        has_loss = learner.loss_series or log.trainer or self._reader.bars.has_loss
        return not has_loss and self._state.offset + position < _OPENING_BYTES

    def _next_with_cue(self, data: bytes, position: int, end: int) -> int:
        cued = self._cued.next_in(data, position, end)
        if cued > position and self._reads_all_numbers(position):
            numeric = self._numeric.next_in(data, position, end)
            return min(cued, numeric) if self._reads_all_numbers(numeric) else cued
        return cued

    def _read_fast(self, data: bytes, record: bytes, start: int, limit: int) -> int:
        """Reads the run of lines from `start` that have a known layout. Returns where it ends."""
        if (
            self._loss_dict is not None
            and (stop := self._read_dicts(self._loss_dict, data, start, limit)) > start
        ):
            return stop
        layout = self._layouts.get(shape_of(record))
        if not isinstance(layout, Layout):
            return start
        records: list[Record] = []
        offsets, base, match, position = [], self._state.offset, layout.match, start
        while found := match(data, position, limit):
            records.append(found.groups())
            offsets.append(base + position)
            position = found.end()
            if self._reader.bars.wiped:
                break
        if records and layout.template is not None:
            self._take_rows(layout.rows(records, offsets, self._log.clock))
        return position

    def _read_dicts(self, layout: Layout, data: bytes, start: int, limit: int) -> int:
        """Reads the Trainer's dicts together with the redraws between them, as one run."""
        bars, log = self._reader.context.bars, self._log
        if not (total := bars.plain_total(log)):
            return start
        match, bar, base = between_redraws(layout, total).match, bars.bar, self._state.offset
        records: list[Record] = []
        offsets, counts, times, position = [], [bar.last.count], [], start
        while found := match(data, position, limit):
            count, elapsed, line = int(found[1]), elapsed_in(found), found.start(3)
            if (
                not counts[-1] < count < total
                or bar.is_due(elapsed)
                or data.find(b"\n", position, line) >= 0
            ):
                break
            records.append(found.groups()[2:])
            offsets.append(base + line)
            counts.append(count)
            times.append(elapsed)
            position, bar.told_at = found.end(), elapsed
        if records:
            batch = trainer.loss_dicts(layout.rows(records, offsets, log.clock))
            batch.counters, batch.elapsed, batch.size = counts[1:], times, total
            bars.jump_to(counts[-1], times[-1], log)
            log.send_rows(batch)
        return position

    def _take_rows(self, rows: Rows) -> None:
        try:
            self._reader.take(rows)
        except Exception:
            self._skip_after_error(rows.line().text)

    def _read_record(self, record: bytes, position: int, *, for_users: bool) -> None:
        position += len(record) - len(record := record.lstrip(b"\0"))
        if len(record) > MAX_LINE_BYTES:
            self._skip(_TOO_LONG)
        elif record.startswith(WIPE) and record.isspace():
            self._reader.bars.wiped = True
        else:
            self._read_text(
                clean(record), self._state.offset + position, None if for_users else record
            )

    def _read_tail(self, text: str) -> None:
        state = self._state
        self._read_text(text, state.offset, unended=True)
        state.tail, state.offset = b"", state.offset + len(state.tail)

    def _read_text(
        self, text: str, offset: int, record: bytes | None = None, *, unended: bool = False
    ) -> None:
        """Given the `record` that the text came from, it may make a layout for more like it."""
        if "%|" in text and ("^M" in text or "#015" in text):
            for drawn in _SPELT_RETURN.split(text):
                self._reader.bars.wiped |= len(drawn) >= len(WIPE) and drawn.isspace()
                self._read_text(drawn, offset)
            return
        pieces = list(unglued(text))
        for piece in pieces:
            try:
                line = split_line(piece)
                line.offset, line.unended = offset, unended
                offset += len(piece.encode())
                plain = self._reader.read_line(line, self._patterns)
                if self._header != self._log.header:
                    self._header, self._layouts = self._log.header, {}
                elif (
                    plain is not None
                    and record
                    and len(pieces) == 1
                    and len(record) < _MAX_EARLY_BYTES
                ):
                    self._remember(record, line, plain)
            except Exception:
                self._skip_after_error(piece)

    def _remember(self, record: bytes, line: Line, plain: Plain) -> None:
        template, tokens = plain
        shape = shape_of(record)
        seen = self._layouts.get(shape, 0)
        seen = 0 if isinstance(seen, Layout) else seen
        if len(self._layouts) > _MAX_LAYOUTS:
            self._layouts = {key: each for key, each in self._layouts.items() if each != 1}
            self._layouts = self._layouts if len(self._layouts) < _MAX_LAYOUTS // 2 else {}
        if seen + 1 != _SEEN_BEFORE_A_LAYOUT:
            if (
                seen
                or not isinstance(self._layouts.get(shape), Layout)
                or self._is_outdated(shape, record)
            ):
                self._layouts[shape] = seen + 1
            return
        is_leading = template is not None and template.key == self._reader.learner.loss_series
        may_have_one = len(tokens) <= _MAX_LAYOUT_SLOTS and (is_leading or self._cued.is_in(record))
        layout = layout_of(record, line, template, tokens) if may_have_one else None
        self._layouts[shape] = layout or -16 * _SEEN_BEFORE_A_LAYOUT
        if layout and template and trainer.is_loss_dict(template):
            self._loss_dict = layout

    def _is_outdated(self, shape: bytes, record: bytes) -> bool:
        layout = self._layouts[shape]
        return isinstance(layout, Layout) and not layout.match(record + b"\n")

    def _take_events(self) -> list[Event]:
        events, self._log.events = self._log.events, []
        newest: list[str] = []
        for event in reversed(events):
            if len(newest) >= _MODEL_LINES:
                break
            if isinstance(event, Batch | Overflow):
                newest[:0] = (
                    event.lines[-_MODEL_LINES:] if isinstance(event, Batch) else [event.line]
                )
        model_lines = self._state.model_lines + [line[:EVIDENCE_CHARS] for line in newest]
        self._state.model_lines = model_lines[-_MODEL_LINES:]
        return events

    def _skip_after_error(self, text: str) -> None:
        logger.debug("could not read %r", text[:200], exc_info=True)
        self._skip("error in reading a line")

    def _skip(self, reason: str) -> None:
        skipped = self._state.skipped
        skipped[reason] = skipped.get(reason, 0) + 1


def _end_of(data: bytes, position: int) -> int:
    ends = [end for end in (data.find(b"\n", position), data.find(b"\r", position)) if end >= 0]
    return min(ends, default=len(data))


def _is_telling(event: Event) -> bool:
    """Whether reading its line a second time would count something twice."""
    return isinstance(event, Overflow) or (isinstance(event, Batch) and LOSS in event.metrics)
