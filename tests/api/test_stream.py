import json
import socket
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from monitor.api import feed
from monitor.api import server as server_module
from monitor.api.routes import stream
from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind, Severity
from monitor.store.engine.database import Database
from tests.support.daemon import PATIENCE, eventually
from tests.support.made_up import MadeUpRun
from tests.support.postgres import PostgresServer
from tests.support.served import client_of


class Events:
    """Reads a stream as a browser would."""

    def __init__(self, answer):
        self._lines = answer.iter_lines()
        self.last_id = None

    def __iter__(self):
        fields = {}
        deadline = time.monotonic() + PATIENCE
        for line in self._lines:
            assert time.monotonic() < deadline, "only comments came"
            if line:
                name, _, value = line.partition(": ")
                fields[name] = value
                continue
            self.last_id = fields.get("id", self.last_id)
            yield fields
            fields = {}

    def next(self, prefix):
        fields = next(each for each in self if each.get("event", "").startswith(prefix))
        body = json.loads(fields["data"])
        assert body["type"] == fields["event"]
        return body


@contextmanager
def listening(client, last_id=None):
    headers = {} if last_id is None else {"last-event-id": str(last_id)}
    with client.stream("GET", "/api/v1/stream", headers=headers) as answer:
        assert answer.headers["content-type"].startswith("text/event-stream")
        events = Events(answer)
        next(iter(events))
        yield events


def test_a_new_listener_hears_what_happens_from_then_on(api, run, monkeypatch):
    # So only the writer's own wake-up can bring the news.
    monkeypatch.setattr(feed, "POLL_SECONDS", 3600)
    run.fire(Kind.STALL)

    with listening(api) as events:
        run.fire(Kind.NAN, summary="two\n\nevent: lines")
        fired = events.next("alert.")
        run.resolve(Kind.NAN)
        resolved = events.next("alert.")
        run.write("announce_run", run.id, ChangeType.RUN_FINISHED)
        finished = events.next("run.")

    assert (fired["type"], resolved["type"]) == ("alert.firing", "alert.resolved")
    assert fired["data"]["alert"]["summary"] == "two\n\nevent: lines"
    assert fired["data"]["run"] == finished["data"]["run"] == {"id": run.id, "name": "sft-7b"}


def test_an_alert_from_a_logs_past_fires_once_though_it_is_announced_later(api, run):
    alert = Alert(1, 1, Kind.NAN, Severity.CRITICAL, True, "The loss is NaN.", "Look.")
    run.write("save_alerts", run.id, [AlertChange(ChangeType.FIRING, alert)], history=True)
    run.write("announce_firing", run.id)

    with listening(api, 0) as events:
        heard = [events.next("alert.")["type"] for _ in range(2)]

    assert heard == ["alert.firing", "alert.revised"]


def test_a_listener_that_comes_back_misses_and_repeats_nothing(api, run, monkeypatch):
    monkeypatch.setattr(stream, "CHANGES_AT_ONCE", 2)
    run.fire(step=0)
    with listening(api) as events:
        last_id = events.last_id
    for step in range(1, 6):
        run.fire(step=step)

    steps = []
    for amount in (3, 2):
        with listening(api, last_id) as events:
            steps += [events.next("alert.")["data"]["alert"]["step"] for _ in range(amount)]
            last_id = events.last_id

    assert steps == [1, 2, 3, 4, 5]


def test_an_id_from_another_database_hides_nothing(api, run):
    with listening(api, last_id=999) as events:
        run.fire()
        assert events.next("alert.")["type"] == "alert.firing"


def test_a_hint_names_only_the_runs_that_changed(api, database, run):
    MadeUpRun(database, "quiet")

    with listening(api) as events:
        run.log({2: {"loss": 1.0}})
        assert events.next("runs.changed")["data"] == {"run_ids": [run.id]}


def test_a_quiet_stream_sends_comments(api, monkeypatch):
    monkeypatch.setattr(stream, "KEEPALIVE_SECONDS", 0.01)

    with listening(api) as events:
        assert next(iter(events)) == {"": "still here"}


def test_streams_past_the_limit_wait_for_one_to_close(api, monkeypatch):
    monkeypatch.setattr(feed, "MAX_LISTENERS", 1)

    with listening(api):
        refused = api.get("/api/v1/stream")
    eventually(lambda: "trainmon_open_streams 0.0" in api.get("/metrics").text)

    assert refused.status_code == 503
    with listening(api) as events:
        assert events.last_id == "0"


def test_open_streams_do_not_hold_up_a_shutdown(serve, run, monkeypatch):
    monkeypatch.setattr(server_module, "GRACE_SECONDS", 3600)
    server = serve()
    monkeypatch.setattr(server_module, "GRACE_SECONDS", 20)
    for _ in range(12):
        run.fire(evidence=("a long line " * 80,) * 1000)
    url = urlsplit(server.url)

    with listening(client_of(server)) as events, socket.socket() as never_reads:
        never_reads.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        never_reads.connect((url.hostname, url.port))
        never_reads.sendall(
            b"GET /api/v1/stream HTTP/1.1\r\nHost: localhost\r\nLast-Event-ID: 0\r\n\r\n"
        )
        received = b""
        while b"alert.firing" not in received:
            received += never_reads.recv(1024)
        server.stop()

        assert not server.alive()
        assert not any("event" in fields for fields in events)


@pytest.fixture
def replicas(serve):
    """A collector's connection to PostgreSQL, and two servers with their own."""
    with PostgresServer() as postgres:
        url = postgres.new_database()
        databases = [Database.open(url) for _ in range(3)]
        yield postgres, databases[0], [client_of(serve(each)) for each in databases[1:]]
        for each in databases:
            each.close()


def test_replicas_share_one_stream_and_ride_out_a_database_restart(replicas):
    postgres, collector, (first, second) = replicas
    run = MadeUpRun(collector)
    run.log({1: {"loss": 2.0}})

    with listening(first) as events:
        run.fire(Kind.NAN)
        assert events.next("alert.")["data"]["alert"]["kind"] == "nan"
        run.fire(Kind.CRASH)
        last_id = events.last_id
        postgres.stop()
        list(events)

    for path in ("runs", "runs/1", "alerts", "silences", "overview", "stream"):
        answer = second.get(f"/api/v1/{path}")
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
        assert "s3cret" not in answer.text
    assert second.post("/api/v1/silences", json={"until": "2999-01-01"}).status_code == 503
    assert second.get("/healthz").status_code == 200
    assert "trainmon_database_up 0.0" in second.get("/metrics").text

    postgres.start()
    with listening(second, last_id) as events:
        assert events.next("alert.")["data"]["alert"]["kind"] == "crash"
    assert len(second.get("/api/v1/overview").json()["runs"][0]["firing"]) == 2
    assert second.get("/api/v1/sparklines?run_id=1").json()["sparklines"][0]["values"] == [2.0]
    assert 'trainmon_run_loss{run="sft-7b",run_id="1"} 2.0' in second.get("/metrics").text
