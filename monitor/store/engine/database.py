"""Opens a database, and hands out transactions whose failures a user can understand."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from monitor.model.errors import TrainmonError
from monitor.store.engine.backend import Backend
from monitor.store.engine.errors import StoreUnavailable

NEWS = "news"
"""Set in `Connection.info` by a transaction that adds alert changes."""

_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]*)(?:\+\w+)?://", re.IGNORECASE)


class Database:
    """Safe to share between threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._listeners: list[Callable[[], None]] = []
        self.label = backend.label
        """Safe to show: it holds no password."""
        self.is_shared = backend.is_shared
        """Many collectors may use it, so each needs leases."""

    @classmethod
    def open(cls, location: str, *, exclusive: bool = False, create: bool = True) -> "Database":
        """Takes a file, a URL, or `:memory:` for a database that vanishes when it is closed.

        `exclusive` claims a SQLite file for one collector; on PostgreSQL leases do that.
        Without `create`, a SQLite file must be there already.
        """
        database = cls(_backend_for(location, exclusive, create))
        try:
            with database._explained():
                database._backend.prepare()
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction: committed at the end of the block, or undone by an exception."""
        with self._explained(), self._backend.writing() as connection:
            connection.info[NEWS] = False
            yield connection
            has_news = connection.info[NEWS]
        if has_news:
            for listener in self._listeners:
                listener()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One snapshot, however many statements read it."""
        with self._explained(), self._backend.reading() as connection:
            yield connection

    def check(self) -> None:
        """Raises StoreUnavailable while a write would fail, and TrainmonError if none will work."""
        with self._explained():
            self._backend.check()

    def restore_if_deleted(self) -> bool:
        """Whether a collector's file was gone, and is back with all that it held."""
        with self._explained():
            return self._backend.restore_if_deleted()

    def on_commit(self, callback: Callable[[], None]) -> None:
        """Calls back, on the writer's thread, once this process has added alert changes."""
        self._listeners.append(callback)

    def close(self) -> None:
        self._backend.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PoolTimeout:
            raise StoreUnavailable(f"{self.label} is busy: no connection came free") from None
        except (DBAPIError, self._backend.driver_error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if cause and (explained := self._backend.explain(cause)):
                raise explained from None
            raise


def is_postgres_url(location: str) -> bool:
    url = _URL.match(location)
    return url is not None and url["scheme"].lower() in ("postgresql", "postgres")


def _backend_for(location: str, exclusive: bool, create: bool) -> Backend:
    url = _URL.match(location)
    scheme = url["scheme"].lower() if url else "sqlite"
    if is_postgres_url(location):
        return _postgres(location)
    if scheme != "sqlite":
        raise TrainmonError(
            f"cannot use a {scheme}:// database: give a SQLite file or a postgresql:// URL"
        )
    from monitor.store.engine.sqlite import SqliteFile, SqliteScratch

    path = location[url.end() :].removeprefix("/") if url else location
    return SqliteScratch() if path == ":memory:" else SqliteFile(path, exclusive, create)


def _postgres(url: str) -> Backend:
    try:
        from monitor.store.engine.postgres import Postgres
    except ImportError:
        raise TrainmonError("PostgreSQL needs its driver: pip install 'psycopg[binary]'") from None
    return Postgres(url)
