"""One file may hold many launches, or the output of several processes in pieces."""

import random

import pytest

from tests.support.logs import START, TRACEBACK, bar, loop_log, loss_at, loss_dict
from tests.support.scanning import run_of
from tests.support.text_logs import bar as lightning_bar
from tests.support.text_logs import traceback

SETTINGS = (
    "Namespace(model='unet', data='cells', batch_size=8, lr=0.001, epochs=90, seed=1, workers=4,"
    " weight_decay=0.01, amp=False, device='cuda')\n"
)


def stamped(steps, minute):
    times = (START.replace(minute=minute, second=step % 60) for step in steps)
    lines = zip(times, steps, strict=True)
    return "".join(f"{at} step {step}/900 loss {loss_at(step, minute):.4f}\n" for at, step in lines)


def test_a_few_steps_that_are_taken_again_minutes_later_are_a_launch(tmp_path):
    log = stamped(range(1, 41), 0) + stamped(range(39, 42), 5) + stamped(range(39, 51), 9)
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["step"]) == (3, 50)


@pytest.mark.parametrize(
    "line", ["step {n} loss {x:.4f}\n", "Epoch {n} loss {x:.4f}\n", "mean loss: {x:.4f}\n"]
)
def test_settings_that_are_printed_again_begin_a_launch_however_short(tmp_path, line):
    log = "".join(
        SETTINGS + "".join(line.format(n=n, x=loss_at(n, seed)) for n in range(1, length + 1))
        for seed, length in enumerate((30, 2, 3, 25))
    )
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["alerts"]) == (4, [])


@pytest.mark.parametrize("rest", ["", loop_log(31, 60)])
def test_settings_begin_no_launch_unless_steps_are_taken_again(tmp_path, rest):
    assert run_of(tmp_path, {"train.log": loop_log(1, 30) + SETTINGS + rest})["attempt"] == 1


def test_trainings_that_print_only_their_evaluations_are_judged_apart(tmp_path):
    training = "".join(f"Epoch {e}/40, Val Loss={loss_at(9 * e):.4f}\n" for e in range(1, 41))
    run = run_of(tmp_path, {"train.log": training * 3})
    assert (run["attempt"], run["alerts"]) == (3, [])


def test_losses_below_a_bar_that_never_moves_again_have_unknown_steps(tmp_path):
    losses = "".join(f"Epoch {e}, loss {loss_at(9 * e):.4f}\n" for e in range(1, 21))
    run = run_of(tmp_path, {"train.log": f"{bar(0, 500)}{bar(500, 500)}\n{losses}"})
    assert [note["code"] for note in run["notes"]] == ["steps_unknown"]
    assert (run["step"], run["state"], len(run["loss"])) == (None, "unfinished", 20)


def test_a_second_trainer_with_no_bar_says_that_its_steps_are_unknown(tmp_path):
    dicts = "".join(f"{loss_dict(step)}\n" for step in range(10, 101, 10))
    first = f"{dicts}{ {'train_runtime': 9.5, 'epoch': 1.56} }\n{bar(100, 100)}\n"
    run = run_of(tmp_path, {"train.log": first + dicts})
    assert (run["attempt"], [note["code"] for note in run["notes"]]) == (2, ["steps_unknown"])


def buffers(text):
    """Python writes its buffer of 8 KiB when the next line would not fit."""
    written = [""]
    for line in text.splitlines(keepends=True):
        if len(written[-1] + line) > 8192:
            written.append("")
        written[-1] += line
    return written


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(
    ("everyone", "first"), [("", ""), ("", "data is ready\n" * 30), ("Starting training\n", "")]
)
def test_ranks_that_flush_whole_buffers_are_one_attempt(tmp_path, ranks, everyone, first):
    outputs = [
        buffers(first * (rank == 0) + everyone + loop_log(1, 990, rank / 50, nan_from=900))
        for rank in range(ranks)
    ]
    rounds, order = map(list, zip(*outputs, strict=False)), random.Random(ranks)
    log = "".join(next(rounds)) + "".join("".join(order.sample(r, ranks)) for r in rounds)
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], [(a["kind"], a["step"]) for a in run["alerts"]]) == (1, [("nan", 900)])
    again = run_of(tmp_path, {"train.log": TRACEBACK + loop_log(851, 880)})
    assert (again["attempt"], again["step"]) == (2, 880)


def through_srun(every, last, nan_from):
    """srun passes whole lines on at once, and a bar's drawings a kilobyte at a time."""
    log, held = "", bar(0, 400)
    for step in range(1, last + 1):
        held += bar(step, 400)
        if step % every == 0:
            held += f"\r{' ' * 50}\r{bar(step, 400)}"
            log += f"{loss_dict(step, loss=0.0 if step >= nan_from else None)}\n"
        if len(held) >= 1024:
            log, held = log + held[:1024], held[1024:]
    return f"{log}{held}\n"


@pytest.mark.parametrize("every", [1, 2, 5, 10, 20, 25, 50])
def test_dicts_that_tear_a_bar_under_srun_keep_their_steps(tmp_path, every):
    run = run_of(tmp_path, {"slurm-7001.out": through_srun(every, 333, nan_from=200)})
    assert list(run["loss"]) == list(range(every, 334, every))
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("nan", 200)]


def test_a_counter_that_runs_through_the_epochs_falls_only_in_a_launch(tmp_path):
    def launch(first_epoch, steps):
        lines = ((first_epoch + step // 300, step) for step in range(10, steps + 1, 10))
        return "".join(f"epoch: {e}, iter: {n}, loss: {loss_at(e * 9):.4f}\n" for e, n in lines)

    run = run_of(tmp_path, {"train.log": launch(1, 890) + launch(4, 700)})
    assert (run["attempt"], run["step"]) == (2, 700)


def test_the_same_epoch_again_below_an_ending_is_a_launch(tmp_path):
    log = (
        "".join(f"Epoch 0\ntrain loss: 0.{n}\n{TRACEBACK}" for n in (7, 8))
        + "Epoch 0\ntrain loss: 0.9\n"
    )
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["state"]) == (3, "unfinished")


def test_a_heading_of_the_training_before_begins_no_launch(tmp_path):
    training = "".join(
        f"Epoch: [{e}] [{n}/60] loss: {loss_at(60 * e + n):.4f}\n"
        + f"Epoch: [{e}] time 9\n" * (n > 50)
        for e in range(5)
        for n in (0, 20, 40, 59)
    )
    assert run_of(tmp_path, {"train.log": training * 2})["attempt"] == 2


def test_launches_that_die_before_their_first_loss_are_each_told(tmp_path):
    out_of_memory = TRACEBACK.replace("ValueError: bad batch", "RuntimeError: CUDA out of memory")
    launches = ["".join(bar(n, 900) for n in range(last)) for last in (29, 9, 50)]
    run = run_of(tmp_path, {"nohup.out": f"\n{out_of_memory}".join(launches)})
    assert (run["attempt"], [alert["kind"] for alert in run["alerts"]]) == (3, ["crash"] * 2)


def test_jobs_that_died_while_loading_are_launches_before_the_one_that_trains(tmp_path):
    died = TRACEBACK + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-01T10:00:00 ***\n"
    log = died + died.replace("bad batch", "bad mask") + loop_log(1, 200)
    assert run_of(tmp_path, {"job.out": log})["attempt"] == 3


def test_the_buffered_banner_of_an_old_launcher_begins_no_launch(tmp_path):
    out_of_memory = TRACEBACK.replace("ValueError: bad batch", "RuntimeError: CUDA out of memory")
    launcher = TRACEBACK.replace("ValueError: bad batch", "subprocess.CalledProcessError: exit 1")
    banner = "Setting OMP_NUM_THREADS environment variable for each process to be 1\n"
    log = f"{loop_log(1, 50)}{out_of_memory}{launcher}{banner}Killing subprocess 41\n"
    run = run_of(tmp_path, {"nohup.out": log})
    assert (run["attempt"], run["cause"], len(run["alerts"])) == (1, "out_of_memory", 1)


def test_lines_that_outrun_a_lone_bar_lead_the_run(tmp_path):
    def launch(first, last):
        return "".join(f"[{n} | {n}.50] loss={loss_at(n):.2f}\n" for n in range(first, last))

    run = run_of(
        tmp_path, {"nohup.out": f"{bar(0, 1)}{bar(1, 1)}\n{launch(1, 130)}{launch(101, 150)}"}
    )
    assert (run["attempt"], run["step"]) == (2, 149)


def test_a_bar_is_not_missed_in_one_stream_if_the_other_has_it(tmp_path):
    drawings = "".join(lightning_bar(n, 9, "Epoch 0", f"v_num=0, loss=0.{n}") for n in (1, 2, 3))
    files = {"job-7001.err": "GPU available: True (cuda), used: True\n", "job-7001.out": drawings}
    assert run_of(tmp_path, files)["notes"] == []


BANNER = "Session started on gpu7\n"


@pytest.mark.parametrize(
    ("launches", "attempts"),
    [
        (["Epoch 0 loss 0.9\n", "Epoch 0 loss 0.8\n"], 2),
        (["loss: 0.9\nloss: 0.8\n"] * 3, 3),
        ([loop_log(1, 40), loop_log(39, 60)], 2),
        ([stamped(range(1, 41), 0), stamped(range(41, 60), 50)], 2),
        ([loop_log(1, 40) + TRACEBACK, TRACEBACK], 2),
        (["step 0 loss 0.9\n", "step 0 loss 0.8\nstep 9 loss 0.7\n"], 2),
        ([TRACEBACK, loop_log(1, 40)], 2),
        ([loop_log(1, 40) + "Finished training\n", loop_log(41, 60)], 2),
        ([TRACEBACK] * 4, 1),
        ([loop_log(1, 40), loop_log(41, 60)], 1),
        (["Epoch 1 loss 0.9\n", "Epoch 2 loss 0.8\n"], 1),
    ],
    ids=[
        "epoch",
        "no counter",
        "step back",
        "silence",
        "two deaths",
        "one reading",
        "death at start-up",
        "resumed after a finish",
        "buffered ranks die alike",
        "steps go on",
        "epochs go on",
    ],
)
def test_the_first_line_again_is_a_launch_unless_training_simply_goes_on(
    tmp_path, launches, attempts
):
    run = run_of(tmp_path, {"train.log": "".join(BANNER + launch for launch in launches)})
    assert run["attempt"] == attempts
    assert "stall" not in [alert["kind"] for alert in run["alerts"]]


@pytest.mark.parametrize("first", ["Start training", "data.py:9: UserWarning: slow workers"])
def test_a_first_line_that_loops_print_with_each_epoch_is_no_launch(tmp_path, first):
    log = "".join(f"{first}\nbatch 1/2 loss 0.{n}5\nbatch 2/2 loss 0.{n}\n" for n in (9, 8, 7))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["step"]) == (1, 6)


def test_episodes_that_start_again_are_no_next_epoch(tmp_path):
    log = "".join(f"Episode {n}/9 | Loss: 0.{n * 7 % 10}1\n" for n in range(1, 10)) * 2
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["step"], run["state"]) == (2, 9, "finished")


def test_of_launches_that_died_at_start_up_the_last_gives_the_cause(tmp_path):
    errors = ("torch.OutOfMemoryError: CUDA out of memory.", "OSError: No space left on device")
    run = run_of(tmp_path, {"nohup.out": "".join(BANNER + traceback(each) for each in errors)})
    assert (run["attempt"], run["cause"]) == (2, "disk_full")


def test_the_first_loss_is_the_first_launchs(tmp_path):
    launches = ("step 1 loss 0.9\nstep 2 loss 0.8\n", "step 1 loss 0.7\nstep 2 loss 0.6\n")
    run = run_of(tmp_path, {"train.log": "".join(BANNER + launch for launch in launches)})
    assert (run["metrics"]["loss"]["first"], run["loss"]) == (0.9, {1: 0.7, 2: 0.6})


def test_rounds_that_start_again_with_a_far_higher_loss_are_another_model(tmp_path):
    log = "".join(f"[{n}] rmse:{size * 0.99**n:.4f}\n" for size in (5, 20) for n in range(1, 60))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["step"], run["alerts"]) == (2, 59, [])
