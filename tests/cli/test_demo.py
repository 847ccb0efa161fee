import re
import signal
from pathlib import Path

from tests.support.daemon import Daemon, eventually
from tests.support.receiver import Receiver
from tests.support.terminal import unwrapped


def test_the_demo_is_one_incident_that_is_sent_and_then_cleared_away(tmp_path, trainmon):
    scratch, acted = tmp_path / "tmp", tmp_path / "acted"
    scratch.mkdir()
    config = tmp_path / "real.toml"
    config.write_text(
        f'db = "{tmp_path}/real.db"\n'
        f'[[notify.action]]\nname = "cancel"\ncommand = ["touch", "{acted}"]\n'
    )
    with Receiver() as receiver:
        options = ("--speed", "20", "--webhook", receiver.url, "--config", config)
        with Daemon("demo", *options, state=tmp_path, env={"TMPDIR": str(scratch)}) as demo:
            receiver.wait_for(where=lambda sent: sent.json["data"]["alert"]["kind"] == "crash")
            run = demo.wait_for_run(lambda run: run["last_good_checkpoint"] == "checkpoint-500")
            hint = eventually(lambda: re.search(r"`trainmon scan (\S+)`", demo.stderr))
            report = trainmon("scan", hint[1])
            assert Path(hint[1]).is_relative_to(scratch)
            assert demo.stop(signal.SIGINT) == 0

    assert [alert["kind"] for alert in run["alerts"]] == ["loss_scale_collapse", "nan", "crash"]
    assert len({alert["incident_id"] for alert in run["alerts"]}) == 1
    assert (run["state"], run["cause"]) == ("failed", "loss_scale_minimum")
    assert f"open {demo.url}/" in demo.stderr
    assert "demo-sft-7b: loss_scale_collapse" in demo.stderr
    assert f"Resume from {hint[1]}/checkpoint-500 (424 steps back)" in unwrapped(report.stdout)
    assert list(scratch.iterdir()) == []
    assert not acted.exists()
    assert not (tmp_path / "real.db").exists()


def test_closing_the_terminal_leaves_nothing_behind(tmp_path):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    with Daemon("demo", state=tmp_path, env={"TMPDIR": str(scratch)}) as demo:
        assert demo.wait_for_run(lambda run: run["step"])["alerts"] == []
        demo.stop(signal.SIGHUP)
    assert list(scratch.iterdir()) == []
