"""Which job folders this collector may read. On SQLite, all of them."""

from collections.abc import Callable, Collection

from sqlalchemy import Connection

from monitor.model.stored import Place
from monitor.store import leases
from monitor.store.database import Database
from monitor.tracking import layout

LOCAL = "local"


class Tenure:
    """The one collector of a SQLite file, which its lock makes sure of."""

    def place(self, folder: str) -> Place:
        # Not the host's name: a container gets a new one at each start.
        return Place(LOCAL, folder)

    def claim(self, of_logs: Collection[Place], of_others: Collection[Place]) -> set[Place]:
        """Those of the places that are ours now."""
        return {*of_logs, *of_others}

    def check(self, connection: Connection, place: Place) -> None:
        """Raises unless the place stays ours until the transaction ends."""

    def forget(self) -> None:
        """What we held may have been lost, so it must be claimed again."""


class Leases(Tenure):
    def __init__(
        self, database: Database, holder: Callable[[], int], volume_of: Callable[[str], str]
    ) -> None:
        self._database, self._holder, self._volume_of = database, holder, volume_of
        self._fences: dict[Place, int] = {}

    def place(self, folder: str) -> Place:
        return Place(self._volume_of(folder), folder)

    def claim(self, of_logs: Collection[Place], of_others: Collection[Place]) -> set[Place]:
        """An output folder goes to whoever has the console log above it, to keep a run whole."""
        holder = self._holder()
        self._acquire(holder, of_logs)
        lost = {place.folder for place in of_logs if place not in self._fences}
        wanted = [
            place
            for place in of_others
            if place not in self._fences and lost.isdisjoint(layout.ancestors(place.folder))
        ]
        if wanted:
            with self._database.read() as connection:
                wanted = [
                    place
                    for place in wanted
                    if next(iter(leases.holders_above(connection, place).values()), holder)
                    == holder
                ]
            self._acquire(holder, wanted)
        return {place for place in (*of_logs, *of_others) if place in self._fences}

    def check(self, connection: Connection, place: Place) -> None:
        leases.check(connection, place, self._fences.get(place, -1))

    def forget(self) -> None:
        self._fences.clear()

    def _acquire(self, holder: int, places: Collection[Place]) -> None:
        if new := [place for place in places if place not in self._fences]:
            with self._database.write() as connection:
                won = leases.acquire(connection, holder, new)
            self._fences |= won
