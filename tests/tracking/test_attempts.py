"""Launches, endings and their causes."""

import json
import os
import time

import pytest

from tests.support import event_files
from tests.support.logs import (
    TIME_LIMIT,
    TRACEBACK,
    bar,
    loop_log,
    loss_at,
    megatron_line,
    megatron_log,
    overflow_line,
    trainer_log,
    trainer_state,
    write_tree,
)
from tests.support.scanning import run_of, runs_of, scanned

OOM = TRACEBACK.replace("ValueError: bad batch", "torch.OutOfMemoryError: CUDA out of memory.")
NCCL = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8) ran for 600041\n"


def outcome(run):
    return run["state"], run["cause"], run["attempt"], run["step"]


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def events(steps, seed=0, start=0):
    scalars = (event_files.scalar("train/loss", loss_at(s, seed), s, start + s) for s in steps)
    return event_files.VERSION + b"".join(scalars)


def test_a_log_that_simply_ends_is_unfinished(tmp_path):
    run = run_of(tmp_path, {"train.log": megatron_log(1, 30)})
    assert outcome(run) == ("unfinished", None, 1, 30)
    assert (run["seconds_per_step"], run["alerts"]) == (1.0, [])


def test_the_last_planned_step_finishes_a_run(tmp_path):
    run = run_of(tmp_path, {"train.log": megatron_log(1, 30, total=30)})
    assert outcome(run) == ("finished", None, 1, 30)


def test_an_error_after_the_finish_fails_it(tmp_path):
    run = run_of(tmp_path, {"train.log": trainer_log(30, 30) + TRACEBACK})
    assert outcome(run) == ("failed", "exception", 1, 30)


def test_a_traceback_after_which_training_goes_on_is_no_ending(tmp_path):
    run = run_of(tmp_path, {"train.log": megatron_log(1, 9) + OOM + megatron_log(10, 20)})
    assert outcome(run) == ("unfinished", None, 1, 20)
    assert run["alerts"] == []


def test_a_traceback_shrugged_off_while_starting_is_no_crash(tmp_path):
    log = TRACEBACK + "***** Running training *****\n" + trainer_log(30, 30)
    run = run_of(tmp_path, {"train.log": log})
    assert (outcome(run), run["alerts"]) == (("finished", None, 1, 30), [])


def test_a_relaunch_glued_to_half_a_line_is_a_new_attempt(tmp_path):
    log = trainer_log(47, 100)[:-9] + trainer_log(25, 100, seed=1)
    assert outcome(run_of(tmp_path, {"train.log": log})) == ("unfinished", None, 2, 25)


def test_a_crash_is_resolved_by_the_next_attempts_steps(tmp_path):
    run = run_of(tmp_path, {"train.log": megatron_log(1, 30) + OOM + megatron_log(21, 40, seed=1)})
    assert outcome(run) == ("unfinished", None, 2, 40)
    assert [(alert["kind"], alert["state"]) for alert in run["alerts"]] == [("crash", "resolved")]
    assert run["time_spent"]["lost"] == 10


def test_a_rank_that_prints_late_starts_no_attempt(tmp_path):
    log = "".join(megatron_line(step) for step in (1, 2, 3, 4, 5, 6, 5, 7, 6, 7, 8))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["attempt"], run["metrics"]["loss"]["count"]) == (1, 8)


@pytest.mark.parametrize("culprit", [0, 1])
def test_the_rank_that_failed_first_gives_the_cause_whichever_log_is_read_first(tmp_path, culprit):
    files = {
        f"rank{rank}.log": megatron_log(1, 9) + (OOM if rank == culprit else NCCL)
        for rank in (0, 1)
    }
    run = run_of(tmp_path, files)
    assert outcome(run) == ("failed", "out_of_memory", 1, 9)
    assert [alert["kind"] for alert in run["alerts"]] == ["crash"]


@pytest.mark.parametrize("chatter", [0, 500])
@pytest.mark.parametrize(("ending", "cause"), [(TIME_LIMIT, "time_limit"), (OOM, "out_of_memory")])
def test_an_ending_in_err_is_not_undone_by_the_steps_in_out(tmp_path, chatter, ending, cause):
    files = {
        "slurm-7001.out": megatron_log(1, 9),
        "slurm-7001.err": "note\n" * chatter * 9 + ending,
    }
    assert outcome(run_of(tmp_path, files)) == ("failed", cause, 1, 9)


@pytest.mark.parametrize("chatter", [0, 500])
def test_an_old_traceback_in_err_is_outlived_by_later_steps_in_out(tmp_path, chatter):
    files = {"job.out": megatron_log(1, 9), "job.err": "note\n" * chatter * 9 + TRACEBACK}
    age(write_tree(tmp_path, files) / "job.err", 600)
    [run] = scanned(tmp_path)
    assert (run["state"], run["alerts"]) == ("unfinished", [])


def test_overflows_in_two_rank_logs_count_once(tmp_path):
    log = megatron_log(1, 3) + overflow_line(65536) + megatron_log(4, 6) + overflow_line(32768)
    run = run_of(tmp_path, {"train_rank0.log": log, "train_rank1.log": log})
    assert (run["overflows"], run["loss_scale"]) == (2, 16384)


def test_a_finished_bar_of_something_else_is_not_the_training(tmp_path):
    log = "".join(bar(step, 500) for step in (0, 250, 500)) + "\n" + megatron_log(1, 9)
    run = run_of(tmp_path, {"train.log": log})
    assert (outcome(run), run["total_steps"]) == (("unfinished", None, 1, 9), 1000)


def test_a_second_event_file_that_goes_back_is_a_resume(tmp_path):
    files = {
        "events.out.tfevents.1000.host": events(range(10, 81, 10), start=1000),
        "events.out.tfevents.2000.host": events(range(60, 71, 10), seed=1, start=2000),
    }
    run = run_of(tmp_path, files)
    assert (run["attempt"], run["step"]) == (2, 70)
    assert run["loss"][60] == pytest.approx(loss_at(60, seed=1))
    assert run["metrics"]["loss"]["last_step"] == 70


def test_files_left_by_an_earlier_launch_do_not_finish_this_one(tmp_path):
    old = {
        "out/trainer_state.json": trainer_state(200, 200, seed=3),
        "out/runs/Mar01_10-00-00_n1/events.out.tfevents.1000.n1": events(range(10, 201, 10), 3),
    }
    write_tree(tmp_path, old | {"train.log": trainer_log(45, 200)})
    for name in old:
        age(tmp_path / name, 3600)
    [run] = scanned(tmp_path)
    assert outcome(run) == ("unfinished", None, 1, 45)
    assert run["loss"] == {step: round(loss_at(step), 4) for step in (10, 20, 30, 40)}


def test_a_resumed_log_keeps_the_history_in_its_state_file(tmp_path):
    state = "out/checkpoint-50/trainer_state.json"
    write_tree(tmp_path, {state: trainer_state(50, 200), "a.log": trainer_log(75, 200, first=51)})
    age(tmp_path / state, 3600)
    [run] = scanned(tmp_path)
    assert list(run["loss"]) == list(range(10, 71, 10))


def test_the_hour_that_summer_time_skips_is_no_stall(tmp_path):
    log = megatron_log(1, 40) + "".join(megatron_line(s, at=s + 3600) for s in range(41, 60))
    assert run_of(tmp_path, {"train.log": log})["alerts"] == []


def test_a_root_cause_explains_the_plain_error_before_it(tmp_path):
    full = TRACEBACK.replace("ValueError: bad batch", "OSError: [Errno 28] No space left on device")
    run = run_of(tmp_path, {"train.log": megatron_log(1, 9) + TRACEBACK + full + NCCL})
    assert run["cause"] == "disk_full"


WARNINGS = "UserWarning: slow\n" * 2000
REQUEUED = megatron_log(1, 100) + megatron_log(81, 200)
EXITED = "srun: error: n1: task 0: Exited with exit code 1\n"
BANNER = "***** Running training *****\n"


@pytest.mark.parametrize(
    ("out", "err", "err_age", "expected"),
    [
        (REQUEUED, TIME_LIMIT + TRACEBACK, 0, ("failed", "exception", 2, 200)),
        (REQUEUED, TIME_LIMIT, 9000, ("unfinished", None, 2, 200)),
        (megatron_log(1, 100) + "Job ended\n", TRACEBACK, 10, ("failed", "exception", 1, 100)),
        (BANNER + megatron_log(1, 9), WARNINGS + TRACEBACK, 0, ("failed", "exception", 1, 9)),
        (megatron_log(1, 9, total=9), TRACEBACK + WARNINGS, 0, ("finished", None, 1, 9)),
        (megatron_log(1, 9, total=9), WARNINGS + TRACEBACK, 0, ("failed", "exception", 1, 9)),
    ],
    ids=["two endings", "cured", "epilogue", "big err", "survived", "after the finish"],
)
def test_which_attempt_an_error_in_err_ends(tmp_path, out, err, err_age, expected):
    age(write_tree(tmp_path, {"job.out": out, "job.err": err}) / "job.err", err_age)
    [run] = scanned(tmp_path)
    assert outcome(run) == expected


def test_training_on_long_after_a_time_limit_is_another_attempt(tmp_path):
    run = run_of(tmp_path, {"job.out": loop_log(1, 100) + TIME_LIMIT + loop_log(101, 1000)})
    assert outcome(run) == ("finished", None, 2, 1000)


def test_each_of_torchruns_tries_is_an_attempt(tmp_path):
    files = {
        "logs/x/attempt_0/0/stdout.log": megatron_log(1, 100),
        "logs/x/attempt_0/0/stderr.log": TRACEBACK,
        "logs/x/attempt_1/0/stdout.log": megatron_log(81, 200),
    }
    assert outcome(run_of(tmp_path, files)) == ("unfinished", None, 2, 200)


def test_a_nan_on_one_rank_alone_is_seen(tmp_path):
    files = {"rank0.log": loop_log(1, 100), "rank1.log": loop_log(1, 100, nan_from=60)}
    assert [(a["kind"], a["step"]) for a in run_of(tmp_path, files)["alerts"]] == [("nan", 60)]


def test_an_earlier_launchs_wandb_copy_says_nothing_of_this_one(tmp_path):
    old = "wandb/run-20260301_100000-ab1/files/output.log"
    files = {old: loop_log(1, 300, seed=1) + TRACEBACK, "train.log": loop_log(1, 100)}
    age(write_tree(tmp_path, files) / old, 9000)
    [run] = scanned(tmp_path)
    assert (outcome(run), run["alerts"]) == (("unfinished", None, 1, 100), [])


def test_a_running_time_beside_every_loss_is_no_finish(tmp_path):
    state = json.loads(trainer_state(50, 200))
    state["log_history"] = [entry | {"train_runtime": 3.5} for entry in state["log_history"]]
    timed = events([10, 20]) + event_files.scalar("train/train_runtime", 3.5, 20)
    files = {"a/trainer_state.json": json.dumps(state), "b/events.out.tfevents.1.n1": timed}
    found = [(run["state"], len(run["loss"])) for run in runs_of(tmp_path, files)]
    assert found == [("unfinished", 5), ("unfinished", 2)]


def test_an_earlier_attempts_error_in_err_is_a_resolved_crash(tmp_path):
    run = run_of(tmp_path, {"job.out": REQUEUED, "job.err": OOM + EXITED + TRACEBACK})
    crashes = [(alert["step"], alert["state"]) for alert in run["alerts"]]
    assert crashes == [(100, "resolved"), (200, "firing")]


@pytest.mark.parametrize("console", ["", loop_log(1, 100)])
def test_the_rest_of_another_file_does_not_undo_a_finish(tmp_path, console):
    rows = "".join(f"{step},{loss_at(step)}\n" for step in range(1, 121))
    files = {"train.log": f"{console}Training complete.\n", "history.csv": f"step,loss\n{rows}"}
    run = run_of(tmp_path, files)
    assert (run["state"], run["step"]) == ("finished", 120)


def test_a_test_after_lightnings_fit_adds_no_step(tmp_path):
    rows = "".join(f"0,{step},,{loss_at(step)}\n" for step in range(4, 120, 5))
    files = {
        "train.log": "`Trainer.fit` stopped: `max_epochs=1` reached.\n",
        "metrics.csv": f"epoch,step,test_loss,train_loss_step\n{rows}1,120,1.5,\n",
    }
    assert run_of(tmp_path, files)["step"] == 120


@pytest.mark.parametrize(("first", "shown_as"), [(1, 1), (10, 10), (49, 50)])
def test_a_tag_named_like_lightnings_lags_only_if_it_starts_like_one(tmp_path, first, shown_as):
    events = event_files.VERSION + event_files.scalar("Loss/train_step", 2.5, first)
    assert run_of(tmp_path, {"events.out.tfevents.1.host": events})["loss"] == {shown_as: 2.5}


def _quick_bars(steps):
    return "".join(bar(step, 900, step // 50) for step in steps)


@pytest.mark.parametrize("last", [403, 900])
@pytest.mark.parametrize("afterword", ["", "Training finished.\n"])
def test_a_quick_bars_last_drawing_does_not_outlive_the_error(tmp_path, last, afterword):
    log = _quick_bars(range(0, last, 5)) + TRACEBACK + _quick_bars([last]) + "\n" + afterword
    run = run_of(tmp_path, {"train.log": log})
    assert (run["state"], run["step"]) == ("failed", last)
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("crash", last)]


def test_a_quick_bar_that_moves_on_outlives_the_error(tmp_path):
    log = _quick_bars(range(0, 401, 5)) + TRACEBACK + _quick_bars([405, 410])
    run = run_of(tmp_path, {"train.log": log})
    assert (run["state"], run["step"], run["alerts"]) == ("unfinished", 410, [])


UNCAUGHT = {
    "python -m": OOM.replace("in <module>", "in _run_module_as_main"),
    "one rank": "".join(f"[rank1]: {line}\n" for line in OOM.splitlines()),
    "hydra": f"{OOM}Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
}


@pytest.mark.parametrize("error", UNCAUGHT)
def test_a_buffer_that_is_flushed_after_an_uncaught_error_does_not_outlive_it(tmp_path, error):
    run = run_of(tmp_path, {"train.log": loop_log(1, 200) + UNCAUGHT[error] + loop_log(201, 300)})
    assert (run["cause"], run["step"], run["attempt"]) == ("out_of_memory", 300, 1)
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("crash", 300)]


def test_more_than_a_buffer_of_steps_shows_that_only_a_helper_died(tmp_path):
    log = loop_log(1, 200) + UNCAUGHT["python -m"] + loop_log(201, 600)
    run = run_of(tmp_path, {"train.log": log})
    assert (run["state"], run["alerts"]) == ("unfinished", [])


def test_a_crash_in_err_is_after_the_last_step_in_out(tmp_path):
    err = "".join(bar(count, 50) for count in range(30)) + "\n" + OOM
    alerts = run_of(tmp_path, {"job.err": err, "job.out": loop_log(1, 120)})["alerts"]
    assert [(alert["kind"], alert["step"]) for alert in alerts] == [("crash", 120)]


def test_a_finish_line_that_sat_in_the_buffer_does_not_hide_a_failed_save(tmp_path):
    log = loop_log(1, 200) + UNCAUGHT["python -m"] + loop_log(201, 300) + "Training complete.\n"
    run = run_of(tmp_path, {"train.log": log})
    assert (run["state"], run["cause"], run["step"]) == ("failed", "out_of_memory", 300)


def test_a_whole_run_below_an_uncaught_error_is_believed_at_rest(tmp_path):
    log = UNCAUGHT["python -m"] + loop_log(1, 100) + "Training complete.\n"
    assert run_of(tmp_path, {"train.log": log})["state"] == "finished"


def test_a_helper_process_that_dies_near_the_end_is_no_crash(tmp_path):
    error = "Process uploader:\n" + TRACEBACK.replace("in <module>", "in _bootstrap")
    run = run_of(tmp_path, {"train.log": loop_log(1, 950) + error + loop_log(951, 1000)})
    assert (run["state"], run["alerts"]) == ("finished", [])
