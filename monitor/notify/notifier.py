"""Runs a sender for each channel, the actions, the alarm and the heartbeat."""

import time
from collections.abc import Callable

from monitor.model.alerts import Kind
from monitor.notify import channel_health
from monitor.notify.action_runner import ActionRunner, ActionScope
from monitor.notify.alarm import Alarm
from monitor.notify.endpoint import endpoints
from monitor.notify.heartbeat import Heartbeat
from monitor.notify.sender import Sender
from monitor.notify.settings import NotifySettings
from monitor.notify.worker import Worker
from monitor.store.alerts import channels, outbox, silences
from monitor.store.engine.database import Database
from monitor.store.engine.driver import is_postgres
from monitor.store.runs import queries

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
        problems: Callable[[], list[str]] = list,
        follows: Callable[[int], bool] | None = None,
        stop_job: Callable[[], None] | None = None,
        job_pid: Callable[[], int | None] | None = None,
    ) -> None:
        """Make it before the collector starts: a new channel hears of changes from here on.

        `problems` says what keeps the rest of the daemon from storing an alert. Actions are kept
        to the runs for which `follows(run_id)` is true, since other jobs may share the database.
        """
        self._database = database
        self._other_problems = problems
        # Every job under `trainmon run` has a notifier, and each would send a digest of one run.
        self._sends_digests = stop_job is None or database.is_shared
        self._scope = ActionScope(follows, stop_job, job_pid)
        self.alarm = Alarm(problems, is_shared=database.is_shared)
        self._senders: dict[str, Sender] = {}
        self._actions: ActionRunner | None = None
        self._heartbeat: Heartbeat | None = None
        self._poller = _ChangePoller(database, self._wake)
        self._running: list[Worker] = []
        self.configure(settings)
        database.on_commit(self._wake)

    def configure(self, settings: NotifySettings) -> None:
        """Takes up new settings, without cutting short a running action or a kept channel's try.

        Raises TrainmonError, and changes nothing, for a malformed URL or a missing secret.
        """
        ready = endpoints(settings)
        secret_url = settings.heartbeat_url
        ping_url = secret_url.reveal_url("heartbeat_url") if secret_url else None
        heartbeat = Heartbeat(ping_url, settings, self.problems) if ping_url else None
        senders = {
            each.name: self._senders.get(each.name)
            or Sender(self._database, each, settings, digests=self._sends_digests)
            for each in ready
        }
        for sender in senders.values():
            with self._database.write() as connection:
                sender.register(connection)
        if settings.action and not self._actions:
            self._actions = ActionRunner(self._database, self._scope)
        if self._actions:
            secrets = [secret for each in ready for secret in each.secrets.values()]
            self._actions.configure(settings.action, [*secrets, *filter(None, [ping_url])])
        for endpoint in ready:
            senders[endpoint.name].configure(endpoint, settings)
        self.alarm.endpoints = ready
        self._poller.channels, self._poller.is_needed = list(senders), bool(ready or self._actions)
        self._senders, self._heartbeat = senders, heartbeat
        if self._running:
            self.start()

    def start(self) -> None:
        """Starts the workers that the settings call for, and stops any others."""
        optional = filter(None, [self._actions, self._heartbeat])
        wanted: list[Worker] = [*self._senders.values(), *optional, self.alarm, self._poller]
        for worker in wanted:
            if worker not in self._running:
                worker.start()
        earlier, self._running = self._running, wanted
        for worker in earlier:
            if worker in wanted:
                worker.wake()
            else:
                worker.finish_by(time.monotonic())

    def stop(self, drain_seconds: float = 0) -> None:
        """Goes on for up to that long while messages or actions are left; the rest stays stored."""
        deadline = time.monotonic() + drain_seconds
        for worker in self._running:
            worker.finish_by(deadline)
        for worker in self._running:
            worker.join()

    def problems(self) -> list[str]:
        """Why a NaN that was written now would not be told. Empty while all is well."""
        problems = self._other_problems()
        if not all(worker.alive() for worker in self._running):
            return [*problems, "the notifier has stopped"]
        senders = [each for each in self._senders.values() if each.channel.takes_kind(Kind.NAN)]
        if senders and not problems and all(sender.is_failing() for sender in senders):
            return ["no channel can be reached: see `trainmon test-alert`"]
        return problems

    def actions_are_done(self) -> bool:
        return self._actions is None or self._actions.is_done()

    def undelivered(self) -> list[int]:
        """How often each message that has not reached a channel has been tried."""
        with self._database.read() as connection:
            newest = queries.last_change_id(connection)
            unread = channels.behind(connection, self._senders, newest)
            return [0] * unread + outbox.undelivered(connection, self._senders)

    def _wake(self) -> None:
        for listener in filter(None, [*self._senders.values(), self._actions]):
            listener.wake()


class _ChangePoller(Worker):
    """Notices what no commit of this process announces: other processes' changes, and silences."""

    def __init__(self, database: Database, on_change: Callable[[], None]) -> None:
        super().__init__("the notifier")
        self._database = database
        self.channels: list[str] = []
        self.is_needed = False
        self._on_change = on_change
        self._seen: object = None
        self._tidy_at = 0.0

    def work(self) -> float | None:
        if self.finishing:
            return None
        if time.monotonic() >= self._tidy_at:
            with self._database.write() as connection:
                channel_health.retire_channels(connection, self.channels)
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
        if not self.is_needed:
            return _TIDY_SECONDS
        with self._database.read() as connection:
            seen = queries.last_change_id(connection), silences.active_ids(connection, time.time())
            pause = _POSTGRES_POLL_SECONDS if is_postgres(connection) else _SQLITE_POLL_SECONDS
        if seen != self._seen:
            self._seen = seen
            self._on_change()
        return pause
