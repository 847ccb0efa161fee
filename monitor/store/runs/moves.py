"""Finds the stored files that a new path may be, and stores that a run has moved."""

from collections.abc import Collection
from posixpath import basename

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Text, or_, select, type_coerce

from monitor.model.files import Cursor
from monitor.model.stored import Place
from monitor.store.engine.tables import runs, sources

_NAMES_WORTH_A_FILTER = 20


class KnownFile(Struct, frozen=True):
    path: str
    cursor: Cursor
    run_id: int
    place: Place
    """Its run's."""


def files_named(connection: Connection, volume: str, names: Collection[str]) -> list[KnownFile]:
    """The files of runs, in any folder, that have one of these names."""
    query = select(sources.c.path, sources.c.cursor, runs.c.id, runs.c.folder).join(runs)
    if len(names) <= _NAMES_WORTH_A_FILTER:
        # A query of its own, so that the index of paths can answer it.
        named = sources.alias("named")
        path = type_coerce(named.c.path, Text)
        has_name = or_(*(path.endswith(f"/{name}", autoescape=True) for name in names))
        query = query.where(sources.c.id.in_(select(named.c.id).where(has_name)))
    rows = connection.execute(query.where(runs.c.volume == volume).order_by(sources.c.id.desc()))
    return [
        KnownFile(path, msgspec.json.decode(cursor, type=Cursor), run_id, Place(volume, folder))
        for path, cursor, run_id, folder in rows
        if basename(path) in names
    ]


def move_run(connection: Connection, run_id: int, place: Place) -> None:
    where = {"volume": place.volume, "folder": place.folder}
    connection.execute(runs.update().where(runs.c.id == run_id).values(where))
    connection.execute(sources.update().where(sources.c.run_id == run_id).values(where))
