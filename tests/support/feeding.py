"""Gives events straight to a run, with its real detectors and store but no file or parser."""

import time
from contextlib import closing

from monitor.detectors.tuning import Tuning
from monitor.grouping.job import Job
from monitor.model.events import Batch, Unit
from monitor.model.files import FileKind
from monitor.model.stored import Place
from monitor.pipeline.watched_run import End, WatchedRun
from monitor.store.engine.database import Database
from monitor.store.runs import queries, recall
from monitor.store.runs.writer import Writer
from tests.support.logs import loss_at
from tests.support.scanning import with_series

PLACE = Place("disk", "/job")


def rows(counters, steps=None, *, name="loss", unit=Unit.STEP_OR_BATCH, epoch=None, **fields):
    """Lines with these counters, whose losses are those of `steps`."""
    steps = list(counters if steps is None else steps)
    return Batch(
        metrics=fields.pop("metrics", {name: [loss_at(step) for step in steps]}),
        lines=[f"line {step}" for step in steps],
        counters=counters and list(counters),
        unit=unit,
        epochs=None if epoch is None else [epoch] * len(steps),
        **{"template": 1} | fields,
    )


def fed(*chunks, live=False, overwrites=False):
    """The run after these lists of events. It is saved and restored between two of them."""
    with closing(Database.open(":memory:")) as database, database.write() as connection:
        writer = Writer(connection, time.time())
        job = Job.from_stored_key(
            writer.add_run(PLACE, "log:train", "job", "host"), "/job", "log:train"
        )
        run = WatchedRun.new(PLACE, job, "job", Tuning())
        run.tracker.join(1, FileKind.LOG, "train")
        for events in chunks:
            if overwrites:
                run.tracker.rewind(1, 1000.0)
            run.apply(run.tracker.feed(1, events, 1000.0, live=live), connection, writer)
            run.settle([])
            run.store_findings(connection, writer)
            run.save(writer, is_history=False)
            run = WatchedRun.restore(connection, *recall.saved_runs(connection, PLACE), Tuning())
        run.conclude(End.AT_REST)
        run.store_findings(connection, writer)
        run.save(writer, is_history=False)
        extras = {"events": list(recall.events(connection, run.id)), "attempts": run.state.attempts}
        return with_series(connection, queries.run(connection, run.id)) | extras
