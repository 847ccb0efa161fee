"""Jobs that print no training loss still show that they train, and so that they hang."""

import pytest

from tests.support.scanning import run_of

EPOCHS = {
    "an accuracy": "Epoch {n}/5 | Acc: 9{n}.1%\n",
    "an evaluation loss": "Epoch: {n}/5, validation loss: 0.{m}\n",
    "scores below headings": "Epoch {n}/5\n8{n}.3\n",
}


def scan(folder, line, epochs):
    return run_of(folder, {"train.log": "".join(line.format(n=n, m=9 - n) for n in epochs)})


def codes(run):
    return [note["code"] for note in run["notes"]]


@pytest.mark.parametrize("shown", EPOCHS)
def test_epochs_that_go_by_are_training_but_no_sign_of_health(tmp_path, shown):
    assert codes(scan(tmp_path, EPOCHS[shown], [1, 2, 3])) == ["no_loss"]


@pytest.mark.parametrize("shown", EPOCHS)
def test_one_epoch_may_be_only_an_evaluation(tmp_path, shown):
    assert codes(scan(tmp_path, EPOCHS[shown], [1])) == ["no_steps"]


def test_the_last_epochs_score_is_the_finish(tmp_path):
    run = scan(tmp_path, EPOCHS["an accuracy"], [1, 2, 3, 1, 2, 3, 4, 5])
    assert (run["state"], run["attempt"]) == ("finished", 2)


@pytest.mark.parametrize(
    ("scores", "evaluations"),
    [
        ("validation_0-rmse:{}", 3),
        ("valid_0's rmse: {}\tvalid_0's l1: 0.1", 3),
        ("valid_0's auc: {}", 0),
        ("train-auc:{}\tvalid-auc:0.5", 0),
    ],
)
def test_boosting_rounds_are_steps_whatever_they_score(tmp_path, scores, evaluations):
    log = "".join(f"[{n}]\t{scores.format(9 / n)}\n" for n in (10, 20, 30))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["step"], len(run["eval_loss"]), run["loss"]) == (30, evaluations, {})


def test_closing_words_end_a_log_of_bare_headings(tmp_path):
    log = "".join(f"Epoch {n}/5\n" for n in range(1, 6)) + "Done\n"
    assert run_of(tmp_path, {"train.log": log})["state"] == "finished"


def test_an_epoch_in_brackets_is_no_boosting_round(tmp_path):
    lines = (
        f"[{n}, {10 * n}] loss: {9 / n}\n[{n}] validation loss: {8 / n}\n" for n in range(1, 6)
    )
    assert list(run_of(tmp_path, {"train.log": "".join(lines)})["eval_loss"]) == [
        10,
        20,
        30,
        40,
        50,
    ]
