"""Runs a file's bytes through `open_parser`, whole or in pieces."""

from itertools import pairwise

from monitor.formats import open_parser
from monitor.model.events import Reading


def parse(kind, name, data, cuts=()):
    """The events and the report, with a dump and a restore at each cut."""
    events, saved = [], ""
    for start, end in pairwise([0, *sorted(cuts), len(data)]):
        parser = open_parser(kind, name, [], saved)
        events += parser.feed(data[start:end])
        saved = parser.dump()
    parser = open_parser(kind, name, [], saved)
    return events + parser.flush(), parser.report()


def series(events, name="loss"):
    readings = (event for event in events if isinstance(event, Reading))
    return [(each.step, each.metrics[name]) for each in readings if name in each.metrics]
