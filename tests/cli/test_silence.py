import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from monitor.cli.remote import times
from monitor.model.errors import TrainmonError
from monitor.store.alerts import silences
from tests.support.made_up import MadeUpRun
from tests.support.terminal import refusal

NOW = datetime(2031, 3, 29, 19, 0, tzinfo=UTC)
"""20:00 in central Europe, the evening before summer time begins."""


def in_force(database):
    with database.read() as connection:
        return silences.active(connection, time.time())


def test_a_silence_is_added_listed_and_removed_on_every_daemon(trainmon, served):
    (one, _), (two, _) = served("one"), served("two")
    MadeUpRun(one, "sweep-1")
    before = datetime.now(UTC)
    added = trainmon("silence", "2h", "--run", "sweep-*", "--kind", "stall", "--comment", "[b]NFS")
    assert added.stdout.count("Silence 1 mutes stall alerts of sweep-* until") == 2
    assert added.stderr == ""
    for (silence,) in map(in_force, (one, two)):
        start = datetime.fromisoformat(silence["until"]) - timedelta(hours=2)
        assert before - timedelta(seconds=1) <= start <= datetime.now(UTC)

    assert trainmon("silence").stdout.count("[b]NFS") == 2
    assert trainmon("silence", "--remove", 1).returncode == 0
    assert in_force(one) == in_force(two) == []
    assert "there is no silence 1" in refusal(trainmon("silence", "--remove", 1))


def test_until_is_local_time_and_a_glob_that_matches_nothing_is_pointed_out(trainmon, served):
    served()
    options = ("--until", "2931-03-10 09:00", "--run", "tpyo", "--json")
    done = trainmon("silence", *options, env={"TZ": "JST-9"})
    assert json.loads(done.stdout)["silences"][0]["until"] == "2931-03-10T00:00:00Z"
    assert "no run has a name like tpyo" in done.stderr


@pytest.fixture
def _central_europe(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_central_europe")
@pytest.mark.parametrize(
    ("parse", "written", "hours"),
    [
        (times.after, "90m", 1.5),
        (times.after, "1d12h", 36),
        (times.after, "1.5 Hours", 1.5),
        (times.at, "22:30", 2.5),
        (times.at, "9:00", 12),
        (times.at, "21:00Z", 2),
        (times.at, "2031-03-30", 4),
        (times.at, "2031-03-30T01:00+01:00", 5),
    ],
)
def test_times_as_people_write_them(parse, written, hours):
    assert parse(written, NOW) == NOW + timedelta(hours=hours)


@pytest.mark.parametrize(
    ("parse", "written"),
    [
        *((times.after, each) for each in ("", "2", "0s", "-1h", "2mo", "1h30", "9" * 15 + "w")),
        *((times.at, each) for each in ("", "25:00", "tomorrow", "2020-01-01")),
    ],
)
def test_what_is_no_time_ahead_is_refused(parse, written):
    with pytest.raises(TrainmonError):
        parse(written, NOW)
