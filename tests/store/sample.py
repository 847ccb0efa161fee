"""A small history with something in every table, and all that can be read back from it."""

import math

from sqlalchemy import select

from monitor.model.alerts import ChangeType, Kind, Severity
from monitor.model.columns import as_rows
from monitor.model.files import Cursor, FileKind
from monitor.model.run import Checkpoint, CheckpointStatus, Status
from monitor.model.stored import EventKind, Place, RunEvent
from monitor.store.alerts import silences
from monitor.store.alerts.alert_log import AlertLog
from monitor.store.engine import schema
from monitor.store.runs import logs, queries
from monitor.store.series.curves import series
from tests.store.making import NOW, change, new_run, record, writing

ODD_PLACE = Place("node1", "/jobs/caf\udce9")


def fill(database, now=NOW):
    """Returns the id of a failed run, into which an older one was merged."""
    absorbed = new_run(database, ODD_PLACE, now, name="err")
    run_id = new_run(database, ODD_PLACE, now, status=Status.FAILED, loss_scale=math.inf)
    with writing(database, now) as writer:
        source = writer.add_source(ODD_PLACE, "/jobs/caf\udce9/log", "log", FileKind.LOG)
        source.run_id, source.cursor = absorbed, Cursor(2**33, 2**64 - 1, "head", "tail")
        source.recent_lines = ("a tab\tand a back\\slash",)
        writer.save_source(source)
        writer.merge_runs(absorbed, run_id)
        steps = [record(step, at=1e9 + step, loss=step / 8, kl=0.5) for step in range(1, 37)]
        writer.add_rows(run_id, list(as_rows(steps)))
        writer.add_rows(
            run_id, list(as_rows([record(37, loss=math.nan), record(None, loss_scale=2.0)]))
        )
        writer.add_events(run_id, [RunEvent(EventKind.OVERFLOW, 1, 37, None, {"count": 1})])
        writer.save_checkpoints(run_id, [Checkpoint("checkpoint-20", 20, CheckpointStatus.WHOLE)])
        story = [change(), change(number=2, incident=1), change(ChangeType.RESOLVED)]
        writer.save_alerts(run_id, story, history=False)
    with database.write() as connection:
        log = AlertLog(connection, now)
        log.raise_own(Kind.CHANNEL_FAILED, "mail", Severity.WARNING, summary="No.", advice="Look.")
        log.resolve_own(Kind.CHANNEL_FAILED, "mail", "It works again.")
        silences.add(connection, run="sft*", kind=None, until=now + 60, comment="known", now=now)
    return run_id


def all_rows(database):
    with database.read() as connection:
        return {
            table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for table in schema.metadata.sorted_tables
        }


def all_views(database):
    with database.read() as connection:
        runs, _ = queries.runs(connection)
        return {
            "runs": runs,
            "alerts": queries.alerts(connection),
            "changes": queries.changes(connection, 0, 100),
            "events": [queries.events(connection, run["id"]) for run in runs],
            "lines": [logs.of_run(connection, run["id"]) for run in runs],
            "series": [
                series(connection, run["id"], name) for run in runs for name in run["metrics"]
            ],
        }
