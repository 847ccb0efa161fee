"""What every reader of a growing file offers."""

from collections.abc import Callable
from typing import Literal, Protocol

from msgspec import Struct

from monitor.model.events import Event
from monitor.model.files import Note


class SlotReport(Struct):
    """One number of a template, and what it was taken for."""

    name: str
    """As printed, and empty if no word names it."""
    role: Literal["step", "epoch", "total", "metric", "time", "ignored"]
    stored_as: str | None = None
    """The metric that holds it, such as `loss`."""


class TemplateReport(Struct):
    """Lines that have the same words around their numbers."""

    words: list[str]
    """The text before each slot and after the last. A blank stands for any number of blanks."""
    slots: list[SlotReport]
    sample: str
    """One of the lines, without its launcher's and logger's prefixes."""
    rows: int
    kind: Literal["training", "evaluation", "progress", "other"]
    format: str = ""
    """The declared format that fixed its roles. Empty if they were learned."""


class ParseReport(Struct):
    formats: list[str] = []
    """The names of the formats recognised so far."""
    skipped: dict[str, int] = {}
    """How many records were passed over, by reason."""
    notes: list[Note] = []
    loss: Literal["named", "guessed", "missing"] | None = None
    """How the training loss was found. None if this kind of file does not say."""
    loss_name: str = ""
    """What the file calls it."""
    candidates: list[str] = []
    """The printed names of other numbers that might be the loss, likeliest first."""
    templates: Callable[[], list[TemplateReport]] = list
    """Describes the file's lines on demand, since only `doctor` asks."""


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
