"""A real PostgreSQL server on loopback, in a temporary folder.

`postgres` is one server for the whole session, and
`postgres_url` an empty database on it. A test that stops the server should make its own.
"""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

USER = "trainmon"
PASSWORD = "s3cret-for-tests"


def _programs():
    found = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = found[-1] if found else shutil.which("initdb")
    if initdb:
        return Path(initdb).parent
    if os.environ.get("CI"):
        pytest.fail("PostgreSQL is not installed")
    pytest.skip("PostgreSQL is not installed")


class PostgresServer:
    """Runs inside a `with` block, where it can be stopped and started again on the same port."""

    settings = "-c fsync=off -c shared_buffers=32MB"

    def __init__(self):
        self._programs = _programs()
        self._names = (f"test_{number}" for number in itertools.count())
        # PostgreSQL refuses to run as root.
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="trainmon-postgres-"))
        self._data = self._folder / "data"
        (self._folder / "password").write_text(PASSWORD)
        if self._account:
            for path in (self._folder, self._folder / "password"):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        self._run(
            *("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", "--auth=password"),
            *(f"--username={USER}", "--pwfile=password"),
        )
        # Another process may take the port between our look and the server's start.
        for tries_left in (2, 1, 0):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.port = probe.getsockname()[1]
            try:
                self.start()
                break
            except RuntimeError:
                if not tries_left:
                    raise
        return self

    def __exit__(self, *_):
        if (self._data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' {self.settings}"
        self._run("pg_ctl", "start", "--wait", "--log=server.log", f"--options={options}")

    def stop(self, mode="fast"):
        """`immediate` is a crash."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def url(self, database):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = next(self._names)
        self._administer(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self._administer(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _administer(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        account = self._account
        done = subprocess.run(
            [self._programs / program, f"--pgdata={self._data}", *arguments],
            cwd=self._folder,
            capture_output=True,
            text=True,
            user=account and account.pw_uid,
            group=account and account.pw_gid,
        )
        if done.returncode:
            log = self._folder / "server.log"
            raise RuntimeError(done.stderr + (log.read_text() if log.exists() else ""))


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)
