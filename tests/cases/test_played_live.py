"""Recorded runs, written bit by bit as their trainers did, give what a scan of them gives."""

import json
import subprocess
import sys

import pytest

from tests.support.cases import CASES, names, needs_cases
from tests.support.daemon import Daemon, eventually, scan
from tests.support.receiver import Receiver

pytestmark = needs_cases


def kinds(run):
    return sorted({alert["kind"] for alert in run["alerts"]})


def sent(receiver, *types):
    bodies = [request.json for request in receiver.requests]
    return [body["data"]["alert"] for body in bodies if body["type"] in types]


def worst(alerts):
    """Whether each incident is critical. An alert that only follows from another is not sent."""
    critical = {alert["incident_id"] for alert in alerts if alert["severity"] == "critical"}
    return {alert["incident_id"]: alert["incident_id"] in critical for alert in alerts}


def readings(run):
    losses = {name: run["metrics"].get(name) for name in ("loss", "eval_loss")}
    return run["step"], run["attempt"], run["overflows"], losses


@pytest.mark.parametrize("name", names("recorded"))
def test_a_played_case_gives_the_alerts_of_a_scan(name, tmp_path):
    [at_rest] = scan(CASES / name / "run")
    only_live = json.loads((CASES / name / "case.json").read_text()).get("live", {})
    wanted = sorted({*kinds(at_rest), *only_live.get("must_alert", [])})
    folder = tmp_path / "run"
    options = ["--stall-after", "8"] if "stall" in wanted else []
    with (
        Receiver() as receiver,
        Daemon("watch", folder, "--webhook", receiver.url, *options, state=tmp_path) as daemon,
    ):
        play = [sys.executable, CASES / "play", name, folder, "--speed", "6"]
        subprocess.run(play, check=True)
        live = daemon.wait_for_run(
            lambda run: readings(run) == readings(at_rest) and set(wanted) <= set(kinds(run))
        )
        eventually(
            lambda: worst(sent(receiver, "alert.firing", "alert.updated")) == worst(live["alerts"]),
            "a message for each incident, at its worst severity",
        )
        assert len(daemon.runs()) == 1
    assert kinds(live) == wanted
    fired = [alert["kind"] for alert in sent(receiver, "alert.firing")]
    assert len(fired) == len(set(fired))
    assert "internal error" not in daemon.stderr
