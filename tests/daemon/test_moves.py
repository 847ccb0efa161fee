"""A run whose folder is renamed or moved stays the same run."""

import shutil

import pytest

from monitor.store.alerts import silences
from tests.support import checkpoints
from tests.support.logs import TRACEBACK, loop_log, megatron_log, trainer_state


def failed_run(stage, log="a/logs/train.log"):
    files = checkpoints.trainer_files(50) | {"trainer_state.json": trainer_state(50, 1000)}
    for name, content in files.items():
        stage.write(f"a/out/checkpoint-50/{name}", content, age=100)
    stage.write(log, loop_log(1, 120, nan_from=100)).up().wait(2)
    [run] = stage.runs()
    assert stage.sent() == ["nan"]
    return run


def rename(old, new):
    new.parent.mkdir(exist_ok=True)
    old.rename(new)


def move_to_another_disk(old, new):
    shutil.copytree(old, new)
    shutil.rmtree(old)


@pytest.mark.parametrize("while_down", [False, True])
@pytest.mark.parametrize(
    ("move", "to", "name"),
    [(rename, "b", "b"), (rename, "archive/a", "a"), (move_to_another_disk, "b", "b")],
)
def test_it_keeps_its_id_and_history_and_pages_nobody_again(stage, move, to, name, while_down):
    before = failed_run(stage)
    if while_down:
        stage.down()
    move(stage.folder / "a", stage.folder / to)
    if while_down:
        stage.up()
    [run] = (
        stage.wait(1).write(f"{to}/logs/train.log", loop_log(121, 130, nan_from=1)).wait(1).runs()
    )
    assert (run["id"], run["name"], run["folder"]) == (before["id"], name, str(stage.folder / to))
    assert run["files"] == [file.replace("/a/", f"/{to}/") for file in before["files"]]
    assert (run["attempt"], run["step"], run["metrics"]["loss"]["count"]) == (1, 130, 130)
    assert [(c["status"], c["path"]) for c in run["checkpoints"]] == [
        ("whole", str(stage.folder / to / "out/checkpoint-50"))
    ]
    assert stage.sent() == ["nan"]


@pytest.mark.parametrize("while_down", [False, True])
def test_a_relaunch_under_the_old_name_is_a_new_run(stage, while_down):
    before = failed_run(stage)
    if while_down:
        stage.down()
    rename(stage.folder / "a", stage.folder / "a-old")
    stage.write("a/logs/train.log", loop_log(1, 20, seed=1))
    runs = (stage.up() if while_down else stage).wait(1).runs()
    assert {r["name"]: (r["id"], r["attempt"], r["step"], len(r["checkpoints"])) for r in runs} == {
        "a-old": (before["id"], 1, 120, 1),
        "a": (before["id"] + 1, 1, 20, 0),
    }
    assert stage.sent() == ["nan"]


def test_a_job_that_hangs_after_its_folder_was_renamed_stalls_under_the_new_name(stage):
    stage.write("a/train.log", megatron_log(1, 100)).up().job_lives()
    rename(stage.folder / "a", stage.folder / "b")
    stage.wait(1).write("b/train.log", megatron_log(101, 101)).wait(5000)
    assert [(run["name"], run["state"]) for run in stage.runs()] == [("b", "stalled")]
    assert stage.sent() == ["stall"]


def test_a_silence_covers_the_new_name(stage):
    stage.write("a/train.log", loop_log(1, 60)).up().wait(1)
    with stage.database.write() as connection:
        silences.add(connection, run="a", kind=None, until=2e11, comment="", now=0)
    rename(stage.folder / "a", stage.folder / "b")
    with stage.wait(1).database.read() as connection:
        assert silences.covers(silences.active(connection, 0), "b", "nan")


def test_a_log_that_moves_alone_leaves_the_runs_checkpoints_where_they_are(stage):
    before = failed_run(stage, log="a/slurm-7001.out")
    rename(stage.folder / "a/slurm-7001.out", stage.folder / "a/done/slurm-7001.out")
    [run] = stage.wait(1).runs()
    assert "job/a/done/slurm-7001.out" in run["files"]
    assert (run["checkpoints"], stage.sent()) == (before["checkpoints"], ["nan"])


def test_a_copy_is_a_run_of_its_own(stage):
    failed_run(stage)
    shutil.copytree(stage.folder / "a", stage.folder / "b")
    assert sorted(run["name"] for run in stage.wait(1).runs()) == ["a", "b"]


def test_a_rerun_that_fails_in_the_very_same_words_is_told(stage):
    log = loop_log(1, 200) + TRACEBACK
    stage.write("a/train.log", log).up().wait(400)
    shutil.rmtree(stage.folder / "a")
    stage.wait(1).write("b/train.log", log).wait(400)
    assert (len(stage.runs()), stage.sent()) == (2, ["crash", "crash"])
