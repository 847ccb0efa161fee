"""A request for part of a console log, and its answer. Places in a log are byte offsets."""

from collections.abc import Callable

from msgspec import Struct

from monitor.model.files import Cursor


class LogRequest(Struct, frozen=True, kw_only=True):
    """The first that is given of `around`, `step`, `before` and `after` says where the page is."""

    around: int | None = None
    step: int | None = None
    """A line that names it has to be looked for."""
    last_mention: bool = True
    """Whether to take the last line that names the step, or the first."""
    before: int | None = None
    after: int | None = None
    search: str | None = None
    """Only lines that hold this text, in any case."""
    limit: int


class LogPage(Struct, frozen=True, kw_only=True):
    lines: list[str]
    offsets: list[int]
    marked: int | None = None
    """The offset of the line that was asked for."""
    before: int | None = None
    after: int | None = None
    """Where the neighbouring pages are; None if there is none."""


LogReader = Callable[[str, Cursor, LogRequest], LogPage]
"""Takes a log's path and how far it has been read. Raises TrainmonError if it cannot be shown."""
