"""A message that Rich's log handler has wrapped, as it does at 80 columns in a file."""

import re

from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_FIRST_ROW = re.compile(r"((?:\[[^\]]{8,30}\]| {8,30}) INFO {5})(\S.{0,300}?) ++[\w.-]++:\d++$")
_MAX_CHARS = 2000


class Wrapped(Format):
    """Offers the message again with each row, until it has given a loss."""

    name = "Rich log"
    cues = (" info     ",)

    text: str = ""
    margin: int = 0
    losses_before: int = 0

    def read(self, line: Line, log: Log) -> bool:
        row, unread = line.inner, log.losses == self.losses_before
        is_more = self.margin > 0 and row[: self.margin].isspace() and row[self.margin] != " "
        if is_more and unread and len(self.text) < _MAX_CHARS:
            log.rest = self.text = f"{self.text} {row.strip()}"
        elif first := _FIRST_ROW.match(row):
            self.text, self.margin, self.losses_before = (
                first[1] + first[2],
                len(first[1]),
                log.losses,
            )
        elif not is_more and row != self.text:
            self.text, self.margin = "", 0
        log.listen(self.name, self.margin > 0)
        return is_more
