"""Runs a file's bytes through `open_parser`, whole or in pieces."""

from itertools import pairwise
from typing import NamedTuple

from monitor.formats import open_parser
from monitor.model.events import Batch, Unit
from monitor.model.files import FileKind


class Value(NamedTuple):
    """One cell of a batch. Unlike the batches themselves, these do not depend on the cuts."""

    name: str
    value: float
    step: int | None
    epoch: int | None
    at: float | None


def parse(kind, name, data, cuts=()):
    """The events and the report, with a dump and a restore at each cut."""
    events, saved = [], ""
    for start, end in pairwise([0, *sorted(cuts), len(data)]):
        parser = open_parser(kind, name, [], saved)
        events += parser.feed(data[start:end])
        saved = parser.dump()
    parser = open_parser(kind, name, [], saved)
    events += parser.flush()
    return values(events) if kind in (FileKind.TABLE, FileKind.EVENTS) else events, parser.report()


def values(events):
    """The events, with each batch taken apart."""
    return [each for event in events for each in _cells(event)]


def series(events, name="loss"):
    cells = (each for each in values(events) if isinstance(each, Value))
    return [(cell.step, cell.value) for cell in cells if cell.name == name]


def _cells(event):
    if not isinstance(event, Batch):
        return [event]
    lag = event.unit is Unit.STEP_FROM_ZERO
    return [
        Value(
            name,
            column[row],
            event.counters and event.counters[row] + lag,
            event.epochs and event.epochs[row],
            event.times and event.times[row] // 1,
        )
        for row in range(len(event))
        for name, column in event.metrics.items()
    ]
