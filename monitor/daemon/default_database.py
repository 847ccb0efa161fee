"""The database of a daemon that was given none.

The state folder holds one for each daemon that has run beside another, and for each host that
shares the folder. A daemon opens one of its own host's that is free, and fetches from the others
what they know of its paths. So a history follows its runs, and no two hosts write one file.
"""

import logging
import os
import socket
import sqlite3
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil
from sqlalchemy.exc import DBAPIError

from monitor import state_folder
from monitor.model.errors import TrainmonError
from monitor.pipeline.watched_run import renumber_sources
from monitor.sources.finding.targets import Targets
from monitor.sources.volumes import volume_of
from monitor.store.engine.database import Database
from monitor.store.engine.errors import InUse
from monitor.store.engine.sqlite_file import CollectorLock, is_on_network
from monitor.store.runs import run_copy
from monitor.store.runs.run_copy import StoredRun

log = logging.getLogger(__name__)


class _Label(msgspec.Struct):
    """Kept beside each database, in a file with `.json` after its name."""

    host: str
    """The one host that may write to the database."""
    paths: list[str] | None = None
    """What its daemon watches or last watched, if known."""


@dataclass
class _File:
    path: Path
    label: _Label
    runs: list[StoredRun]

    @property
    def is_this_hosts(self) -> bool:
        return self.label.host == socket.gethostname()


def open_default(paths: Sequence[str], host_name: str) -> Database:
    """Opens the free database that fits these paths best, or else a new one."""
    own = [file for file in _files(host_name) if file.is_this_hosts]

    def fit(file: _File) -> tuple[bool, int, bool, float]:
        is_same = file.label.paths == sorted(paths)
        return is_same, len(_watched(file.runs, paths)), bool(file.runs), _last_used(file.path)

    for file in sorted(own, key=fit, reverse=True):
        try:
            if _claim(file.path):
                return _open(file.path, paths, host_name)
        except InUse:
            if file.label.paths == sorted(paths):
                raise
    path = state_folder.folder("databases") / f"history-{uuid.uuid4().hex[:8]}.db"
    # The label comes first, so that no other host can take the new file for a stray.
    _write_label(path, paths)
    return _open(path, paths, host_name)


def gather_history(database: Database, paths: Sequence[str], host_name: str) -> None:
    """Fetches the runs under these paths that another default database has read further."""
    own = Path(database.label)
    _write_label(own, paths)
    for file in _files(host_name, but=own):
        try:
            _fetch(file, database, paths)
        except (TrainmonError, DBAPIError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            log.warning("%s: its history could not be fetched: %s", file.path, cause)


def _open(path: Path, paths: Sequence[str], host_name: str) -> Database:
    database = Database.open(str(path), exclusive=True)
    gather_history(database, paths, host_name)
    return database


def _fetch(file: _File, database: Database, paths: Sequence[str]) -> None:
    theirs = [run for run in _watched(file.runs, paths) if _sees_same_files(file, run.folder)]
    if not theirs:
        return
    with database.read() as connection:
        copies = _copies(theirs, run_copy.stored_runs(connection))
    holder = CollectorLock(file.path).holder()
    is_busy = file.is_this_hosts and holder is not None and psutil.pid_exists(holder.pid)
    may_write = file.is_this_hosts and not (is_busy and file.label.paths is None)
    shared = {run.id for run in _watched(theirs, file.label.paths or ())} if is_busy else set()
    is_ahead = {
        run.id: copies[run.id].id
        for run in theirs
        if run.id in copies and run.id not in shared and run.read_at > copies[run.id].read_at
    }
    if wanted := [run.id for run in theirs if run.id in is_ahead or run.id not in copies]:
        log.info("fetching history from %s", file.path)
        with (
            _up_to_date(file.path, in_place=may_write) as other,
            other.read() as origin,
            database.write() as destination,
        ):
            run_copy.copy_runs(origin, destination, wanted, is_ahead, renumber_sources)
    with run_copy.looking_at(file.path) as origin, database.write() as destination:
        run_copy.copy_silences(origin, destination)
        for run_id, copy in copies.items():
            run_copy.acknowledge(destination, copy.id, run_copy.acknowledgements(origin, run_id))
    # A running daemon keeps its runs, since it may follow them through SLURM, under no path.
    if file.is_this_hosts and not is_busy:
        with _up_to_date(file.path, in_place=True) as other, other.write() as connection:
            run_copy.drop_runs(connection, [run.id for run in theirs])


@contextmanager
def _up_to_date(path: Path, *, in_place: bool) -> Iterator[Database]:
    """Opening a database migrates it, so one that we may not write to is copied first."""
    with ExitStack() as stack:
        if not in_place:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
            run_copy.snapshot(path, copy)
            path = copy
        yield stack.enter_context(closing(Database.open(str(path), exclusive=not in_place)))


def _files(host_name: str, but: Path | None = None) -> Iterator[_File]:
    jobs = os.path.join(state_folder.folder().absolute(), "jobs", "")
    for path in sorted(state_folder.folder("databases").glob("*.db")):
        if path == but or path.name.endswith(state_folder.JOB_DATABASE_SUFFIX):
            continue
        label = _read_label(path)
        runs = _runs_in(path)
        if label is None and not any(run.folder.startswith(jobs) for run in runs):
            # It is from before databases had labels.
            holder = CollectorLock(path).holder()
            host = holder.host if holder else runs[-1].host if runs else host_name
            label = _Label(socket.gethostname() if host == host_name else host)
        if label is not None:
            yield _File(path, label, runs)


def _runs_in(path: Path) -> list[StoredRun]:
    """Returns nothing if the file cannot be read. `Database.open` then says why."""
    with suppress(DBAPIError), run_copy.looking_at(path) as connection:
        return run_copy.stored_runs(connection)
    return []


def _watched(runs: Sequence[StoredRun], paths: Sequence[str]) -> list[StoredRun]:
    covers = Targets(paths).covers
    return [run for run in runs if covers(run.folder) or any(map(covers, run.streams or run.files))]


def _copies(theirs: Sequence[StoredRun], ours: Sequence[StoredRun]) -> dict[int, StoredRun]:
    """Our copy of each of their runs that has one, by their id."""

    def marks(run: StoredRun) -> Iterable[object]:
        return run.streams or [(run.folder, run.key)]

    by_mark = {mark: run for run in ours for mark in marks(run)}
    return {run.id: by_mark[mark] for run in theirs for mark in marks(run) if mark in by_mark}


def _sees_same_files(file: _File, folder: str) -> bool:
    """A state folder on a local disk belongs to one machine, even if its name has changed."""
    return (
        file.is_this_hosts or not is_on_network(file.path.resolve()) or bool(volume_of(folder, ""))
    )


def _last_used(path: Path) -> float:
    return max(each.stat().st_mtime for each in (path, _label_of(path)) if each.exists())


def _label_of(path: Path) -> Path:
    return Path(f"{path}.json")


def _read_label(path: Path) -> _Label | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_label_of(path).read_bytes(), type=_Label)
    return None


def _claim(path: Path) -> bool:
    """Whether the file is this host's. Of two hosts that find it with no label, one gets it."""
    with suppress(OSError), _label_of(path).open("xb") as new:
        new.write(msgspec.json.encode(_Label(socket.gethostname())))
    label = _read_label(path)
    return label is None or label.host == socket.gethostname()


def _write_label(path: Path, paths: Sequence[str]) -> None:
    with suppress(OSError):  # If the disk is full, the database itself will say so.
        state_folder.write_json(
            _label_of(path), {"host": socket.gethostname(), "paths": sorted(paths)}
        )
