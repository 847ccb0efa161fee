"""Short ways to make what a collector stores."""

from contextlib import contextmanager

from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind, Severity
from monitor.model.config import RunConfig
from monitor.model.run import Status
from monitor.model.signals import Fidelity, Record
from monitor.model.stored import Place, RunSummary
from monitor.model.timeline import Timeline
from monitor.store.runs.writer import Writer

NOW = 1_800_000_000.0
PLACE = Place("node1", "/jobs/sft")


@contextmanager
def writing(database, now=NOW):
    with database.write() as connection:
        yield Writer(connection, now)


def ask(database, query, *arguments, **options):
    with database.read() as connection:
        return query(connection, *arguments, **options)


def tell(database, command, *arguments, **options):
    with database.write() as connection:
        return command(connection, *arguments, **options)


def summary(**changes):
    values = {
        "name": "sft",
        "status": Status.RUNNING,
        "cause": None,
        "attempt": 1,
        "step": 100,
        "total_steps": 1000,
        "seconds_per_step": 2.0,
        "overflows": 0,
        "silent_skips": None,
        "loss_scale": None,
        "config": RunConfig(),
        "last_good_checkpoint": None,
        "timeline": Timeline(),
        "notes": (),
    }
    return RunSummary(**values | changes)


def new_run(database, place=PLACE, now=NOW, **changes):
    shown = summary(**changes)
    with writing(database, now) as writer:
        run_id = writer.add_run(place, shown.name, shown.name, "node1")
        writer.save_run(run_id, shown, "{}")
    return run_id


def record(step, attempt=1, fidelity=Fidelity.PRINTED, at=None, **metrics):
    return Record(metrics, step, attempt, 1, fidelity, at)


def change(type=ChangeType.FIRING, number=1, **changes):
    values = {
        "number": number,
        "incident": number,
        "kind": Kind.NAN,
        "severity": Severity.WARNING,
        "firing": type != ChangeType.RESOLVED,
        "summary": "Loss has been NaN since step 30.",
        "advice": "Resume from checkpoint-20.",
    }
    return AlertChange(type, Alert(**values | changes))
