"""Converts between `Reading` and `Batch`, for as long as some formats still make the former."""

from collections.abc import Iterable, Iterator

from monitor.model.events import Batch, Event, Reading, Unit


def batches_in(events: Iterable[Event]) -> Iterator[Batch]:
    for event in events:
        if isinstance(event, Reading):
            yield as_batch(event)
        elif isinstance(event, Batch):
            yield event


def as_batch(reading: Reading) -> Batch:
    return Batch(
        metrics={name: [value] for name, value in reading.metrics.items()},
        lines=[reading.line],
        counters=None if reading.step is None else [reading.step],
        unit=Unit.LOGGING_INTERVAL if reading.counted else Unit.STEP,
        size=reading.total_steps,
        times=None if reading.at is None else [reading.at],
        elapsed=None if reading.elapsed is None else [reading.elapsed],
        step_seconds=None if reading.step_seconds is None else [reading.step_seconds],
    )


def unbatched(events: Iterable[Event]) -> list[Event]:
    """Only counters of the run's own steps survive this."""
    return [
        each
        for event in events
        for each in (_readings(event) if isinstance(event, Batch) else [event])
    ]


def _readings(batch: Batch) -> Iterator[Event]:
    for row, line in enumerate(batch.lines):
        yield Reading(
            {name: column[row] for name, column in batch.metrics.items()},
            batch.counters[row] + (batch.unit is Unit.STEP_FROM_ZERO) if batch.counters else None,
            batch.size,
            batch.step_seconds[row] if batch.step_seconds else None,
            batch.elapsed[row] if batch.elapsed else None,
            batch.unit is Unit.LOGGING_INTERVAL,
            at=batch.times[row] if batch.times else None,
            line=line,
        )
