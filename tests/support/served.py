"""Fixtures for a real API server on loopback, over a database of its own."""

import httpx
import pytest

from monitor.api.server import Server
from monitor.store.engine.database import Database


@pytest.fixture
def database(tmp_path):
    opened = Database.open(str(tmp_path / "trainmon.db"))
    yield opened
    opened.close()


@pytest.fixture
def serve(database):
    """Starts a server with these options, and stops it after the test."""
    servers = []

    def start(over=database, port=0, **options):
        servers.append(Server(over, port=port, **options))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def client_of(server, **options):
    # Loading the system's certificates would take longer than most tests do.
    return httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=30, **options)


@pytest.fixture
def api(serve):
    with client_of(serve()) as client:
        yield client
