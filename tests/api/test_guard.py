import http.client
import os
import re
import socket
from urllib.parse import urlsplit

import pytest

from monitor.api import peer
from tests.support.served import client_of

TOKEN = "a-token-for-tests"
SILENCE = {"until": "2999-01-01T00:00:00Z"}


def operations(client):
    """Every method and path of the OpenAPI document, and the document itself."""
    document = client.get("/openapi.json", headers={"authorization": f"Bearer {TOKEN}"}).json()
    yield "GET", "/openapi.json"
    for path, methods in document["paths"].items():
        for method in methods:
            if path != "/healthz":
                yield method.upper(), re.sub(r"\{\w+\}", "1", path)


def status(client, method, path, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    with client.stream(method, path, headers=named) as answer:
        return answer.status_code


def test_every_route_needs_the_token(serve):
    client = client_of(serve(token=TOKEN))
    wrong = ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN, f"Basic {TOKEN}"]
    routes = list(operations(client))

    assert {("GET", "/metrics"), ("GET", "/api/v1/stream")} < set(routes)
    for method, path in routes:
        assert status(client, method, path) == 401
        for value in [*wrong, b"Bearer \xff"]:
            assert status(client, method, path, authorization=value) == 401
        assert status(client, method, path, authorization=f"bearer {TOKEN}") in (200, 404, 422)


def test_the_probe_and_the_dashboards_files_need_none(serve):
    client = client_of(serve(token=TOKEN))

    for path in ("/healthz", "/", "/static/main.js"):
        assert (client.get(path).status_code, client.head(path).status_code) == (200, 200)
    assert client.get("/static/%2e%2e/api/v1/runs").status_code == 404
    assert client.get("/anything-else").headers["www-authenticate"] == "Bearer"


NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def socket_of(uid, family=socket.AF_INET):
    own = os.geteuid()
    os.seteuid(uid)
    try:
        return socket.socket(family)
    finally:
        os.seteuid(own)


def ask_as(uid, server, method, path, **headers):
    address = urlsplit(server.url)
    connection = http.client.HTTPConnection(address.netloc)
    with socket_of(uid) as connection.sock:
        connection.sock.connect((address.hostname, address.port))
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


@as_root
def test_with_no_token_another_user_gets_only_the_probe(serve):
    server = serve()
    for method, path in operations(client_of(server)):
        code, body = ask_as(NOBODY, server, method, path)
        assert (code, "TRAINMON_TOKEN" in body) == (401, True)
    assert ask_as(NOBODY, server, "GET", "/healthz")[0] == 200
    assert ask_as(0, server, "GET", "/api/v1/runs")[0] == 200

    server.set_token(TOKEN)
    assert ask_as(NOBODY, server, "GET", "/metrics", authorization=f"Bearer {TOKEN}")[0] == 200


@pytest.mark.parametrize("has_tables", [True, False], ids=["linux", "macos"])
@pytest.mark.parametrize(
    ("host", "dialled"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1",) * 2],
)
def test_a_socket_is_the_owners_only_while_it_is_open(
    host, dialled, has_tables, monkeypatch, tmp_path
):
    if not has_tables:
        monkeypatch.setattr(peer, "SOCKET_TABLES", tmp_path)
    try:
        listener = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
        client = socket.create_connection((dialled, listener.getsockname()[1]))
    except OSError:
        pytest.skip("needs IPv6")
    with listener, client, listener.accept()[0] as served:
        ends = served.getpeername()[:2], served.getsockname()[:2]
        assert peer.Peer(*ends).is_own_user
        client.close()
        assert not peer.Peer(*ends).is_own_user


def test_a_token_need_not_be_ascii(serve):
    client = client_of(serve(token="schlüssel"))

    assert status(client, "GET", "/api/v1/runs", authorization="Bearer schlüssel".encode()) == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
        {"sec_fetch_site": "cross-site", "sec_fetch_dest": "iframe"},
        {"host": "rebound.example", "sec_fetch_site": "same-origin"},
        {"host": "127.0.0.1.rebound.example", "x_forwarded_host": "localhost"},
    ],
)
def test_another_origin_is_refused_on_every_route(api, headers):
    for method, path in operations(api):
        assert status(api, method, path, **headers) == 403


def test_a_link_from_another_site_may_be_followed_but_a_form_not_posted(api, run):
    run.fire()
    navigation = {"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}

    assert status(api, "GET", "/", **navigation) == 200
    assert status(api, "GET", "/api/v1/runs", **navigation) == 200
    assert status(api, "POST", "/api/v1/alerts/1/ack", **navigation) == 403
    assert api.get("/api/v1/alerts/1").json()["acked_at"] is None


@pytest.mark.parametrize(
    ("options", "headers"),
    [
        pytest.param({}, {"host": "localhost:9000", "origin": "http://localhost:9000"}, id="ssh"),
        pytest.param({}, {"host": "[::1]:9000", "origin": "http://[::1]:9000"}, id="ssh-ipv6"),
        pytest.param(
            {},
            {"origin": "https://hub.example", "sec-fetch-site": "same-origin"},
            id="https-proxy-that-rewrites-host",
        ),
        pytest.param(
            {},
            {"origin": "http://hub.example", "x-forwarded-host": "hub.example"},
            id="http-proxy-that-forwards-host",
        ),
        pytest.param(
            {"public_url": "http://Hub.example/mon"},
            {"origin": "http://hub.example"},
            id="http-proxy-named-in-public-url",
        ),
        pytest.param(
            {"public_url": "https://hub.example"},
            {"host": "hub.example", "origin": "https://hub.example"},
            id="proxy-that-keeps-host",
        ),
        pytest.param(
            {"token": TOKEN},
            {"host": "node7:8765", "authorization": f"Bearer {TOKEN}"},
            id="any-name-with-a-token",
        ),
    ],
)
def test_tunnels_and_proxies_work(serve, options, headers):
    client = client_of(serve(**options), headers=headers)

    assert client.post("/api/v1/silences", json=SILENCE).status_code == 201


def test_the_public_urls_path_may_be_passed_on_or_stripped(serve):
    client = client_of(serve(token=TOKEN, public_url="https://hub.example/node/gpu7/"))

    for prefix in ("/node/gpu7", ""):
        assert status(client, "GET", f"{prefix}/static/main.js") == 200
        assert status(client, "GET", f"{prefix}/api/v1/runs") == 401
        assert (
            status(client, "GET", f"{prefix}/api/v1/runs", authorization=f"Bearer {TOKEN}") == 200
        )
    assert client.get("/node/gpu7").headers["location"] == "/node/gpu7/"


def test_every_answer_limits_what_a_browser_may_do_with_it(api):
    for path in ("/", "/api/v1/runs", "/missing"):
        headers = api.get(path).headers
        assert "default-src 'none'; script-src 'self';" in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["cross-origin-resource-policy"] == "same-origin"
        assert len(headers.get_list("date")) == 1
