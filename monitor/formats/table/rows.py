"""Gathers the rows of tables, event files and saved histories into batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

from msgspec import Struct

from monitor.formats.names import Sureness, is_evaluation, second_names, subject_of, sureness
from monitor.formats.parser import ParseReport
from monitor.model.events import Batch, Event, Unit
from monitor.model.values import COMMON_METRICS, EVAL_LOSS, LOSS


class Row(Struct, gc=False):
    """The fields mean what the columns of `Batch` do."""

    metrics: dict[str, float]
    counter: int | None = None
    at: float | None = None
    epoch: int | None = None
    elapsed: float | None = None
    leads: bool = True


def batches(rows: Iterable[Row], unit: Unit = Unit.STEP) -> list[Event]:
    return [_batch(list(alike), unit) for _, alike in groupby(_merged(rows), _shape)]


@lru_cache(maxsize=512)
def aliases_among(names: tuple[str, ...]) -> dict[str, str]:
    """For each standard name that is missing, such as `loss`, the metric that stands for it."""
    # RLlib files each of its metrics under this prefix.
    plain = {name.removeprefix("ray/tune/"): name for name in names}
    aliases = {alias: plain[name] for alias, name in second_names(tuple(plain)).items()}
    losses = sorted(filter(sureness, names), key=lambda name: sureness(name) or 0)
    training = [name for name in losses if not is_evaluation(name)]
    if training and LOSS not in names:
        aliases[LOSS] = training[0]
        subject = subject_of(training[0])
        twins = [name for name in losses if is_evaluation(name) and subject_of(name) == subject]
        if twins and EVAL_LOSS not in names:
            aliases[EVAL_LOSS] = twins[0]
    return aliases


def with_aliases(events: list[Event], names: Iterable[str]) -> list[Event]:
    """`names` are all the metrics of the file, since a batch may hold only some."""
    for alias, name in aliases_among(tuple(names)).items():
        for batch in events:
            if isinstance(batch, Batch) and name in batch.metrics:
                batch.metrics[alias] = batch.metrics[name]
    return events


def report_on(format: str, names: Iterable[str]) -> ParseReport:
    name = aliases_among(tuple(names)).get(LOSS, "")
    is_guess = sureness(name) is Sureness.HABIT
    return ParseReport([format], loss="guessed" if is_guess else None, loss_name=name)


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


def _batch(rows: list[Row], unit: Unit) -> Batch:
    columns = zip(*[row.metrics.values() for row in rows], strict=True)
    metrics = dict(zip(rows[0].metrics, map(list, columns), strict=True))
    counters = [row.counter for row in rows if row.counter is not None] or None
    return Batch(
        metrics=metrics,
        lines=Evidence(metrics, counters, range(len(rows))),
        counters=counters,
        unit=unit,
        epochs=[row.epoch for row in rows if row.epoch is not None] or None,
        leads=rows[0].leads,
        times=[row.at for row in rows if row.at is not None] or None,
        elapsed=[row.elapsed for row in rows if row.elapsed is not None] or None,
    )


@dataclass(frozen=True)
class Evidence(Sequence[str]):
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
