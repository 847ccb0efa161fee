"""Which earlier run a resumed log goes on from, where several might fit or none should."""

import pytest

from tests.support.logs import TIME_LIMIT, TRACEBACK, loop_log, loss_at, saving_to, trainer_state

HOUR = 3600


def resumed(step, last, seed=0):
    return f"Resuming from step {step}\n" + loop_log(step + 1, last, seed)


def files_of_each_run(stage):
    return sorted(
        sorted(path.removeprefix("job/") for path in run["files"]) for run in stage.up().runs()
    )


def test_not_one_that_stopped_far_short_of_the_checkpoint(stage):
    stage.write("a.log", loop_log(1, 40) + TRACEBACK, age=HOUR).write("b.log", resumed(300, 330))
    assert files_of_each_run(stage) == [["a.log"], ["b.log"]]


def test_not_one_that_has_finished(stage):
    stage.write("a.log", loop_log(900, 1000), age=HOUR).write("b.log", resumed(950, 980))
    assert files_of_each_run(stage) == [["a.log"], ["b.log"]]


def test_one_that_just_fell_silent_at_the_same_loss(stage):
    stage.write("a.log", loop_log(1, 110), age=HOUR).write("b.log", resumed(100, 130))
    assert files_of_each_run(stage) == [["a.log", "b.log"]]


def test_of_two_that_stopped_there_the_one_whose_loss_goes_on(stage):
    for seed, name in ((0, "sft-4101.out"), (9, "sft-4102.out")):
        stage.write(name, loop_log(1, 100, seed) + TIME_LIMIT, age=HOUR)
    stage.write("sft-4103.out", resumed(100, 130, seed=9))
    assert files_of_each_run(stage) == [["sft-4101.out"], ["sft-4102.out", "sft-4103.out"]]


def test_one_in_a_folder_above_that_saves_to_the_same_place(stage):
    opening = saving_to("/scratch/bert/ckpt")
    stage.write("first.log", opening + loop_log(1, 110) + TRACEBACK, age=HOUR)
    stage.write("retry/second.log", opening + resumed(100, 130))
    assert files_of_each_run(stage) == [["first.log", "retry/second.log"]]


def test_not_one_elsewhere_whose_output_is_also_called_out(stage):
    stage.write("first.log", saving_to("out") + loop_log(1, 110) + TRACEBACK, age=HOUR)
    stage.write("retry/second.log", saving_to("out") + resumed(100, 130))
    assert files_of_each_run(stage) == [["first.log"], ["retry/second.log"]]


def test_not_one_that_saves_somewhere_else(stage):
    stage.write("a.log", saving_to("out/a") + loop_log(1, 110) + TRACEBACK, age=HOUR)
    stage.write("a_resume.log", saving_to("out/branch") + resumed(100, 130))
    assert files_of_each_run(stage) == [["a.log"], ["a_resume.log"]]


def test_not_a_branch_from_the_same_checkpoint(stage):
    stage.write("low.log", resumed(100, 150), age=HOUR).write("high.log", resumed(100, 130))
    assert files_of_each_run(stage) == [["high.log"], ["low.log"]]


@pytest.mark.parametrize("seen_as", ["/workspace/bert", "/mnt/other/runs/bert"])
def test_an_output_folder_that_the_job_saw_at_another_path_is_still_its_own(stage, seen_as):
    stage.write("a.log", saving_to(seen_as) + "step 1 loss 9.5\n")
    stage.write("b.log", saving_to("/workspace/gpt") + "step 1 loss 8.5\n")
    stage.write("runs/bert/trainer_state.json", trainer_state(50, 1000))
    assert files_of_each_run(stage) == [["a.log", "runs/bert/trainer_state.json"], ["b.log"]]


def test_a_second_log_that_has_already_seen_the_death_brings_it_along(stage):
    stage.write("console.log", loop_log(1, 2)).write("bert.log", loop_log(1, 2) + TRACEBACK).up()
    stage.write("console.log", loop_log(3, 9)).wait(1)
    stage.write("bert.log", loop_log(3, 9) + TRACEBACK).wait(1).wait(HOUR)
    assert (stage.outcome(), stage.sent()) == (("failed", 1, 9), ["crash"])


def test_a_table_left_by_the_launch_before_gives_the_history_up_to_the_resume(stage):
    rows = "".join(f"{step},{loss_at(step):.4f}\n" for step in range(1, 141))
    stage.write("metrics.csv", "step,loss\n" + rows, age=HOUR).write("train.log", resumed(100, 120))
    [run] = stage.up().runs()
    loss = run["metrics"]["loss"]
    assert (run["step"], loss["first_step"], loss["count"]) == (120, 1, 120)


def test_a_launch_that_dies_loading_a_checkpoint_of_unknown_step_is_the_next_attempt(stage):
    stage.write("a.log", saving_to("exp") + loop_log(1, 250) + TIME_LIMIT, age=HOUR)
    stage.write("b.log", saving_to("exp") + "Resuming from exp/last.pt\n" + TRACEBACK)
    assert files_of_each_run(stage) == [["a.log", "b.log"]]


def test_a_job_that_starts_from_anothers_weights_and_saves_elsewhere_is_its_own_run(stage):
    stage.write("a.log", saving_to("exp") + loop_log(1, 250) + TIME_LIMIT, age=HOUR)
    stage.write("b.log", "Resuming from exp/last.pt\n" + loop_log(1, 30, seed=1))
    assert files_of_each_run(stage) == [["a.log"], ["b.log"]]


@pytest.mark.parametrize("end", ["Training complete\n", ""], ids=["finished", "may still train"])
def test_a_test_of_a_healthy_runs_weights_is_its_own_run(stage, end):
    stage.write("a.log", saving_to("exp") + loop_log(1, 250) + end, age=60)
    stage.write("b.log", saving_to("exp") + "Resuming from exp/best.pt\n" + TRACEBACK)
    assert files_of_each_run(stage) == [["a.log"], ["b.log"]]
