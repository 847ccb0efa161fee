"""Hangs that some line might hide, and healthy jobs that might pass for hung."""

import pytest

from tests.support.logs import loss_at


def play(stage, chunks, gap):
    stage.write("train.log", "").up().job_lives()
    for chunk in chunks:
        stage.wait(gap).write("train.log", chunk).job_lives()
    return stage


def idle(stage, minutes):
    for _ in range(minutes):
        stage.wait(60)
    return stage.sent()


@pytest.mark.parametrize(
    "words",
    [
        "Total training time: {n}.00 seconds.",
        "Training finished, starting validation",
        "Early stopping at step 3 due to reaching max kl: 0.02",
    ],
)
def test_words_of_a_finish_that_follow_every_epoch_hide_no_hang(stage, words):
    epochs = (f"Epoch {n}/30, Loss: {loss_at(n):.4f}\n{words.format(n=n)}\n" for n in range(1, 16))
    assert idle(play(stage, epochs, 30), 65) == ["stall"]


def test_such_words_are_still_the_finish_once_the_job_is_gone(stage):
    epochs = (f"Epoch {n}, Loss: {loss_at(n):.4f}\nTotal training time: {n} s\n" for n in range(9))
    play(stage, epochs, 30).wait(1).job_exits()
    assert (idle(stage, 65), stage.outcome()[0]) == ([], "finished")


def test_evaluations_that_were_always_quick_do_not_delay_a_stall(stage):
    epoch = "Epoch {n}/100\n100/100 - 10s - 100ms/step - loss: {loss} - val_loss: 1{loss}\n"
    epochs = (epoch.format(n=n, loss=round(loss_at(9 * n), 4)) for n in range(1, 38))
    assert idle(play(stage, epochs, 10), 12) == ["stall"]


@pytest.mark.parametrize(
    ("line", "sent"),
    [
        ("Trial {n} is over, and scored well\n", []),
        ("Waiting for {n} more nodes\n", ["stall"]),
        ("2026-03-01 10:{n:02}:00 INFO Throughput: 0.0 tokens/s\n", ["stall"]),
    ],
)
def test_output_with_no_step_is_a_sign_of_life_unless_it_complains_or_repeats(stage, line, sent):
    assert play(stage, (line.format(n=n) for n in range(25)), 120).sent() == sent
    assert idle(stage, 35) == ["stall"]


@pytest.mark.parametrize("plan", ["Starting training..., iters: 1000", "Config param steps: 1000"])
def test_a_job_that_vanishes_short_of_the_plan_that_it_printed_has_crashed(stage, plan):
    steps = (f"Iter {n}: Train loss {loss_at(n):.3f}\n" for n in range(10, 100, 10))
    assert idle(play(stage, [f"{plan}\n", *steps], 10).job_exits(), 5) == ["crash"]


def test_an_evaluation_that_counts_aloud_is_no_stall_until_it_stops(stage):
    steps = (f"step {n} loss {loss_at(n):.4f}\n" for n in range(1, 38))
    counts = (f"Processed {n}/5000 images\n" for n in range(50, 5000, 50))
    assert play(stage, [*steps, "Running validation\n", *counts], 27).sent() == []
    assert idle(stage, 35) == ["stall"]


def test_a_second_stage_that_stops_early_too_has_finished(stage):
    epochs = [f"Epoch {n}/50\n100/100 - 20s - loss: {loss_at(n):.4f}\n" for n in range(1, 17)]
    stages = [*epochs[:8], "Epoch 8: early stopping\n", *epochs[8:], "Epoch 16: early stopping\n"]
    assert (idle(play(stage, stages, 20), 65), stage.outcome()[0]) == ([], "finished")
