"""A message that Rich's log handler has wrapped, as it does at 80 columns in a file."""

import re

from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_FIRST_ROW = re.compile(
    r"(?P<margin>(?:\[[^\]]{8,30}\]| {8,30}) INFO {5})(?P<words>\S.{0,300}?)"
    r" ++(?P<source>[\w.-]++:\d++)$"
)
_MAX_CHARS = 2000


class Wrapped(Format):
    """Offers the message again with each row, as long as that cannot count a loss twice."""

    name = "Rich log"
    cues = (" info     ",)

    text: str = ""
    margin: int = 0
    losses_before: int = 0
    step_before: int | None = None

    def read(self, line: Line, log: Log) -> bool:
        row = line.inner
        is_more = self.margin > 0 and len(row) - len(row.lstrip(" ")) == self.margin
        if is_more:
            may_repeat = log.losses == self.losses_before or log.step != self.step_before
            if may_repeat and len(self.text) < _MAX_CHARS:
                log.rest = self.text = f"{self.text} {row.strip()}"
        elif first := _FIRST_ROW.match(row):
            self.text, self.margin = first["margin"] + first["words"], len(first["margin"])
            self.losses_before, self.step_before = log.losses, log.step
            line.body = line.body.removesuffix(first["source"]).rstrip()
        elif row != self.text:
            self.text, self.margin = "", 0
        log.listen(self.name, self.margin > 0)
        return is_more
