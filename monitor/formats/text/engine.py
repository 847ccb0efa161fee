"""Cuts a growing text into records and hands each to the formats whose cues it holds."""

import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, field

from monitor.formats.parser import ParseReport
from monitor.formats.text.bar import split_after_bars
from monitor.formats.text.clock import Clock
from monitor.formats.text.containers import Envelope
from monitor.formats.text.format import Format
from monitor.formats.text.gate import WIPE, Records, gate_for
from monitor.formats.text.last_line import without_cut_number
from monitor.formats.text.line import EVIDENCE_CHARS, OWN_PREFIX, Line, decode, make_line
from monitor.formats.text.log import Log
from monitor.formats.text.readers import FORMATS
from monitor.formats.text.readers.tqdm import provisional_event
from monitor.formats.text.readers.user import UserPatterns
from monitor.formats.text.screen import Screen
from monitor.model.events import Event, Overflow, Reading
from monitor.model.values import LOSS, dump_state, load_state

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

MAX_LINE_BYTES = 4 << 20
_TOO_LONG = "line longer than 4 MiB"
_MAX_EARLY_BYTES = 16384
_MAX_GLUED_LINES = 64
_MODEL_LINES = 3
_STATE_VERSION = 1
_SPELT_RETURN = re.compile(r"\^M|#015")
"""How editors and log stores write a carriage return."""

logger = logging.getLogger(__name__)


class _State(Struct, omit_defaults=True, forbid_unknown_fields=True):
    version: int
    tail: bytes = b"\n"
    """The last line end, and the bytes after it."""
    skipping: bool = False
    envelope: Envelope = field(default_factory=Envelope)
    clock: Clock = field(default_factory=Clock)
    log: Log = field(default_factory=Log)
    screen: Screen = field(default_factory=Screen)
    model_lines: list[str] = []
    """The last lines that held values, to judge a last line by."""
    skipped: dict[str, int] = {}
    formats: dict[str, dict[str, Any]] = {}


class TextParser:
    def __init__(self, patterns: Sequence["UserPattern"] = (), saved: str = "") -> None:
        state = load_state(saved, _State) if saved else _State(_STATE_VERSION)
        if state.version != _STATE_VERSION:
            raise ValueError(f"parser state of version {state.version}")
        self._state, self._log = state, state.log
        self._formats: list[Format] = [
            msgspec.convert(state.formats.get(kind.name, {}), kind, str_keys=True)
            for kind in FORMATS
        ]
        self._numbers = {kind.name: number for number, kind in enumerate(FORMATS)}
        self._user = UserPatterns(patterns) if patterns else None
        user_cues = tuple(pattern.cue.lower() for pattern in patterns if pattern.cue)
        self._reads_all = len(user_cues) < len(patterns)
        self._gate = gate_for((*(kind.cues for kind in FORMATS), user_cues))

    def feed(self, data: bytes) -> list[Event]:
        self._take(self._state.envelope.unwrap(data))
        log, record = self._log, self._unended_record()
        glimpse = None
        if 0 < len(record) < _MAX_EARLY_BYTES:
            text = decode(record)
            if any(format_.is_whole(text) for format_ in self._formats):
                self._read_tail(text)
        if len(self._state.tail) < _MAX_EARLY_BYTES:
            glimpse = provisional_event(self._state.tail, log)
        events = self._take_events()
        events += filter(None, [glimpse or log.stirred])
        log.stirred = None
        return events

    def flush(self) -> list[Event]:
        state, log = self._state, self._log
        self._take(state.envelope.unwrap(b"", last=True))
        events = self._take_events()
        tail = state.tail[0:1] + self._unended_record()
        text = decode(self._unended_record())
        whole = without_cut_number(text, state.model_lines)
        self._read_tail(whole)
        if not any(whole is text or _is_telling(event) for event in log.events):
            state.tail = tail  # nothing is lost by reading it again once it is complete
        for format_ in self._formats:
            format_.close(log)
        log.release()
        log.stirred = None
        return events + self._take_events()

    def dump(self) -> str:
        states = ((format_.name, msgspec.to_builtins(format_)) for format_ in self._formats)
        formats = {name: state for name, state in states if state}
        screen = self._state.screen.to_save()
        return dump_state(msgspec.structs.replace(self._state, formats=formats, screen=screen))

    def report(self) -> ParseReport:
        notes = [note for format_ in self._formats for note in format_.notes(self._log)]
        return ParseReport(list(self._log.formats), dict(self._state.skipped), notes)

    def recent_lines(self) -> list[str]:
        return self._state.screen.lines()

    def _take(self, data: bytes) -> None:
        state = self._state
        state.screen.write(data)
        if b"\0" in data:
            data = data.replace(b"\0", b"")
        if state.skipping:
            ends = [end for end in (data.find(b"\n"), data.find(b"\r")) if end >= 0]
            if not ends:
                return
            state.skipping, state.tail, data = False, b"", data[min(ends) :]
        data = state.tail + data
        end = data.rfind(b"\n") + 1
        end = max(end, data.rfind(b"\r", end) + 1)
        state.tail = data[self._read_records(data, end) - 1 :]
        if len(data) - end > MAX_LINE_BYTES:
            self._read_tail("")
            self._skip(_TOO_LONG)
            state.skipping = True

    def _read_records(self, data: bytes, end: int) -> int:
        """Returns where reading has to go on from."""
        log, records, position = self._log, Records(data, end, self._gate), 1
        while position < end:
            if not (log.listening or self._reads_all):
                position = self._skim(data, position, end, records)
                if position < 0 or position == end:
                    return ~position if position < 0 else end
            stop = records.end_of(position)
            if stop - position > MAX_LINE_BYTES:
                self._skip(_TOO_LONG)
            elif data.startswith(WIPE, position) and not data[position:stop].strip(b" "):
                log.bar.wiped = True
            elif stop > position:
                self._read_text(decode(data[position:stop]))
            position = stop + 1
        return end

    def _skim(self, data: bytes, position: int, end: int, records: Records) -> int:
        """Goes on to the next record that needs reading in full."""
        while (position := records.next_with_cue(position)) < end:
            if not self._log.skimmer or self._user:
                break
            skimmer = self._formats[self._numbers[self._log.skimmer]]
            position, start = skimmer.skim(data, position, end, self._log), position
            if position <= start:
                break
        return position

    def _unended_record(self) -> bytes:
        tail = self._state.tail
        return tail[max(0, tail.rfind(b"\r")) + 1 :]

    def _read_tail(self, text: str) -> None:
        """Reads what was waiting for more bytes, with `text` in place of the unended record."""
        waiting = self._state.tail[1:].rpartition(b"\r")[0]
        self._read_text(decode(waiting.rpartition(b"\r")[2]))
        self._state.tail = b"\n"
        self._read_text(text, unended=True)

    def _read_text(self, text: str, *, unended: bool = False) -> None:
        log = self._log
        if "%|" in text and ("^M" in text or "#015" in text):
            for record in _SPELT_RETURN.split(text):
                log.bar.wiped = log.bar.wiped or (len(record) >= len(WIPE) and record.isspace())
                self._read_text(record)
            return
        for piece in split_after_bars(text):
            for _ in range(_MAX_GLUED_LINES):
                self._read_piece(piece, unended)
                piece, log.rest = log.rest, ""
                if not piece:
                    break

    def _read_piece(self, text: str, unended: bool) -> None:
        log = self._log
        wanted = self._gate.formats_for(text)
        wanted.update(self._numbers[name] for name in log.listening)
        if not (wanted or self._reads_all):
            return
        wanted.discard(len(FORMATS))
        name = "a line"
        try:
            line = make_line(text, self._state.clock, unended=unended)
            if not line.text or line.inner.startswith(OWN_PREFIX):
                return
            if self._user and self._user.read(line, log):
                return
            for number in sorted(wanted):
                name = FORMATS[number].name
                if self._offer(self._formats[number], line):
                    return
        except Exception:
            logger.debug("could not read %r as %s", text[:200], name, exc_info=True)
            self._skip(f"error in reading {name}")

    def _offer(self, format_: Format, line: Line) -> bool:
        if not format_.read(line, self._log):
            return False
        self._log.recognise(format_.name)
        return True

    def _take_events(self) -> list[Event]:
        events, self._log.events = self._log.events, []
        newest: list[str] = []
        for event in reversed(events):
            if isinstance(event, Reading | Overflow):
                newest.insert(0, event.line[:EVIDENCE_CHARS])
                if len(newest) == _MODEL_LINES:
                    break
        self._state.model_lines = (self._state.model_lines + newest)[-_MODEL_LINES:]
        return events

    def _skip(self, reason: str) -> None:
        skipped = self._state.skipped
        skipped[reason] = skipped.get(reason, 0) + 1


def _is_telling(event: Event) -> bool:
    """Whether reading its line a second time would count something twice."""
    return isinstance(event, Overflow) or (isinstance(event, Reading) and LOSS in event.metrics)
