import functools
import os
from contextlib import ExitStack, closing

import pytest

from monitor import state_folder
from monitor.api.server import Server
from monitor.store.engine.database import Database
from tests.support import daemon


@pytest.fixture
def trainmon():
    """Runs the command with this test's state folder, printing to a plain pipe."""

    @functools.wraps(daemon.trainmon)
    def run(*arguments, env=None, **options):
        plain = {"COLUMNS": "", "FORCE_COLOR": "", "TTY_COMPATIBLE": ""} | (env or {})
        state = os.environ["TRAINMON_STATE_DIR"]
        return daemon.trainmon(*arguments, state=state, env=plain, **options)

    return run


@pytest.fixture
def served(tmp_path):
    """A real server over a database that the test fills, and the note that a daemon leaves."""
    with ExitStack() as stack:

        def start(name="one", **options):
            database = stack.enter_context(closing(Database.open(str(tmp_path / f"{name}.db"))))
            server = Server(database, port=0, **options)
            server.start()
            stack.callback(server.stop)
            # A note is named after its process, and all of these are in ours.
            with state_folder.noted(server.url, database.label, [f"/jobs/{name}"]):
                notes = state_folder.folder("daemons")
                next(notes.glob(f"*-{os.getpid()}.json")).rename(notes / f"{name}.json")
            return database, server

        yield start


@pytest.fixture
def job(tmp_path):
    """Writes a hand-made training log with these losses, and gives its folder."""

    def write(name, losses):
        folder = tmp_path / "jobs" / name
        folder.mkdir(parents=True)
        lines = (f"step {step} loss {loss}\n" for step, loss in enumerate(losses, 1))
        (folder / "train.log").write_text("".join(lines))
        return folder

    return write
