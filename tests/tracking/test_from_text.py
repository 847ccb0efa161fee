"""Whole logs, from their text to the run, at rest and as they are written."""

import pytest

from tests.support.logs import TIME_LIMIT, TRACEBACK, bar, loop_log, loss_at
from tests.support.scanning import run_of
from tests.support.stage import Stage

CTRL_C = "^C" + TRACEBACK.replace("ValueError: bad batch", "KeyboardInterrupt")
SCANCEL = TIME_LIMIT.replace(" DUE TO TIME LIMIT", "")
REQUEUE = TIME_LIMIT.replace("TIME LIMIT", "JOB REQUEUE")
RESUMED = "Resumed from checkpoint out/ckpt_80.pt at step 80\n"
STRAY = "[reference] step 4000 | loss 1.1\n"
NAN = loop_log(101, 130, nan_from=120)
ON_SIGNAL = "Caught SIGUSR1, saving and exiting\nSaved checkpoint to out/ckpt_100.pt\n"
STATUS = "".join(f"worker {n % 7} is waiting for the data server\n" for n in range(600))


def by_epoch(epochs, line="Epoch {e}, Step {n}/1000, Loss: {loss:.4f}\n"):
    return "".join(
        line.format(e=epoch, n=n, loss=loss_at(((epoch - 1) * 1000 + n) / 10))
        for epoch in epochs
        for n in range(100, 1001, 100)
    )


def summaries(seed):
    return "".join(
        f"Epoch {e}/40 train loss {loss_at(9 * e, seed):.4f} val loss {loss_at(8 * e, seed):.4f}\n"
        for e in range(1, 41)
    )


START = loop_log(1, 100)
# For each log: its parts as they are written, then its state, attempt and step, then its alerts.
LOGS = {
    "a stray step": ([START, STRAY, NAN], ("unfinished", 1, 130), ["nan"]),
    "a stray step first": ([STRAY, START, NAN], ("unfinished", 1, 130), ["nan"]),
    "a stray step last": ([START, STRAY], ("unfinished", 1, 100), []),
    "one epoch": ([by_epoch([1])], ("unfinished", 1, 1000), []),
    "three epochs": ([by_epoch([1]), by_epoch([2, 3])], ("unfinished", 1, 3000), []),
    "all the epochs": (
        [by_epoch([1, 2], "Epoch {e}/2, Step {n}/1000, Loss: {loss:.4f}\n")],
        ("finished", 1, 2000),
        [],
    ),
    "two trainings": ([loop_log(1, 1000), loop_log(1, 1000, 9)], ("finished", 2, 1000), []),
    "two trainings by epoch": ([summaries(0), summaries(9)], ("finished", 2, None), []),
    "ctrl-c": ([START, CTRL_C], ("cancelled", 1, 100), []),
    "scancel": ([START, SCANCEL], ("cancelled", 1, 100), []),
    "resumed after ctrl-c": (
        [START, CTRL_C, RESUMED, loop_log(81, 150)],
        ("unfinished", 2, 150),
        [],
    ),
    "requeued": ([START, REQUEUE + RESUMED, loop_log(81, 1000)], ("finished", 2, 1000), []),
    "time limit": ([START, TIME_LIMIT], ("failed", 1, 100), ["crash"]),
    "a save on a signal": ([START, ON_SIGNAL, "Training finished\n"], ("unfinished", 1, 100), []),
    "a helper's traceback": ([TRACEBACK + STATUS, START], ("unfinished", 1, 100), []),
    "no such command": (
        ["job.sh: line 5: pyhton: command not found\n"],
        ("failed", 1, None),
        ["crash"],
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_at_rest(tmp_path, name):
    parts, outcome, alerts = LOGS[name]
    run = run_of(tmp_path, {"slurm-7001.out": "".join(parts)})
    assert (run["state"], run["attempt"], run["step"]) == outcome
    assert [alert["kind"] for alert in run["alerts"]] == alerts


@pytest.mark.parametrize("name", LOGS)
def test_live(tmp_path, monkeypatch, name):
    (parts, (state, *place), alerts), stage = LOGS[name], Stage(tmp_path, monkeypatch).up()
    for part in parts:
        stage.write("slurm-7001.out", part).wait(20)
    assert stage.outcome() == ("running" if state == "unfinished" else state, *place)
    if state != "unfinished":
        stage.wait(7200)
    assert stage.sent() == alerts
    stage.down()


@pytest.mark.parametrize("code", [0, None])
def test_a_job_that_leaves_after_a_save_on_a_signal_was_not_killed(tmp_path, monkeypatch, code):
    stage = Stage(tmp_path, monkeypatch).up().write("train.log", START + ON_SIGNAL).job_lives()
    stage.job_exits(code).wait(7200)
    assert (stage.outcome(), stage.sent()) == (("unfinished", 1, 100), [])
    stage.down()


def test_a_training_that_begins_after_a_nan_is_no_next_epoch(tmp_path):
    log = (loop_log(1, 100, nan_from=90) + START).replace("/1000", "")
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["step"]) == (2, 100)


def test_an_epochs_summary_ends_an_evaluation_whose_bar_looks_like_trainings(tmp_path):
    drawn = "".join(bar(n, 30) for n in range(31)) + "\n"
    epochs = (f"{drawn}Start validation\n{drawn}epoch {e} loss 0.{9 - e}\n" for e in range(1, 6))
    run = run_of(tmp_path, {"train.log": "".join(epochs)})
    assert list(run["loss"]) == [30, 60, 90, 120, 150]


@pytest.mark.parametrize(("pause", "sent"), [(0, []), (60, ["stall"])])
def test_epochs_after_a_finish_line_are_watched_unless_they_were_buffered(stage, pause, sent):
    epochs = [f"Epoch {e} loss {loss_at(9 * e):.4f}\n" for e in range(1, 9)]
    stage.up()
    stage.write("train.log", "".join(epochs[:4]) + "Pretraining finished\n").wait(pause)
    for line in epochs[4:]:
        stage.write("train.log", line).wait(pause)
    assert stage.wait(7200).sent() == sent


@pytest.mark.parametrize("age", [0, 3600])
def test_a_job_that_ends_on_its_full_bar_keeps_its_last_loss(stage, age):
    drawn = [f"{bar(n, 30)[:-1]}, loss={loss_at(n):.4f}]" for n in range(1, 31)]
    stage.write("train.log", "".join(drawn) + "\n", age=age).up()
    assert stage.outcome() == ("finished", 1, 30)
    [run] = stage.wait(7200).runs()
    assert (run["metrics"]["loss"]["last_step"], stage.sent()) == (30, [])


@pytest.mark.parametrize(
    ("line", "counts", "silence", "sent"),
    [
        ("Epoch {}/20", range(1, 8), 50, ["crash"]),
        ("Epoch 1/9 batch {}", range(10, 90, 10), 50, ["crash"]),
        ("Epoch {}/20", range(1, 8), 2, []),
        ("Epoch {}/1000", range(0, 1000, 100), 50, []),
    ],
    ids=["killed", "killed in its first epoch", "stopped early", "no room for another line"],
)
def test_a_job_that_vanishes_with_epochs_left(stage, line, counts, silence, sent):
    log = "".join(f"{line.format(n)} loss: {loss_at(n):.4f}\n" for n in counts)
    stage.up().write("train.log", log).job_lives().wait(silence)
    assert stage.job_exits().wait(7200).sent() == sent


def test_a_download_lends_its_length_to_no_bar_of_epochs(tmp_path):
    download = "".join(bar(n * 10**6, 9 * 10**6, n) for n in range(10)) + "\n"
    epochs = (f"{bar(e, 20, 9 * e)}epoch {e} loss {loss_at(9 * e):.4f}\n" for e in range(1, 6))
    run = run_of(tmp_path, {"train.log": download + bar(0, 20) + "".join(epochs)})
    assert (list(run["loss"]), run["total_steps"]) == ([1, 2, 3, 4, 5], 20)


@pytest.mark.parametrize(
    ("last", "below", "sent"),
    [(12, "", ["crash"]), (30, "", []), (12, "\nSaving the model\n", [])],
)
def test_a_job_that_vanishes_in_mid_epoch_was_killed(stage, last, below, sent):
    drawn = (
        f"\rEpoch {e}: {bar(n, 30)[1:-1]}, v_num=0, train_loss={loss_at(30 * e + n):.3f}]"
        for e, end in enumerate((30, last))
        for n in range(1, end + 1)
    )
    stage.up().write("train.log", "".join(drawn) + below)
    assert stage.job_lives().job_exits().wait(7200).sent() == sent


@pytest.mark.parametrize(
    ("last", "silence", "sent"), [(0.52, 2, []), (0.52, 50, ["crash"]), (0.4, 2, ["crash"])]
)
def test_a_silent_early_stop_is_no_kill(stage, last, silence, sent):
    log = "".join(
        f"Epoch {e}/9\n40/40 - 3s - 75ms/step - loss: 0.{9 - e} - val_loss: {evaluation}\n"
        for e, evaluation in enumerate((0.8, 0.5, 0.51, last), 1)
    )
    stage.up().write("train.log", log).job_lives().wait(silence)
    assert stage.job_exits().wait(7200).sent() == sent


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Learning Rate\tTrain Loss\tValid Loss\t", "0.1\t{loss}\t0.7\t"),
        ("time | step | loss", "2026-03-01 10:{n}:00 | {n} | {loss}"),
    ],
)
def test_a_growing_table_in_a_log_need_not_open_with_a_counter(stage, header, row):
    stage.up().write("log.txt", header + "\n")
    for n, loss in enumerate(["0.9", "0.8", "0.7", "0.6", "nan"], 10):
        stage.write("log.txt", row.format(n=n, loss=loss) + "\n").wait(60)
    assert (stage.runs()[0]["metrics"]["loss"]["count"], stage.sent()) == (5, ["nan"])
