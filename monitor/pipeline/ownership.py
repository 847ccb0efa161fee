"""Which job folders this collector may read. On SQLite, all of them."""

import random
import time
from collections.abc import Callable, Collection

from sqlalchemy import Connection

from monitor.model.paths import lineage
from monitor.model.stored import Place
from monitor.store.engine.database import Database
from monitor.store.engine.errors import LeaseLost
from monitor.store.fleet import collectors, leases
from monitor.store.runs import recall

LOCAL = "local"
AT_ONCE = 50
"""Leases are taken so many at a time, so that collectors that race all get some."""
SHORT_WAIT = 8.0
LONG_WAIT = 60.0


class Ownership:
    """A SQLite file's lock allows only one collector, so that one owns every folder."""

    def place(self, folder: str) -> Place:
        # Not the host's name: a container gets a new one at each start.
        return Place(LOCAL, folder)

    def claim(
        self, of_logs: set[Place], of_others: set[Place], is_output: Callable[[Place], bool]
    ) -> set[Place]:
        """Returns the places that are ours now. `is_output` says if a run of ours writes there."""
        return of_logs | of_others

    def check(self, connection: Connection, place: Place) -> None:
        """Raises unless the place stays ours until the transaction ends."""

    def held(self, connection: Connection) -> set[Place]:
        """The places of ours that may have a live run."""
        return set(recall.open_places(connection, LOCAL))

    def release(self, connection: Connection, places: Collection[Place]) -> None:
        """Leaves the places to whoever claims them next."""

    def holds(self, run_id: int) -> bool:
        """Whether that run is ours at this moment. Any thread may ask."""
        return True

    def forget(self) -> None:
        """After a failure: what we held may have been lost, so it must be claimed again."""


class Leases(Ownership):
    """A run's files must all reach one collector, so a folder goes where its job's log went.

    Whoever has the weaker claim to a free folder waits, and takes it only if nobody else has.
    """

    def __init__(
        self, database: Database, holder: Callable[[], int], volume_of: Callable[[str], str]
    ) -> None:
        self._database, self._holder, self._volume_of = database, holder, volume_of
        self._claimant: int | None = None
        self._fences: dict[Place, int] = {}
        self._with_logs: set[Place] = set()
        self._living: set[int] = set()
        self._theirs: set[Place] = set()
        self._around_theirs: set[Place] = set()
        self._free_since: dict[Place, float] = {}

    def place(self, folder: str) -> Place:
        return Place(self._volume_of(folder), folder)

    def claim(
        self, of_logs: set[Place], of_others: set[Place], is_output: Callable[[Place], bool]
    ) -> set[Place]:
        self._with_logs |= of_logs
        wanted = of_logs | of_others
        if self._claimant is None:
            holder = self._holder()
            with self._database.read() as connection:
                self._fences = leases.held(connection, holder)
            self._claimant = holder
        if free := self._free_among(wanted - self._fences.keys()):
            due = self._due_among(free, of_logs, is_output)
            if some := random.sample(due, min(AT_ONCE, len(due))):
                with self._database.write() as connection:
                    won = leases.acquire(connection, self._holder(), some)
                self._fences |= won
        return wanted & self._fences.keys()

    def check(self, connection: Connection, place: Place) -> None:
        if self._claimant != self._holder():
            raise LeaseLost("this collector was given up for dead, and has joined again")
        if place not in self._fences:
            # A file that was stored with no run may have another home under today's paths.
            self._fences |= leases.acquire(connection, self._holder(), [place])
        leases.check(connection, place, self._fences.get(place, -1))

    def held(self, connection: Connection) -> set[Place]:
        return set(leases.held(connection, self._holder()))

    def release(self, connection: Connection, places: Collection[Place]) -> None:
        leases.release(connection, places)
        for place in places:
            self._fences.pop(place, None)
            self._theirs.discard(place)

    def holds(self, run_id: int) -> bool:
        with self._database.read() as connection:
            return leases.holder_of_run(connection, run_id) == self._holder()

    def forget(self) -> None:
        self._claimant, self._living = None, set()

    def _free_among(self, places: set[Place]) -> set[Place]:
        """No lease changes hands while everyone lives, so standing by costs one small query."""
        if not places:
            return places
        with self._database.read() as connection:
            living = collectors.living(connection)
            if not living or living != self._living:
                self._living, self._theirs, self._around_theirs = living, set(), set()
            unknown = places - self._theirs
            around = {above for place in unknown for above in _lineage(place)}
            holders = leases.holders(connection, around - self._theirs - self._fences.keys())
        for place, holder in holders.items():
            if holder != self._claimant:
                self._theirs.add(place)
                self._around_theirs.update(_lineage(place))
        now = time.monotonic()
        self._free_since = {p: self._free_since.get(p, now) for p in unknown - self._theirs}
        return set(self._free_since)

    def _due_among(
        self, free: set[Place], of_logs: set[Place], is_output: Callable[[Place], bool]
    ) -> list[Place]:
        if of_logs <= self._fences.keys():
            wait_if_no_log = 0.0
        else:
            wait_if_no_log = LONG_WAIT if self._with_logs.isdisjoint(self._fences) else SHORT_WAIT

        def wait_for(place: Place) -> float:
            job = self._job_of(place)
            if job is not None:
                is_ours = job in self._fences or (job == place and job not in self._around_theirs)
                return 0 if is_ours else LONG_WAIT
            if is_output(place):
                return 0
            return wait_if_no_log if self._theirs.isdisjoint(_lineage(place)) else LONG_WAIT

        now = time.monotonic()
        return [place for place in free if now - self._free_since[place] >= wait_for(place)]

    def _job_of(self, place: Place) -> Place | None:
        """The outermost folder around this one that has a console log."""
        return next(
            (above for above in reversed(_lineage(place)) if above in self._with_logs), None
        )


def _lineage(place: Place) -> list[Place]:
    return [Place(place.volume, folder) for folder in lineage(place.folder)]
