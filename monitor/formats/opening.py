"""Picks the parser for a growing file, and gives text parsers plain UTF-8."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field

from monitor.formats.encoding import Recoder, decode
from monitor.formats.parser import Parser, ParseReport
from monitor.formats.table import TableParser
from monitor.formats.table.columns import find_columns
from monitor.model.events import Event
from monitor.model.files import FileKind
from monitor.model.values import dump_state, load_state

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

_MAX_HEADER_BYTES = 4096
_LINE_END = re.compile(rb"[\r\n]")


def open_parser(
    kind: FileKind,
    name: str,
    patterns: Sequence["UserPattern"],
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
        from monitor.formats.tensorboard import EventFileParser

        return EventFileParser(name, saved)
    return _TextFile(kind, name, patterns, saved, year, rotated=rotated)


class _Front(Struct, omit_defaults=True):
    is_table: bool
    recoder: Recoder = field(default_factory=Recoder)
    first_line: bytes | None = None
    """Gathered until it ends, in a file that was taken for a log."""


class _TextFile:
    """A file named like a log is followed while still empty, and may then prove to be a table:
    Keras's CSVLogger is often given `training.log`."""

    def __init__(
        self,
        kind: FileKind,
        name: str,
        patterns: Sequence["UserPattern"],
        saved: str,
        year: int | None,
        *,
        rotated: bool,
    ) -> None:
        self._name = name
        # The inner state follows on a line of its own, to save escaping it on every chunk.
        front, _, inner = saved.partition("\n")
        if saved:
            self._front = load_state(front, _Front)
        else:
            is_table = kind is FileKind.TABLE
            self._front = _Front(is_table, first_line=None if is_table else b"")
        self._inner: Parser
        if self._front.is_table:
            self._inner = TableParser(name, inner)
        else:
            from monitor.formats.text import TextParser

            self._inner = TextParser(patterns, inner, year)
            if rotated:
                self._inner.rotate()

    def feed(self, data: bytes) -> list[Event]:
        return self._pass_on(self._front.recoder.feed(data))

    def flush(self) -> list[Event]:
        return self._inner.flush()

    def dump(self) -> str:
        return f"{dump_state(self._front)}\n{self._inner.dump()}"

    def report(self) -> ParseReport:
        return self._inner.report()

    def recent_lines(self) -> list[str]:
        return self._inner.recent_lines()

    def _pass_on(self, data: bytes) -> list[Event]:
        front = self._front
        if front.first_line is not None:
            start = front.first_line + data
            end = _LINE_END.search(start, 0, _MAX_HEADER_BYTES)
            front.first_line = None if end or len(start) >= _MAX_HEADER_BYTES else start
            if end and find_columns(
                decode(start[: end.start()]).lstrip("\0"), self._name, strict=True
            ):
                front.is_table = True
                self._inner, data = TableParser(self._name), start
        return self._inner.feed(data) if data else []
