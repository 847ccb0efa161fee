"""Recognises text with a structure: JSON Lines, a table, a document."""

import json
import re
from enum import Enum, auto
from itertools import pairwise

from monitor.formats.documents import parse_document
from monitor.formats.documents.pasted import unwrap
from monitor.formats.documents.syntax import MAX_TITLE_LINES, json_prefix, locate
from monitor.formats.errors import HalfWritten, Unreadable
from monitor.formats.names import loss_kind
from monitor.formats.records import is_measurement
from monitor.formats.sniffing.lines import shows_training, tally
from monitor.formats.table.cells import read_count, split_row
from monitor.formats.table.columns import Columns, find_columns
from monitor.model.values import EPOCH

_SAMPLE_RECORDS = 200
_MESSAGE_KEYS = frozenset({"log", "message", "msg", "event", "textPayload", "MESSAGE"})
_MESSAGE_DETAILS = frozenset({"stream", "level", "levelname", "severity", "time", "timestamp"})
_NUMERIC_CELL = re.compile(r"[-+]?\d[-+\d.,eE]*")
_NAMED_DECIMAL = re.compile(r'": ?(?:-?\d+[.e]|NaN)')
_PYTHON_DICT = re.compile(r"\s*\{\s*'")
_STATE_KEY = re.compile(r"[\"“]log[_ ]history[\"”]\s*:", re.IGNORECASE)
_TRAINING_KEY = re.compile(
    r"\b(?:learning.rate|lr|max.steps|train.iters|logging.steps|save.steps|zero_optimization"
    r"|num_train_epochs|best_model_checkpoint|global_step)[\"']?\s*[:=]",
    re.IGNORECASE,
)


class Shape(Enum):
    MESSAGES = auto()
    """JSON Lines that wrap a program's output, as Docker's do."""
    MEASUREMENTS = auto()
    OTHER_RECORDS = auto()
    TABLE = auto()
    HISTORY = auto()
    CONFIG = auto()
    BROKEN_CONFIG = auto()
    OTHER_DOCUMENT = auto()


def json_lines_shape(lines: list[str]) -> Shape | None:
    records = []
    lines = lines[:_SAMPLE_RECORDS]
    if len(lines) == 1 and _is_wide_record(lines[0]):
        return Shape.MEASUREMENTS
    for line in lines:
        try:
            if line.startswith("{"):
                records.append(json.loads(line))
        except (ValueError, RecursionError):
            continue
    # One line in ten may be a title, a comment or a record that a crash cut short.
    if not records or len(records) < 0.9 * len(lines) - (len(records) > 2):
        return None
    if any(
        _MESSAGE_KEYS & record.keys() and _MESSAGE_DETAILS & record.keys() for record in records
    ):
        return Shape.MESSAGES
    if any(map(is_measurement, records)):
        return Shape.MEASUREMENTS
    return Shape.OTHER_RECORDS if len(records) > 1 else None


def _is_wide_record(line: str) -> bool:
    """A record of thousands of metrics is longer than the sample, so it cannot be parsed."""
    decimals = len(_NAMED_DECIMAL.findall(line))
    return line.startswith("{") and "[" not in line and decimals > max(200, line.count(",") / 2)


def table_shape(name: str, lines: list[str]) -> Shape | None:
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        if columns := find_columns(line.lstrip("# "), name):
            rows = lines[number + 1 :][:_SAMPLE_RECORDS]
            if not rows:
                is_doubtful = not name.lower().endswith((".csv", ".tsv"))
                return Shape.TABLE if find_columns(line, name, strict=is_doubtful) else None
            cells = [split_row(row, columns.delimiter) or [] for row in rows]
            fitting = [row for row in cells if any(map(_NUMERIC_CELL.fullmatch, row)) and row[1:]]
            is_log = tally(lines[:number] + rows).training > 0.1 * len(rows)
            if is_log or len(fitting) < max(1, len(rows) // 3):
                return None
            has_loss = columns.key is not None or any(map(loss_kind, columns.metrics.values()))
            return Shape.TABLE if has_loss or _counts_up(columns, fitting) else None
    return None


def _counts_up(columns: Columns, rows: list[list[str]]) -> bool:
    """A data set, or the results of a sweep, may have a column named `step` or `epochs` too."""
    epochs = (place for place, name in columns.metrics.items() if name == EPOCH)
    place = next(epochs, 0) if columns.step is None else columns.step
    counts = [read_count(row[place]) or 0 for row in rows if place < len(row)]
    changes = [later - earlier for earlier, later in pairwise(counts)]
    rises, falls = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    return not changes or rises > 4 * falls + len(changes) / 10


def document_shape(name: str, text: str, *, cut: bool) -> Shape | None:
    """`cut`: the file goes on past this text."""
    located = locate(unwrap(text))
    if located is None:
        return None
    syntax, body = located
    if syntax == "JSON":
        if _opens_with_measurement(body):
            return Shape.HISTORY
        if _is_followed_by_output(body):
            return None
        if _STATE_KEY.search(body):
            return Shape.HISTORY
    elif shows_training([line for line in body.split("\n") if line.strip()]):
        return None
    other = None if _PYTHON_DICT.match(body) else Shape.OTHER_DOCUMENT
    if not cut:
        try:
            found = parse_document(name, text.encode())
        except (HalfWritten, Unreadable):
            pass
        else:
            return Shape.CONFIG if found else other
    if _TRAINING_KEY.search(body):
        return Shape.BROKEN_CONFIG
    return other if syntax == "JSON" else None


def _is_followed_by_output(body: str) -> bool:
    try:
        rest = json_prefix(body)[1]
    except (ValueError, RecursionError):
        rest = "\n".join(line for line in body.split("\n")[1:] if line.lstrip()[:1] not in '"“')
        return tally(rest.split("\n")).training > 0 and not _STATE_KEY.search(body)
    lines = [line for line in rest.split("\n") if line.strip()]
    return len(lines) > MAX_TITLE_LINES or tally(lines).output > 0


def _opens_with_measurement(body: str) -> bool:
    body = body.lstrip()
    try:
        return body.startswith("[") and is_measurement(json_prefix(body[1:])[0])
    except (ValueError, RecursionError):
        return False
