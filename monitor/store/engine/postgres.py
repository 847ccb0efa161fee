"""PostgreSQL through psycopg 3, with a limit on every wait."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, create_engine, func, make_url, select
from sqlalchemy.exc import ArgumentError

from monitor.model.errors import TrainmonError
from monitor.store.engine import schema
from monitor.store.engine.driver import database_time, lift_time_limits
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.engine.tables import LEASE_SECONDS, collectors

_CONNECTION_DEFAULTS = {
    "application_name": "trainmon",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}
_TIME_LIMITS = "SET statement_timeout = '60s'; SET lock_timeout = '25s'"
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# The time-out frees the locks of a collector that froze inside a transaction.
_BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '20s'"
)
_MIGRATION_LOCK = int.from_bytes(b"tm.schem")

# By SQLSTATE: connection, rollback, resources, locks, shutdown, I/O, stand-by, idle, pruned run.
_PASSING = ("08", "40", "53", "55", "57", "58", "25006", "25P03", "23503")
# Login, no such database or schema, damage, no privilege, text that its encoding cannot hold.
_FINAL = ("28", "3D", "3F", "XX", "42501", "22P05")
# libpq gives no SQLSTATE for a failed connection, only the server's words.
_REFUSAL = re.compile(
    r"authentication failed|does not exist|no password|pg_hba\.conf|permission denied"
    r"|invalid .*(option|value)|bad value for"
)


class Postgres:
    is_shared = True
    driver_error: type[Exception] = psycopg.Error

    def __init__(self, location: str) -> None:
        url = _parse(location)
        self.label = URL.create(
            "postgresql", url.username, None, url.host, url.port, url.database
        ).render_as_string()
        self._secrets = [url.password, url.query.get("password"), os.environ.get("PGPASSWORD")]
        try:
            self._engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=_CONNECTION_DEFAULTS | url.query),
                pool_size=5,
                max_overflow=10,
                pool_timeout=10,
                pool_use_lifo=True,
            )
        except ArgumentError:
            raise TrainmonError(f"{self.label} has a host or port that makes no sense") from None

    def prepare(self) -> None:
        with self.reading() as connection:
            if schema.is_current(connection, self.label):
                return
        with self.writing() as connection:
            lift_time_limits(connection)
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if schema.is_outdated(connection, self.label):
                self._refuse_if_in_use(connection)
            schema.upgrade(connection, self.label)

    def _refuse_if_in_use(self, connection: Connection) -> None:
        """An older release cannot write to tables that are migrated under it."""
        is_alive = collectors.c.seen_at >= database_time(connection) - LEASE_SECONDS
        if hosts := sorted(set(connection.scalars(select(collectors.c.host).where(is_alive)))):
            raise StoreUnavailable(
                f"{self.label} needs an upgrade, but is in use by an older trainmon on "
                f"{', '.join(hosts)}, which has to be stopped"
            )

    def writing(self) -> AbstractContextManager[Connection]:
        return self._transaction(_BEGIN_WRITING)

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction(_BEGIN_READING)

    def check(self) -> None:
        with self.writing():
            pass

    def restore_if_deleted(self) -> bool:
        return False

    def explain(self, error: BaseException) -> TrainmonError | None:
        code = getattr(error, "sqlstate", None) or ""
        cause = self._first_line(error)
        if code.startswith(_FINAL) or (not code and _REFUSAL.search(str(error))):
            return TrainmonError(f"{self.label} cannot be used: {cause}")
        if code.startswith(_PASSING) or (not code and isinstance(error, psycopg.OperationalError)):
            return StoreUnavailable(f"{self.label} is unavailable: {cause}")
        return None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self._begun(begin) as connection:
            driver = _driver(connection)
            try:
                yield connection
            except psycopg.Error:
                # SQLAlchemy did not see this error, and would pool the dead connection again.
                if driver.broken:
                    connection.invalidate()
                raise
            connection.commit()

    def _begun(self, begin: str) -> Connection:
        """BEGIN doubles as the test of a pooled connection, which a restart may have cut."""
        while True:
            connection = self._engine.connect()
            driver = _driver(connection)
            is_new = not driver.autocommit
            try:
                if is_new:
                    driver.autocommit = True
                    driver.execute(_TIME_LIMITS)
                driver.execute(begin.encode(), prepare=False)
            except psycopg.Error:
                connection.invalidate()
                connection.close()
                if is_new:
                    raise
            else:
                connection.begin()
                return connection

    def _first_line(self, error: BaseException) -> str:
        text = str(error).partition("\n")[0]
        for secret in self._secrets:
            if isinstance(secret, str) and secret:
                text = text.replace(secret, "***")
        return text


def _parse(location: str) -> URL:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = None
    # A stray `@` or `/` in the password would put the rest of it into the label.
    if url is None or "@" in f"{url.host}{url.database}":
        raise TrainmonError(
            "the database URL should read postgresql://user:password@host:port/name, "
            "with any @ or / in the password written as %40 or %2F"
        )
    return url


def _driver(connection: Connection) -> psycopg.Connection[Any]:
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    return driver
