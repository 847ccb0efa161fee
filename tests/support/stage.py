"""The daemon's own loop over real files, in this process and on a made-up clock.

A job's life of hours then takes milliseconds. Only the job's process is pretended.
"""

import os
import time

from sqlalchemy import text

from monitor.daemon import collector_loop
from monitor.daemon.target import Target
from monitor.model.jobs import JobReport, Liveness
from monitor.pipeline.ownership import Ownership
from monitor.settings import Settings
from monitor.store.engine.database import Database
from monitor.store.runs import queries


class Stage:
    def __init__(self, folder, monkeypatch):
        self.folder, self._location = folder / "job", str(folder / "runs.db")
        self._now, self._reports, self._loop = time.time(), {}, None
        self.folder.mkdir()
        monkeypatch.setattr(time, "time", lambda: self._now)
        monkeypatch.setattr(collector_loop, "AwakeClock", lambda: time.time)
        monkeypatch.setattr(collector_loop.JobWatcher, "take", lambda _: self._take_reports())

    def write(self, name, content, *, mode="ab", age=0):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (self._now - age,) * 2)
        return self

    def up(self):
        self.database = Database.open(self._location)
        target = Target([str(self.folder)])
        self._loop = collector_loop.CollectorLoop(target, Settings(), self.database, Ownership())
        return self.wait(0)

    def watch(self, *names):
        self._loop.set_paths([str(self.folder / name) for name in names])
        return self.wait(0)

    def configure(self, **settings):
        self._loop.set_settings(Settings(**settings))
        return self.wait(0)

    def down(self):
        if self._loop is not None:
            self.database.close()
        self._loop = None
        return self

    def job_lives(self):
        self._reports[1] = JobReport(Liveness.ALIVE)
        return self.wait(0)

    def job_exits(self, code=None):
        self._reports[1] = JobReport(Liveness.GONE, code)
        return self.wait(0)

    def wait(self, seconds):
        if self._loop is not None:
            self._loop._collector.notice(self._loop._follower.survey(at_rest=False))
        for passed in (0, seconds):
            self._now += passed
            while self._loop is not None and self._loop._turn() <= 0:
                pass
        return self

    def save(self):
        """As when the time has come for the saves that a busy daemon puts off."""
        self._loop._collector.save_all()
        return self

    def runs(self):
        with self.database.read() as connection:
            return queries.runs(connection, state=None, limit=100, after=None)[0]

    def loaded(self):
        return list(self._loop._collector.registry.runs.values())

    def outcome(self):
        [run] = self.runs()
        return run["state"], run["attempt"], run["step"]

    def sent(self):
        query = (
            "SELECT c.type, a.kind FROM alert_changes c JOIN alerts a ON a.id = c.alert_id "
            "WHERE c.send ORDER BY c.id"
        )
        with self.database.read() as connection:
            rows = connection.execute(text(query)).all()
        return [kind if change == "alert.firing" else f"{kind} over" for change, kind in rows]

    def notes(self):
        with self.database.read() as connection:
            told = connection.scalars(text("SELECT type FROM alert_changes ORDER BY id"))
            return [kind for kind in told if kind.startswith("run.")]

    def _take_reports(self):
        reports, self._reports = self._reports, {}
        return reports
