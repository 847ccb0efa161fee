"""Whole lives of jobs, with relaunches and files that lag, under a daemon that comes and goes."""

import json
import math
import shutil

import pytest

from tests.support import checkpoints, event_files
from tests.support.logs import (
    TIME_LIMIT,
    TRACEBACK,
    bar,
    loop_log,
    loss_at,
    megatron_log,
    trainer_log,
)

DAY = 86400
EVENTS = "runs/events.out.tfevents.1.n1"


def losses(first, last, seed=0, nan_from=math.inf):
    return [(s, math.nan if s >= nan_from else loss_at(s, seed)) for s in range(first, last + 1)]


def events(*span, **options):
    return b"".join(event_files.scalar("loss", v, s, 1e9 + s) for s, v in losses(*span, **options))


def test_a_steady_run_stalls_within_three_minutes_and_is_laid_to_rest_after_a_day(stage):
    stage.up()
    for step in range(1, 60):
        stage.write("train.log", megatron_log(step, step)).wait(1)
    assert stage.wait(120).sent() == []
    assert stage.wait(59).sent() == ["stall"]
    assert stage.wait(2 * DAY).outcome() == ("unfinished", 1, 59)
    assert stage.sent() == ["stall", "stall over"]


def test_an_error_in_err_while_the_daemon_is_down_is_the_newest_attempts(stage):
    stage.write("job.out", megatron_log(1, 100)).write("job.err", "a warning\n").up().wait(30)
    stage.write("job.out", megatron_log(81, 200)).wait(5).down()
    stage.write("job.err", TRACEBACK).wait(20).up().wait(20)
    assert (stage.outcome(), stage.sent()) == (("failed", 2, 200), ["crash"])


def test_a_buffers_last_flush_does_not_undo_a_crash(stage):
    stage.write("job.err", "a warning\n").write("job.out", loop_log(1, 50)).up().wait(2)
    stage.write("job.err", TRACEBACK).wait(8).write("job.out", loop_log(51, 70)).wait(30)
    assert (stage.outcome(), stage.sent()) == (("failed", 1, 70), ["crash"])


@pytest.mark.parametrize("total", [50, 1000])
def test_a_job_scripts_closing_words_do_not_undo_a_crash(stage, total):
    stage.write("job.err", "a warning\n").write("job.out", megatron_log(1, 50, total=total))
    stage.up().wait(2)
    stage.write("job.err", TRACEBACK).wait(8).write("job.out", "Training complete\n").wait(30)
    assert (stage.outcome(), stage.sent()) == (("failed", 1, 50), ["crash"])


def test_steps_that_keep_coming_in_out_outlive_a_traceback_in_err(stage):
    stage.write("job.err", TRACEBACK, age=20).write("job.out", megatron_log(1, 50)).up()
    for step in range(51, 80):
        stage.wait(1).write("job.out", megatron_log(step, step))
    assert (stage.wait(1).outcome(), stage.sent()) == (("running", 1, 79), [])


def test_a_crash_loop_is_told_a_few_times_and_cured_only_by_a_step(stage):
    stage.write("train.log", "").up()
    for _ in range(8):
        stage.write("train.log", "***** Running training *****\n" + bar(0, 200)).wait(2)
        stage.write("train.log", TRACEBACK).wait(40)
    assert stage.outcome() == ("failed", 8, 0)
    assert stage.sent() == ["crash", "crash", "restart_loop"]
    stage.write("train.log", trainer_log(20, 200)).wait(1)
    assert all(alert["state"] == "resolved" for alert in stage.runs()[0]["alerts"])


def test_a_relaunch_that_dies_at_import_after_a_clean_exit_is_a_crash(stage):
    stage.write("train.log", megatron_log(1, 100, total=100)).up().job_exits(0).wait(600)
    assert stage.outcome() == ("finished", 1, 100)
    stage.write("train.log", TRACEBACK).wait(60)
    assert (stage.outcome(), stage.sent()) == (("failed", 2, None), ["crash"])


def test_a_requeued_job_that_goes_on_from_the_next_step_is_a_new_attempt(stage):
    stage.write("slurm-7001.out", loop_log(1, 100)).write("slurm-7001.err", TIME_LIMIT).up()
    stage.wait(600).write("slurm-7001.out", loop_log(101, 150)).wait(1)
    assert (stage.outcome(), stage.sent()) == (("running", 2, 150), ["crash", "crash over"])


@pytest.mark.parametrize("order", [("out", "err"), ("err", "out")])
def test_truncating_out_and_err_is_one_new_attempt(stage, order):
    for stream in order:
        stage.write(f"job.{stream}", trainer_log(87, 200, only=stream))
    stage.up().wait(20)
    for stream in order:
        stage.write(f"job.{stream}", "loading\n", mode="wb").wait(0)
    for stream in order:
        stage.write(f"job.{stream}", trainer_log(30, 200, only=stream, seed=1))
    assert stage.wait(1).outcome() == ("running", 2, 30)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_table_that_a_relaunch_overwrites_is_read_anew(stage, seed):
    def rows(*span, **options):
        return "".join(f"{step},{loss}\n" for step, loss in losses(*span, **options))

    stage.write("metrics.csv", "step,loss\n" + rows(1, 500)).up().wait(5)
    stage.write("metrics.csv", "step,loss\n" + rows(1, 10, seed), mode="wb").wait(10)
    stage.write("metrics.csv", rows(11, 120, seed, nan_from=100)).wait(1)
    assert (stage.outcome(), stage.sent()) == (("running", 2, 120), ["nan"])


def test_a_console_that_flushes_after_the_event_file_is_the_same_attempt(stage):
    stage.write("train.log", "starting\n")
    stage.write(EVENTS, event_files.VERSION + events(1, 120, nan_from=100)).up().wait(60)
    stage.write("train.log", loop_log(1, 170, nan_from=100)).wait(1)
    assert (stage.outcome(), stage.sent()) == (("running", 1, 170), ["nan"])
    assert stage.runs()[0]["name"] == "job"


def test_an_old_metrics_file_counts_again_once_the_new_launch_writes_to_it(stage):
    def lines(*span, **options):
        return "".join(
            json.dumps({"step": s, "loss": v}) + "\n" for s, v in losses(*span, **options)
        )

    stage.write("metrics.jsonl", lines(1, 500, seed=2), age=2 * DAY)
    stage.write("train.log", trainer_log(15, 1000, only="err")).up()
    assert stage.outcome() == ("running", 1, 15)
    stage.write("metrics.jsonl", lines(1, 100, nan_from=60)).wait(1)
    assert (stage.outcome(), stage.sent()) == (("running", 1, 100), ["nan"])


def test_each_launchs_wandb_copy_joins_the_run(stage):
    first, second = (f"wandb/run-2026030{day}_100000-ab{day}/files/output.log" for day in (1, 2))
    stage.write("train.log", loop_log(1, 300)).write(first, loop_log(1, 300)).up().wait(100)
    stage.write("train.log", "hello\n", mode="wb").wait(5)
    for name in ("train.log", second):
        stage.write(name, loop_log(1, 120, seed=2, nan_from=110))
    assert (stage.wait(1).outcome(), stage.sent()) == (("running", 2, 120), ["nan"])


def test_a_config_edited_today_does_not_make_an_old_crash_news(stage):
    stage.write("slurm-7001.out", loop_log(1, 100) + TRACEBACK, age=90 * DAY)
    stage.write("config.yaml", "learning_rate: 0.001\nmax_steps: 1000\nbf16: true\n").up()
    assert (stage.outcome(), stage.sent()) == (("failed", 1, 100), [])


def test_a_run_whose_folder_is_deleted_does_not_stall(stage):
    stage.write("a/train.log", megatron_log(1, 100)).up().wait(2)
    shutil.rmtree(stage.folder / "a")
    assert (stage.wait(5000).outcome(), stage.sent()) == (("unfinished", 1, 100), [])


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("train.log", '{"learning_rate": 1e-4, "max_steps": 1000, "fp16": true}\n'),
        ("out.txt", "learning_rate: 0.001\nmax_steps: 1000\nbf16: true\n"),
        ("out.txt", "Loading the data set\n"),
    ],
)
def test_a_log_that_opened_like_something_else_is_read_once_it_goes_on(
    stage, name, opening, restart
):
    stage.write(name, opening, age=600).up().wait(5)
    if restart:
        stage.down().up()
    stage.write(name, loop_log(1, 120, nan_from=100)).wait(1)
    assert (stage.outcome(), stage.sent()) == (("running", 1, 120), ["nan"])


def test_trainmons_own_messages_are_no_jobs(stage):
    own = "trainmon: sft: nan (critical): Loss has been NaN since step 31; it was 2.1 before.\n"
    stage.write("nohup.out", own).write("a/train.log", megatron_log(1, 20) + own).up()
    assert (stage.wait(70).outcome(), stage.sent()) == (("running", 1, 20), [])


@pytest.mark.parametrize(("is_new", "notes"), [(True, ["run.started"]), (False, [])])
def test_a_log_that_opens_with_steps_is_a_start_only_if_it_is_new(stage, is_new, notes):
    if is_new:
        stage.up().wait(5)
    stage.write("train.log", megatron_log(1, 3), age=0 if is_new else 5)
    (stage if is_new else stage.up()).wait(1).write("train.log", megatron_log(4, 5)).wait(1)
    assert stage.notes() == notes


def test_a_step_seconds_after_an_uncaught_error_shows_that_only_a_helper_died(stage):
    error = TRACEBACK.replace("in <module>", "in _run_module_as_main")
    stage.write("train.log", megatron_log(1, 20)).up().write("train.log", error).wait(6)
    stage.write("train.log", megatron_log(21, 21)).wait(60)
    assert (stage.outcome(), stage.sent()) == (("running", 1, 21), [])


@pytest.mark.parametrize("ending", ["", "Training complete.\n"])
def test_a_short_output_that_all_follows_its_traceback_is_no_relaunch(stage, ending):
    error = TRACEBACK.replace("in <module>", "in _run_module_as_main")
    stage.write("train.log", "WARNING: no GPU was found\n").up().wait(30)
    stage.write("train.log", f"{error}Starting training\n{loop_log(1, 60)}{ending}").wait(60)
    assert stage.outcome() == ("failed", 1, 60)


@pytest.mark.parametrize(("completed", "sent"), [(True, []), (False, ["checkpoint_corrupt"])])
def test_a_save_that_was_last_seen_half_done_gets_another_look_after_a_crash(
    stage, completed, sent
):
    stage.write("train.log", megatron_log(1, 20)).up()
    stage.write("checkpoint-20/model.safetensors", checkpoints.safetensors()).wait(1)
    stage.write("train.log", TIME_LIMIT).wait(1)
    for name, content in checkpoints.trainer_files(20).items() if completed else ():
        stage.write(f"checkpoint-20/{name}", content, mode="wb")
    assert stage.wait(1).wait(10).sent() == ["crash", *sent]
