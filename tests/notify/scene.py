"""A real database and real notifiers, with the test in the collector's part."""

import time

from msgspec import structs

from monitor.model.alerts import ChangeType, Kind, Severity
from monitor.model.columns import as_rows
from monitor.model.signals import Fidelity, Record
from monitor.notify.notifier import Notifier
from monitor.notify.settings import NotifySettings
from monitor.store.alerts import silences
from monitor.store.engine.database import Database
from monitor.store.engine.tables import metadata
from monitor.store.runs import queries
from tests.store.making import ask, change, new_run, tell, writing
from tests.support.daemon import eventually


def hook(receiver, name="hook", type="webhook", **more):
    return {"type": type, "name": name, "url": receiver.url, **more}


def told(requests):
    """What webhook requests said, in short."""
    return [
        (request.json["type"].removeprefix("alert."), request.json["data"]["alert"]["kind"])
        for request in requests
    ]


class Scene:
    def __init__(self, location):
        self.location = location
        self.database = Database.open(location)
        self._databases = [self.database]
        self._notifiers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        for database in self._databases:
            database.close()

    def notify(self, *channels, elsewhere=False, start=True, hooks=None, **settings):
        """`elsewhere` gives it its own connections, so that it hears of no commit."""
        if elsewhere:
            self._databases.append(Database.open(self.location))
        notifier = Notifier(
            self._databases[-1 if elsewhere else 0],
            NotifySettings(channel=channels, **settings),
            **(hooks or {}),
        )
        self._notifiers.append(notifier)
        if start:
            notifier.start()
        return notifier

    def stop(self, drain_seconds=0):
        while self._notifiers:
            self._notifiers.pop().stop(drain_seconds)

    def drain(self):
        """Whatever was going to be sent or done has been, when this returns."""
        self.stop(30)

    def run(self, name="sft", **summary):
        return Run(self, new_run(self.database, now=time.time(), name=name, **summary))

    def writer(self):
        return writing(self.database, time.time())

    def silence(self, seconds=3600, run=None, kind=None):
        now = time.time()
        options = {"run": run, "kind": kind, "until": now + seconds, "comment": "", "now": now}
        return tell(self.database, silences.add, **options)["id"]

    def alerts(self):
        return ask(self.database, queries.alerts, limit=1000)[0]

    def deliveries(self, channel="hook"):
        every = [delivery for alert in self.alerts() for delivery in alert["deliveries"]]
        return [delivery for delivery in every if delivery["channel"] == channel]

    def wait_for_states(self, *states, channel="hook"):
        def reached():
            found = self.deliveries(channel)
            return tuple(delivery["state"] for delivery in found) == states and found

        return eventually(reached, lambda: f"{states}: {self.deliveries(channel)}", timeout=30)

    def wait_for_error(self, channel="hook"):
        return eventually(
            lambda: [d["last_error"] for d in self.deliveries(channel) if d["tries"]]
        )[0]

    def everything_stored(self):
        with self.database.read() as connection:
            return repr([connection.execute(t.select()).all() for t in metadata.tables.values()])


class Run:
    def __init__(self, scene, run_id):
        self.id = run_id
        self._scene = scene
        self._alerts = {}

    def log(self, step, **metrics):
        with self._scene.writer() as writer:
            writer.add_rows(self.id, list(as_rows([Record(metrics, step, 1, 1, Fidelity.PRINTED)])))

    def fire(self, kind="nan", severity="critical", history=False, **more):
        number = len(self._alerts) + 1
        fired = change(number=number, kind=Kind(kind), severity=Severity(severity), **more)
        self._save(fired, history)
        return number

    def worsen(self, number):
        self._change(number, ChangeType.UPDATED, severity=Severity.CRITICAL)

    def resolve(self, number):
        self._change(number, ChangeType.RESOLVED, firing=False, resolution="Steps resumed.")

    def _change(self, number, type, **values):
        last = self._alerts[number]
        self._save(structs.replace(last, type=type, alert=structs.replace(last.alert, **values)))

    def _save(self, changed, history=False):
        self._alerts[changed.alert.number] = changed
        with self._scene.writer() as writer:
            writer.save_alerts(self.id, [changed], history=history)
