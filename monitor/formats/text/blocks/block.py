"""What a reader of several lines has to provide."""

from msgspec import Struct

from monitor.formats.text.line import Line
from monitor.formats.text.log import Log


class Block(Struct, omit_defaults=True):
    """Its fields are its state, which is saved with the parser's."""

    @property
    def is_open(self) -> bool:
        raise NotImplementedError

    def opens(self, line: Line) -> bool:
        """Whether such a line can open it. The answer must not depend on its state."""
        raise NotImplementedError

    def read(self, line: Line, log: Log) -> bool:
        """True if the line is part of the block, and so says nothing by itself."""
        raise NotImplementedError

    def close(self, log: Log) -> None:
        """The file has ended, for now, so an open block has to give what it has."""


def gather(text: str, like: Line, log: Log) -> None:
    """Has a text that was put together read as one line, with the time and origin of `like`."""
    log.gathered.append(Line(text, text, text, "", like.origin, at=like.at, offset=like.offset))
