"""Rows and numbers as programs and spreadsheets write them."""

import csv
import re
import unicodedata
from datetime import UTC, datetime

from monitor.formats.numbers import parse_count, parse_number

MISSING = frozenset({"", "na", "n/a", "#n/a", "none", "null", "-", "--", "—"})

# These are `tensor(0.5, device='cuda:0')`, `[0.001]`, `85.3%` and the epoch `3/10`.
_WRAPPED = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^,\])]+).*|\[([^,]+)\]|(.+)%|(\d+)/\d+")
_GROUPING_BLANK = re.compile(r"(?<=\d)[ '’](?=\d{3})")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DECIMAL_MARK = re.compile(r"[-+]?(?:\d*|\d{1,3}(?:[.,]\d{3})+)([.,])\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_NUMERIC_CELL = re.compile(
    r"(?i)(?:^|[,;\t|])[\s\"]*+[-+]?(?:\d[-+\d.e/%]*+|nan|inf)[ \"]*+(?:[,;\t|]|\r?$)"
)
_UNIX_SECONDS = (1e9, 1e10)


def split_row(record: str, delimiter: str) -> list[str] | None:
    """None while a quoted cell is still open."""
    if delimiter == "|":
        record = record.strip().removeprefix("|").removesuffix("|")
    if '"' not in record:
        return list(map(str.strip, record.split(delimiter)))
    try:
        rows = csv.reader([record], delimiter=delimiter, skipinitialspace=True, strict=True)
        return list(map(str.strip, next(rows)))
    except csv.Error as error:
        is_open = "end of data" in str(error)
        return None if is_open else [cell.strip(' "') for cell in record.split(delimiter)]


def has_numeric_cell(line: str) -> bool:
    return _NUMERIC_CELL.search(line) is not None


def decimal_mark(cells: list[str]) -> str | None:
    """The mark that one of these cells proves to be the decimal one."""
    for cell in cells:
        marked = _DECIMAL_MARK.fullmatch(cell)
        if marked and not _GROUPED.fullmatch(cell):
            return marked[1]
    return None


def is_ambiguous(cell: str) -> bool:
    """The comma of `1,234` may be a decimal mark or part thousands."""
    return _AMBIGUOUS.fullmatch(_plain(cell)) is not None


def read_number(cell: str, mark: str | None) -> float | None:
    text = _plain(cell)
    if "," in text and (mark == "," or decimal_mark([text]) == ","):
        text = text.replace(".", "").replace(",", ".")
    elif mark == "," and _GROUPED.fullmatch(text):
        text = text.replace(".", "")
    return parse_number(text)


def read_count(cell: str, mark: str | None = None) -> int | None:
    """`1,000` is a thousand, and so is `1.000` unless the point is known to be decimal."""
    if cell.isdecimal() and len(cell) < 16:
        return int(cell)
    text = _plain(cell)
    grouped = _GROUPED.fullmatch(text)
    is_grouped = grouped and (grouped[1], mark) != (".", ".")
    return parse_count(re.sub("[.,]", "", text) if is_grouped else text.replace(",", "."))


def read_time(cell: str, mark: str | None) -> float | None:
    """Log time from an ISO date, or from Unix seconds or milliseconds."""
    number = parse_number(cell.replace(",", ".") if mark == "," else cell)
    if number is not None:
        earliest, latest = _UNIX_SECONDS
        return next((at for at in (number, number / 1000) if earliest <= at < latest), None)
    try:
        return datetime.fromisoformat(cell.replace("/", "-")).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _plain(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").lstrip("'")
    wrapped = _WRAPPED.fullmatch(text)
    return wrapped[wrapped.lastindex or 0] if wrapped else _GROUPING_BLANK.sub("", text)
