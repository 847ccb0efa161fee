"""Converts between `Reading` and `Batch`, for as long as some formats still make the former."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, cast

from msgspec import structs

from monitor.model.events import Batch, Event, Failure, Reading, Unit
from monitor.model.values import EVAL_LOSS, LOSS


def batches_in(events: Iterable[Event]) -> Iterator[Batch]:
    for event in events:
        if isinstance(event, Reading):
            yield as_batch(event)
        elif isinstance(event, Batch):
            yield event


def as_batch(reading: Reading) -> Batch:
    return _batch([reading])


def batched(events: Iterable[Event]) -> Iterator[Event]:
    for shape, group in groupby(events, _shape):
        if shape is not None:
            yield _batch(cast(list[Reading], list(group)))
            continue
        for event in group:
            if isinstance(event, Failure) and event.rank is not None:
                event.origin = structs.replace(event.origin, rank=event.rank)
            yield event


def _shape(event: Event) -> object:
    if not isinstance(event, Reading):
        return None
    missing = (value is None for value in (event.step, event.at, event.elapsed, event.step_seconds))
    return (event.total_steps, event.counted, *missing, *event.metrics)


def _batch(readings: list[Reading]) -> Batch:
    def column(name: str) -> list[Any] | None:
        return None if getattr(first, name) is None else [getattr(r, name) for r in readings]

    first = readings[0]
    return Batch(
        metrics={name: [r.metrics[name] for r in readings] for name in first.metrics},
        lines=[reading.line for reading in readings],
        counters=column("step"),
        unit=Unit.LOGGING_INTERVAL if first.counted else Unit.STEP,
        size=first.total_steps,
        leads=LOSS in first.metrics or EVAL_LOSS not in first.metrics,
        times=column("at"),
        elapsed=column("elapsed"),
        step_seconds=column("step_seconds"),
    )
