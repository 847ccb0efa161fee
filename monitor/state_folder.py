"""The user's state folder: default databases, and a note from each daemon of where to find it."""

import hashlib
import json
import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs
import psutil

from monitor.model.errors import TrainmonError
from monitor.sources.volumes import volume_of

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


def default_database(paths: Sequence[str]) -> str:
    """The same file for the same paths, so that a restart resumes."""
    absolute = sorted({os.path.abspath(path) for path in paths})
    volumes = [volume_of(path, socket.gethostname()) for path in absolute]
    digest = hashlib.sha256(json.dumps([absolute, volumes]).encode()).hexdigest()[:12]
    hint = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(absolute[0])).strip("-")[:40]
    return str(folder("databases") / f"{hint or 'runs'}-{digest}.db")


def write_json(path: Path, value: object) -> None:
    """A reader sees the old content or the new, and never a part."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    draft.write_text(json.dumps(value))
    draft.replace(path)


@contextmanager
def noted(url: str, database: str, watching: str | None) -> Iterator[None]:
    me, host = psutil.Process(), socket.gethostname()
    note = DaemonNote(url, database, watching, host, me.pid, me.create_time())
    path = None
    try:
        path = folder("daemons") / f"{host}-{me.pid}.json"
        path.write_text(json.dumps(asdict(note)))
    except (OSError, TrainmonError) as error:
        log.warning("other commands will need --url to find this daemon: %s", error)
    try:
        yield
    finally:
        if path is not None:
            with suppress(OSError):
                path.unlink()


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
