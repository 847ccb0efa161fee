"""Works on many job folders, a few hundred to a statement."""

from collections.abc import Collection, Iterator
from itertools import groupby, islice

from sqlalchemy import ColumnElement, Connection, Table

from monitor.model.files import Note
from monitor.model.run import Status
from monitor.model.stored import Place
from monitor.model.values import dump_state
from monitor.store.engine.tables import LIVE_STATES, runs

_PLACES_AT_ONCE = 500
_NOT_WATCHED = Note(
    "not_watched",
    "This run's files are no longer among the watched paths.",
    "Watch them again, and the run goes on from where it was left.",
)


def batches(places: Collection[Place]) -> Iterator[list[Place]]:
    """Each of one volume. Everyone goes in the same order, so no two wait for each other."""
    ordered = sorted(set(places), key=lambda place: (place.volume, place.folder))
    for _, on_volume in groupby(ordered, key=lambda place: place.volume):
        while some := list(islice(on_volume, _PLACES_AT_ONCE)):
            yield some


def is_at(table: Table, *batch: Place) -> ColumnElement[bool]:
    folders = [place.folder for place in batch]
    return (table.c.volume == batch[0].volume) & table.c.folder.in_(folders)


def mark_unwatched(connection: Connection, places: Collection[Place]) -> None:
    """A run that nobody reads must not look alive. Its saved state stays as it is."""
    ended = runs.update().values(state=Status.UNFINISHED.value, notes=dump_state([_NOT_WATCHED]))
    for some in batches(places):
        connection.execute(ended.where(is_at(runs, *some), runs.c.state.in_(LIVE_STATES)))
