"""Tables of readings: Lightning's `metrics.csv`, Keras's CSVLogger, exports and the like."""

import re

from msgspec import Struct

from monitor.formats import lightning
from monitor.formats.encoding import decode
from monitor.formats.names import common_name, is_evaluation
from monitor.formats.numbers import parse_count
from monitor.formats.parser import ParseReport
from monitor.formats.table.cells import (
    MISSING,
    Ambiguous,
    decimal_mark,
    read_count,
    read_number,
    read_time,
    split_row,
)
from monitor.formats.table.columns import Columns, find_columns
from monitor.model.events import Event, Reading
from monitor.model.files import Note
from monitor.model.values import COMMON_METRICS, EPOCH, EVAL_LOSS, LOSS, dump_state, load_state

MAX_ROW_BYTES = 4 * 2**20
MAX_ROW_LINES = 50
_RECENT_LINES = 10
_SHOWN_CHARS = 400
_LINE_END = re.compile(rb"[\r\n]")
_NOT_A_ROW = re.compile(r"[-\s,;|:=\"]*$|\s*#")

_SUMMARY_ROWS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})

_FIXES = {
    "row too long": None,
    "quote never closed": "Close the quote, or remove it.",
    "more cells than the header": "If commas are decimal marks, save the file with semicolons.",
    "no step": None,
    "not a number": None,
    "time in an unknown form": "Write times as 2026-03-01 10:00:00, or as Unix seconds.",
    "comma may be decimal or thousands": "Save the numbers with a decimal point, ungrouped.",
}


class _State(Struct, omit_defaults=True):
    tail: bytes = b""
    open_row: list[str] = []
    """The lines so far of a row with a line break inside quotes."""
    columns: Columns | None = None
    decimal_mark: str | None = None
    step_offset: int | None = None
    last_step: int = 0
    last_epoch: float | None = None
    counts_from_zero: bool = False
    skipped: dict[str, int] = {}
    examples: dict[str, str] = {}
    recent: list[str] = []


class TableParser:
    def __init__(self, name: str, saved: str = "") -> None:
        self._name = name
        self._state = load_state(saved, _State) if saved else _State()

    def feed(self, data: bytes) -> list[Event]:
        *lines, tail = _LINE_END.split(self._state.tail + data)
        self._state.tail = tail[: MAX_ROW_BYTES + 1]
        return [reading for line in lines if line and (reading := self._read_line(line))]

    def flush(self) -> list[Event]:
        """A last row with no line end is read only if it has all its cells."""
        state = self._state
        if state.columns is None or not state.tail:
            return []
        row = "\n".join([*state.open_row, decode(state.tail)])
        cells = split_row(row, state.columns.delimiter)
        return self.feed(b"\n") if cells and len(cells) >= state.columns.width else []

    def dump(self) -> str:
        return dump_state(self._state)

    def report(self) -> ParseReport:
        state = self._state
        notes = [
            Note("table_values_skipped", f"Skipped in the table, {why}: {example}", _FIXES[why])
            for why, example in state.examples.items()
        ]
        if state.columns and state.columns.other_runs:
            others = ", ".join(state.columns.other_runs[:5])
            text = f"The table holds several runs. Only the first is read, and not {others}."
            notes.append(Note("table_of_several_runs", text, "Export each run to its own file."))
        return ParseReport(["csv"] if state.columns else [], dict(state.skipped), notes)

    def recent_lines(self) -> list[str]:
        return list(self._state.recent)

    def _skip(self, why: str, example: str) -> None:
        self._state.skipped[why] = self._state.skipped.get(why, 0) + 1
        self._state.examples.setdefault(why, example[:100])

    def _read_line(self, raw: bytes) -> Reading | None:
        state = self._state
        if len(raw) > MAX_ROW_BYTES:
            self._skip("row too long", f"over {MAX_ROW_BYTES >> 20} MiB")
            return None
        line = decode(raw).replace("\0", "")
        state.recent = [*state.recent[1 - _RECENT_LINES :], line[:_SHOWN_CHARS]]
        if state.columns is None:
            state.columns = find_columns(line.lstrip("# "), self._name)
            return None
        if not state.open_row and _NOT_A_ROW.match(line):
            return None
        state.open_row.append(line)
        row = "\n".join(state.open_row)
        cells = split_row(row, state.columns.delimiter)
        if cells is None:
            if len(state.open_row) < MAX_ROW_LINES and len(row) <= MAX_ROW_BYTES:
                return None
            self._skip("quote never closed", state.open_row[0])
        state.open_row = []
        return self._read_row(state.columns, cells, row[:_SHOWN_CHARS]) if cells else None

    def _read_row(self, columns: Columns, cells: list[str], row: str) -> Reading | None:
        state = self._state
        # A relaunch that appends writes its header again, perhaps with other columns.
        if cells[0][:1].isalpha() and (header := find_columns(row, self._name)):
            state.columns = header
            return None
        if any(cells[columns.width :]):
            self._skip("more cells than the header", row)
            return None
        if len(cells) < 2 or cells[0].lower() in _SUMMARY_ROWS:
            return None
        cells += [""] * (columns.width - len(cells))
        step = None
        if columns.step is not None and cells[columns.step]:
            step = parse_count(read_count(cells[columns.step]))
            if step is None:
                self._skip("no step", row)
                return None
        state.decimal_mark = state.decimal_mark or decimal_mark(cells)
        metrics = self._metrics(columns, cells)
        if not metrics.keys() - {EPOCH}:
            return None
        return self._reading(columns, cells, step, metrics)

    def _reading(
        self, columns: Columns, cells: list[str], step: int | None, metrics: dict[str, float]
    ) -> Reading:
        state = self._state
        reading = Reading(metrics, line=self._evidence(step, metrics))
        if step is not None:
            reading.step = self._global_step(columns, step, metrics.get(EPOCH), cells)
        if columns.clock is not None and cells[columns.clock]:
            reading.at = read_time(cells[columns.clock], state.decimal_mark)
            if reading.at is None:
                self._skip("time in an unknown form", cells[columns.clock])
        if columns.stopwatch is not None:
            reading.elapsed = self._number(columns, "runtime", cells[columns.stopwatch])
        return reading

    def _metrics(self, columns: Columns, cells: list[str]) -> dict[str, float]:
        metrics = {}
        for place, name in columns.metrics.items():
            cell = cells[place]
            if not cell or cell.lower() in MISSING:
                continue
            if columns.key is not None:
                name = common_name(cells[columns.key]) or cells[columns.key][:_SHOWN_CHARS]
            number = self._number(columns, name, cell)
            if number is not None:
                metrics[name] = number
            elif name == EPOCH and not cell[0].isdigit():
                return {}  # A row of totals or of units.
        if columns.split is not None and is_evaluation(cells[columns.split]):
            return {_of_evaluation(name): value for name, value in metrics.items()}
        return metrics

    def _number(self, columns: Columns, name: str, cell: str) -> float | None:
        mark = self._state.decimal_mark
        if mark is None and columns.delimiter == ";" and "," in cell:
            mark = ","  # That is what the semicolons are for.
        try:
            number = read_number(cell, mark)
        except Ambiguous:
            self._skip("comma may be decimal or thousands", f"{name} is {cell}")
            return None
        if number is None and name in COMMON_METRICS:
            self._skip("not a number", f"{name} is {cell}")
        return number

    def _global_step(
        self, columns: Columns, step: int, epoch: float | None, cells: list[str]
    ) -> int | None:
        state = self._state
        if state.step_offset is None:
            state.counts_from_zero = step == 0
            state.step_offset = lightning.STEP_LAG * _is_lightning(columns, step, cells)
        elif step < state.last_step and (epoch or 0) > (state.last_epoch or 0):
            state.step_offset += state.last_step + state.counts_from_zero
        state.last_step = step
        state.last_epoch = state.last_epoch if epoch is None else epoch
        return parse_count(step + state.step_offset)

    @staticmethod
    def _evidence(step: int | None, metrics: dict[str, float]) -> str:
        """A bare row means little without its header."""
        shown = [f"{name}={metrics[name]:g}" for name in COMMON_METRICS if name in metrics]
        return " ".join(shown if step is None else [f"step={step}", *shown])


def _is_lightning(columns: Columns, first_step: int, cells: list[str]) -> bool:
    if columns.surely_lightning:
        return columns.maybe_lightning or lightning.could_log_first_at(first_step)
    return columns.maybe_lightning and (first_step % 5 == 4 or (first_step == 0 and "" in cells))


def _of_evaluation(name: str) -> str:
    return EVAL_LOSS if name == LOSS else name if name in COMMON_METRICS else f"eval_{name}"
