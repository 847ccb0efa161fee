"""`import trainmon`, as a notebook uses it."""

import json
import math
import subprocess
import sys

import pytest

import trainmon
from monitor import state_folder
from monitor.library import connection
from monitor.model.views import AlertView, RunView
from tests.support.logs import append
from tests.support.made_up import MadeUpRun
from tests.support.served import database, serve  # noqa: F401


def test_a_scanned_run_has_its_fields_and_a_history_with_gaps_and_nans(tmp_path):
    rows = [{"step": step, "loss": 3 - step / 1e4} for step in range(1, 5001)]
    rows[1]["eval_loss"], rows[-1]["loss"] = 2.5, math.nan
    append(tmp_path / "sft/metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    [run] = trainmon.scan(tmp_path)
    history = run.history("loss", "eval_loss")

    assert (run.name, run.step, [alert.kind for alert in run.alerts]) == ("sft", 5000, ["nan"])
    assert json.loads(json.dumps(run)) == run
    assert list(history) == list(run.history()) == ["step", "loss", "eval_loss"]
    assert history["step"] == list(range(1, 5001))
    assert history["loss"][:-1] == [row["loss"] for row in rows[:-1]]
    assert math.isnan(history["loss"][-1])
    assert history["eval_loss"] == [None, 2.5, *[None] * 4998]
    with pytest.raises(trainmon.TrainmonError, match="no metric 'los'; it has loss"):
        run.history("los")
    assert not hasattr(run, "stepp")


def test_a_scan_says_what_it_could_not_read(tmp_path):
    assert trainmon.scan(tmp_path) == []
    with pytest.raises(trainmon.TrainmonError, match="no such file"):
        trainmon.scan(tmp_path, tmp_path / "typo")
    append(tmp_path / "config.yaml", "lr: 1\n" * 300_000)
    with pytest.warns(UserWarning, match=r"config\.yaml"):
        trainmon.scan(tmp_path / "config.yaml")


def test_readings_with_no_step_come_last():
    series = {
        "loss": {"steps": [5, None, None], "values": [1.0, 2.0, "inf"]},
        "step": {"steps": [None, None], "values": [7.0, 8.0]},
    }
    history = trainmon.Run({"alerts": []}, series.get).history("loss", "step")
    assert history == {"step": [5, None, None], "loss": [1, 2, math.inf], "step_": [None, 7, 8]}


def test_the_daemon_is_found_with_its_token(database, serve, monkeypatch):  # noqa: F811
    with pytest.raises(trainmon.TrainmonError, match="no daemon is running"):
        trainmon.connect()
    run = MadeUpRun(database, "ppo")
    run.log({step: {"a/b?c #1%": step / 2} for step in range(3000)})
    run.fire()
    for name in ("1", "twin", "twin"):
        MadeUpRun(database, name)
    server = serve(token="t")
    with pytest.raises(trainmon.TrainmonError, match="needs a token"):
        trainmon.connect(server.url)

    monkeypatch.setenv("TRAINMON_TOKEN", "t")
    with state_folder.noted(server.url, database.label, "/jobs"), trainmon.connect() as daemon:
        assert [run.name for run in daemon.runs()] == ["ppo", "1", "twin", "twin"]
        assert [daemon.run(each).id for each in ("ppo", 1, "1", "3")] == [1, 1, 2, 3]
        assert [(alert.run_name, alert.kind) for alert in daemon.alerts()] == [("ppo", "nan")]
        assert daemon.run("ppo").history()["a/b?c #1%"] == [step / 2 for step in range(3000)]
        for wrong, why in [("twin", "several"), ("pp", "no run"), (99, "no run")]:
            with pytest.raises(trainmon.TrainmonError, match=why):
                daemon.run(wrong)
        with pytest.raises(trainmon.TrainmonError, match="no metric"):
            daemon.run("ppo").history("loss")
        monkeypatch.setattr(connection, "MAX_POINTS", 2999)
        with pytest.raises(trainmon.TrainmonError, match="export"):
            daemon.run("ppo").history()


@pytest.mark.parametrize(("ours", "api"), [(trainmon.Run, RunView), (trainmon.Alert, AlertView)])
def test_every_field_of_the_api_is_typed(ours, api):
    assert set(ours.__annotations__) == set(api.__annotations__)


def test_the_import_needs_only_the_standard_library():
    root = trainmon.__path__[0].removesuffix("trainmon")
    subprocess.run([sys.executable, "-S", "-c", "import trainmon"], cwd=root, check=True)
