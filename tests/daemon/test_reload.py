"""A running daemon takes up changed settings, and keeps the old ones if the new are wrong."""

import os
import socket
import sys
from contextlib import closing

from monitor.settings import load_settings
from monitor.settings_source import SettingsSource
from monitor.store.engine.database import Database
from tests.notify.scene import Scene, hook
from tests.support.daemon import Daemon, eventually, trainmon
from tests.support.logs import append, megatron_line, megatron_log
from tests.support.receiver import Receiver
from tests.support.stage import Stage

NAN = float("nan")


def settings(paths, secret, more=""):
    channel = f'type = "webhook"\nname = "team"\nurl = {{ file = "{secret}" }}'
    return f"paths = {list(map(str, paths))}\n{more}\n[[notify.channel]]\n{channel}\n"


def heard(receiver, count):
    alerts = [request.json["data"]["alert"] for request in receiver.wait_for(count)]
    return [(alert["run_name"], alert["kind"]) for alert in alerts]


def test_channels_detectors_and_paths_change_with_the_default_file(tmp_path):
    config, secret = tmp_path / ".config/trainmon/config.toml", tmp_path / "url"
    one, two = (tmp_path / name / "train.log" for name in ("one", "two"))
    for log in (one, two):
        append(log, megatron_log(1, 30))
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": ""}

    def change(path, text):
        times = daemon.stderr.count("took up")
        path.write_text(text)
        eventually(lambda: daemon.stderr.count("took up") > times, lambda: daemon.stderr)

    with Receiver() as old, Receiver() as new:
        secret.write_text(old.url)
        append(config, settings([one], secret, "[detectors.nan]\nenabled = false"))
        with Daemon("watch", state=tmp_path / "state", env=home) as daemon:
            daemon.wait_for_run(lambda run: run["step"] == 30)

            change(config, settings([one, two], secret, "port = 1\nretention_days = 9"))
            append(one, megatron_line(31, loss=NAN))
            assert heard(old, 1) == [("one", "nan")]
            daemon.wait_for_run(lambda run: run["name"] == "two")
            assert "`retention_days` needs a restart" in daemon.stderr

            change(secret, new.url)
            config.write_text(settings([one], secret, "stall_afer = 5"))
            refused = eventually(lambda: daemon.get("/api/v1/alerts")["alerts"][1:])[0]
            assert "did you mean `stall_after`" in refused["summary"]
            assert "the old settings stay" in daemon.stderr
            status = trainmon("status", state=tmp_path / "state", env=home)
            assert (status.returncode, "settings were refused" in status.stdout) == (1, True)
            append(two, megatron_line(31, loss=NAN))
            assert heard(new, 1) == [("two", "nan")]

            change(config, settings([one, two], secret, 'token = "s3cret"'))
            assert daemon.http.get("/api/v1/runs").status_code == 401
            daemon.http.headers["authorization"] = "Bearer s3cret"
            eventually(lambda: daemon.get(f"/api/v1/alerts/{refused['id']}")["resolved_at"])
            assert [run["metrics"]["loss"]["count"] for run in daemon.runs()] == [31, 31]
        assert (len(old.requests), len(new.requests)) == (1, 1)


def test_a_job_runs_beside_a_daemon_that_has_the_default_files_port_and_database(
    tmp_path, receiver
):
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": ""}
    config, database = tmp_path / ".config/trainmon/config.toml", tmp_path / "runs.db"
    job = [sys.executable, "-S", "-c", "raise SystemExit('pyhton: command not found')"]
    with (
        closing(Database.open(str(database), exclusive=True)),
        socket.create_server(("127.0.0.1", 0)) as taken,
        Receiver() as switch,
    ):
        own = f'db = "{database}"\nport = {taken.getsockname()[1]}'
        append(
            config, f'{own}\nwebhook = ["{receiver.url}"]\nnotify.heartbeat_url = "{switch.url}"'
        )
        done = trainmon("run", "--", *job, state=tmp_path / "state", env=home)
        assert (done.returncode, heard(receiver, 1)[0][1], switch.requests) == (1, "crash", [])


def test_a_new_rule_tells_only_of_what_still_offends(tmp_path, monkeypatch):
    def log(*losses):
        return "".join(megatron_line(step, loss=loss) for step, loss in enumerate(losses, 1))

    stage = Stage(tmp_path, monkeypatch)
    stage.write("last-month/train.log", log(2.0, 2.2), age=30 * 86400)
    stage.write("live/train.log", log(2.2, 2.0, 2.0, 2.2, 2.2, 2.2)).up()
    stage.configure(rule=[{"name": "high", "metric": "loss", "above": 2.1}]).wait(1)
    assert all(run["alerts"] for run in stage.runs())
    assert stage.sent() == ["rule"]
    stage.down()


def test_a_file_counts_as_changed_once_it_is_still(tmp_path):
    config = tmp_path / "trainmon.toml"
    config.write_text("stall_after = 5")
    source = SettingsSource(config)
    source.load()
    config.write_text("")
    assert not source.has_changed()
    config.write_text("stall_after = 6")
    assert [source.has_changed(), source.has_changed()] == [False, True]
    assert source.load().stall_after == 6
    assert not source.has_changed()


def test_settings_from_a_pipe_are_read_once():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        pipe.write("stall_after = 5")
        pipe.close()
        source = SettingsSource(f"/dev/fd/{reading}")
        assert [source.load().stall_after for _ in range(2)] == [5, 5]


def test_new_channels_leave_a_running_action_alone(tmp_path, receiver):
    go = tmp_path / "go"
    wait = f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)"
    action = {"name": "slow", "command": [sys.executable, "-S", "-c", wait]}

    def states():
        return [action["state"] for alert in scene.alerts() for action in alert["actions"]]

    with Scene(str(tmp_path / "runs.db")) as scene, Receiver() as removed:
        notifier = scene.notify(hook(removed, "removed"), action=[action])
        run = scene.run()
        run.fire()
        eventually(states)
        scene.wait_for_states("delivered", channel="removed")
        notifier.configure(load_settings(webhook=[receiver.url]).notify)
        go.touch()
        run.fire("crash")
        assert heard(receiver, 1) == [("sft", "crash")]
        scene.drain()
        assert (states(), len(removed.requests)) == (["succeeded"], 1)
