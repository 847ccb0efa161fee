"""Scripts that many projects have copied, each in its own wording."""

import math

import pytest

from tests.support.logs import TRACEBACK, loop_log
from tests.support.scanning import run_of
from tests.support.text_logs import bar


def scan(folder, lines, name="train.log"):
    return run_of(folder, {name: "".join(lines)})


def kinds(run):
    return [alert["kind"] for alert in run["alerts"]]


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("train.log", "", "[Epoch 0/200] [Batch {n}/938] [D loss: {d:f}] [G loss: {g:f}]\n"),
        ("train.log", "", "Step [{n}/1000] d_loss: {d:.4f}, g_loss: {g:.4f}\n"),
        ("losses.csv", "step,d_loss,g_loss\n", "{n},{d},{g}\n"),
        ("losses.csv", "step,Loss/D,Loss/G\n", "{n},{d},{g}\n"),
    ],
)
def test_a_discriminator_that_its_generator_catches_up_with_is_healthy(
    tmp_path, name, header, line
):
    def at(n):
        caught_up = 1 / (1 + math.exp((200 - n) / 40))
        d = (0.7 * math.exp(-n / 8) + 0.05 + 0.62 * caught_up) * (1 + math.sin(n * 13) / 9)
        return line.format(n=n, d=d, g=3.75 - 3 * caught_up)

    run = scan(tmp_path, [header, *map(at, range(1, 900))], name)
    assert (kinds(run), round(run["loss"][1], 1)) == ([], 0.7)


def test_spacys_table(tmp_path):
    header = "E    #       LOSS TOK2VEC  LOSS NER  ENTS_F  SCORE \n---  ------  ------------\n"
    losses = {0: "0.00", 200: "102.41", 400: "233.70", 600: "nan"}
    rows = (f"  0  {n:6}  {loss:>12}  {loss:>8}   51.32    0.51\n" for n, loss in losses.items())
    run = scan(tmp_path, [header, *rows])
    assert (list(run["loss"]), kinds(run)) == (list(losses), ["nan"])


def test_a_loop_that_is_nan_from_its_first_line_is_no_table(tmp_path):
    run = scan(tmp_path, ["epoch 1/600\n", *(f"{n}/16, train_loss: nan\n" for n in range(1, 17))])
    assert kinds(run) == ["nan"]


def test_yaml_spells_nan_with_a_point(tmp_path):
    losses = enumerate(["9.5", "9.1", "8.7", ".nan"], 1)
    lines = (f"training_iteration: {n}\ntotal_loss: {loss}\n" for n, loss in losses)
    assert kinds(scan(tmp_path, lines)) == ["nan"]


def test_the_mean_in_the_last_line_of_a_test_loop_is_its_loss(tmp_path):
    def epoch(e):
        yield from (f"Epoch: [{e}][{n}/500]\tLoss 2.{n} (2.5)\n" for n in range(1, 500, 100))
        yield from (f"Test: [{n}/196]\tLoss 7.{n} ({e}.{n})\n" for n in (1, 91, 181))
        yield " *   Acc@1 51.200 Acc@5 79.110\n"

    run = scan(tmp_path, (line for e in range(3) for line in epoch(e)))
    assert list(run["eval_loss"].values()) == [0.181, 1.181, 2.181]


def test_an_evaluations_perplexity_is_no_training_loss(tmp_path):
    run = scan(tmp_path, (f"epoch {n}: perplexity: 2{n}.5 eval_loss: 3.{n}\n" for n in (0, 1, 2)))
    assert (run["loss"], run["eval_loss"]) == ({}, [3.0, 3.1, 3.2])


def test_a_loss_in_brackets_at_the_end_of_a_bars_label(tmp_path):
    label = "Training Epoch: 1/3, step {}/9 completed (loss: 0.{})"
    run = scan(tmp_path, (bar(n + 1, 9, label.format(n, 9 - n)) for n in range(4)))
    assert run["loss"] == {1: 0.9, 2: 0.8, 3: 0.7, 4: 0.6}


def test_two_handlers_that_each_print_the_step_and_then_its_dict(tmp_path):
    def step(n):
        for message in (
            f"Step {n} per-step time 0.3s",
            f"{{'Loss/total_loss': {900 / n},\n 'lr': 1}}",
        ):
            yield f"INFO:tensorflow:{message}\nI0301 10:00:00.123456 140 lib.py:705] {message}\n"

    steps = range(100, 600, 100)
    assert list(scan(tmp_path, (line for n in steps for line in step(n)))["loss"]) == list(steps)


@pytest.mark.parametrize(
    ("command", "state"), [("nvidia-smi -l 60", "finished"), ("python a.py", "failed")]
)
def test_a_job_script_may_kill_its_gpu_monitor(tmp_path, command, state):
    notice = f"slurm_script: line 30: 31337 Killed                  {command}\n"
    assert scan(tmp_path, [loop_log(1, 1000), notice])["state"] == state


def test_spawn_says_which_process_raised_the_error(tmp_path):
    wrapped = "ProcessRaisedException: \n\n-- Process 2 terminated with the following error:"
    run = scan(
        tmp_path, [loop_log(1, 9), TRACEBACK.replace("ValueError: bad batch", wrapped), TRACEBACK]
    )
    assert run["alerts"][0]["culprit"]["rank"] == 2


@pytest.mark.parametrize(
    "words",
    [
        "Monitored metric val_loss = nan is not finite. Signaling Trainer to stop.",
        "Batch 12: Invalid loss, terminating training",
        "NaN loss detected at step 471, aborting.",
        "WARNING: non-finite loss, skipping batch",
    ],
)
def test_a_guard_that_keeps_a_nan_from_being_printed_still_tells_of_it(tmp_path, words):
    assert kinds(scan(tmp_path, [loop_log(1, 47), f"{words}\n"])) == ["nan"]


@pytest.mark.parametrize(
    "words",
    [
        "NaN loss count: 0",
        "nan_loss: 0",
        "Early stopping patience: 5",
        "Early stopping on val_loss",
        "No improvement for 2 epochs, stopping in 3 more",
        "EarlyStopping counter: 3 out of 7",
        "Early stopping: no improvement for 2/5 epochs",
    ],
)
def test_talk_of_a_guard_is_neither_a_nan_nor_a_finish(tmp_path, words):
    run = scan(tmp_path, [loop_log(1, 47), f"{words}\n"])
    assert (run["state"], kinds(run)) == ("unfinished", [])
