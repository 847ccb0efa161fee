import pytest

from tests.support.made_up import MadeUpRun
from tests.support.served import api, database, serve  # noqa: F401


@pytest.fixture
def run(database):  # noqa: F811
    made_up = MadeUpRun(database)
    made_up.log({1: {"loss": 2.0}})
    return made_up
