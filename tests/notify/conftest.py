import ssl
from contextlib import ExitStack

import pytest
import trustme

from tests.notify.scene import Scene
from tests.support.receiver import Receiver


@pytest.fixture(autouse=True)
def _no_proxy_of_the_developers(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def new_receiver():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Receiver(**options))


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()


@pytest.fixture
def scene(tmp_path):
    with Scene(str(tmp_path / "trainmon.db")) as scene:
        yield scene


@pytest.fixture(params=["sqlite", "postgresql"])
def either(request):
    """A scene on each of the two databases."""
    if request.param == "sqlite":
        yield request.getfixturevalue("scene")
    else:
        with Scene(request.getfixturevalue("postgres_url")) as scene:
            yield scene


@pytest.fixture
def authority(tmp_path):
    """A private CA's file, and a server's TLS context for 127.0.0.1 that it signed."""
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    return tmp_path / "ca.pem", context
