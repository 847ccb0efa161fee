"""A run's past, read back from the store, since its logs may be gone."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import cast

from sqlalchemy import Connection

from monitor.model.columns import as_rows
from monitor.model.events import Cause, Failure
from monitor.model.run import Status
from monitor.model.signals import Began, Record, Signal, Skip
from monitor.model.stored import EventKind, RunEvent, SavedRun
from monitor.model.values import LOSS, LOSS_SCALE
from monitor.store.runs import recall
from monitor.tracking.logging_interval import add_evidence
from monitor.tracking.state import AttemptState, ConfigSource, FileAttempt, FileState, TrackerState

BATCH = 1000


def signals(connection: Connection, run_id: int, attempts: int) -> Iterator[Sequence[Signal]]:
    """What the detectors that judge values were told, in the run's own order."""
    events = recall.events(connection, run_id)
    skips = [_skip(event) for event in events if event.kind is EventKind.OVERFLOW]
    for attempt in range(1, attempts + 1):
        if attempt > 1:
            yield [Began(attempt)]
        records = chain.from_iterable(recall.records(connection, run_id, attempt, keep_nan=True))
        yield from _batches(_interleave([s for s in skips if s.attempt == attempt], records))


def rebuild(connection: Connection, saved: SavedRun) -> TrackerState:
    """Enough state to go on from, when what was saved is damaged."""
    summary = saved.summary
    if summary is None:
        return TrackerState(saved.key)
    attempts = [AttemptState(number, trained=True) for number in range(1, summary.attempt + 1)]
    newest = attempts[-1]
    newest.step = newest.stated_step = summary.step
    newest.total_steps, newest.trained = summary.total_steps, summary.status is not Status.STARTING
    newest.finished = summary.status is Status.FINISHED
    if cause := Cause.CANCELLED if summary.status is Status.CANCELLED else summary.cause:
        newest.failure, newest.failure_step = Failure(cause), summary.step
    state = TrackerState(summary.name, attempts, summary.config, {}, summary.overflows)
    state.loss_scale, state.earlier_time = summary.loss_scale, summary.timeline.spans
    state.configs[ConfigSource.LOG] = summary.config
    for source in recall.sources(connection, saved.place):
        if source.run_id == saved.id:
            current = FileAttempt(newest.number, used=newest.trained)
            file = FileState(source.id, source.kind, saved.key, newest.number, current)
            state.files[source.id] = file
    dict_steps = newest.dict_steps
    for record in chain.from_iterable(recall.records(connection, saved.id, newest.number)):
        if record.step is not None:
            state.judged.last |= dict.fromkeys(record.metrics, record.step)
            if LOSS in record.metrics:
                add_evidence(newest.interval.loss_steps, record.step)
                dict_steps.step, dict_steps.last_dict = record.step, record.metrics
    return state


def _skip(event: RunEvent) -> Skip:
    before, after, count = (event.data.get(key) for key in ("scale_before", "scale_after", "count"))
    return Skip(
        float(before) if isinstance(before, int | float) else None,
        float(after) if isinstance(after, int | float) else None,
        count if isinstance(count, int) else 1,
        event.step,
        event.attempt,
        event.at,
        str(event.data.get("line") or ""),
    )


def _interleave(skips: list[Skip], records: Iterable[Record]) -> Iterator[Record | Skip]:
    if skips:
        # Each overflow was also stored as a reading of the scale, for the charts.
        records = (record for record in records if record.metrics.keys() != {LOSS_SCALE})
    return heapq.merge(skips, records, key=_position)


def _position(signal: Record | Skip) -> float:
    if signal.step is not None:
        return signal.step
    return -1 if isinstance(signal, Skip) else float("inf")


def _batches(stream: Iterator[Record | Skip]) -> Iterator[Sequence[Signal]]:
    for kind, stretch in groupby(stream, key=type):
        if kind is Skip:
            yield from ([skip] for skip in cast(Iterator[Skip], stretch))
        while records := list(islice(cast(Iterator[Record], stretch), BATCH)):
            yield list(as_rows(records))
