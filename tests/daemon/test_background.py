"""`trainmon start`, `add`, `remove` and `stop`."""

import json
import os
import signal
import socket

import httpx
import pytest

from tests.support.daemon import eventually, trainmon
from tests.support.logs import loop_log, write_tree


@pytest.fixture
def command(tmp_path):
    def run(*arguments, code=0):
        done = trainmon(*arguments, state=tmp_path / "state", cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done

    yield run
    for note in (tmp_path / "state/daemons").glob("*.json"):
        os.kill(json.loads(note.read_text())["pid"], signal.SIGKILL)


def states(url):
    runs = httpx.get(f"{url}/api/v1/runs", trust_env=False).json()["runs"]
    return {run["name"]: run["state"] for run in runs}


def test_it_remembers_its_paths_and_settings_through_a_reboot(tmp_path, command, receiver):
    write_tree(tmp_path, {f"{name}/train.log": loop_log(1, 60) for name in "abc"})
    (tmp_path / "my.toml").write_text(f'paths = ["a"]\nwebhook = ["{receiver.url}"]\n')
    url = command("start", "b", "--config", "my.toml", "--port", "0").stdout.strip().rstrip("/")
    assert httpx.get(f"{url}/healthz", trust_env=False).status_code == 200
    command("add", "c")
    eventually(lambda: states(url) == dict.fromkeys("abc", "running"))
    command("remove", "b")
    eventually(lambda: states(url)["b"] == "unfinished")
    assert "settings file" in command("remove", "a", code=2).stderr

    [note] = (tmp_path / "state/daemons").glob("*.json")
    pid = json.loads(note.read_text())["pid"]
    assert os.getsid(pid) == pid, "a terminal that closes would take it along"
    os.kill(pid, signal.SIGKILL)
    for name in "bc":
        with (tmp_path / name / "train.log").open("a") as log:
            log.write(loop_log(61, 70, nan_from=65))
    url = command("start").stdout.strip().rstrip("/")
    eventually(lambda: receiver.requests)
    assert [request.json["data"]["run"]["name"] for request in receiver.requests] == ["c"]
    assert command("start").stdout.strip().rstrip("/") == url
    assert "just now" in command("status", code=1).stdout
    command("stop")
    with pytest.raises(httpx.ConnectError):
        states(url)


def test_a_start_that_fails_says_why_and_is_not_remembered(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = command("start", "a", "--port", taken.getsockname()[1], code=2).stderr
    assert "already in use" in said
    assert not list((tmp_path / "state/background").glob("*.json"))
