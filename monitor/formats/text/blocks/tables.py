"""Metrics laid out as a table: a header and its rows, or a box with one metric a row."""

import re

from msgspec import field

from monitor.formats.names import reward_rank, sureness
from monitor.formats.numbers import NUMBER
from monitor.formats.records import names_measurements
from monitor.formats.text.blocks.block import Block, gather
from monitor.formats.text.blocks.folded import as_dict
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.masking import masked
from monitor.formats.text.template import cells_of

_BOX_ROW = re.compile(rf"\|? *+([A-Za-z][\w/ .-]{{0,60}}?) *+\| ++({NUMBER}) *+\|?$")
_FIRST_COLUMN = re.compile(
    r"(?i)\W*+(?:global.|train.)?(?:steps?|it|itr|iters?|iteration|ep|epoch|batch|update|episode)\W++[a-z]"
)
_SPACYS_COUNTERS = re.compile(r"^E +#(?= +LOSS)")
_NAME = r"[A-Za-z][\w./@%()-]*+(?: [A-Za-z(][\w./@%()-]*+){0,2}+"
_ONLY_NAMES = re.compile(rf"{_NAME}(?:(?:\t|,| ?\| ?| {{2,}}+){_NAME})++[\t,]?")
_WIDE_GAP = re.compile(r" {2,}+")
_ONE_NAME = re.compile(r"[^\s|]+|[A-Za-z.]+(?: [\w()%.]+){1,2}")
_RULE = re.compile(r"[-+=|─┼ :]{8,}+$")
_MAX_CHARS = 600
_MAX_BOX_ROWS = 200


def _may_be_header(body: str) -> bool:
    """One that opens with no counter has to be plainly a header, and of measurements."""
    if _FIRST_COLUMN.match(body) or _SPACYS_COUNTERS.match(body):
        return True
    return bool(_ONLY_NAMES.fullmatch(body)) and names_measurements(tuple(cells_of(body)))


def _header(body: str) -> tuple[str, ...]:
    if len(body) > _MAX_CHARS or not _may_be_header(body) or masked(body)[1]:
        return ()
    body = _SPACYS_COUNTERS.sub("epoch  step", body)
    cells, wide = cells_of(body), _WIDE_GAP.split(body.strip("# "))
    # `Step  Training Loss` has two columns, as the wider gap shows.
    if 1 < len(wide) < len(cells) and all(_ONE_NAME.fullmatch(cell) for cell in wide):
        cells = wide
    if cells[1:] and cells[1].lower() == "gpu_mem":
        # Every YOLO puts its losses between the memory and the last two columns.
        cells[2:-2] = [cell if "loss" in cell else f"{cell}_loss" for cell in cells[2:-2]]
    measures = any(sureness(cell) is not None or reward_rank(cell) is not None for cell in cells)
    return tuple(cells) if measures and len(cells) > 1 and len(cells[0].split()) <= 2 else ()


def _box_row(line: Line) -> re.Match[str] | None:
    is_padded = line.text.endswith("|") or "  |" in line.body
    return _BOX_ROW.match(line.body[:_MAX_CHARS]) if is_padded else None


class Tables(Block):
    """The rows below a header are read as templates, whose slots the header names."""

    box: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return bool(self.box)

    def opens(self, line: Line) -> bool:
        return bool(_box_row(line) or _header(line.body))

    def read(self, line: Line, log: Log) -> bool:
        if (row := _box_row(line)) and len(self.box) < _MAX_BOX_ROWS:
            self.box.append((row[1], row[2]))
            return True
        if self.box and (_RULE.match(line.body) or "/" not in line.body):
            gather(as_dict(self.box), line, log)
            self.box = []
        if header := _header(line.body):
            log.header = header
        return bool(header)
