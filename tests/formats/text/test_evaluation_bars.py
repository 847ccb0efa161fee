"""Evaluations whose loss is shown only while they run."""

import pytest

from tests.support.scanning import run_of
from tests.support.text_logs import bar, read


def epoch(n, evaluation, label="Validate", name="val_loss"):
    training = (bar(i, 8, f"Epoch {n}", f"loss={9 - n - i / 10:.1f}") for i in range(1, 9))
    evaluating = (bar(i, 3, label, f"{name}={loss}") for i, loss in ((1, 7.7), (2, evaluation)))
    return "".join(training) + "\n" + "".join(evaluating) + "\n"


@pytest.mark.parametrize("name", ["val_loss", "loss"])
def test_the_last_loss_in_the_bar_is_the_evaluations(tmp_path, name):
    run = run_of(tmp_path, {"train.log": epoch(1, 0.5, name=name) + epoch(2, 0.4, name=name)})
    assert (run["eval_loss"], len(run["loss"])) == ({8: 0.5, 16: 0.4}, 16)


def test_a_nan_in_it_is_told(tmp_path):
    run = run_of(tmp_path, {"train.log": epoch(1, 0.5) + epoch(2, "nan") + epoch(3, "nan")})
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("nan", 16)]


def test_a_line_that_sums_it_up_is_preferred(tmp_path):
    log = "".join(epoch(n, 0.9) + f"Validation loss: 0.{n}\n" for n in (1, 2)) + epoch(3, 0.9)
    assert run_of(tmp_path, {"train.log": log})["eval_loss"] == {8: 0.1, 16: 0.2}


def test_the_test_set_is_not_mixed_in(tmp_path):
    log = "".join(epoch(n, 0.5) + bar(3, 3, "Test", "loss=0.8") + "\n" for n in (1, 2))
    assert run_of(tmp_path, {"train.log": log})["eval_loss"] == {8: 0.5, 16: 0.5}


def test_it_reads_the_same_however_it_is_cut():
    log = epoch(1, 0.5) + epoch(2, 0.4)
    assert read(log, cuts=range(0, len(log), 37), restore=True) == read(log)


def test_a_shorter_loop_that_prints_as_training_does_ends_on_its_loss(tmp_path):
    def loop(size, loss):
        return "".join(f" [{i}/{size}] Loss: {loss + size - i}\n" for i in range(1, size + 1))

    log = "".join(f"Epoch: {n}\n" + loop(9, 5.5 - n) + loop(4, 0.5 + n) for n in range(3))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["eval_loss"], len(run["loss"])) == ({9: 0.5, 18: 1.5, 27: 2.5}, 27)


def test_a_bar_that_opens_on_the_mean_of_nothing_has_no_nan(tmp_path):
    opening = "\r  0%|          | 0/8 [00:00<?, ?it/s, loss=inf]"
    run = run_of(tmp_path, {"train.log": opening + bar(1, 8, "", "loss=2.5") + "\n"})
    assert (run["loss"], run["alerts"]) == ({1: 2.5}, [])


@pytest.mark.parametrize(
    "other",
    [
        {"train.out": "Epoch 1: val loss 0.1\nEpoch 2: val loss 0.2\n"},
        {"history.csv": "epoch,val_loss\n1,0.1\n2,0.2\n"},
    ],
)
def test_the_evaluations_in_another_file_are_preferred(tmp_path, other):
    run = run_of(tmp_path, {"train.err": epoch(1, 0.9) + epoch(2, 0.9)} | other)
    assert run["eval_loss"] == [0.1, 0.2]
