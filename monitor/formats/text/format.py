"""What a text format has to provide."""

from typing import ClassVar

from msgspec import Struct

from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.files import Note


class Format(Struct, omit_defaults=True):
    """One instance reads one file. Its fields are its state, which is saved with the parser's."""

    name: ClassVar[str]
    cues: ClassVar[tuple[str, ...]]
    """It is shown only lines that hold one of these, in any case, unless it is listening."""

    def read(self, line: Line, log: Log) -> bool:
        """Tells `log` what the line says. True if it is of this format, and so of no other."""
        raise NotImplementedError

    def skim(self, data: bytes, start: int, end: int, log: Log) -> int:
        """Reads a run of records of a layout that it knows, straight from the bytes.

        Only for speed: what it tells `log` must not depend on where the chunk ends. Returns where
        it stopped, or the complement (`~`) of that if the rest has to wait for more bytes.
        """
        return start

    def is_whole(self, text: str) -> bool:
        """Whether a line with no end yet is provably complete, and may be read at once."""
        return False

    def close(self, log: Log) -> None:
        """The file has ended, for now: a block that is still open has to give what it has."""

    def notes(self, log: Log) -> list[Note]:
        """What this file cannot show."""
        return []
