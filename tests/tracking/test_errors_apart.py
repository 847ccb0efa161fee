"""Errors that only time can place: those in a file with no steps, and those that a job outlives."""

from datetime import timedelta

import pytest

from tests.support.logs import START, TRACEBACK, loop_log, megatron_log
from tests.support.scanning import run_of


def stamped(seconds, text):
    return "".join(f"{START + timedelta(seconds=seconds)} {line}\n" for line in text.splitlines())


def error(seconds, what="ValueError: bad batch"):
    return stamped(seconds, TRACEBACK.replace("ValueError: bad batch", what))


def alerts(run):
    return [(alert["kind"], alert["attempt"], alert["state"]) for alert in run["alerts"]]


def test_an_error_that_steps_outlive_by_minutes_was_harmless(tmp_path):
    run = run_of(tmp_path, {"job.out": megatron_log(1, 400), "job.err": error(50)})
    assert (run["state"], run["alerts"]) == ("unfinished", [])


def test_an_error_at_the_last_step_is_the_end(tmp_path):
    run = run_of(tmp_path, {"job.out": megatron_log(1, 400), "job.err": error(401)})
    assert (run["state"], alerts(run)) == ("failed", [("crash", 1, "firing")])


def test_an_error_between_two_launches_is_the_first_ones(tmp_path):
    again = "".join(megatron_log(step, step, at=step + 900) for step in range(51, 200))
    run = run_of(tmp_path, {"job.out": megatron_log(1, 80) + again, "job.err": error(81)})
    assert (run["state"], run["attempt"]) == ("unfinished", 2)
    assert alerts(run) == [("crash", 1, "resolved")]


def test_of_two_ranks_errors_the_earlier_is_the_cause(tmp_path):
    files = {
        "train_rank0.log": megatron_log(1, 30) + error(40, "KeyError: 'later'"),
        "train_rank1.log": megatron_log(1, 30) + error(31, "IndexError: first"),
    }
    [alert] = run_of(tmp_path, files)["alerts"]
    assert "IndexError: first" in alert["summary"]


@pytest.mark.parametrize(("minutes", "state"), [(1, "failed"), (60, "unfinished")])
def test_output_that_goes_on_for_long_below_an_early_error_clears_it(tmp_path, minutes, state):
    output = (stamped(3 * minutes * n, f"INFO tokenizing shard {n}") for n in range(1, 21))
    run = run_of(tmp_path, {"train.log": "Start training\n" + error(0) + "".join(output)})
    assert run["state"] == state


def test_a_launcher_that_kills_its_workers_and_says_no_more_is_a_crash(tmp_path):
    run = run_of(tmp_path, {"train.log": loop_log(1, 30) + "Killing subprocess 17654\n"})
    assert (run["state"], alerts(run)) == ("failed", [("crash", 1, "firing")])


def test_a_traceback_of_a_clean_exit_is_none(tmp_path):
    ending = TRACEBACK.replace("ValueError: bad batch", "SystemExit: 0")
    assert run_of(tmp_path, {"train.log": loop_log(1, 30) + ending})["alerts"] == []


def test_steps_long_after_the_schedulers_notice_are_the_next_launchs(tmp_path):
    notice = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-01T10:00:31 DUE TO PREEMPTION ***\n"  # noqa: E501
    again = "".join(megatron_log(step, step, at=step + 900) for step in range(31, 40))
    run = run_of(tmp_path, {"slurm-7.out": megatron_log(1, 30) + notice + again})
    assert (run["state"], run["attempt"], run["alerts"]) == ("unfinished", 2, [])
