"""Asks about many job folders, a few hundred to a statement."""

from collections.abc import Collection, Iterator
from itertools import groupby, islice

from sqlalchemy import ColumnElement, Table

from monitor.model.stored import Place

_PLACES_AT_ONCE = 500


def batches(places: Collection[Place]) -> Iterator[list[Place]]:
    """Each of one volume. Everyone goes in the same order, so no two wait for each other."""
    ordered = sorted(set(places), key=lambda place: (place.volume, place.folder))
    for _, on_volume in groupby(ordered, key=lambda place: place.volume):
        while some := list(islice(on_volume, _PLACES_AT_ONCE)):
            yield some


def is_at(table: Table, *batch: Place) -> ColumnElement[bool]:
    folders = [place.folder for place in batch]
    return (table.c.volume == batch[0].volume) & table.c.folder.in_(folders)
