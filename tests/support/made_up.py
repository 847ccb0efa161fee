"""Puts made-up runs into a database through the store's own writer."""

import time

from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind, Severity
from monitor.model.columns import as_rows
from monitor.model.config import RunConfig
from monitor.model.files import FileKind
from monitor.model.run import Status
from monitor.model.signals import Fidelity, Record
from monitor.model.stored import EventKind, Place, RunEvent, RunSummary
from monitor.model.timeline import Timeline
from monitor.store.runs.writer import Writer

SUMMARY = {
    "status": Status.RUNNING,
    "cause": None,
    "attempt": 1,
    "step": None,
    "total_steps": None,
    "seconds_per_step": None,
    "overflows": 0,
    "silent_skips": None,
    "loss_scale": None,
    "config": RunConfig(),
    "last_good_checkpoint": None,
    "timeline": Timeline(),
    "notes": (),
}


class MadeUpRun:
    """Keyword arguments are fields of `RunSummary`, and `now` the time of the last update."""

    def __init__(self, database, name="sft-7b", **summary):
        self._database = database
        self._summary = SUMMARY | {"name": name}
        self._alerts = {}
        place = Place("disk", f"/jobs/{name}")
        with database.write() as connection:
            writer = Writer(connection, time.time())
            self.id = writer.add_run(place, name, name, "node-1")
            self._source = writer.add_source(place, "/jobs/train.log", "train.log", FileKind.LOG)
            self._source.run_id = self.id
            writer.save_source(self._source)
        self.update(**summary)

    def write(self, method, *arguments, now=None, **options):
        with self._database.write() as connection:
            getattr(Writer(connection, now or time.time()), method)(*arguments, **options)

    def update(self, now=None, **summary):
        self._summary |= summary
        self.write("save_run", self.id, RunSummary(**self._summary), "", now=now)

    def log(self, readings):
        """Takes the metrics of each step, by step."""
        attempt = self._summary["attempt"]
        records = [
            Record(metrics, step, attempt, self._source.id, Fidelity.PRINTED)
            for step, metrics in readings.items()
        ]
        self.write("add_rows", self.id, list(as_rows(records)))
        self.update(step=max(readings))

    def configure(self, settings):
        self.write("save_settings", self._source, settings)

    def resume(self, step):
        attempt = self._summary["attempt"] + 1
        data = {"line": "", "resumed_from": step}
        restart = RunEvent(EventKind.RESTART, attempt, self._summary["step"], None, data)
        self.write("add_events", self.id, [restart])
        self.update(attempt=attempt, step=step)

    def print(self, *lines):
        self._source.recent_lines = lines
        self.write("save_source", self._source)

    def fire(self, kind=Kind.NAN, severity=Severity.CRITICAL, **fields):
        number = len(self._alerts) + 1
        defaults = {"incident": number, "summary": f"Trouble: {kind}.", "advice": "Look."}
        self._alerts[kind] = {"number": number, "severity": severity, **defaults, **fields}
        self._change(ChangeType.FIRING, kind)

    def resolve(self, kind=Kind.NAN):
        self._change(ChangeType.RESOLVED, kind)

    def _change(self, change_type, kind):
        alert = Alert(kind=kind, firing=change_type == ChangeType.FIRING, **self._alerts[kind])
        self.write("save_alerts", self.id, [AlertChange(change_type, alert)], history=False)
