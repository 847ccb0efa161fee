import pytest

from monitor.store.engine.database import Database


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "trainmon.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def database(location):
    opened = Database.open(location)
    yield opened
    opened.close()
