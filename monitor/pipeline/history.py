"""A run's past, read back from the store, since its logs may be gone."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

from sqlalchemy import Connection

from monitor.model.events import Failure
from monitor.model.run import Attempt, RunState, Status
from monitor.model.signals import Began, Record, Signal, Skip
from monitor.model.stored import EventKind, RunEvent, SavedRun
from monitor.model.values import EPOCH, LOSS, LOSS_SCALE
from monitor.store import recall
from monitor.tracking.state import Authority, Lane, Ledger, Stint, TrackerState

BATCH = 1000


def signals(connection: Connection, run_id: int, attempts: int) -> Iterator[list[Signal]]:
    """What the detectors that judge values were told, in the run's own order."""
    events = recall.events(connection, run_id)
    skips = [_skip(event) for event in events if event.kind is EventKind.OVERFLOW]
    for attempt in range(1, attempts + 1):
        if attempt > 1:
            yield [Began(attempt)]
        records = chain.from_iterable(recall.records(connection, run_id, attempt))
        yield from _batches(_interleave([s for s in skips if s.attempt == attempt], records))


def rebuild(connection: Connection, saved: SavedRun) -> TrackerState:
    """Enough state to go on from, when what was saved is damaged."""
    summary = saved.summary
    if summary is None:
        return TrackerState(RunState(saved.key))
    attempts = [Attempt(number, trained=True) for number in range(1, summary.attempt + 1)]
    newest, ledgers = attempts[-1], [Ledger() for _ in attempts]
    newest.step = ledgers[-1].stated_step = summary.step
    newest.total_steps, newest.trained = summary.total_steps, summary.status is not Status.STARTING
    newest.finished = summary.status is Status.FINISHED
    if summary.cause is not None:
        newest.failure, newest.failure_step = Failure(summary.cause), summary.step
    run = RunState(summary.name, attempts, summary.config, {}, summary.overflows)
    run.loss_scale, run.time_spent = summary.loss_scale, summary.time_spent
    state = TrackerState(run, ledgers)
    state.configs[Authority.LOG] = summary.config
    for source in recall.sources(connection, saved.place):
        if source.run_id == saved.id:
            stint = Stint(newest.number, used=newest.trained)
            state.lanes[source.id] = Lane(source.id, source.kind, saved.key, newest.number, stint)
    cadence, counter = ledgers[-1].cadence, ledgers[-1].counter
    for record in chain.from_iterable(recall.records(connection, saved.id, newest.number)):
        state.frontier.admit(record)
        if LOSS in record.metrics and record.step is not None:
            cadence.note(cadence.stated, record.step)
            counter.step, counter.epoch = record.step, record.metrics.get(EPOCH)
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


def _batches(stream: Iterator[Record | Skip]) -> Iterator[list[Signal]]:
    for kind, stretch in groupby(stream, key=type):
        while batch := list[Signal](islice(stretch, BATCH if kind is Record else 1)):
            yield batch
