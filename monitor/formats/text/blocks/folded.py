"""One reading that a pretty-printer, a logger or a trainer has spread over several lines."""

import json
import math
import re

from msgspec import field

from monitor.formats.numbers import NUMBER, value_of
from monitor.formats.text.blocks.block import Block, gather
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_MEASURED_LOSS = re.compile(r"""loss['"]: ?['"]?(?:-?\d++\.\d|nan|NaN)""")
_COUNTER = re.compile(r"""['"](?:epoch|step|global_step)['"]:""")
_MAX_CHARS = 2000

_RICH_ROW = re.compile(
    r"(?P<margin>(?:\[[^\]]{8,30}\]| {8,30}) INFO {5})(?P<words>\S.{0,300}?) ++[\w.-]++:\d++$"
)

_STEP_HEADING = re.compile(
    r"\[step=[\d,]{1,20}/[\d,?]{1,20}(?:,[a-z][^\]]{0,100})?\]$"
    r"|(?:\[epoch=\d{1,9}\])?\[(?:batch|token|sample)=\d{1,20}(?:/\d{1,20})?\]:$"
)
_EVALUATION_HEADING = re.compile(
    r"\[(?:Eval batch|eval_step)=\d|Eval metrics:?$|Running evaluation for "
)
_METRIC = re.compile(rf"(?:Train |Eval )?([\w/][^=:]{{0,200}})(?:=|: )({NUMBER})$")
_MAX_METRICS = 200


def as_dict(fields: list[tuple[str, str]]) -> str:
    """In a dict, a name may hold any character."""
    return "{" + ", ".join(f"{json.dumps(name)}: {value}" for name, value in fields) + "}"


class FoldedDict(Block):
    """A dict over several lines."""

    text: str = ""

    @property
    def is_open(self) -> bool:
        return bool(self.text)

    def opens(self, line: Line) -> bool:
        return line.inner == "{" or (line.body.startswith("{'") and "}" not in line.body)

    def read(self, line: Line, log: Log) -> bool:
        opens = line.inner == "{" or (line.body.startswith("{'") and not line.indented)
        text = line.body if opens else self.text + line.body[:_MAX_CHARS]
        is_open = text.count("{") > text.count("}")
        self.text = text if is_open and len(text) < _MAX_CHARS else ""
        if opens or is_open or not _MEASURED_LOSS.search(text):
            return False
        if not (_COUNTER.search(text) or text.startswith("{'")):
            return False
        gather(text, line, log)
        return True


class WrappedMessage(Block):
    """A message that Rich's log handler has wrapped, as it does at 80 columns in a file.

    It is read again with each row, as long as that cannot count a loss twice.
    """

    first: Line | None = None
    margin: int = 0
    losses_before: int = 0
    counter_before: int | None = None

    @property
    def is_open(self) -> bool:
        return self.first is not None

    def opens(self, line: Line) -> bool:
        return " INFO     " in line.text and bool(_RICH_ROW.match(line.text))

    def read(self, line: Line, log: Log) -> bool:
        row, first = line.text, self.first
        if first is not None and len(row) - len(row.lstrip(" ")) == self.margin:
            may_repeat = log.losses == self.losses_before or log.at.counter != self.counter_before
            if may_repeat and len(first.body) < _MAX_CHARS:
                first.body = f"{first.body} {row.strip()}"
                gather(first.body, first, log)
            return True
        self.first = None
        if found := _RICH_ROW.match(row):
            self.first = Line("", "", found["words"], at=line.at, offset=line.offset)
            self.margin = len(found["margin"])
            self.losses_before, self.counter_before = log.losses, log.at.counter
            gather(found["words"], line, log)
        return found is not None


class IndentedMetrics(Block):
    """OLMo and Composer print a step's heading, and then one metric a line."""

    heading: Line | None = None
    fields: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.heading is not None

    def opens(self, line: Line) -> bool:
        text = line.text[-200:]
        if "=" not in text and "val" not in text:
            return False
        return bool(_STEP_HEADING.search(text) or _EVALUATION_HEADING.search(text))

    def read(self, line: Line, log: Log) -> bool:
        metric = _METRIC.match(line.body) if line.indented else None
        if metric and self.heading is not None:
            self.fields = [*self.fields, (metric[1], metric[2])][:_MAX_METRICS]
            if "loss" in metric[1].lower() and not math.isfinite(value_of(metric[2])):
                self.close(log)  # Bad news does not wait for the next line.
            return True
        self.close(log)
        if not self.opens(line):
            return False
        step = _STEP_HEADING.search(line.text[-200:])
        words = step[0] if step else "evaluation"
        self.heading = Line("", "", words, at=line.at, offset=line.offset)
        if not step:
            gather("Running evaluation", line, log)
        return True

    def close(self, log: Log) -> None:
        if self.heading is not None and self.fields:
            gather(f"{self.heading.body} {as_dict(self.fields)}", self.heading, log)
        self.heading, self.fields = None, []
