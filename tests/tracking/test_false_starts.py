"""Launches that end before their first step, and first lines that are no sign of a launch."""

from tests.support.scanning import run_of
from tests.support.text_logs import traceback

LOSS = "Train loss: 0.5\n"
ARGUMENTS = "Namespace(lr=0.1, seed=1)\n"


def opening(at):
    return f"2026-03-01 10:{at} INFO Loading the data sets\n2026-03-01 10:{at} INFO Epoch 1/9\n"


def scan(folder, *parts):
    return run_of(folder, {"train.log": "".join(parts)})


def test_each_launch_that_reached_its_first_epoch_is_an_attempt(tmp_path):
    run = scan(tmp_path, *map(opening, ("00:00", "05:00", "09:00")), LOSS, opening("30:00"))
    assert (run["attempt"], run["alerts"]) == (4, [])


def test_a_slower_ranks_opening_is_no_launch(tmp_path):
    assert scan(tmp_path, opening("00:00"), opening("00:01"), LOSS)["attempt"] == 1


def test_workers_that_print_the_first_line_again_are_no_launch(tmp_path):
    epochs = (f"Epoch {n}/9\nUsing device cuda\nTrain loss: 0.{9 - n}\n" for n in range(5))
    assert scan(tmp_path, "Using device cuda\n", *epochs)["attempt"] == 1


def test_a_log_that_opens_in_its_loop_has_no_banner(tmp_path):
    steps = (f"rollout batch {n} is ready\nrl_loss: 0.{n + 1}\n" for n in range(8))
    run = scan(tmp_path, *steps)
    assert (run["attempt"], len(run["loss"])) == (1, 8)


def test_a_numbered_start_of_training_is_an_epochs(tmp_path):
    epochs = (f"start eval\neval loss: 0.5\nstart train {n}/9\nloss: 0.{9 - n}\n" for n in range(4))
    assert scan(tmp_path, *epochs)["attempt"] == 1


def test_arguments_that_left_the_buffer_after_the_error_do_not_hide_it(tmp_path):
    run = scan(tmp_path, traceback("NameError: no model"), ARGUMENTS)
    assert (run["state"], [alert["kind"] for alert in run["alerts"]]) == ("failed", ["crash"])


def test_steps_below_them_show_that_the_error_was_harmless(tmp_path):
    steps = (f"step {n} loss 0.{9 - n}\n" for n in range(1, 5))
    run = scan(tmp_path, traceback("ImportError: no plots"), ARGUMENTS, *steps)
    assert (run["state"], run["attempt"], run["alerts"]) == ("unfinished", 1, [])


def test_a_later_error_below_them_is_the_cause(tmp_path):
    run = scan(tmp_path, traceback("ImportError: no plots"), ARGUMENTS, traceback("KeyError: 'x'"))
    assert "KeyError" in run["alerts"][-1]["summary"]
