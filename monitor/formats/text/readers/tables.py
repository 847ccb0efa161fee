"""Metrics laid out as a table: a header and its rows, or a box with one metric a row."""

import re

from msgspec import field

from monitor.formats.names import (
    common_name,
    common_names,
    is_step_key,
    step_key_among,
    with_common_names,
)
from monitor.formats.numbers import NUMBER, parse_count, parse_number
from monitor.formats.text.fields import fields_in
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.loop import Loop
from monitor.formats.text.statement import Statement
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

_CELL_BREAK = re.compile(r" *+[|│\t][\s|│]*+| {2,}+")
_BOX_ROW = re.compile(rf"\|? *+([A-Za-z][\w/ .-]{{0,60}}?) *+\| ({NUMBER}) *+\|?$")
_FIRST_COLUMN = re.compile(r"(?i)\W*+(?:global.)?(?:step|it|epoch)\w*+\W++[a-z]")
_RULE = re.compile(r"[-+=|─┼ :]{8,}+$")
_MAX_CHARS = 600
_MAX_STRAY_LINES = 200
_MAX_BOX_ROWS = 200


class Tables(Format):
    name = "table"
    cues = ("loss", "step", "epoch")

    loop: Loop = field(default_factory=Loop)
    columns: list[str] = field(default_factory=list)
    strays: int = 0
    box: dict[str, float] = field(default_factory=dict)

    def read(self, line: Line, log: Log) -> bool:
        body = line.body[:_MAX_CHARS]
        if log.trainer:
            log.listen(self.name, False)
            return False
        padded = line.text.endswith("|") or "  |" in body
        row = _BOX_ROW.match(body) if padded or body.count(" ") == 2 else None
        if row and (value := parse_number(row[2])) is not None and len(self.box) < _MAX_BOX_ROWS:
            self.box[row[1]] = value
            taken = True
        elif self.box and (_RULE.match(body) or "/" not in body):
            box, self.box = self.box, {}
            taken = self._take(box, None, line, log) and bool(_RULE.match(body))
        else:
            taken = self._read_header(body) or self._read_row(body, line, log)
        log.listen(self.name, bool(self.box or self.columns))
        return taken

    def _read_header(self, body: str) -> bool:
        cells = _cells(body) if _FIRST_COLUMN.match(body) else []
        if len(cells) < 2:
            return False
        counts = is_step_key(cells[0]) or common_name(cells[0]) == EPOCH
        if not counts or fields_in(body) or LOSS not in common_names(tuple(cells)):
            return False
        self.columns, self.strays = cells, 0
        return True

    def _read_row(self, body: str, line: Line, log: Log) -> bool:
        if not self.columns:
            return False
        cells = _cells(body)
        cells = cells if len(cells) == len(self.columns) else body.replace("|", " ").split()
        count, _, size = cells[0].partition("/") if cells else ("", "", "")
        if len(cells) != len(self.columns) or parse_count(count) is None:
            self.strays += 1
            self.columns = self.columns if self.strays < _MAX_STRAY_LINES else []
            return False
        self.strays = 0
        numbers = zip(self.columns, map(parse_number, [count, *cells[1:]]), strict=True)
        values = {key: value for key, value in numbers if value is not None}
        return self._take(values, parse_count(size), line, log)

    def _take(self, values: dict[str, float], size: int | None, line: Line, log: Log) -> bool:
        key = step_key_among(tuple(values))
        index = parse_count(values[key]) if key else None
        metrics = with_common_names({k: v for k, v in values.items() if not is_step_key(k)})
        epoch = parse_count(metrics.get(EPOCH))
        if not {LOSS, EVAL_LOSS} & metrics.keys() or (index is None and epoch is None):
            return False
        by_epoch = bool(self.columns) and common_name(self.columns[0]) == EPOCH
        sizes = (None, epoch, size) if by_epoch else (size, epoch, None)
        self.loop.take(Statement(metrics, index, *sizes), self.name, line, log)
        return True


def _cells(body: str) -> list[str]:
    cells = _CELL_BREAK.split(body.strip("|│ "))
    return cells if len(cells) > 1 else body.split()
