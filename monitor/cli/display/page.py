"""Lines of styled text, fitted to the terminal.

All text passes through `styled`, so none of it is read as markup or reaches the terminal as a
control character.
"""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from monitor.cli.messages import harmless

PROSE_WIDTH = 100
_PIPE_WIDTH = 10_000
_GAP = 2
_WORD = re.compile(r"(?:`[^`]{1,30}`|\S)+")
_ASCII = dict(zip("▁▂▃▄▅▆▇│─·…→", "_.-=+*#|--~>", strict=True))

Part = str | tuple[str, str] | Text
"""Text, perhaps with a style."""


@dataclass(frozen=True)
class Column:
    title: str
    justify: Literal["left", "right"] = "left"
    spare: int = 0
    """In a narrow terminal the highest goes first; 0 stays."""
    shrinks_to: int | None = None
    """Its text may be cut to this width before another column goes."""


def styled(*parts: Part) -> Text:
    whole = Text()
    for part in parts:
        if isinstance(part, Text):
            whole.append_text(part)
        else:
            words, style = (part, "") if isinstance(part, str) else part
            whole.append(re.sub(r"[\t\n\u2028\u2029]", " ", harmless(words)), style)
    return whole


def open_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("look-alike", _look_alike)
        sys.stdout.reconfigure(errors="look-alike")
    # Nothing is cut from what a pipe gets.
    fitted = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdigit()
    return Console(width=None if fitted else _PIPE_WIDTH, markup=False, highlight=False)


class Page:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or open_console()
        self.width = min(self._console.width, PROSE_WIDTH)
        self.lines: list[Text] = []

    def gap(self) -> None:
        if self.lines and self.lines[-1].plain:
            self.lines.append(Text())

    def heading(self, title: str) -> None:
        self.gap()
        self.say((title, "bold"))

    def say(self, *parts: Part, lead: Part = "", hang: Part | None = None) -> None:
        """`lead` opens the first line, and `hang`, or as many spaces, the others."""
        opening = styled(lead)
        margin = styled(" " * opening.cell_len if hang is None else hang)
        for line in _wrapped(styled(*parts), self.width - max(opening.cell_len, margin.cell_len)):
            self._add(styled(opening, line))
            opening = margin

    def quote(self, lines: Sequence[str], indent: int) -> None:
        bar = (" " * indent + "│ ", "dim")
        for line in lines:
            self.say((line, "dim"), lead=bar, hang=styled(bar, "  "))

    def verbatim(self, text: str, indent: int) -> None:
        """Is not wrapped, since it is there to be copied."""
        for line in text.split("\n"):
            self._add(styled(" " * indent, (line, "cyan")))

    def table(self, columns: Sequence[Column], rows: Sequence[Sequence[Part]]) -> None:
        """A column with nothing in it is left out."""
        cells = [[styled(part) for part in row] for row in rows]
        widths = _fitted(columns, cells, self._console.width)
        table = Table(box=None, pad_edge=False, header_style="dim")
        for index, width in widths.items():
            column = columns[index]
            table.add_column(column.title, justify=column.justify, width=width, no_wrap=True)
        for row in cells:
            table.add_row(*(row[index] for index in widths))
        for line in self._console.render_lines(table, pad=False):
            self._add(Text.assemble(*((part.text, part.style or "") for part in line)))

    def show(self) -> None:
        if self.lines:
            self._console.print(Text("\n").join(self.lines), soft_wrap=True)
        self.lines = []

    def _add(self, line: Text) -> None:
        line.rstrip()
        self.lines.append(line)


def _wrapped(text: Text, width: int) -> Iterator[Text]:
    """Unlike Rich, never breaks a word: a path or a short `command` may be about to be copied."""
    plain, start, breaks = text.plain, 0, []
    for word in list(_WORD.finditer(plain))[1:]:
        if cell_len(plain[start : word.end()]) > width:
            breaks.append(start := word.start())
    yield from text.divide(breaks)


def _fitted(columns: Sequence[Column], cells: list[list[Text]], room: int) -> dict[int, int]:
    """The width of each column that is shown, by its position."""
    widest = [max((row[i].cell_len for row in cells), default=0) for i in range(len(columns))]
    wanted = {i: max(width, len(columns[i].title)) for i, width in enumerate(widest) if width}
    widths = {i: min(width, columns[i].shrinks_to or width) for i, width in wanted.items()}

    def left() -> int:
        return room - sum(widths.values()) - _GAP * (len(widths) - 1)

    for index in sorted(widths, key=lambda i: -columns[i].spare):
        if left() < 0 and columns[index].spare:
            del widths[index]
    while left() < 0 and max(widths.values()) > 1:
        widths[max(widths, key=widths.__getitem__)] -= 1
    for index in widths:
        widths[index] = min(wanted[index], widths[index] + max(left(), 0))
    return widths


def _look_alike(error: UnicodeError) -> tuple[str, int]:
    """One character for one, so that columns stay in line in a terminal that is not UTF-8."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    unknown = error.object[error.start : error.end]
    return "".join(_ASCII.get(each, "?" * cell_len(each)) for each in unknown), error.end
