"""`trainmon report`, and the route behind it."""

import json
import sys

import pytest

from tests.support.daemon import trainmon
from tests.support.night import a_night
from tests.support.served import api, database, serve  # noqa: F401


def test_only_what_happened_in_those_hours_counts(database, api):  # noqa: F811
    a_night(database)
    report = api.get("/api/v1/report").json()
    assert report["headline"] == "1 needs you, 1 finished, 1 running; 1 restarted"
    assert [(run["name"], run["outcome"], run["restarts"]) for run in report["runs"]] == [
        ("<b>dpo</b>", "needs_you", 0),
        ("sft-7b", "finished", 0),
        ("pretrain", "running", 1),
    ]
    lost = {"stalls": 2, "lost": 3, "waiting": 1, "startup": 0}
    assert (report["hours_lost"], report["gpu_hours_lost"]) == (lost, 40)
    assert report["goodput"] == pytest.approx(18 / 24, abs=0.005)
    [host] = report["hosts_blamed"]
    assert (host["host"], host["failures"], len(host["runs"])) == ("gpu-17", 2, 2)

    week = api.get("/api/v1/report", params={"since": "7d", "run": ["pre*", "last-week"]}).json()
    assert [(run["name"], run["restarts"]) for run in week["runs"]] == [
        ("last-week", 0),
        ("pretrain", 2),
    ]
    assert week["hours_lost"]["stalls"] == 52
    refused = api.get("/api/v1/report", params={"since": "tonight"})
    assert (refused.status_code, "no duration" in refused.text) == (422, True)


def test_an_acknowledged_failure_needs_nobody(database, api):  # noqa: F811
    a_night(database)
    [crash] = api.get("/api/v1/alerts", params={"state": "firing"}).json()["alerts"]
    api.post(f"/api/v1/alerts/{crash['id']}/ack")
    assert api.get("/api/v1/report").json()["headline"].startswith("1 failed, 1 finished")


def test_it_fits_one_screen(database, serve, tmp_path):  # noqa: F811
    a_night(database)
    shown = trainmon("report", "--url", serve().url, state=tmp_path, env={"COLUMNS": "80"})
    lines = shown.stdout.splitlines()
    assert (shown.returncode, len(lines) <= 24, max(map(len, lines)) <= 80) == (0, True, True)
    for said in ("<b>dpo</b>  failed", "Restarted once", "goodput 75%", "gpu-17 (2 failures"):
        assert said in shown.stdout


def test_a_job_whose_monitor_ended_with_it_is_reported(tmp_path):
    job = "for n in range(1, 9): print(f'step {n}/100 loss {3 - n / 10}')\nraise ValueError('bad')"
    trainmon("run", "--port", "0", "--name", "sft", "--", sys.executable, "-c", job, state=tmp_path)
    [run] = json.loads(trainmon("report", "--json", state=tmp_path).stdout)["runs"]
    assert (run["name"], run["state"], run["outcome"]) == ("sft", "failed", "needs_you")
