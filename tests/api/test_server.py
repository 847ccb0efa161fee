import socket

import pytest

from monitor.api import address
from monitor.model.errors import TrainmonError
from tests.support.daemon import eventually
from tests.support.served import client_of


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


def port_of(server):
    return int(server.url.rpartition(":")[2])


def test_a_taken_default_port_gives_way_to_a_later_one(serve, taken_port, monkeypatch):
    monkeypatch.setattr(address, "DEFAULT_PORT", taken_port)

    server = serve(port=None)

    assert taken_port < port_of(server) < taken_port + 100
    assert client_of(server).get("/healthz").status_code == 200


def test_a_port_that_was_asked_for_does_not(serve, taken_port):
    with pytest.raises(TrainmonError, match=f"Port {taken_port} is already in use"):
        serve(port=taken_port)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"host": "::"}, "needs a token"),
        ({"host": "0.0.0.0", "token": ""}, "needs a token"),
        ({"host": "0.0.0.0", "token": " "}, "needs a token"),
        ({"host": "a..b"}, "no such host"),
        ({"port": 70_000}, "70000 is no port"),
    ],
)
def test_a_wrong_address_is_refused(serve, options, message):
    with pytest.raises(TrainmonError, match=message):
        serve(**options)


def test_a_stopped_server_frees_its_port_at_once(serve):
    first = serve()
    client = client_of(first)
    client.get("/healthz")
    assert first.alive()

    first.stop()

    eventually(lambda: not first.alive())
    serve(port=port_of(first))
    assert client.get("/healthz").status_code == 200


def test_it_can_be_stopped_before_it_has_come_up(serve):
    server = serve()
    server.stop()

    eventually(lambda: not server.alive())


def test_the_probe_follows_the_daemons_health(serve):
    problems = []
    client = client_of(serve(problems=lambda: problems, token="t"))
    assert client.get("/healthz").status_code == 200

    problems.append("/home/me/runs.db is full")
    open_to_all, own = (
        client.get("/healthz", headers=h) for h in ({}, {"authorization": "Bearer t"})
    )
    assert (open_to_all.status_code, own.status_code) == (503, 503)
    assert ("/home/me" in open_to_all.text, "/home/me" in own.text) == (False, True)


def test_openapi_types_the_answers_and_no_page_loads_from_elsewhere(api):
    document = api.get("/openapi.json").json()

    answer = document["paths"]["/api/v1/runs/{run_id}"]["get"]["responses"]["200"]
    assert answer["content"]["application/json"]["schema"]["$ref"].endswith("/RunView")
    for path in ("/metrics", "/api/v1/stream"):
        assert list(document["paths"][path]["get"]["responses"]["4XX"]["content"]) == [
            "application/json"
        ]
    assert [api.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_the_chart_library_is_compressed_and_then_cached(api):
    first = api.get("/static/plotly.js")
    again = api.get("/static/plotly.js", headers={"if-none-match": first.headers["etag"]})
    plain = api.get("/static/plotly.js", headers={"accept-encoding": "identity"})

    assert first.num_bytes_downloaded < len(first.content) / 2
    assert (again.status_code, again.content) == (304, b"")
    assert plain.num_bytes_downloaded == len(plain.content) == len(first.content)


@pytest.mark.parametrize("name", ["..%2fserver.py", "%2e%2e/server.py", "%00", "css", ""])
def test_only_the_dashboards_files_are_served(api, name):
    assert api.get(f"/static/{name}").status_code == 404
