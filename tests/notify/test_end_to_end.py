"""The real commands, as processes."""

import json
import os
import signal
import sys

import pytest

from tests.notify.scene import told
from tests.support.daemon import Daemon, eventually, trainmon
from tests.support.receiver import Reply


def train(log, steps, loss="2.0"):
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        file.writelines(f"step {step} loss {loss}\n" for step in steps)


def spoil(daemon, log):
    """A run that is healthy when the daemon first reads it, and then goes NaN."""
    train(log, range(1, 21))
    daemon.wait_for_run(lambda run: (run["name"], run["step"]) == (log.parent.name, 20))
    train(log, range(21, 26), "nan")
    return daemon.wait_for_run(lambda run: run["name"] == log.parent.name and run["alerts"])


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "jobs").mkdir()
    return tmp_path / "jobs"


def test_a_receiver_that_is_down_across_kills_gets_each_alert_in_order(tmp_path, jobs, receiver):
    receiver.default = Reply(503)
    with Daemon("watch", jobs, "--webhook", receiver.url, state=tmp_path / "state") as daemon:
        spoil(daemon, jobs / "first" / "train.log")
        receiver.wait_for(1)
        receiver.down()
        spoil(daemon, jobs / "second" / "train.log")
        daemon.kill()

        receiver.default = Reply(hang=True)
        receiver.up()
        daemon.start()
        spoil(daemon, jobs / "third" / "train.log")
        receiver.wait_for(1, where=lambda request: request.reply.hang)
        daemon.kill()

        receiver.default = Reply()
        daemon.start()
        receiver.wait_for(3, where=lambda request: request.reply == Reply())
        shown = json.dumps(daemon.runs())
        assert daemon.stop() == 0

    accepted = [request for request in receiver.requests if request.reply == Reply()]
    assert [r.json["data"]["run"]["name"] for r in accepted] == ["first", "second", "third"]
    assert told(accepted) == [("firing", "nan")] * 3
    pairs = {(r.json["data"]["alert"]["id"], r.headers["webhook-id"]) for r in receiver.requests}
    assert len(pairs) == len(dict(pairs)) == 3
    kept = b"".join(p.read_bytes() for p in (tmp_path / "state").rglob("*") if p.is_file())
    assert b"T0PS3CRET" not in kept + (shown + daemon.stderr).encode()


def test_an_action_is_not_run_again_after_a_kill(tmp_path, jobs):
    pids = tmp_path / "pids"
    code = f"import os, time; print(os.getpid(), file=open({str(pids)!r}, 'a')); time.sleep(60)"
    command = json.dumps([sys.executable, "-c", code])
    (tmp_path / "c.toml").write_text(f"[[notify.action]]\nname = 'act'\ncommand = {command}\n")

    def started():
        return pids.read_text().split() if pids.exists() else []

    with Daemon("watch", jobs, "--config", tmp_path / "c.toml", state=tmp_path / "state") as daemon:
        spoil(daemon, jobs / "first" / "train.log")
        [orphan] = eventually(started)
        daemon.kill()
        os.kill(int(orphan), signal.SIGKILL)
        daemon.start()
        # What a daemon finds as it starts is history, which runs no action.
        train(jobs / "first" / "train.log", [26], "nan")
        daemon.wait_for_run(lambda run: run["step"] == 26)
        spoil(daemon, jobs / "second" / "train.log")
        eventually(lambda: len(started()) >= 2)
        assert [len(run["alerts"][0]["actions"]) for run in daemon.runs()] == [1, 1]
        assert daemon.stop() == 0
    assert len(started()) == 2


def test_test_alert_says_what_each_channel_answered(tmp_path, new_receiver):
    hook, slack, pager = new_receiver(), new_receiver(), new_receiver()
    slack.default = Reply(404, "no_service")
    (tmp_path / "c.toml").write_text(
        f"[[notify.channel]]\ntype = 'pagerduty'\nurl = '{pager.url}'\nrouting_key = 'K3Y'\n"
    )
    flags = ("--config", tmp_path / "c.toml", "--webhook", hook.url)
    done = trainmon("test-alert", *flags, "--slack", slack.url, state=tmp_path)
    assert done.returncode == 1, done.stderr
    assert [line.split(None, 2)[1:] for line in done.stdout.splitlines()] == [
        ["ok", "HTTP 200 OK"],
        ["ok", "HTTP 200 OK"],
        ["FAILED", "HTTP 404 Not Found: no_service"],
    ]
    assert "T0PS3CRET" not in done.stdout + done.stderr
    assert told(hook.requests) == [("firing", "test")]
    assert [request.json["event_action"] for request in pager.requests] == ["trigger", "resolve"]
    assert trainmon("test-alert", *flags, state=tmp_path).returncode == 0


@pytest.mark.parametrize("flags", [(), ("--webhook", "hooks.example/T0PS3CRET")])
def test_test_alert_with_no_usable_channel_says_one_line(tmp_path, flags):
    done = trainmon("test-alert", *flags, state=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "--webhook" in done.stderr
    assert "T0PS3CRET" not in done.stderr
