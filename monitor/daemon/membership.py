"""This process's place among those that share a PostgreSQL database."""

import logging
import threading
from contextlib import suppress
from functools import cache

from monitor.model.errors import TrainmonError
from monitor.pipeline.ownership import Leases, Ownership
from monitor.settings import Settings
from monitor.sources.volumes import volume_of
from monitor.store.engine.database import Database, is_postgres_url
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.fleet import collectors

RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


def open_when_there(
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


class Membership:
    """Beats from a thread of its own, so that no backfill lets a lease lapse."""

    def __init__(self, database: Database, settings: Settings, watching: str | None) -> None:
        self._database, self._settings, self._watching = database, settings, watching
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="membership", daemon=True)
        self._id = 0

    def __enter__(self) -> Ownership:
        if not self._database.is_shared:
            return Ownership()
        self._join()
        self._thread.start()
        return Leases(self._database, lambda: self._id, cache(self._volume_of))

    def __exit__(self, *_: object) -> None:
        if self._thread.is_alive():
            self._stopping.set()
            self._thread.join(collectors.BEAT_SECONDS)
            with suppress(TrainmonError), self._database.write() as connection:
                collectors.leave(connection, self._id)

    def _volume_of(self, folder: str) -> str:
        return self._settings.volume or volume_of(folder, self._settings.host_name)

    def _join(self) -> None:
        with self._database.write() as connection:
            joined = collectors.join(connection, self._settings.host_name, self._watching)
        self._id = joined

    def _beat(self) -> None:
        pause = collectors.BEAT_SECONDS
        while not self._stopping.wait(pause):
            pause = RETRY_SECONDS
            try:
                with self._database.write() as connection:
                    is_member = collectors.beat(connection, self._id)
                if not is_member:
                    self._join()
                # The beat is committed first, since this may have to wait for a lock.
                with self._database.write() as connection:
                    collectors.check_others(connection, self._id)
                pause = collectors.BEAT_SECONDS
            except TrainmonError as error:
                log.debug("no heartbeat: %s", error)
            except Exception:
                log.exception("internal error in the heartbeat")
