"""SQLite: one writing connection, which readers never wait for on a local disk."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, Engine, QueuePool, create_engine, inspect

from monitor.model.errors import TrainmonError
from monitor.store.engine import schema
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.engine.sqlite_file import CollectorLock, check_place, has_locks, is_on_network
from monitor.store.engine.sqlite_integrity import CHECKED_UP_TO_BYTES, OpenFiles

log = logging.getLogger(__name__)

BUSY_SECONDS = 5.0

_PASSING = {
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_LOCKED: "is locked by another process",
    sqlite3.SQLITE_PROTOCOL: "is locked by another process",
    sqlite3.SQLITE_FULL: "cannot be written: its disk is full",
    sqlite3.SQLITE_IOERR: "gave an I/O error: is its disk full, over quota or away?",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check its folder, permissions and free space",
}
_DAMAGED = "is damaged, and was left as it is: move it aside to start afresh"
_FINAL = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: "is not a SQLite database, or is damaged; it was left as it is",
    sqlite3.SQLITE_READONLY: "cannot be written: it is read-only",
    sqlite3.SQLITE_PERM: "cannot be opened: permission denied",
}


class _Sqlite:
    is_shared = False
    driver_error: type[Exception] = sqlite3.Error

    def __init__(self, uri: str, label: str) -> None:
        self.label = label
        self._uri = uri
        self._engine: Engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1
        )
        self._turnstile = threading.Lock()
        self._write_lock = threading.Lock()
        self._writing_thread: int | None = None
        self._is_damaged = False

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        if self._is_writing():
            raise RuntimeError("a transaction inside another would wait for ever")
        # Without the turnstile, a backfill would take the lock again before a waiter woke.
        with self._turnstile:
            self._write_lock.acquire()
        try:
            self._writing_thread = threading.get_ident()
            # A plain BEGIN fails at once, time-out or not, if it must turn from reading to writing.
            with _transaction(self._writer, "BEGIN IMMEDIATE"):
                yield self._writer
        finally:
            self._writing_thread = None
            self._write_lock.release()

    def check(self) -> None:
        with self.writing() as connection:
            # This changes no value, but writes a page, which a full disk or quota refuses.
            _driver(connection).execute("PRAGMA user_version = 0")

    def restore_if_deleted(self) -> bool:
        return False

    def explain(self, error: BaseException) -> TrainmonError | None:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY:
            return StoreUnavailable(f"{self.label} no longer has a run that was being written")
        if code == sqlite3.SQLITE_READONLY_DBMOVED:
            return StoreUnavailable(f"{self.label} was moved or deleted")
        self._is_damaged |= code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        if cause := _PASSING.get(code & 0xFF):
            return StoreUnavailable(f"{self.label} {cause}")
        if cause := _FINAL.get(code & 0xFF):
            return TrainmonError(f"{self.label} {cause}")
        return None

    def close(self) -> None:
        with self._write_lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if writer := self.__dict__.pop("_writer", None):
            writer.close()
        self._engine.dispose()

    def _reading_in_turn(self) -> AbstractContextManager[Connection]:
        """Readers use the writer's connection."""
        return nullcontext(self._writer) if self._is_writing() else self.writing()

    def _is_writing(self) -> bool:
        return self._writing_thread == threading.get_ident()

    @cached_property
    def _writer(self) -> Connection:
        return self._engine.connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.execute("PRAGMA foreign_keys = ON")
        # A record longer than a quarter of a page takes a whole page more. Only new files change.
        connection.execute("PRAGMA page_size = 8192")
        return connection


class SqliteScratch(_Sqlite):
    """Spills to a file with no name, so memory stays flat and nothing is left behind."""

    def __init__(self) -> None:
        super().__init__("", "the temporary database")

    def prepare(self) -> None:
        with self.writing() as connection:
            schema.upgrade(connection, self.label)

    def reading(self) -> AbstractContextManager[Connection]:
        # No other connection can see it.
        return self._reading_in_turn()


class SqliteFile(_Sqlite):
    def __init__(self, path: str, exclusive: bool, create: bool) -> None:
        self._may_create = create
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        self._lock = CollectorLock(self._path) if exclusive else None
        self._files: OpenFiles | None = None
        self._has_locks = True
        super().__init__(f"{self._path.as_uri()}?mode=rwc", path or str(self._path))

    def prepare(self) -> None:
        if not self._may_create and not os.path.exists(self._path):
            raise TrainmonError(f"{self.label} does not exist")
        check_place(self._path, self.label)
        self._has_locks = has_locks(self._path.parent)
        if not self._has_locks:
            self._uri += "&nolock=1"
            # Nothing keeps a reader from a half-written page, so one process has the file alone.
            self._lock = CollectorLock(self._path)
        if self._lock:
            self._lock.acquire(self.label)
        # Look before changing anything, even the journal mode: the file may not be ours.
        with self.reading() as connection:
            is_current = schema.is_current(connection, self.label)
            if not (is_current or self._lock) and inspect(connection).get_table_names():
                self._refuse_if_in_use()
            if self._lock and self._path.stat().st_size <= CHECKED_UP_TO_BYTES:
                verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
                if verdict != "ok":
                    raise TrainmonError(f"{self.label} {_DAMAGED}")
        self._choose_journal()
        if not is_current:
            # A migration rebuilds tables, and dropping the old one must not cascade.
            _driver(self._writer).execute("PRAGMA foreign_keys = OFF")
            with self.writing() as connection:
                schema.upgrade(connection, self.label)
            _driver(self._writer).execute("PRAGMA foreign_keys = ON")
        # From here on, no new connection may put an empty file in the place of a deleted one.
        self._uri = self._uri.replace("?mode=rwc", "?mode=rw")
        self._files = OpenFiles(self._path)

    def _refuse_if_in_use(self) -> None:
        """The daemon of an older release cannot write to a file that is migrated under it."""
        lock = CollectorLock(self._path)
        if lock.holder():
            lock.acquire(f"{self.label} needs an upgrade, but")
            lock.release()

    def check(self) -> None:
        assert self._files
        try:
            if self._files.is_replaced():
                raise TrainmonError(f"{self.label} was replaced by another file")
            with nullcontext() if self._has_locks else self._write_lock:
                is_sound = self._files.is_sound(self._connect)
            if self._is_damaged or not is_sound:
                raise TrainmonError(f"{self.label} {_DAMAGED}")
            self._files.excuse(super().check)
            self._files.remember()
        except OSError as error:
            raise StoreUnavailable(f"{self.label} cannot be read: {error.strerror}") from None

    def restore_if_deleted(self) -> bool:
        """The writer's connection holds the deleted files open, so it can still copy them."""
        assert self._files
        try:
            if not self._files.is_deleted():
                return False
        except OSError as error:
            raise StoreUnavailable(f"{self.label} cannot be read: {error.strerror}") from None
        if not self._lock:
            raise TrainmonError(f"{self.label} was moved or deleted")
        try:
            with self._turnstile, self._write_lock:
                copy = self._files.copy(_driver(self._writer))
                self._disconnect()
                self._files.replace_with(copy)
                self._choose_journal()
                self._files, self._is_damaged = OpenFiles(self._path), False
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise TrainmonError(
                f"{self.label} was deleted, and cannot be restored: {cause}"
            ) from None
        self._lock.release()
        self._lock.acquire(self.label)
        return True

    def reading(self) -> AbstractContextManager[Connection]:
        return self._snapshot() if self._has_locks else self._reading_in_turn()

    @contextmanager
    def _snapshot(self) -> Iterator[Connection]:
        with self._engine.connect() as connection, _transaction(connection, "BEGIN"):
            yield connection

    def close(self) -> None:
        super().close()
        if self._files:
            self._files.close()
        if self._lock:
            self._lock.release()

    def _choose_journal(self) -> None:
        writer = _driver(self._writer)
        # WAL's index is shared memory, which hosts cannot share through a network file system.
        if is_on_network(self._path) or not self._has_locks:
            log.info("%s is on a network file system, so it does without WAL", self.label)
            _set_journal(writer, "delete")
        elif _set_journal(writer, "wal"):
            # A power cut may then undo the last commits, cursors and all, so they are read again.
            writer.execute("PRAGMA synchronous = NORMAL")
            writer.execute("PRAGMA wal_autocheckpoint = 3000")
            writer.execute(f"PRAGMA journal_size_limit = {32 << 20}")


def _set_journal(connection: sqlite3.Connection, mode: str) -> bool:
    # This pragma ignores the busy time-out when two processes make the switch together.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            with closing(connection.execute(f"PRAGMA journal_mode = {mode}")) as answer:
                return bool(answer.fetchone()[0] == mode)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


@contextmanager
def _transaction(connection: Connection, begin: str) -> Iterator[None]:
    driver = _driver(connection)
    try:
        with connection.begin():
            driver.execute(begin)
            yield
    finally:
        # A COMMIT that fails leaves the transaction open.
        if not connection.invalidated and driver.in_transaction:
            driver.rollback()


def _driver(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver
