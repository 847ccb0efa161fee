"""Runs a sender for each channel, the actions and the heartbeat, and wakes them on news."""

import time
from collections.abc import Callable, Sequence

from monitor.notify import channel_health
from monitor.notify.action_runner import ActionRunner, ActionScope
from monitor.notify.endpoint import endpoints
from monitor.notify.heartbeat import Heartbeat
from monitor.notify.sender import Sender
from monitor.notify.settings import NotifySettings
from monitor.notify.worker import Worker
from monitor.store import queries, silences
from monitor.store.database import Database
from monitor.store.driver import is_postgres

# On SQLite the collector is nearly always this process, whose commits need no polling.
_SQLITE_POLL_SECONDS = 1.0
_POSTGRES_POLL_SECONDS = 0.2
_TIDY_SECONDS = 3600.0


class Notifier:
    def __init__(
        self,
        database: Database,
        settings: NotifySettings,
        *,
        healthy: Callable[[], bool],
        follows: Callable[[int], bool] | None = None,
        stop_job: Callable[[], None] | None = None,
        job_pid: Callable[[], int | None] | None = None,
    ) -> None:
        """Make it before the collector starts: a new channel hears of changes from here on.

        Actions are kept to the runs for which `follows(run_id)` is true, since other jobs may
        share the database. Raises TrainmonError for a malformed URL or a missing secret.
        """
        ready = endpoints(settings)
        names = [endpoint.name for endpoint in ready]
        secrets = [secret for endpoint in ready for secret in endpoint.secrets.values()]
        self._workers: list[Worker] = []
        if settings.heartbeat_url:
            url = settings.heartbeat_url.reveal_url("heartbeat_url")
            self._workers.append(Heartbeat(database, url, settings, healthy))
            secrets.append(url)
        listeners: list[Worker] = []
        for endpoint in ready:
            listeners.append(sender := Sender(database, endpoint, settings))
            with database.write() as connection:
                sender.register(connection)
        if settings.action:
            scope = ActionScope(follows, stop_job, job_pid)
            listeners.append(ActionRunner(database, settings.action, scope, secrets))
        self._workers += [*listeners, _ChangePoller(database, listeners, names)]
        for listener in listeners:
            database.on_commit(listener.wake)

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def stop(self, drain_seconds: float = 0) -> None:
        """Goes on for up to that long while messages or actions are left; the rest stays stored."""
        deadline = time.monotonic() + drain_seconds
        for worker in self._workers:
            worker.finish_by(deadline)
        for worker in self._workers:
            worker.join()

    def alive(self) -> bool:
        return all(worker.alive() for worker in self._workers)


class _ChangePoller(Worker):
    """Notices what no commit of this process announces: other processes' changes, and silences."""

    def __init__(self, database: Database, listeners: list[Worker], names: Sequence[str]) -> None:
        super().__init__("the notifier")
        self._database = database
        self._listeners = listeners
        self._names = names
        self._seen: object = None
        self._tidy_at = 0.0

    def work(self) -> float | None:
        if self.finishing:
            return None
        if time.monotonic() >= self._tidy_at:
            with self._database.write() as connection:
                channel_health.retire_channels(connection, self._names)
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
        if not self._listeners:
            return _TIDY_SECONDS
        with self._database.read() as connection:
            seen = queries.last_change_id(connection), silences.active_ids(connection, time.time())
            pause = _POSTGRES_POLL_SECONDS if is_postgres(connection) else _SQLITE_POLL_SECONDS
        if seen != self._seen:
            self._seen = seen
            for listener in self._listeners:
                listener.wake()
        return pause
