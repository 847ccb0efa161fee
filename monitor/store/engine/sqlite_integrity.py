"""Notices what others do to an open SQLite file: SQLite goes on from its cache and says nothing."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

CHECKED_UP_TO_BYTES = 32 << 20
"""A larger file would be slow to check; its damage shows when that part is read or written."""

_MAGIC = b"SQLite format 3\0"
_REST_FACTOR = 50
"""After a full check, this many times its duration passes before the next."""


class OpenFiles:
    """The database file and its write-ahead log, as they were when we opened them."""

    def __init__(self, path: Path) -> None:
        self._path, self._log = path, Path(f"{path}-wal")
        self._inodes: dict[Path, int] = {}
        self._handle: int | None = None
        self._checked: list[tuple[int, int] | None] = []
        self._next_check = 0.0
        self.remember()

    def remember(self) -> None:
        for path in (self._path, self._log):
            if status := _stat(path):
                self._inodes.setdefault(path, status.st_ino)

    def is_deleted(self) -> bool:
        """Also if it was moved, or if a look with `sqlite3` has left an empty file in its place."""
        database, log = _stat(self._path), _stat(self._log)
        if database is None:
            return True
        if database.st_ino != self._inodes[self._path]:
            return database.st_size == 0
        return self._log in self._inodes and (log and log.st_ino) != self._inodes[self._log]

    def is_replaced(self) -> bool:
        status = _stat(self._path)
        return bool(status and status.st_size and status.st_ino != self._inodes[self._path])

    def is_sound(self, connect: Callable[[], sqlite3.Connection]) -> bool:
        if self._handle is None:
            # It stays open, because closing any handle on the file drops SQLite's locks.
            self._handle = os.open(self._path, os.O_RDONLY)
        if os.pread(self._handle, len(_MAGIC), 0) != _MAGIC:
            return False
        began, stamps = time.monotonic(), self._stamps()
        if began < self._next_check or stamps == self._checked:
            return True
        is_small = os.fstat(self._handle).st_size <= CHECKED_UP_TO_BYTES
        # A new connection has no cached pages to hide damage, and raises if the file is cut short.
        with closing(connect()) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
            if is_small and connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                return False
        self._checked, self._next_check = stamps, began + _REST_FACTOR * (time.monotonic() - began)
        return True

    def excuse(self, write: Callable[[], None]) -> None:
        """Makes a write of our own that calls for no new check, so that idling costs none."""
        was_checked = self._stamps() == self._checked
        write()
        if was_checked:
            self._checked = self._stamps()

    def copy(self, source: sqlite3.Connection) -> Path:
        """A new file beside the old one's place, with all that the connection still sees."""
        # A lost folder may have been private, as the state folder is.
        for folder in reversed(self._path.parents):
            folder.mkdir(mode=0o700, exist_ok=True)
        handle, name = tempfile.mkstemp(".tmp", self._path.name, self._path.parent)
        os.close(handle)
        try:
            with closing(sqlite3.connect(name)) as copy:
                source.backup(copy)
        except BaseException:
            os.unlink(name)
            raise
        return Path(name)

    def replace_with(self, copy: Path) -> None:
        self.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        copy.rename(self._path)

    def close(self) -> None:
        """Call it only once the connections are closed."""
        if self._handle is not None:
            with suppress(OSError):
                os.close(self._handle)
            self._handle = None

    def _stamps(self) -> list[tuple[int, int] | None]:
        found = map(_stat, (self._path, self._log))
        return [status and (status.st_mtime_ns, status.st_size) for status in found]


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
