"""The real pipeline in this process, which is much quicker to start than the command."""

from contextlib import closing

from monitor.pipeline.ownership import Ownership
from monitor.pipeline.scan import scan
from monitor.settings import Settings
from monitor.store.engine.database import Database
from monitor.store.series import curves
from tests.support.logs import write_tree


def scanned(*paths, database=":memory:", settings=None):
    """The runs, each with its whole `loss` and `eval_loss` series as {step: value} or a list."""
    with closing(Database.open(str(database))) as opened:
        runs = scan([str(path) for path in paths], settings or Settings(), opened, Ownership()).runs
        with opened.read() as connection:
            return [with_series(connection, run) for run in runs]


def with_series(connection, run):
    return run | {name: _series(connection, run, name) for name in ("loss", "eval_loss")}


def runs_of(folder, files, **options):
    return scanned(write_tree(folder, files), **options)


def run_of(folder, files, **options):
    [run] = runs_of(folder, files, **options)
    return run


def _series(connection, run, name):
    found = curves.series(
        connection, run["id"], name, from_step=None, to_step=None, max_points=9999
    )
    if found is None:
        return {}
    if None in found["steps"]:
        return found["values"]
    return dict(zip(found["steps"], found["values"], strict=True))
