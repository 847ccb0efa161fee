"""Joins the processes that share a PostgreSQL database, and keeps this one's leases alive."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from monitor.daemon.threads import repeating
from monitor.model.errors import TrainmonError
from monitor.pipeline.ownership import Leases, Ownership
from monitor.settings import Settings
from monitor.sources.volumes import volume_of
from monitor.store.engine.database import Database, is_postgres_url
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.fleet import collectors

RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


def wait_for_database(
    location: str, stopping: threading.Event, *, exclusive: bool
) -> Database | None:
    """Waits for a PostgreSQL that is away, as at a cluster's boot. None if told to stop first."""
    has_said = False
    while not stopping.is_set():
        try:
            return Database.open(location, exclusive=exclusive)
        except StoreUnavailable as error:
            if not is_postgres_url(location):
                raise
            if not has_said:
                log.warning("%s; waiting for it", error)
            has_said = True
        stopping.wait(RETRY_SECONDS)
    return None


@contextmanager
def membership(database: Database, settings: Settings, watching: str | None) -> Iterator[Ownership]:
    """Sends heartbeats from a thread of its own, so that a long read lets no lease lapse."""
    if not database.is_shared:
        yield Ownership()
        return

    def join() -> int:
        with database.write() as connection:
            return collectors.join(connection, settings.host_name, watching)

    own_id = join()

    def beat() -> float:
        nonlocal own_id
        try:
            with database.write() as connection:
                is_member = collectors.beat(connection, own_id)
            own_id = own_id if is_member else join()
            # The beat is committed first, since this may have to wait for a lock.
            with database.write() as connection:
                collectors.check_others(connection, own_id)
            return collectors.BEAT_SECONDS
        except TrainmonError as error:
            log.debug("no heartbeat: %s", error)
        except Exception:
            log.exception("internal error in the heartbeat")
        return RETRY_SECONDS

    volume = cache(lambda folder: settings.volume or volume_of(folder, settings.host_name))
    try:
        with repeating("heartbeat", beat, after=collectors.BEAT_SECONDS):
            yield Leases(database, lambda: own_id, volume)
    finally:
        with suppress(TrainmonError), database.write() as connection:
            collectors.leave(connection, own_id)
