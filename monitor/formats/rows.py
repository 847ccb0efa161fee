"""Gathers the rows of tables, event files and saved histories into batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from msgspec import Struct

from monitor.formats.names import Sureness, sureness
from monitor.formats.parser import ParseReport
from monitor.formats.records import aliases_among
from monitor.model.events import Batch, Event, Unit
from monitor.model.values import COMMON_METRICS, LOSS


class Row(Struct, gc=False):
    """The fields mean what the columns of `Batch` do."""

    metrics: dict[str, float]
    counter: int | None = None
    at: float | None = None
    epoch: int | None = None
    elapsed: float | None = None
    leads: bool = True

    def make_evaluation(self) -> None:
        self.leads = False
        self.metrics = {
            f"eval_{name}" if name == LOSS or name not in COMMON_METRICS else name: value
            for name, value in self.metrics.items()
        }


def batch_of(metrics: dict[str, list[float]], counters: list[int] | None, **others: Any) -> Batch:
    rows = range(len(next(iter(metrics.values()))))
    lines = _RowTexts(metrics, counters, rows)
    return Batch(metrics=metrics, counters=counters, lines=lines, **others)


def batches(rows: Iterable[Row], unit: Unit = Unit.STEP) -> list[Event]:
    return [_as_batch(list(alike), unit) for _, alike in groupby(_merged(rows), _shape)]


def with_aliases(events: list[Event], names: Iterable[str]) -> list[Event]:
    """`names` are all the metrics of the file, since a batch may hold only some."""
    for alias, name in aliases_among(tuple(names)).items():
        for batch in events:
            if isinstance(batch, Batch) and name in batch.metrics:
                batch.metrics[alias] = batch.metrics[name]
    return events


def report_on(format: str, names: Iterable[str], **others: Any) -> ParseReport:
    name = aliases_among(tuple(names)).get(LOSS, "")
    is_guess = sureness(name) is Sureness.HABIT
    return ParseReport([format], loss="guessed" if is_guess else None, loss_name=name, **others)


def _merged(rows: Iterable[Row]) -> list[Row]:
    """Loggers often write one step's values one at a time, which would make every batch short."""
    merged: list[Row] = []
    last = Row({})
    for row in rows:
        if (
            row.counter == last.counter is not None
            and row.epoch == last.epoch
            and (row.at or 0) // 1 == (last.at or 0) // 1
            and last.metrics.keys().isdisjoint(row.metrics)
        ):
            last.metrics |= row.metrics
            last.leads |= row.leads
        else:
            merged.append(last := row)
    return merged


def _shape(row: Row) -> tuple[object, ...]:
    lacks = row.counter is None, row.at is None, row.epoch is None, row.elapsed is None
    return (*row.metrics, row.leads, lacks)


def _as_batch(rows: list[Row], unit: Unit) -> Batch:
    columns = zip(*[row.metrics.values() for row in rows], strict=True)
    return batch_of(
        dict(zip(rows[0].metrics, map(list, columns), strict=True)),
        [row.counter for row in rows if row.counter is not None] or None,
        unit=unit,
        epochs=[row.epoch for row in rows if row.epoch is not None] or None,
        leads=rows[0].leads,
        times=[row.at for row in rows if row.at is not None] or None,
        elapsed=[row.elapsed for row in rows if row.elapsed is not None] or None,
    )


@dataclass(frozen=True)
class _RowTexts(Sequence[str]):
    """Spells a row out when an alert quotes it, since a bare row means little."""

    metrics: dict[str, list[float]]
    counters: list[int] | None
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return replace(self, rows=self.rows[place])
        row = self.rows[place]
        names = [name for name in COMMON_METRICS if name in self.metrics] or [*self.metrics][:5]
        step = [f"step={self.counters[row]}"] if self.counters else []
        return " ".join(step + [f"{name}={self.metrics[name][row]:g}" for name in names])
