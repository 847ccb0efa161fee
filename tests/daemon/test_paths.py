"""The watched paths of a running daemon can change."""

import pytest

from tests.support import checkpoints
from tests.support.logs import loop_log
from tests.support.stage import Stage


@pytest.fixture
def stage(tmp_path, monkeypatch):
    stage = Stage(tmp_path, monkeypatch)
    stage.write("a/train.log", loop_log(1, 60)).write("b/train.log", loop_log(1, 60, seed=1))
    yield stage.up().wait(1)
    stage.down()


def progress(stage):
    return {run["name"]: (run["state"], run["step"]) for run in stage.runs()}


@pytest.mark.parametrize("left", ["a", "a/train.log", "a*/*.log"])
def test_a_run_that_is_left_out_rests_and_later_goes_on(stage, left):
    stage.watch(left).write("b/train.log", loop_log(61, 70, nan_from=65))
    stage.write("a/train.log", loop_log(61, 80)).wait(1)
    assert progress(stage) == {"a": ("running", 80), "b": ("unfinished", 60)}
    assert [note["code"] for run in stage.runs() for note in run["notes"]] == ["not_watched"]
    assert stage.sent() == []
    stage.watch(left, "b").wait(1)
    assert progress(stage) == {"a": ("running", 80), "b": ("running", 70)}
    assert ([run["notes"] for run in stage.runs()], stage.sent()) == ([[], []], ["nan"])


def test_a_run_that_is_left_out_neither_stalls_nor_loses_its_checkpoints(stage):
    for name, content in checkpoints.trainer_files(50).items():
        stage.write(f"b/checkpoint-50/{name}", content, age=100)
    stage.wait(1).watch().wait(5000)
    assert [c["status"] for run in stage.runs() for c in run["checkpoints"]] == ["whole"]
    assert stage.sent() == []
