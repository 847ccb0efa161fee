"""Tables of readings: Lightning's `metrics.csv`, Keras's CSVLogger, exports and the like."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice, repeat
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert

from monitor.formats.encoding import decode
from monitor.formats.names import common_name, is_evaluation
from monitor.formats.numbers import parse_count
from monitor.formats.parser import ParseReport
from monitor.formats.rows import Row, batch_of, batches, report_on, with_aliases
from monitor.formats.table.cells import (
    MISSING,
    decimal_mark,
    has_numeric_cell,
    is_ambiguous,
    read_count,
    read_number,
    read_time,
    split_row,
)
from monitor.formats.table.columns import Columns, find_columns, is_named_as_table
from monitor.formats.text import TextParser
from monitor.model.clues import Clue
from monitor.model.events import Batch, Chatter, Event, Failure, Unit
from monitor.model.files import Note
from monitor.model.values import COMMON_METRICS, EPOCH, MAX_STEP, dump_state, load_state

MAX_ROW_BYTES = 4 * 2**20
MAX_ROW_LINES = 50
_FEW_LINES, _LINES_AT_ONCE = 8, 2048
_RECENT_LINES = 10
_SHOWN_CHARS = 400
_HAS_NUMBER = re.compile(r"(?i)\d|nan|inf|\"")
_NOT_A_ROW = re.compile(r"[-\s,;|:=\"]*$|\s*(?:#|```)")

_floats = partial(convert, type=list[float], strict=False)
_counts = partial(convert, type=list[Annotated[int, Meta(ge=0, le=MAX_STEP)]], strict=False)
_SUMMARY_ROWS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})

_FIXES = {
    "quote never closed": "Close the quote, or remove it.",
    "more cells than the header": "If commas are decimal marks, save the file with semicolons.",
    "time in an unknown form": "Write times as 2026-03-01 10:00:00, or as Unix seconds.",
    "comma may be decimal or thousands": "Save the numbers with a decimal point, ungrouped.",
}


class _State(Struct, omit_defaults=True):
    tail: bytes = b""
    open_row: list[str] = []
    """The lines so far of a row with a line break inside quotes."""
    columns: Columns | None = None
    decimal_mark: str | None = None
    unit: Unit | None = None
    """The first step settles it."""
    skipped: dict[str, int] = {}
    examples: dict[str, str] = {}
    recent: list[str] = []


class TableParser:
    def __init__(self, name: str, saved: str = "") -> None:
        self._name, self._is_named_as_table = name, is_named_as_table(name)
        own, _, inner = saved.partition("\n")
        self._state = load_state(own, _State) if saved else _State()
        self._messages = TextParser(saved=inner) if inner else None
        """Reads the lines between the rows, which most tables do not have."""

    def feed(self, data: bytes) -> list[Event]:
        state = self._state
        whole, _, tail = (state.tail + data).replace(b"\r", b"\n").rpartition(b"\n")
        state.tail = tail[: MAX_ROW_BYTES + 1]
        lines = [line for line in decode(whole).replace("\0", "").split("\n") if line]
        shown = [line[:_SHOWN_CHARS] for line in lines[-_RECENT_LINES:]]
        state.recent = (state.recent + shown)[-_RECENT_LINES:]
        events: list[Event] = []
        rows: list[Row] = []
        for alike in self._stretches(lines):
            try:
                batch = self._read_columns(alike)
            except (ValueError, ValidationError):
                for line in alike:
                    columns = state.columns
                    if self._is_message(line):
                        events += self._send(rows, columns) + self._read_message(line)
                    elif row := self._read_line(line):
                        rows.append(row)
                    elif state.columns is not columns:
                        events += self._send(rows, columns)
            else:
                events += self._send(rows, state.columns, batch)
        return events + self._send(rows, state.columns)

    def _send(self, rows: list[Row], columns: Columns | None, *after: Batch) -> list[Event]:
        """Empties `rows` into batches, which are named by the header that they stood under."""
        events = [*batches(rows, self._state.unit or Unit.STEP), *after]
        rows.clear()
        return with_aliases(events, _names(columns))

    def flush(self) -> list[Event]:
        """A last row with no line end is read only if it has all its cells."""
        state = self._state
        if state.columns is None or not state.tail:
            return []
        row = "\n".join([*state.open_row, decode(state.tail)])
        cells = split_row(row, state.columns.delimiter)
        return self.feed(b"\n") if cells and len(cells) >= state.columns.width else []

    def dump(self) -> str:
        # Not nested as a string, which the store would mask as one line of text.
        inner = f"\n{self._messages.dump()}" if self._messages else ""
        return dump_state(self._state) + inner

    def report(self) -> ParseReport:
        state = self._state
        notes = [
            Note("table_values_skipped", f"Skipped in the table, {why}: {example}", _FIXES.get(why))
            for why, example in state.examples.items()
        ]
        if state.columns and state.columns.other_runs:
            others = ", ".join(state.columns.other_runs[:5])
            text = f"The table holds several runs. Only the first is read, and not {others}."
            notes.append(Note("table_of_several_runs", text, "Export each run to its own file."))
        return report_on("csv", _names(state.columns), skipped=dict(state.skipped), notes=notes)

    def recent_lines(self) -> list[str]:
        return list(self._state.recent)

    def _skip(self, why: str, example: str) -> None:
        self._state.skipped[why] = self._state.skipped.get(why, 0) + 1
        self._state.examples.setdefault(why, example[:100])

    def _stretches(self, lines: list[str]) -> Iterator[list[str]]:
        """Cuts where other cells are empty, as in a row that also holds an evaluation."""
        yield lines[:_FEW_LINES]  # The first rows show what the columns are.
        mark = self._state.columns.delimiter if self._state.columns else ","
        gaps = mark * 2
        for _, alike in groupby(lines[_FEW_LINES:], lambda line: (line + mark).count(gaps)):
            while some := list(islice(alike, _LINES_AT_ONCE)):
                yield some

    def _read_columns(self, lines: list[str]) -> Batch:
        """Raises unless each column is all plain numbers or says nothing, as most are."""
        state, columns = self._state, self._state.columns
        is_known = state.decimal_mark == "." and not state.open_row
        if len(lines) < _FEW_LINES or not (columns and state.unit and is_known):
            raise ValueError("the rows are few, or their decimal mark or unit is not known yet")
        mark, width = columns.delimiter, columns.width
        is_even = set(map(str.count, lines, repeat(mark))) == {width - 1}
        if not is_even or columns.step is None or {columns.key, columns.split} != {None}:
            raise ValueError("the rows have to be read one by one")
        text = mark.join(lines)
        flat = list(map(str.strip, text.split(mark))) if " " in text else text.split(mark)
        cells = [flat[place::width] for place in range(width)]
        # The others are empty, or hold one word throughout.
        metrics = {
            name: _floats(cells[at])
            for at, name in columns.metrics.items()
            if _HAS_NUMBER.search(cells[at][0])
            or len(set(cells[at])) > 1
            or (name in COMMON_METRICS and cells[at][0])
        }
        if not metrics.keys() - {EPOCH}:
            raise ValueError("these are no readings")
        batch = batch_of(metrics, _counts(cells[columns.step]), unit=state.unit)
        if EPOCH in metrics and state.unit is Unit.STEP_OR_BATCH:
            batch.epochs = _counts([epoch // 1 for epoch in metrics[EPOCH]])
        if columns.clock is not None:
            batch.times = _floats([read_time(cell, ".") for cell in cells[columns.clock]])
        if columns.stopwatch is not None:
            batch.elapsed = _floats(cells[columns.stopwatch])
        return batch

    def _is_message(self, line: str) -> bool:
        """A job that prints a table prints its errors too, into a file not named as a table."""
        columns = self._state.columns
        if columns is None or self._state.open_row or self._is_named_as_table:
            return False
        may_be_a_row = line[0].isdigit() or line.count(columns.delimiter) >= columns.width - 1
        return not ((may_be_a_row and has_numeric_cell(line)) or find_columns(line, self._name))

    def _read_message(self, line: str) -> list[Event]:
        self._messages = self._messages or TextParser()
        events = self._messages.feed(f"{line}\n".encode())
        return [event for event in events if isinstance(event, Failure | Clue | Chatter)]

    def _read_line(self, line: str) -> Row | None:
        state = self._state
        if len(line) > MAX_ROW_BYTES:
            self._skip("row too long", f"over {MAX_ROW_BYTES >> 20} MiB")
            return None
        if state.columns is None:
            state.columns = find_columns(line.lstrip("# "), self._name)
            return None
        if state.open_row:
            line = "\n".join([*state.open_row, line])
        elif _NOT_A_ROW.match(line):
            return None
        cells = split_row(line, state.columns.delimiter)
        state.open_row = line.split("\n") if cells is None else []
        if len(state.open_row) >= MAX_ROW_LINES:
            self._skip("quote never closed", state.open_row[0])
            state.open_row = []
        return self._read_row(state.columns, cells, line) if cells else None

    def _read_row(self, columns: Columns, cells: list[str], line: str) -> Row | None:
        state = self._state
        if cells[0][:1].isalpha():
            # A relaunch that appends writes its header again, perhaps with other columns.
            header = find_columns(line, self._name)
            if header or cells[0].lower() in _SUMMARY_ROWS:
                state.columns = header or columns
                return None
        if len(cells) != columns.width:
            if any(cells[columns.width :]):
                self._skip("more cells than the header", line)
                return None
            cells += [""] * (columns.width - len(cells))
        state.decimal_mark = state.decimal_mark or decimal_mark(cells)
        step = None
        if columns.step is not None and (cell := cells[columns.step]):
            step = read_count(cell, state.decimal_mark)
            if step is None:
                self._skip("no step", line)
                return None
        row = Row(self._metrics(columns, cells), step)
        if len(row.metrics) <= (EPOCH in row.metrics):
            return None
        self._add_details(row, columns, cells)
        return row

    def _metrics(self, columns: Columns, cells: list[str]) -> dict[str, float]:
        names = columns.metrics
        if columns.key is not None:
            key = cells[columns.key][:_SHOWN_CHARS]
            names = {
                at: name if name == EPOCH else common_name(key) or key for at, name in names.items()
            }
        if self._state.decimal_mark != ",":
            try:
                return {name: float(cells[at]) for at, name in names.items() if cells[at]}
            except ValueError:
                pass
        numbers = {name: self._number(columns, name, cells[at]) for at, name in names.items()}
        if any(name == EPOCH and cells[at][:1].isalpha() for at, name in names.items()):
            return {}  # This row holds totals or units.
        return {name: number for name, number in numbers.items() if number is not None}

    def _number(self, columns: Columns, name: str, cell: str) -> float | None:
        if cell.lower() in MISSING:
            return None
        mark = self._state.decimal_mark
        if mark is None and columns.delimiter == ";" and "," in cell:
            mark = ","  # That is what the semicolons are for.
        if mark is None and is_ambiguous(cell):
            self._skip("comma may be decimal or thousands", f"{name} is {cell}")
            return None
        number = read_number(cell, mark)
        if number is None and name in COMMON_METRICS:
            self._skip("not a number", f"{name} is {cell}")
        return number

    def _add_details(self, row: Row, columns: Columns, cells: list[str]) -> None:
        state = self._state
        if state.unit is None and row.counter is not None:
            state.unit = columns.unit(row.counter, has_gaps="" in cells)
        if EPOCH in row.metrics and (columns.step is None or state.unit is Unit.STEP_OR_BATCH):
            row.epoch = parse_count(row.metrics[EPOCH] // 1)
        if columns.split is not None and is_evaluation(cells[columns.split]):
            row.make_evaluation()
        if columns.clock is not None and (cell := cells[columns.clock]):
            row.at = read_time(cell, state.decimal_mark)
            if row.at is None:
                self._skip("time in an unknown form", cell)
        if columns.stopwatch is not None:
            row.elapsed = self._number(columns, "runtime", cells[columns.stopwatch])


def _names(columns: Columns | None) -> Iterable[str]:
    return columns.metrics.values() if columns else ()
