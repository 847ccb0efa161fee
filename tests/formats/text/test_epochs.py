"""Hand-written loops over whole runs: their epochs, their summaries and their ends."""

import pytest

from monitor.model.events import Batch, Finish, Launch
from tests.support.text_logs import (
    attempt,
    bar,
    of_type,
    read,
    series,
    tracked,
)

BATCHES = "Epoch {0}/2 batch 25/70 loss 0.5\nEpoch {0}/2 batch 50/70 loss 0.5\n"


def values(events, name="loss"):
    return [value for _, value in series(events, name)]


def epochs(step_line, summary="", heading=""):
    """Two epochs of 60 steps, with a loss that falls."""
    lines = []
    for epoch in (1, 2):
        lines.append(heading.format(e=epoch))
        lines += [step_line.format(e=epoch, i=i, loss=10 / (60 * epoch + i - 50)) for i in (30, 60)]
        lines.append(summary.format(e=epoch))
    return "\n".join(lines) + "\n"


def full_bar(total, label="", postfix=""):
    return "".join(bar(n, total, label, postfix) for n in range(total + 1)) + "\n"


@pytest.mark.parametrize(
    "summary",
    [
        "Epoch 1 | Loss: train=0.6 val=0.7 | Acc: train=0.8 val=0.9",
        "EPOCH 1:\nLOSS train 0.6 valid 0.7",
        "Epoch 1: train/val loss: 0.6/0.7",
        "Epoch 1 loss (train/test): 0.6 / 0.7",
        "[Epoch 1] Train Acc: 0.8 Loss: 0.6 | Val Acc: 0.9 loss: 0.7",
        "Epoch 1 Summary:\n  Training:\n    Loss: 0.6\n  Validation:\n    Loss: 0.7",
        "ep 1 tr_loss 0.6 va_loss 0.7",
        "epoch 1 t_loss 0.6 v_loss 0.7",
        "Epoch 1 trainloss=0.6 valloss=0.7",
        "第1轮 训练损失: 0.6, 验证损失: 0.7",
        "Epoch 1: train loss 0.6\nEpoch 1: val loss 0.7\n" * 2,
        "Rank 0, Epoch 1, Loss 0.6\nRank 1, Epoch 1, Loss 0.61\nVal loss 0.7",
        "Epoch 1 loss 0.6 val loss 0.7\nLoss: 0.41",
    ],
)
def test_a_summary_gives_one_loss_of_each_kind(summary):
    events = read(summary + "\n")
    assert (values(events), values(events, "eval_loss")) == ([0.6], [0.7])


@pytest.mark.parametrize(
    "summary",
    [
        "Epoch 001, Loss: 0.6, Train: 0.91, Val: 0.80, Test: 0.79",
        "Epoch 1 | loss 0.6 | val acc 0.8 | aux loss 0.1",
        "Epoch 1 pg_loss 0.6 v_loss 0.7",
        "Epoch 1 loss 0.6\n[EVAL] Win: 10.0%, Draw: 5.0%, Loss: 85.0%",
    ],
)
def test_a_split_named_for_a_score_makes_no_evaluation_loss(summary):
    events = read(summary + "\n")
    assert (values(events), values(events, "eval_loss")) == ([0.6], [])


@pytest.mark.parametrize(
    "text",
    [
        epochs("Iter [{i}/60] loss {loss}", "Epoch {e} done, val loss 0.7"),
        epochs("Iter {i}/60 loss {loss}", "Epoch {e} accuracy: 0.9"),
        epochs("Iter {i} loss {loss}"),
        epochs(
            "Epoch {e} [{i}/60] loss {loss}", "Epoch {e} [5/10] loss 9\nEpoch {e} [9/10] loss 9"
        ),
        epochs("step {i}/60 - loss: {loss}", "Eval begin...\nstep 5/10 - loss: 9", "Epoch {e}/2"),
        epochs("Epoch {e} step {i} loss {loss}", "Validation\nstep 0 loss 9\nstep 5 loss 9"),
    ],
)
def test_epochs_add_up_whatever_lies_between_them(text):
    assert [step for step, _ in series(read(text))] == [30, 60, 90, 120]


def test_a_loss_that_is_back_at_its_start_is_no_next_epoch():
    events = read("step 10 loss 2.0\nstep 20 loss 1.0\n" * 2)
    assert [step for step, _ in series(events)] == [10, 20, 10, 20]


def test_a_resumed_run_counts_the_epochs_before_it():
    resumed = attempt(read("Epoch [3/4], Step [20/100], Loss: 0.5\n"))
    assert (resumed.step, resumed.total_steps) == (220, 400)


@pytest.mark.parametrize(
    ("form", "numbers"),
    [
        ("Epoch {}/3\nTrain Loss: 0.5", (1, 2, 3)),
        ("Epoch {}/5, Loss: 0.5", (0, 1, 2, 3, 4)),
        (BATCHES + "Epoch {0}/2 val loss 0.7", (1, 2)),
        (BATCHES + "Epoch {0}/2 test accuracy 0.7", (1, 2)),
    ],
)
def test_the_last_epochs_summary_is_the_finish(form, numbers):
    lines = [form.format(number) + "\n" for number in numbers]
    assert not attempt(read("".join(lines[:-1]))).finished
    assert attempt(read("".join(lines))).finished


def test_one_of_many_losses_in_the_last_epoch_is_no_finish():
    assert not attempt(read("Epoch 1/2\nloss=0.9\nloss=0.8\nEpoch 2/2\nloss=0.7\n")).finished


def test_ranks_before_bare_losses_are_not_taken_for_steps():
    assert values(read("0: loss=0.9\n0: loss=0.8\n0: loss=0.7\n")) == [0.9, 0.8, 0.7]


@pytest.mark.parametrize(("scales", "expected"), [((65536, 4), [65536, 4]), ((4, 4), [])])
def test_a_plain_scale_is_a_loss_scale_if_it_begins_as_one(scales, expected):
    text = "".join(f"step {n} loss 0.5 scale {scale}\n" for n, scale in enumerate(scales))
    assert values(read(text), "loss_scale") == expected


def test_an_evaluation_that_stays_on_show_counts_once():
    text = "step 1 loss 0.9\nstep 2 loss 0.8 val_loss 0.7\nstep 3 loss 0.6 val_loss 0.7\n"
    assert series(read(text), "eval_loss") == [(2, 0.7)]


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ("Epoch 1/3\n" + full_bar(30, "Training"), 90),
        (full_bar(30, "Training") + "Epoch 1/3 loss 0.5\n", 90),
        (full_bar(30) + "Epoch 1 loss 0.5\n", None),
        ("GPU available: True\n" + bar(0, 30, "Training"), None),
    ],
)
def test_one_epochs_bar_is_not_the_plan(text, total):
    assert attempt(read(text)).total_steps == total


def test_a_bar_of_epochs_ahead_of_buffered_summaries_ends_with_them():
    text = full_bar(3) + "Epoch 1 loss 0.9\nEpoch 2 loss 0.8\n"
    assert not attempt(read(text)).finished
    assert attempt(read(text + "Epoch 3 loss 0.7\n")).finished


def test_bars_with_no_total_add_up():
    drawing = "\r{0}it [00:0{0},  1.00it/s, loss={1:.4f}]"
    events = read("".join(drawing.format(n % 9 + 1, 1 / (n + 1)) for n in range(27)))
    assert attempt(events).step == 27
    assert not of_type(events, Launch)


def test_the_outer_of_two_bars_tells_the_finish():
    inner = "".join(f"\n{bar(n, 9, '', f'loss=0.{n}')}\x1b[A" for n in range(10))
    text = bar(0, 2) + inner + bar(1, 2) + inner
    assert not of_type(read(text), Finish)
    assert of_type(read(text + bar(2, 2) + "\n"), Finish)


def test_a_loss_that_lightning_sets_once_an_epoch_is_one_reading():
    text, shown = "", "v_num=0"
    for epoch, loss in enumerate((0.9, 0.8)):
        text += "".join(bar(n, 5, f"Epoch {epoch}", shown) * 2 for n in range(6))
        shown = f"v_num=0, train_loss={loss}"
        text += bar(5, 5, f"Epoch {epoch}", shown)
    events = read(text + "\n")
    assert series(events) == [(5, 0.9), (10, 0.8)]
    assert len(of_type(events, Batch)) == 2


def test_a_rounded_copy_of_the_last_evaluation_is_none():
    text = "step 1 loss 0.9\nstep 1 val loss 0.7123\nstep 2 loss train: 0.8, val: 0.712\n"
    assert values(read(text), "eval_loss") == [0.7123]


def keras_epoch(heading, loss):
    return f"{heading}\n50/50 [======] - 5s 100ms/step - loss: {loss}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (keras_epoch("Epoch 1/1", 0.9) + keras_epoch("Epoch 1/1", 0.8), [(50, 0.9), (100, 0.8)]),
        (keras_epoch("", 0.9) + keras_epoch("", 0.8), [(50, 0.9), (100, 0.8)]),
        (keras_epoch("Epoch 1/5", 0.9) + keras_epoch("Epoch 1/5", 0.8), [(50, 0.9), (50, 0.8)]),
        (keras_epoch("Epoch 1/5", 0.9) + keras_epoch("Evaluating", 0.8), [(50, 0.9)]),
    ],
    ids=["fits of one epoch", "with no heading", "a relaunch", "evaluate"],
)
def test_what_follows_a_keras_epoch(text, expected):
    assert series(read(text)) == expected


def test_lightnings_checkpoint_messages_stand_in_for_a_missing_bar():
    events = read(
        "Epoch 0, global step 100: 'val_loss' reached 0.70000 (best 0.70000), saving model to 'a'\n"
        "Epoch 1, global step 200: 'val_loss' was not in top 1\n"
    )
    assert attempt(events).step == 200
    assert series(events, "eval_loss") == [(100, 0.7)]


@pytest.mark.parametrize(
    ("text", "total", "finished"),
    [
        (epochs("Epoch {e}/2 batch {i} loss {loss}"), 120, True),
        ("num_epochs : 3\n" + epochs("Epoch {e} batch {i}/60 loss {loss}"), 180, False),
        ("train_steps = 60\nstep 30 loss 0.9\nstep 60 loss 0.8\n", 60, True),
        ("Training for 5 epochs\nEpoch 0/4 batch 9/60 loss 0.9\n", 300, False),
        ("step 30/90 | loss 0.9 | epoch 1\n", 90, False),
        (epochs("Epoch {e}/2 step {i}/70 loss {loss}", "Epoch {e} done, mean loss 0.5"), 140, True),
    ],
    ids=["epoch's length", "epochs", "steps", "from zero", "trailing epoch", "bare summary"],
)
def test_the_plan_is_put_together_from_several_lines(text, total, finished):
    run = tracked(read(text))[0]
    assert (run.planned_steps(run.attempt), run.attempt.finished) == (total, finished)


@pytest.mark.parametrize(
    "text",
    [
        epochs(
            "epoch: {e} batch: {i} loss: {loss}",
            "=> Validation Epoch\nepoch: -1 batch: 1 loss: 9.0",
        ),
        epochs("Epoch and iter {e} {i} loss {loss}", "Testing", "Epoch {e} started on a cold day"),
        epochs(
            "Epoch {e} step {i} loss {loss}", "Train batches[9] loss 9\nEval batches[9] loss 0.7"
        ),
    ],
)
def test_an_evaluation_swallows_no_epoch(text):
    assert [step for step, _ in series(read(text))] == [30, 60, 90, 120]


@pytest.mark.parametrize("banner", ["Total Timesteps: 50,000", "  decay_step 1000"])
def test_a_setting_is_not_the_step_of_an_epochs_loss(banner):
    text = f"{banner}\nEpoch 1: loss 0.9\nEpoch 2: loss 0.8\n"
    assert series(read(text)) == [(None, 0.9), (None, 0.8)]


def test_a_bar_that_shows_both_losses_gives_them_one_step():
    text = "".join(bar(n, 3, "", f"train_loss=0.{9 - n}, val_loss=1.{9 - n}") for n in (1, 2, 3))
    assert series(read(text + "\n"), "eval_loss") == [(1, 1.8), (2, 1.7), (3, 1.6)]
