"""Many old logs delay no live job, and ended runs leave memory."""

import shutil
import time
from itertools import count
from types import SimpleNamespace

import pytest

from monitor.pipeline import collector, ended_runs
from tests.support import checkpoints
from tests.support.logs import TIME_LIMIT, loop_log, trainer_log
from tests.support.stage import Stage


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "CROWD", 5)
    for module in (collector, ended_runs):
        monkeypatch.setattr(module, "KEPT_IN_MEMORY", 2)
    stage = Stage(tmp_path, monkeypatch)
    yield stage
    stage.down()


def test_a_live_job_is_told_before_old_logs_are_read_and_then_joins_its_chain(stage, monkeypatch):
    monkeypatch.setattr("monitor.pipeline.live_first._MOST_FILES_OF_A_JOB", 5)
    saving = "Saving model checkpoint to out/checkpoint-{}\n"
    for launch in range(8):
        first, is_live = 50 * launch + 1, launch == 7
        log = loop_log(first, first + 54, nan_from=400) + saving.format(first + 49)
        ending, age = ("", 0) if is_live else (TIME_LIMIT, 3600 * (9 - launch))
        stage.write(f"sft-41000{launch}.out", log + ending, age=age)
    [run] = stage.up().wait(1).runs()
    assert (run["name"], run["attempt"], run["step"], stage.sent()) == ("sft", 8, 405, ["nan"])
    assert (run["alerts"][0]["id"], run["alerts"][0]["attempt"]) == (1, 8)
    # The live log made the first run, which the first launch's has since absorbed.
    assert run["id"] == 2


def test_old_logs_get_their_turn_although_new_live_jobs_never_stop_coming(stage, monkeypatch):
    ticks = count(time.monotonic(), 0.01)
    clock = SimpleNamespace(monotonic=ticks.__next__, time=time.time, thread_time=time.thread_time)
    monkeypatch.setattr(collector, "time", clock)
    monkeypatch.setattr(collector, "AT_ONCE", 2)
    monkeypatch.setattr(collector, "GATHER_SECONDS", 0.5)
    monkeypatch.setattr("monitor.pipeline.live_first.HEAD_START_SECONDS", 0.05)
    loop = stage.up()._loop
    for number in range(6):
        stage.write(f"earlier{number}/train.log", trainer_log(20, 20), age=3600)
    for number in range(20):
        stage.write(f"live{number}/train.log", trainer_log(10, 20))
        loop._collector.notice(loop._follower.survey(at_rest=False))
        loop._collector.work()
    assert "earlier0" in {run["name"] for run in stage.runs()}


def finish_jobs(stage, count=8):
    for number in range(count):
        stage.write(f"job{number}/train.log", trainer_log(20, 20), age=100 - number)
    stage.up().wait(1).wait(1)
    # Runs leave memory two at a time, so the last one to be read may be waiting for a second.
    assert len(stage.loaded()) <= 3
    stage._loop._collector._unload_ended_runs()
    assert sorted(run.state.name for run in stage.loaded()) == ["job6", "job7"]
    return {run["name"]: run for run in stage.runs()}


def test_a_finished_run_comes_back_when_it_is_launched_again(stage):
    before = finish_jobs(stage)
    stage.write("job0/train.log", "\n" + trainer_log(30, 40, nan_from=20)).wait(1)
    run = next(run for run in stage.runs() if run["name"] == "job0")
    assert (run["id"], run["attempt"], run["step"]) == (before["job0"]["id"], 2, 30)
    assert (len(stage.runs()), stage.sent()) == (8, ["nan"])


def test_a_finished_run_gets_a_save_that_comes_late(stage):
    finish_jobs(stage)
    for name, content in checkpoints.trainer_files(20).items():
        stage.write(f"job1/out/checkpoint-20/{name}", content)
    runs = stage.wait(1).runs()
    assert [run["name"] for run in runs if run["checkpoints"]] == ["job1"]
    assert len(runs) == 8


def test_a_finished_run_that_is_deleted_or_moved_keeps_its_history(stage):
    before = finish_jobs(stage)
    shutil.rmtree(stage.folder / "job0")
    (stage.folder / "job1").rename(stage.folder / "best")
    after = {run["name"]: run for run in stage.wait(1).wait(1).runs()}
    assert (after["job0"], after["best"]["id"]) == (before["job0"], before["job1"]["id"])
    assert len(after) == 8
