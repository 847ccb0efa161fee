import signal

import pytest

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.postgres"]
# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _private_state_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRAINMON_STATE_DIR", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))


@pytest.fixture
def stage(tmp_path, monkeypatch):
    from tests.support.stage import Stage  # Only now are its assertions rewritten.

    stage = Stage(tmp_path, monkeypatch)
    yield stage
    stage.down()
