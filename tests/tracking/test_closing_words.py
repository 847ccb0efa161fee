"""Scripts end in any words, and print the same words between their stages."""

import pytest

from tests.support.scanning import run_of
from tests.support.text_logs import traceback


def steps(first, last, total=""):
    return "".join(f"step {n}{total} loss {9 / n:.4f}\n" for n in range(first, last + 1))


def state(folder, text):
    return run_of(folder, {"train.log": text})["state"]


@pytest.mark.parametrize(
    "words",
    [
        "Done!",
        "#### all finished ####",
        "[done] best=0.31",
        "==> Finish Train <==",
        "train end. 425.3 s",
        "Final model saved to out/last.zip",
        "** Final test accuracy: 81.2 **",
        "Test perplexity: 77.4",
        "Elapsed time: 242.5 minutes",
        "Execution time: 135.1 seconds",
        "wandb: Synced 5 W&B file(s)",
        "最终模型已保存",
    ],
)
def test_words_that_follow_the_last_step_alone_are_a_finish(tmp_path, words):
    assert state(tmp_path / "once", f"{steps(1, 50)}{words}\nbye\n") == "finished"
    assert state(tmp_path / "before", f"{words}\n{steps(1, 50)}") == "unfinished"
    assert state(tmp_path / "between", f"{steps(1, 50)}{words}\n{steps(51, 60)}") == "unfinished"
    again = f"{steps(1, 50)}{words}\n{steps(51, 60)}{words}\n"
    assert state(tmp_path / "again", again) == "unfinished"


@pytest.mark.parametrize(
    "words",
    [
        "Epoch 3 finished",
        "Waiting for the other ranks to finish",
        "All-reduce did not complete in 600 s",
        "Failed to finish the upload",
        "Estimated finish: 18:40",
        "Loading the validation set: done",
        "Validation complete",
        "Finished saving to out/final/model.pt",
        "40% done",
        "wrote out/final/model.pt",
    ],
)
def test_words_about_one_part_or_about_work_not_yet_done_are_no_finish(tmp_path, words):
    assert state(tmp_path, f"{steps(1, 50)}{words}\n") == "unfinished"


def test_closing_words_hide_neither_steps_left_nor_an_error(tmp_path):
    assert state(tmp_path / "left", steps(1, 50, "/900") + "Done\n") == "unfinished"
    assert state(tmp_path / "error", steps(1, 50) + traceback("KeyError: 1") + "Done\n") == "failed"


def test_a_second_launch_may_end_in_the_words_of_the_first(tmp_path):
    run = run_of(tmp_path, {"train.log": (steps(1, 50) + "Done\n") * 2})
    assert (run["attempt"], run["state"]) == (2, "finished")


def test_closing_words_in_a_file_with_no_steps_may_be_of_any_time(tmp_path):
    files = {"job-7001.out": steps(1, 50), "job-7001.err": "lr 0.1 loss_scale 128\nDone\n"}
    assert run_of(tmp_path, files)["state"] == "unfinished"
