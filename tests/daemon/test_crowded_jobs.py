"""A job with very many rank logs or checkpoints shares transactions, and loses nothing by it."""

import math

import pytest
from sqlalchemy import text

from monitor.pipeline import growth
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.watched_run import WatchedRun
from monitor.store.engine.errors import StoreUnavailable
from tests.support import checkpoints
from tests.support.daemon import eventually, scan
from tests.support.logs import loss_at, megatron_line, megatron_log, trainer_state
from tests.support.stage import Stage

RANKS = 20


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "SAVE_SECONDS_PER_FILE", 600)
    monkeypatch.setattr(growth, "LONGEST_UNSAVED", 600)
    monkeypatch.setattr(growth, "LONGEST_REST", 0)
    stage = Stage(tmp_path, monkeypatch)
    for rank in range(RANKS):
        stage.write(f"rank{rank}.log", megatron_log(1, 10))
    yield stage.up().wait(1)
    stage.down()


def take_step(stage, step, **options):
    for rank in range(RANKS):
        stage.write(f"rank{rank}.log", megatron_line(step, **options))
    return stage.wait(0)


def records_at(stage, step):
    with stage.database.read() as connection:
        return connection.scalar(text(f"SELECT count(*) FROM records WHERE step = {step}"))


def test_a_run_is_saved_once_for_the_lines_of_all_its_ranks(stage, monkeypatch):
    saves, save = [], WatchedRun.save
    monkeypatch.setattr(WatchedRun, "save", lambda *a, **k: saves.append(save(*a, **k)))
    take_step(take_step(stage, 11), 12).save()
    assert (records_at(stage, 11), records_at(stage, 12), len(saves)) == (RANKS, RANKS, 1)


def test_a_save_that_was_put_off_comes_with_no_further_line(stage, monkeypatch):
    monkeypatch.setattr(growth, "SAVE_SECONDS_PER_FILE", 0.01)
    take_step(stage, 11)
    eventually(lambda: records_at(stage.wait(0), 11) == RANKS)


def test_a_run_that_was_not_saved_lately_is_saved_with_its_lines(stage):
    [run] = stage.loaded()
    run.saved_at -= growth.LONGEST_UNSAVED
    assert records_at(take_step(stage, 11), 11) == RANKS


def test_an_alert_in_one_rank_is_saved_at_once_with_all_that_waited(stage):
    assert records_at(take_step(stage, 11), 11) == 0
    stage.write("rank7.log", megatron_line(12, loss=float("nan"))).wait(0)
    assert (records_at(stage, 11), stage.sent()) == (RANKS, ["nan"])


def test_lines_that_were_not_saved_before_a_kill_are_stored_once(stage):
    take_step(take_step(stage, 11).save(), 12).down().up().wait(1)
    assert (records_at(stage, 11), records_at(stage, 12)) == (RANKS, RANKS)


def test_a_rotated_log_loses_no_line_that_was_not_saved(stage):
    take_step(stage, 11)
    (stage.folder / "rank3.log").rename(stage.folder / "rank3.log.1")
    take_step(stage, 12).wait(0).down().up().wait(1)
    assert (records_at(stage, 11), records_at(stage, 12)) == (RANKS, RANKS)


def test_lines_that_come_while_the_run_rests_are_read_after_it(stage, monkeypatch):
    monkeypatch.setattr(growth, "LONGEST_REST", 0.2)
    take_step(take_step(stage, 11), 12)
    eventually(lambda: records_at(stage.wait(0).save(), 12) == RANKS)


@pytest.mark.parametrize("loss", [math.nan, math.inf])
def test_an_unusual_line_in_any_log_of_a_resting_run_is_read_at_once(stage, monkeypatch, loss):
    monkeypatch.setattr(growth, "LONGEST_REST", 600)
    monkeypatch.setattr(growth, "REST_FACTOR", 1e9)
    take_step(take_step(stage, 11), 12).write("rank7.log", megatron_line(13, loss=loss)).wait(0)
    assert (records_at(stage, 12), stage.sent()) == (1, ["nan"])


def test_a_shared_transaction_that_fails_is_undone_whole_and_read_again(stage, monkeypatch):
    def fail(*_, **__):
        raise StoreUnavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(WatchedRun, "save", fail)
        with pytest.raises(StoreUnavailable):
            take_step(stage, 11).save()
    assert records_at(stage, 11) == 0
    assert records_at(stage.down().up().wait(1), 11) == RANKS


def save_states(folder, states):
    for step, state in states.items():
        files = checkpoints.trainer_files(step) | {"trainer_state.json": state.encode()}
        checkpoints.save(folder / f"checkpoint-{step}", files)


def test_state_files_that_later_ones_repeat_are_not_parsed(tmp_path):
    save_states(tmp_path, {step: trainer_state(step, 400) for step in range(10, 401, 10)})
    [run] = scan(tmp_path)
    assert (len(run["files"]), len(run["checkpoints"])) == (21, 40)
    assert (run["metrics"]["loss"]["count"], run["metrics"]["loss"]["last"]) == (40, loss_at(400))


def test_a_state_file_with_a_history_of_its_own_is_read(tmp_path):
    states = {step: trainer_state(step, 400) for step in range(10, 401, 10)}
    states[200] = trainer_state(200, 400, seed=5)
    states[250] = states[250][:-30]
    save_states(tmp_path, states)
    [run] = scan(tmp_path)
    read = {int(name.split("/")[-2].removeprefix("checkpoint-")) for name in run["files"]}
    assert {step for step in read if 100 < step < 300} == {190, 200, 240}


def test_a_nan_goes_ahead_of_the_ordinary_lines_of_other_runs(tmp_path, monkeypatch):
    stage, read = Stage(tmp_path, monkeypatch), []
    for job in range(8):
        stage.write(f"job{job}/train.log", megatron_log(1, 10, seed=job))
    stage.up().wait(1)
    parse = FollowedFile.parse
    monkeypatch.setattr(FollowedFile, "parse", lambda f, c: read.append(f.label) or parse(f, c))
    for job in range(8):
        stage.write(f"job{job}/train.log", megatron_line(11, loss=math.nan if job == 5 else None))
    stage.wait(0).down()
    assert (read[0], len(read)) == ("job/job5/train.log", 8)
