"""A run's records as rows of CSV or JSON Lines."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from monitor.cli.messages import harmless
from monitor.model.errors import TrainmonError
from monitor.model.signals import Record
from monitor.model.values import json_number, log_time_text
from monitor.model.views import RunView
from monitor.store.series.curves import SECONDS_PER_STEP

Batches = Iterable[list[Record]]
Cell = str | int | float | None

_PLACE = ("step", "attempt", "at")
# Some spreadsheets split at a semicolon or a tab, so a cell may begin there too.
_FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[-+=@＝＋－＠])""")
_MINUS_INFINITY = "-1e999"
"""A spreadsheet would run `-inf` as a formula. This is a number, and overflows to the same."""


class Layout:
    def __init__(self, run: RunView, wanted: Sequence[str]) -> None:
        known = list(dict.fromkeys([*run["metrics"], SECONDS_PER_STEP]))
        if not run["metrics"] and not wanted:
            raise TrainmonError(f"{run['name']} has no metrics; `trainmon doctor` may say why")
        if unknown := [name for name in wanted if name not in known]:
            raise TrainmonError(
                f"{run['name']} has no metric {unknown[0]}; it has {', '.join(known)}"
            )
        self._names = list(dict.fromkeys(wanted)) or known
        # A bar gives a pace at steps where nothing was logged, which makes no row by default.
        self._worth_a_row = set(wanted or run["metrics"])
        self.header = _distinct([*_PLACE, *self._names])

    def rows(self, batches: Batches) -> Iterator[list[Cell]]:
        for batch in batches:
            for record in batch:
                values = record.metrics
                if record.step_seconds is not None:
                    values = {SECONDS_PER_STEP: record.step_seconds} | values
                if not self._worth_a_row.isdisjoint(values):
                    place = (record.step, record.attempt, log_time_text(record.at))
                    yield [*place, *map(values.get, self._names)]


def write_csv(file: TextIO, layout: Layout, batches: Batches) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_distinct([_FORMULA.sub(r"\1'", harmless(name)) for name in layout.header]))
    for row in layout.rows(batches):
        if -math.inf in row:
            row = [_MINUS_INFINITY if cell == -math.inf else cell for cell in row]
        writer.writerow(row)


def write_jsonl(file: TextIO, layout: Layout, batches: Batches) -> None:
    for row in layout.rows(batches):
        record = {
            name: json_number(cell) if isinstance(cell, float) else cell
            for name, cell in zip(layout.header, row, strict=True)
            if cell is not None or name in _PLACE
        }
        file.write(json.dumps(record) + "\n")


def _distinct(names: Sequence[str]) -> list[str]:
    """A trainer may log a metric called `attempt`."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)
