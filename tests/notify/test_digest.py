"""A channel's daily report."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from monitor.notify.channels import channel_from
from monitor.notify.digest import next_time
from monitor.store.engine.delivery_tables import channels
from tests.notify.scene import hook
from tests.support.night import a_night


def in_seconds(seconds):
    return (datetime.now() + timedelta(seconds=seconds)).strftime("%H:%M:%S")


def test_it_comes_at_its_time_and_once_however_often_the_daemon_starts(either, receiver):
    a_night(either.database)
    channel = hook(receiver, digest_at=in_seconds(2), runs=["pre*", "sft*"], kinds=["nan"])
    either.silence()
    either.notify(channel)
    [request] = receiver.wait_for(1)
    assert request.json["type"] == "report.daily"
    assert [run["name"] for run in request.json["data"]["report"]["runs"]] == ["sft-7b", "pretrain"]
    either.drain()
    either.notify(channel)
    either.notify(channel, elsewhere=True)
    either.drain()
    assert len(receiver.requests) == 1


def test_one_digest_covers_the_days_that_the_daemon_was_down(scene, receiver):
    channel = hook(receiver, digest_at=in_seconds(-3600))
    scene.notify(channel)
    scene.drain()
    assert receiver.requests == []
    with scene.database.write() as connection:
        connection.execute(channels.update().values(digested_at=time.time() - 3 * 86400))
    scene.notify(channel)
    scene.drain()
    [report] = [request.json["data"]["report"] for request in receiver.requests]
    covered = datetime.fromisoformat(report["until"]) - datetime.fromisoformat(report["since"])
    assert (covered.days, report["headline"]) == (3, "nothing ran")


@pytest.mark.parametrize("kind", ["slack", "discord", "teams", "ntfy"])
def test_people_get_it_in_words(scene, receiver, kind):
    a_night(scene.database)
    channel = hook(receiver, type=kind, digest_at=in_seconds(-1), kinds=["nan"])
    scene.notify(channel, public_url="https://trainmon.example")
    text = json.dumps(receiver.wait_for(1)[0].json)
    for part in (
        "1 needs you",
        "Goodput was",
        "3.0 h to spoiled",
        "gpu-17",
        "step 4200",
        "#/report",
    ):
        assert part in text


@pytest.mark.parametrize("written", ["8am", "24:00", 8, "0800"])
def test_only_a_time_of_day_is_taken(written):
    with pytest.raises(ValidationError, match="such as"):
        channel_from({"type": "slack", "url": "https://a.example", "digest_at": written})


def test_it_keeps_its_hour_when_summer_time_begins(monkeypatch):
    eight = channel_from({"type": "slack", "url": "https://a.example", "digest_at": "8:00"})
    saturday = datetime(2026, 3, 28, 7, tzinfo=UTC).timestamp()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        sunday = next_time(eight.digest_at, saturday)
    time.tzset()
    assert sunday - saturday == 23 * 3600
