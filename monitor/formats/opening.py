"""Picks the parser for a growing file, and gives text parsers plain UTF-8."""

import re
from collections.abc import Sequence

from msgspec import Struct, field

from monitor.formats.encoding import Recoder, decode
from monitor.formats.parser import Parser, ParseReport
from monitor.formats.patterns import UserPattern
from monitor.formats.table import TableParser
from monitor.formats.table.columns import find_columns
from monitor.formats.text import TextParser
from monitor.model.events import Event
from monitor.model.files import FileKind
from monitor.model.values import dump_state, load_state

_MAX_HEADER_BYTES = 4096
_LINE_END = re.compile(rb"[\r\n]")


def open_parser(
    kind: FileKind,
    name: str,
    patterns: Sequence[UserPattern],
    saved: str = "",
    *,
    year: int | None = None,
    rotated: bool = False,
) -> Parser:
    """`name` is best given with its folders. Raises ValueError if `saved` is stale.

    `year` is assumed for timestamps that give none. `rotated` says that the lines go on in a new
    file, from its first byte.
    """
    if kind is FileKind.DOCUMENT:
        raise TypeError("a document is read whole, by parse_document")
    if kind is FileKind.EVENTS:
        from monitor.formats.tensorboard import EventFileParser  # protobuf is slow to import.

        return EventFileParser(name, saved)
    # The inner state follows on a line of its own, to save escaping it on every chunk.
    own, _, inner = saved.partition("\n")
    is_table = kind is FileKind.TABLE
    fresh = _State(is_table, first_line=None if is_table else b"")
    state = load_state(own, _State) if saved else fresh
    if state.is_table:
        return _TextFile(name, state, TableParser(name, inner))
    log = TextParser(patterns, inner, year)
    if rotated:
        log.rotate()
    return _TextFile(name, state, log)


class _State(Struct, omit_defaults=True):
    is_table: bool
    recoder: Recoder = field(default_factory=Recoder)
    first_line: bytes | None = None
    """Gathered until it ends, in a file that was taken for a log."""


class _TextFile:
    """A file named like a log is followed while still empty, and may then prove to be a table:
    Keras's CSVLogger is often given `training.log`."""

    def __init__(self, name: str, state: _State, inner: Parser) -> None:
        self._name, self._state, self._inner = name, state, inner

    def feed(self, data: bytes) -> list[Event]:
        state = self._state
        data = state.recoder.feed(data)
        if state.first_line is not None:
            start = state.first_line + data
            line, *rest = _LINE_END.split(start[:_MAX_HEADER_BYTES], 1)
            state.first_line = None if rest or len(line) == _MAX_HEADER_BYTES else line
            if rest and find_columns(decode(line).lstrip("\0"), self._name, strict=True):
                state.is_table, self._inner, data = True, TableParser(self._name), start
        return self._inner.feed(data) if data else []

    def flush(self) -> list[Event]:
        return self._inner.flush()

    def dump(self) -> str:
        return f"{dump_state(self._state)}\n{self._inner.dump()}"

    def report(self) -> ParseReport:
        return self._inner.report()

    def recent_lines(self) -> list[str]:
        return self._inner.recent_lines()
