"""Picks the parser for a growing file, and gives text parsers plain UTF-8."""

import re
from collections.abc import Callable, Sequence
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

    def open_log(saved: str) -> Parser:
        from monitor.formats.text import TextParser

        parser = TextParser(patterns, saved, year)
        if rotated:
            parser.rotate()
        return parser

    return _TextFile(name, saved, open_log, is_table=kind is FileKind.TABLE)


class _Front(Struct, omit_defaults=True):
    is_table: bool
    recoder: Recoder = field(default_factory=Recoder)
    first_line: bytes | None = None
    """Gathered until it ends, in a file that was taken for a log."""


class _TextFile:
    """A file named like a log is followed while still empty, and may then prove to be a table:
    Keras's CSVLogger is often given `training.log`."""

    def __init__(
        self, name: str, saved: str, open_log: Callable[[str], Parser], *, is_table: bool
    ) -> None:
        # The inner state follows on a line of its own, to save escaping it on every chunk.
        front, _, inner = saved.partition("\n")
        fresh = _Front(is_table, first_line=None if is_table else b"")
        self._name, self._front = name, load_state(front, _Front) if saved else fresh
        self._inner = TableParser(name, inner) if self._front.is_table else open_log(inner)

    def feed(self, data: bytes) -> list[Event]:
        front = self._front
        data = front.recoder.feed(data)
        if front.first_line is not None:
            start = front.first_line + data
            line, *rest = _LINE_END.split(start[:_MAX_HEADER_BYTES], 1)
            front.first_line = None if rest or len(line) == _MAX_HEADER_BYTES else line
            if rest and find_columns(decode(line).lstrip("\0"), self._name, strict=True):
                front.is_table, self._inner, data = True, TableParser(self._name), start
        return self._inner.feed(data) if data else []

    def flush(self) -> list[Event]:
        return self._inner.flush()

    def dump(self) -> str:
        return f"{dump_state(self._front)}\n{self._inner.dump()}"

    def report(self) -> ParseReport:
        return self._inner.report()

    def recent_lines(self) -> list[str]:
        return self._inner.recent_lines()
