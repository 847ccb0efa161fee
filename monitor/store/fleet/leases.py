"""Which collector may read which job folder.

A lease lasts as long as its holder's heartbeat, so `collectors.beat` renews any number of them
by changing one row. Its fence counts up with each new holder, and a transaction that checks it
cannot commit after someone else has taken over.
"""

from collections.abc import Collection

from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, bindparam, exists, select

from monitor.model.stored import Place
from monitor.store.engine.driver import Prepared, database_time, insert_if_new
from monitor.store.engine.errors import LeaseLost
from monitor.store.engine.tables import LEASE_SECONDS, collectors, leases, runs
from monitor.store.engine.text import plain, quote_path
from monitor.store.fleet.collectors import has_listened
from monitor.store.fleet.places import batches, is_at

_PLACES = select(leases.c.volume, leases.c.folder)

# This lock holds off a takeover until the transaction ends, and nothing else.
_FENCE = Prepared(
    select(leases.c.fence)
    .where(leases.c.volume == bindparam("volume"), leases.c.folder == bindparam("folder"))
    .with_for_update(read=True, key_share=True)
)


def acquire(connection: Connection, holder: int, places: Collection[Place]) -> dict[Place, int]:
    """Returns the fences of those that the holder now has. The rest are another's: ask again."""
    won: dict[Place, int] = {}
    for some in batches(places):
        these = is_at(leases, *some)
        known = {Place(*row) for row in connection.execute(_PLACES.where(these))}
        if new := [asdict(place) for place in some if place not in known]:
            connection.execute(insert_if_new(connection, leases).values(fence=0), new)
        # A holder inside a transaction is passed over, not waited for.
        free = _PLACES.where(these, _is_free(connection, holder)).with_for_update(
            skip_locked=True, of=leases
        )
        if taken := [Place(*row) for row in connection.execute(free)]:
            takeover = leases.update().values(holder=holder, fence=leases.c.fence + 1)
            connection.execute(takeover.where(is_at(leases, *taken)))
        won |= _fences(connection, these & (leases.c.holder == holder))
    return won


def release(connection: Connection, places: Collection[Place]) -> None:
    """Frees these places, once their holders' transactions have ended."""
    for some in batches(places):
        connection.execute(_PLACES.where(is_at(leases, *some)).with_for_update())
        freed = leases.update().values(holder=None, fence=leases.c.fence + 1)
        connection.execute(freed.where(is_at(leases, *some)))


def held(connection: Connection, holder: int) -> dict[Place, int]:
    return _fences(connection, leases.c.holder == holder)


def check(connection: Connection, place: Place, fence: int) -> None:
    """Call it first in each transaction that writes for that place. Raises `LeaseLost`."""
    found = _FENCE.run(connection, volume=quote_path(place.volume), folder=quote_path(place.folder))
    if found.fetchall() != [(fence,)]:
        raise LeaseLost(f"another collector has taken over {plain(place.folder)}")


def holders(connection: Connection, places: Collection[Place]) -> dict[Place, int]:
    """For those of the places that a living collector holds."""
    heard = _PLACES.add_columns(leases.c.holder).where(_holder_is_heard(connection))
    return {
        Place(row.volume, row.folder): row.holder
        for some in batches(places)
        for row in connection.execute(heard.where(is_at(leases, *some)))
    }


def holder_of_run(connection: Connection, run_id: int) -> int | None:
    of_run = (leases.c.volume == runs.c.volume) & (leases.c.folder == runs.c.folder)
    holder: int | None = connection.scalar(
        select(leases.c.holder).join(runs, of_run).where(runs.c.id == run_id)
    )
    return holder


def _is_free(connection: Connection, taker: int) -> ColumnElement[bool]:
    is_unheld = ~exists().where(collectors.c.id == leases.c.holder)
    has_lapsed = ~_holder_is_heard(connection) & has_listened(taker, database_time(connection))
    return is_unheld | has_lapsed


def _holder_is_heard(connection: Connection) -> ColumnElement[bool]:
    return exists().where(
        collectors.c.id == leases.c.holder,
        collectors.c.seen_at >= database_time(connection) - LEASE_SECONDS,
    )


def _fences(connection: Connection, condition: ColumnElement[bool]) -> dict[Place, int]:
    rows = connection.execute(_PLACES.add_columns(leases.c.fence).where(condition))
    return {Place(row.volume, row.folder): row.fence for row in rows}
