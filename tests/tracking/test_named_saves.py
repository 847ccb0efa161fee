"""What a log says of its saves, joined with what is on disk."""

from tests.support import checkpoints
from tests.support.logs import loop_log, trainer_state


def save_after(stage, step, name):
    stage.write("train.log", loop_log(step - 9, step) + f"Saving checkpoint to {name}\n").wait(9)
    [run] = stage.runs()
    return {each["name"]: (each["step"], each["status"]) for each in run["checkpoints"]}


def test_a_file_that_is_saved_over_takes_the_step_of_each_save(stage):
    stage.write("train.log", loop_log(1, 10)).write("ckpt.pt", checkpoints.torch_zip(), age=60).up()
    for step in (20, 30):
        assert save_after(stage, step, "ckpt.pt") == {"ckpt.pt": (step, "whole")}


def test_a_save_that_a_later_one_has_replaced_is_deleted(stage):
    stage.write("step_30.pt", checkpoints.torch_zip(), age=60).write("train.log", loop_log(1, 10))
    saves = save_after(stage.up(), 20, "step_20.pt")
    assert saves == {"step_20.pt": (20, "deleted"), "step_30.pt": (30, "whole")}


def test_a_state_file_that_goes_back_is_another_launch(stage):
    stage.write("trainer_state.json", trainer_state(90, 1000)).up().wait(600)
    stage.write("trainer_state.json", trainer_state(20, 1000, seed=1), mode="wb").wait(9)
    assert stage.outcome()[1:] == (2, 20)
