"""Proxies, private authorities and the heartbeat."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

from monitor.notify import sender
from tests.notify.scene import hook
from tests.support.daemon import eventually
from tests.support.receiver import SECRET_PATH, Reply


def test_a_proxy_variable_is_obeyed_but_for_the_hosts_it_spares(scene, new_receiver, monkeypatch):
    proxy, far, near = new_receiver(), new_receiver(), new_receiver()
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    monkeypatch.setenv("NO_PROXY", "localhost")
    scene.notify(hook(far), hook(near, "near", url=near.url.replace("127.0.0.1", "localhost")))
    scene.run().fire()
    scene.drain()
    assert [request.path for request in proxy.requests] == [far.url]
    assert (len(far.requests), len(near.requests)) == (0, 1)


def test_a_proxy_variable_that_cannot_be_used_is_named(scene, receiver, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", receiver.origin.replace("http://", "gopher://me:pw@"))
    scene.notify(hook(receiver))
    scene.run().fire()
    assert scene.wait_for_error() == "ALL_PROXY does not name an HTTP or SOCKS5 proxy"


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        ("localhost,fd00::/8", False),
        ("[::1],::1,10.0.0.0/8,a b,[,:", False),
        ("127.0.0.1:1,27.0.0.1,.0.0.1", False),
        ("fd00::/8, 127.0.0.0/8", True),
        ("[::1] 127.0.0.1:{port}", True),
        ("example.org,*", True),
    ],
)
def test_no_proxy_may_hold_any_address(scene, new_receiver, monkeypatch, no_proxy, direct):
    proxy, service = new_receiver(), new_receiver()
    monkeypatch.setenv("http_proxy", proxy.origin.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", no_proxy.format(port=service.port))
    scene.notify(hook(service))
    scene.run().fire()
    scene.drain()
    assert (len(service.requests), len(proxy.requests)) == (direct, not direct)


def test_a_socks_proxy_is_used(scene, receiver, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(30)
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        scene.notify(hook(receiver))
        scene.run().fire()
        with proxy.accept()[0] as client:
            assert client.recv(3) == b"\x05\x01\x00"
            client.sendall(b"\x05\x00")
            assert client.recv(10)[-2:] == receiver.port.to_bytes(2)
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            assert client.recv(4) == b"POST"
            client.sendall(b"HTTP/1.1 204 OK\r\n\r\n")
            scene.wait_for_states("delivered")


@pytest.mark.parametrize("way", ["ca_file", "SSL_CERT_FILE"])
def test_a_private_authority_is_trusted_once_it_is_named(
    scene, new_receiver, authority, monkeypatch, way
):
    ca_file, tls = authority
    receiver = new_receiver(tls=tls)
    scene.notify(hook(receiver))
    scene.run().fire()
    assert "certificate is not trusted" in scene.wait_for_error()
    scene.stop()
    assert not receiver.requests
    if way == "SSL_CERT_FILE":
        monkeypatch.setenv(way, str(ca_file))
    scene.notify(hook(receiver), ca_file=ca_file if way == "ca_file" else None)
    scene.wait_for_states("delivered")


def test_retry_after_may_be_a_date(scene, receiver):
    until = int(time.time()) + 3
    receiver.answer(Reply(503, headers={"Retry-After": formatdate(until, usegmt=True)}))
    scene.notify(hook(receiver))
    scene.run().fire()
    receiver.wait_for(2)
    assert time.time() >= until - 0.01


@pytest.mark.parametrize(("status", "state"), [(200, "delivered"), (400, "failed")])
def test_a_status_counts_even_if_the_body_never_ends(scene, receiver, status, state):
    receiver.default = Reply(status, endless=True)
    scene.notify(hook(receiver), timeout=600)
    scene.run().fire()
    assert scene.wait_for_states(state)[0]["tries"] == 1


def test_the_heartbeat_goes_only_while_the_daemon_is_healthy(scene, receiver, caplog):
    well, asked = threading.Event(), []

    def problems():
        asked.append(well.is_set())
        return [] if asked[-1] else ["the disk is full"]

    receiver.answer(Reply(500))
    scene.notify(heartbeat_url=receiver.url, heartbeat_every=0.05, hooks={"problems": problems})
    eventually(lambda: len(asked) >= 3)
    assert not receiver.requests
    well.set()
    assert {(r.method, r.path) for r in receiver.wait_for(3)} == {("GET", SECRET_PATH)}
    well.clear()
    eventually(lambda: asked[-3:] == [False] * 3)
    pings = len(receiver.requests)
    eventually(lambda: asked[-8:] == [False] * 8)
    assert len(receiver.requests) == pings
    assert "the heartbeat failed: HTTP 500" in caplog.text
    assert SECRET_PATH not in caplog.text


def test_it_is_unhealthy_while_no_channel_would_tell_of_a_nan(scene, new_receiver, monkeypatch):
    monkeypatch.setattr(sender, "_FAILING_SECONDS", 0)
    first, second, stalls = new_receiver(up=False), new_receiver(up=False), new_receiver()
    channels = hook(first), hook(second, "second"), hook(stalls, "stalls", kinds=["stall"])
    notifier = scene.notify(*channels)
    assert notifier.problems() == []
    scene.run().fire()
    assert "no channel" in eventually(notifier.problems)[0]
    second.up()
    eventually(lambda: not notifier.problems())
