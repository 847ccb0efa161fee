import re
from contextlib import ExitStack

import psycopg
import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.postgres import PostgresServer
from tests.support.receiver import Receiver


class Fleet:
    """Daemons on one database and one webhook, each playing a host of its own."""

    def __init__(self, url, folder, stack):
        self.url, self._folder, self._stack = url, folder, stack
        self.receiver = stack.enter_context(Receiver())

    def collector(self, host, *arguments, shared=True):
        """Not started yet. Unless `shared`, what it watches is on its own disk."""
        return self._daemon(host, ("watch", *arguments), "the-share" if shared else "")

    def server(self, host):
        return self._daemon(host, ("serve",), "")

    def start(self, *daemons):
        """All at the same moment."""
        for daemon in daemons:
            daemon.start(wait=False)
        for daemon in daemons:
            self.wait_until_serving(daemon)
        return daemons

    def wait_until_serving(self, daemon):
        found = eventually(
            lambda: re.search(r"serving (http://\S+)", daemon.stderr), lambda: daemon.stderr
        )
        daemon.url = daemon.http.base_url = found[1].rstrip("/")

    def sql(self, statement, *values):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def let_time_pass(self, seconds, *, silent):
        """As if everyone had been running for that much longer, and one host had said nothing."""
        self.sql(
            "UPDATE collectors SET started_at = started_at - %s, back_at = NULL,"
            " seen_at = seen_at - CASE WHEN host = %s THEN %s ELSE 0 END",
            *(seconds, silent, seconds),
        )

    def stored_steps(self):
        """By run name. The API would hide a doubled record, so this asks the table."""
        return dict(
            self.sql(
                "SELECT name, array_agg(records.step ORDER BY records.step) FROM records"
                " JOIN runs ON runs.id = run_id WHERE loss IS NOT NULL OR non_finite IS NOT NULL"
                " GROUP BY runs.id"
            )
        )

    def wait_for_steps(self, names, last, **patience):
        expected = {name: list(range(1, last + 1)) for name in names}
        eventually(lambda: self.stored_steps() == expected, self.stored_steps, **patience)

    def heard(self):
        """(type, kind, run name) of each message. A retry has the same id, and counts once."""
        messages = {each.headers["webhook-id"]: each.json for each in self.receiver.requests}
        return [
            (message["type"], alert["kind"], alert["run_name"])
            for message in messages.values()
            for alert in [message["data"]["alert"]]
        ]

    def wait_to_hear(self, *message):
        eventually(lambda: message in self.heard(), lambda: f"{message} among {self.heard()}")

    @staticmethod
    def files_of(daemon):
        """How many it follows, and how many it leaves to others."""
        text = daemon.http.get("/metrics").text
        return tuple(
            int(float(re.search(rf"^trainmon_files_{name} (\S+)", text, re.MULTILINE)[1]))
            for name in ("followed", "on_standby")
        )

    def _daemon(self, host, arguments, volume):
        daemon = Daemon(
            *(*arguments, "--db", self.url, "--webhook", self.receiver.url),
            state=self._folder / "state" / host,
            env={"TRAINMON_HOST_NAME": host, "TRAINMON_VOLUME": volume},
        )
        self._stack.push(daemon)
        return daemon


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "jobs").mkdir()
    return tmp_path / "jobs"


@pytest.fixture
def own_postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def fleet(request, tmp_path):
    """On the session's server, unless the test has one of its own to stop."""
    if "own_postgres" in request.fixturenames:
        url = request.getfixturevalue("own_postgres").new_database()
    else:
        url = request.getfixturevalue("postgres_url")
    with ExitStack() as stack:
        yield Fleet(url, tmp_path, stack)
