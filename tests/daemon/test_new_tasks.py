"""A job that says what else it is doing gets the time of a first evaluation for it."""

import pytest

from tests.support.logs import loop_log, loss_at, saving_to


def train(stage, before_each_step=""):
    stage.up()
    for step in range(1, 38):
        stage.write("train.log", before_each_step.format(step) + loop_log(step, step)).wait(10)
        if step % 9 == 0:
            stage.write("train.log", "Evaluating...\n").wait(5).write("train.log", "val loss 1.5\n")
    return stage


@pytest.mark.parametrize(
    "words", ["Generating samples and computing FID...\n", "==> Building the index\n" * 4]
)
def test_new_work_may_take_half_an_hour(stage, words):
    train(stage).write("train.log", words).wait(1)
    assert stage.wait(1700).sent() == []
    assert stage.wait(200).sent() == ["stall"]


@pytest.mark.parametrize("words", ["Sampling batch {}\n", "Sampling the next batch\n"])
def test_work_that_comes_with_each_step_is_not_new(stage, words):
    train(stage, words).write("train.log", words.format(38)).wait(1)
    assert stage.wait(160).sent() == ["stall"]


def test_work_is_over_once_steps_have_come_in_another_file(stage):
    stage.up().write("train.log", saving_to("job") + "Compiling the model...\n")
    stage.write("metrics.csv", "step,loss\n").wait(5)
    for step in range(1, 38):
        stage.write("metrics.csv", f"{step},{loss_at(step)}\n").wait(10)
    assert stage.wait(160).sent() == ["stall"]
