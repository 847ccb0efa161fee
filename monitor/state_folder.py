"""The user's state folder: default databases, and a note from each daemon of where to find it."""

import json
import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import platformdirs
import psutil

from monitor.model.errors import TrainmonError

JOB_DATABASE_SUFFIX = ".job.db"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DaemonNote:
    url: str
    database: str
    watching: str | None
    host: str
    pid: int
    started: float
    paths: list[str] = field(default_factory=list)
    is_background: bool = False
    """`trainmon start` started it."""

    def is_running(self) -> bool:
        """As far as can be told: a home folder may be shared with other machines."""
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < 2
            return self.host == socket.gethostname() and same and process.status() != "zombie"
        except psutil.Error:
            return False


def folder(*parts: str) -> Path:
    base = os.environ.get("TRAINMON_STATE_DIR") or platformdirs.user_state_dir("trainmon")
    path = Path(base, *parts)
    try:
        Path(base).mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TrainmonError(
            f"{path}: {error.strerror}; set TRAINMON_STATE_DIR to a folder that you can write to"
        ) from None
    return path


def job_database(job_folder: str) -> str:
    """Where the monitor of `trainmon run` keeps its one run."""
    return str(folder("databases") / f"{os.path.basename(job_folder)}{JOB_DATABASE_SUFFIX}")


def write_json(path: Path, value: object) -> None:
    """Only this user can read the file, and a reader never sees a part of it."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".new", delete=False) as draft:
        json.dump(value, draft)
    os.replace(draft.name, path)


@contextmanager
def noted(
    url: str, database: str, paths: Sequence[str] | None, *, is_background: bool = False
) -> Iterator[Callable[[Sequence[str] | None], None]]:
    """Leaves this daemon's note for as long as it runs. Yields a function to tell it new paths."""
    me, host = psutil.Process(), socket.gethostname()
    name = f"{host}-{me.pid}.json"

    def write(paths: Sequence[str] | None) -> None:
        watching = None if paths is None else " ".join(paths)
        process = (host, me.pid, me.create_time())
        note = DaemonNote(url, database, watching, *process, list(paths or ()), is_background)
        try:
            write_json(folder("daemons") / name, asdict(note))
        except (OSError, TrainmonError) as error:
            log.warning("other commands will need --url to find this daemon: %s", error)

    write(paths)
    try:
        yield write
    finally:
        with suppress(OSError, TrainmonError):
            (folder("daemons") / name).unlink()


def running_daemons() -> list[DaemonNote]:
    """Those on this machine, oldest first. Notes left by killed ones are cleared away."""
    notes = []
    for path in folder("daemons").glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            note = DaemonNote(**json.loads(path.read_text()))
            if note.is_running():
                notes.append(note)
            elif note.host == socket.gethostname():
                path.unlink()
    return sorted(notes, key=lambda note: note.started)
