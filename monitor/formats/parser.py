"""What every reader of a growing file offers."""

from typing import Protocol

from msgspec import Struct

from monitor.model.events import Event
from monitor.model.files import Note


class ParseReport(Struct):
    formats: list[str] = []
    """The names of the formats recognised so far."""
    skipped: dict[str, int] = {}
    """How many records were passed over, by reason."""
    notes: list[Note] = []


class Parser(Protocol):
    """Apart from provisional events, what comes out does not depend on how the bytes are cut."""

    def feed(self, data: bytes) -> list[Event]:
        """Reads the next bytes, and keeps an unfinished tail in its own state."""

    def flush(self) -> list[Event]:
        """No more bytes will come for now, so the tail is read too. Feeding may go on later."""

    def dump(self) -> str:
        """State from which a new parser carries on."""

    def report(self) -> ParseReport: ...

    def recent_lines(self) -> list[str]:
        """The last lines, as a terminal would show them."""
