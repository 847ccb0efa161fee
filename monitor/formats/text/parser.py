"""Cuts a growing text into records, which are read one by one unless the fast path takes them."""

import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from monitor.formats.parser import ParseReport
from monitor.formats.text.containers import Envelope
from monitor.formats.text.cues import WIPE, Finder, literal
from monitor.formats.text.fast_path import RECORD, FastPath
from monitor.formats.text.last_line import is_whole, is_whole_drawing, without_cut_number
from monitor.formats.text.line import EVIDENCE_CHARS, clean, split_line, unglued
from monitor.formats.text.log import merged
from monitor.formats.text.reader import Reader
from monitor.formats.text.report import report_on
from monitor.formats.text.rows import LINE_BREAK, row_of
from monitor.formats.text.screen import Screen
from monitor.formats.text.user_patterns import UserPatterns
from monitor.model.events import Batch, Event, Overflow
from monitor.model.values import LOSS, dump_state, load_state

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

MAX_LINE_BYTES = 4 << 20
_TOO_LONG = "line longer than 4 MiB"
_MAX_EARLY_BYTES = 16384
_MODEL_LINES = 3
_STATE_VERSION = 2
_TORN_BAR = re.compile(r"%\|[^|]*+(?:\|[ \d/]*+(?:\[[^\]A-Z]*+)?)?$")
_SPELT_RETURN = re.compile(r"\^M|#015")
"""How editors and log stores write a carriage return."""

logger = logging.getLogger(__name__)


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
        self._fast_path = FastPath(self._reader)

    def feed(self, data: bytes) -> list[Event]:
        self._take(self._state.envelope.unwrap(data))
        log, tail, drawing = self._log, self._state.tail, None
        if 0 < len(tail) < _MAX_EARLY_BYTES:
            text = clean(tail)
            # A dict may wait for the drawing below it, whose line only ends with the next step.
            is_awaited = log.held_step is not None and is_whole_drawing(text)
            if is_awaited or is_whole(text):
                self._read_tail(text)
            elif "]" in text:
                drawing = row_of(split_line(next(unglued(text), "")), log.header)[0]
        provisional = self._reader.context.bars.peek(drawing, log) or log.sign_of_life
        log.sign_of_life = None
        return self._take_events() + ([provisional] if provisional else [])

    def flush(self) -> list[Event]:
        state, log = self._state, self._log
        self._take(state.envelope.unwrap(b"", last=True))
        events, unread = self._take_events(), (state.tail, state.offset)
        text = clean(state.tail)
        is_torn_bar = _TORN_BAR.search(text[-_MAX_EARLY_BYTES:])
        whole = "" if is_torn_bar else without_cut_number(text, state.model_lines)
        held = log.held
        self._read_tail(whole)
        is_silent = not log.events and held == log.held
        log.release()
        if is_silent or not any(whole is text or _is_telling(event) for event in log.events):
            state.tail, state.offset = unread  # Nothing is lost by reading it again when complete.
        self._reader.blocks.close(log)
        self._reader.read_gathered()
        log.release_evaluation()
        log.release()
        log.sign_of_life = None
        return events + self._take_events()

    def dump(self) -> str:
        log = self._log
        for held in filter(None, (log.held_row, log.held_step, log.held_evaluation)):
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
        if state.skipping and (rest := RECORD.match(b"." + data)):
            state.offset, data = state.offset + rest.end() - 1, data[rest.end() - 1 :]
            state.skipping = not data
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
        position, base = 0, self._state.offset
        finders, banner = list(self._patterns.finders if self._patterns else ()), ""
        self._fast_path.begin(data, base)
        while position < end:
            if banner != self._reader.banner.words:
                finders.append(Finder(literal(banner := self._reader.banner.words)))
            if not self._reader.wants_every_line:
                limit = min([end, *(finder.next_in(data, position) for finder in finders)])
                position = self._fast_path.read(position, limit)
            if position < end and (record := RECORD.match(data, position, end)):
                self._read_record(record[1], base + record.start(1))
                position = record.end() + 1
        self._fast_path.begin(b"", 0)
        for finder in finders:
            finder.forget()

    def _read_record(self, record: bytes, offset: int) -> None:
        offset += len(record) - len(record := record.lstrip(b"\0"))
        if len(record) > MAX_LINE_BYTES:
            self._skip(_TOO_LONG)
        elif record.startswith(WIPE) and record.isspace():
            self._reader.bars.wiped = True
        else:
            self._read_text(clean(record), offset, record)

    def _read_tail(self, text: str) -> None:
        state = self._state
        self._read_text(text, state.offset, unended=True)
        state.tail, state.offset = b"", state.offset + len(state.tail)

    def _read_text(
        self, text: str, offset: int, record: bytes = b"", *, unended: bool = False
    ) -> None:
        if "%|" in text and ("^M" in text or "#015" in text):
            for drawn in _SPELT_RETURN.split(text):
                self._reader.bars.wiped |= len(drawn) >= len(WIPE) and drawn.isspace()
                self._read_text(drawn, offset)
            return
        for piece in unglued(text):
            try:
                line = split_line(piece)
                line.offset, line.unended = offset, unended
                plain = self._reader.read_line(line, self._patterns)
                is_alone = record and piece == text
                self._fast_path.layouts.note(record, line, plain if is_alone else None)
            except Exception:
                logger.debug("could not read %r", piece[:200], exc_info=True)
                self._skip("error in reading a line")
            offset += len(piece.encode())

    def _take_events(self) -> list[Event]:
        state, events, self._log.events = self._state, merged(self._log.events), []
        with_values = [event for event in events if isinstance(event, Batch | Overflow)]
        for event in with_values[-_MODEL_LINES:]:
            for row in event.lines[-_MODEL_LINES:] if isinstance(event, Batch) else [event.line]:
                state.model_lines += row[:EVIDENCE_CHARS].split(LINE_BREAK)
        del state.model_lines[:-_MODEL_LINES]
        return events

    def _skip(self, reason: str) -> None:
        skipped = self._state.skipped
        skipped[reason] = skipped.get(reason, 0) + 1


def _is_telling(event: Event) -> bool:
    """Whether reading its line a second time would count something twice."""
    return isinstance(event, Overflow) or (isinstance(event, Batch) and LOSS in event.metrics)
