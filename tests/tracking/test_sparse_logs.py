"""Logs that say little: numbers named only for their split, lone summaries, unlabelled bars."""

import pytest

from tests.support.logs import TRACEBACK, bar, loss_at, loss_dict
from tests.support.scanning import run_of

FALLING = [1.9, 1.4, 1.1, 0.9, 0.8, 0.75]


def epochs(form, values=FALLING):
    return "".join(form.format(e=e, x=x, v=x + 0.5) + "\n" for e, x in enumerate(values, 1))


def facts(run, name):
    metric = run["metrics"][name]
    return metric["count"], metric["first"], metric["last"]


def test_a_falling_number_called_train_is_guessed_to_be_the_loss(tmp_path):
    run = run_of(tmp_path, {"train.log": epochs("Epoch {e}/6 | train={x:.2f} val={v:.2f}")})
    assert (facts(run, "loss"), facts(run, "eval_loss")) == ((6, 1.9, 0.75), (6, 2.4, 1.25))
    assert "loss_guessed" in [note["code"] for note in run["notes"]]


def test_it_may_stand_alone_below_its_epoch(tmp_path):
    run = run_of(tmp_path, {"train.log": epochs("Epoch #{e}\nTrain: {x:.2f}")})
    assert facts(run, "loss") == (6, 1.9, 0.75)


@pytest.mark.parametrize("scores", [[0.2, 0.4, 0.5, 0.6, 0.7], [0.92, 0.91, 0.9, 0.89, 0.95]])
def test_one_that_rises_or_wavers_is_a_score(tmp_path, scores):
    run = run_of(tmp_path, {"train.log": epochs("Epoch {e}: Train: {x:.2f} Val: {v:.2f}", scores)})
    assert "loss" not in run["metrics"]


def test_the_meters_means_are_the_curve_only_if_no_batch_is_printed(tmp_path):
    mean = "Averaged stats: lr: 0.0001  loss: {x:.4f}"
    alone = run_of(tmp_path / "a", {"train.log": epochs("Start training epoch {e}\n" + mean)})
    batches = "Epoch: [{e}]  [0/2]  loss: {v:.4f}\nEpoch: [{e}]  [1/2]  loss: 3.0\n"
    both = run_of(tmp_path / "b", {"train.log": epochs(batches + mean)})
    assert (facts(alone, "loss"), facts(both, "loss")) == ((6, 1.9, 0.75), (12, 2.4, 3.0))


def test_evaluations_below_unlabelled_bars_do_not_replace_each_other(tmp_path):
    bars = f"{bar(25, 25)}\n{bar(7, 7)}\n"
    run = run_of(tmp_path, {"train.log": epochs(bars + "Validation loss: {x:.2f}")})
    assert facts(run, "eval_loss") == (6, 1.9, 0.75)


def test_a_unit_that_stands_apart_is_no_column(tmp_path):
    rows = epochs("{e}      {x:.4f}      {v:.4f}     0.55 s")
    run = run_of(tmp_path, {"train.log": "Epoch  Train Loss  Test Loss  Time\n" + rows})
    assert facts(run, "eval_loss") == (6, 2.4, 1.25)


def test_the_opening_words_may_give_the_plan(tmp_path):
    log = "Starting training for 4000 steps...\nStep 0 | loss: 2.29\n"
    assert run_of(tmp_path, {"train.log": log})["total_steps"] == 4000


def test_an_error_that_is_caught_in_the_first_step_begins_no_attempt(tmp_path):
    caught = "\n" + TRACEBACK.replace("<module>", "compute_loss")
    log = bar(0, 9) + caught + "".join(f"{bar(n, 9)}\n{loss_dict(n)}\n" for n in range(1, 10))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["state"], run["alerts"]) == (1, "finished", [])


@pytest.mark.parametrize("form", ["step {} loss:{}lr:0.001", "step{} loss{}"])
def test_a_nan_that_runs_into_its_neighbours_is_told(tmp_path, form):
    log = "".join(form.format(n, x) + "\n" for n, x in enumerate([*FALLING, "nan"], 1))
    assert [alert["kind"] for alert in run_of(tmp_path, {"train.log": log})["alerts"]] == ["nan"]


@pytest.mark.parametrize("form", ["{}", "{}  \r", "\x1b[1;32m{}\x1b[0m"])
def test_a_burst_of_evaluations_reads_the_same_however_it_is_dressed(tmp_path, form):
    burst = "".join(form.format(f"val loss {x}") + "\n" for x in (0.5, 0.6, 0.7))
    run = run_of(tmp_path, {"train.log": epochs("step {e} loss {x:.2f}") + burst})
    assert facts(run, "eval_loss") == (1, 0.5, 0.5)


def test_a_bar_over_the_samples_does_not_lend_its_steps_to_the_epochs(tmp_path):
    keras = "Epoch {e}/6\n900/900 [==============================] - 16s 5ms/step - loss: {x:.4f}"
    run = run_of(tmp_path, {"train.log": f"{bar(900, 900)}\n" + epochs(keras)})
    assert (facts(run, "loss"), run["state"]) == ((6, 1.9, 0.75), "finished")


def test_a_word_in_brackets_does_not_make_the_loss_a_counter(tmp_path):
    run = run_of(tmp_path, {"train.log": epochs("Step {e}/6 | Loss (last batch): {x:.2f}")})
    assert facts(run, "loss") == (6, 1.9, 0.75)


def test_a_threads_error_that_the_script_raises_again_is_a_crash(tmp_path):
    frames = """\
  File "event_file_writer.py", line 171, in write
    raise exception
  File "threading.py", line 1045, in _bootstrap_inner
    self.run()
ValueError"""
    log = epochs("step {e} loss {x:.2f}") + TRACEBACK.replace("ValueError", frames)
    assert run_of(tmp_path, {"train.log": log})["state"] == "failed"


@pytest.mark.parametrize(("before", "cause"), [("", None), ("Killed\n", "out_of_memory")])
def test_slurms_afterthought_on_memory_only_explains_a_death(tmp_path, before, cause):
    notice = "slurmstepd: error: Exceeded step memory limit at some point.\n"
    log = epochs("step {e} loss {x:.2f}") + before + notice
    assert run_of(tmp_path, {"train.log": log})["cause"] == cause


def test_lines_with_no_words_are_told_apart_by_their_marks(tmp_path):
    loss = "[0] {0} {1:.4f} 0.41\n[0] {0} IOU: [0.61, 0.82]\n"
    log = "".join(loss.format(step, loss_at(step)) for step in range(10, 401, 10))
    assert run_of(tmp_path, {"train.log": log})["metrics"]["loss"]["count"] == 40


@pytest.mark.parametrize(
    "death",
    [
        TRACEBACK.replace("call last", "calls WITHOUT Sacred internals"),
        "prterun noticed that process rank 1 on node n1 exited on\nsignal 9 (Killed).\n",
    ],
    ids=["Sacred", "Open MPI 5"],
)
def test_a_death_in_a_launchers_own_words_is_a_crash(tmp_path, death):
    run = run_of(tmp_path, {"train.log": epochs("step {e} loss {x:.2f}") + death})
    assert [alert["kind"] for alert in run["alerts"]] == ["crash"]
