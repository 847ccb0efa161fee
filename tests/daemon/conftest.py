import pytest

from tests.support.daemon import Daemon
from tests.support.receiver import Receiver


@pytest.fixture
def job(tmp_path):
    return tmp_path / "sft-7b"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def watch(tmp_path, job, receiver):
    """Makes a daemon that watches `job` and tells `receiver`."""

    def daemon(*options, **keywords):
        arguments = ("watch", job, "--webhook", receiver.url, *options)
        return Daemon(*arguments, state=tmp_path / "state", **keywords)

    return daemon
