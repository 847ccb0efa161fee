"""Recognises text with a structure: JSON Lines, a table, a document."""

import json
import re
from contextlib import suppress
from enum import Enum
from itertools import pairwise

from monitor.formats.documents import events_in
from monitor.formats.documents.syntax import MAX_TITLE_LINES, load
from monitor.formats.errors import HalfWritten, Unreadable
from monitor.formats.names import loss_kind
from monitor.formats.records import is_measurement
from monitor.formats.settings_keys import training_config
from monitor.formats.sniffing.hints import Hint
from monitor.formats.sniffing.signs import CONVINCING, output_lines, signs_of_training
from monitor.formats.table import TableParser
from monitor.formats.table.cells import has_numeric_cell
from monitor.formats.table.columns import find_columns, is_named_as_table
from monitor.model.events import Batch, Configured

_SAMPLE_RECORDS = 200
_MESSAGE_KEYS = frozenset({"log", "message", "msg", "event", "textPayload", "MESSAGE"})
_MESSAGE_DETAILS = frozenset({"stream", "level", "levelname", "severity", "time", "timestamp"})
_NAMED_DECIMAL = re.compile(r'": ?(?:-?\d+[.e]|NaN)')
_KEY = re.compile(r"\b(\w++)[\"']?\s*+[:=]")


class Shape(Enum):
    MESSAGES = "JSON Lines that wrap a program's output, as Docker's do"
    MEASUREMENTS = "JSON Lines with training metrics"
    OTHER_RECORDS = "JSON Lines with no training metrics"
    TABLE = "a table of training metrics"
    OTHER_TABLE = "a table, but not of training"
    HISTORY = "a document with readings"
    CONFIG = "settings of training"
    OTHER_DOCUMENT = "data or settings, but not of training"


def json_lines_shape(lines: list[str]) -> Shape | None:
    records, lines = [], [line for line in lines[:_SAMPLE_RECORDS] if not line.startswith("```")]
    if len(lines) == 1 and _is_wide_record(lines[0]):
        return Shape.MEASUREMENTS
    for line in lines:
        if line.startswith("{"):
            with suppress(ValueError, RecursionError):
                records.append(json.loads(line))
    # One line in ten may be a title, a comment or a record that a crash cut short.
    if not records or len(records) < 0.9 * len(lines) - (len(records) > 2):
        return None
    if any(_MESSAGE_KEYS & each.keys() and _MESSAGE_DETAILS & each.keys() for each in records):
        return Shape.MESSAGES
    if any(map(is_measurement, records)):
        return Shape.MEASUREMENTS
    return Shape.OTHER_RECORDS if len(records) > 1 else None


def _is_wide_record(line: str) -> bool:
    """A record of thousands of metrics is longer than the sample, so it cannot be parsed."""
    decimals = len(_NAMED_DECIMAL.findall(line))
    return line.startswith("{") and "[" not in line and decimals > max(200, line.count(",") / 2)


def table_shape(name: str, lines: list[str]) -> Shape | None:
    lines = lines[:_SAMPLE_RECORDS]
    titles = enumerate(lines[: MAX_TITLE_LINES + 1])
    header = next((at for at, line in titles if find_columns(line.strip("# \r\n"), name)), None)
    if header is None:
        return None
    rows = lines[header + 1 :]
    if not rows:
        is_doubtful = not is_named_as_table(name)
        return Shape.TABLE if find_columns(lines[-1].strip(), name, strict=is_doubtful) else None
    others = [row for row in rows if not has_numeric_cell(row)]
    if len(rows) - len(others) < max(1, len(rows) // 3):
        return None
    if signs_of_training(lines[:header] + others) > 0.1 * len(rows):
        return None
    parser = TableParser(name)
    events = parser.feed("".join([*lines, "\n"]).encode())
    batches = [event for event in events if isinstance(event, Batch)]
    # A score such as `rmse` may stand for the loss, but a table of results has it too.
    stand_in = parser.report().loss_name
    has_loss = not stand_in and any(loss_kind(key) for each in batches for key in each.metrics)
    return Shape.TABLE if has_loss or (batches and _counts_up(batches)) else Shape.OTHER_TABLE


def _counts_up(batches: list[Batch]) -> bool:
    """A data set, or the results of a sweep, may have a column named `step` or `epochs` too."""
    counts = [count for batch in batches for count in batch.counters or batch.epochs or ()]
    changes = [later - earlier for earlier, later in pairwise(counts)]
    rises, falls = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    return not changes or rises > 4 * falls + len(changes) / 10


def document_shape(name: str, lines: list[str], hint: Hint) -> Shape | None:
    text, is_named_so = "".join(lines), hint is Hint.DOCUMENT
    try:
        document, rest = load(name, text, partial=True)
        events = events_in(name, document, len(text))
    except (HalfWritten, Unreadable):
        return _broken_shape(lines) if is_named_so else None
    if not all(isinstance(event, Configured) for event in events):
        return Shape.HISTORY
    if rest is None:
        # Many a log parses as YAML.
        is_document = is_named_so or (events and signs_of_training(lines) < 2)
    else:
        # Many a log opens with its settings in JSON.
        after = rest.lstrip().splitlines(keepends=True)
        is_output = after and (output_lines(after) or signs_of_training(after))
        is_document = len(after) <= MAX_TITLE_LINES and not is_output
    return (Shape.CONFIG if events else Shape.OTHER_DOCUMENT) if is_document else None


def _broken_shape(lines: list[str]) -> Shape | None:
    """What fails to parse is known by its keys, so that its error is told."""
    keys = dict.fromkeys(_KEY.findall("".join(lines)))
    if "log_history" in keys:
        return Shape.HISTORY
    is_config = training_config(keys) is not None and signs_of_training(lines) < CONVINCING
    return Shape.CONFIG if is_config else None
