"""A log cannot tell a hang from a kill, so the daemon asks the operating system."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from monitor.daemon.endings import ending_of
from monitor.model.events import Cause, Failure, Finish
from monitor.model.jobs import JobReport, Liveness
from monitor.tracking.state import AttemptState, TrackerState
from tests.support.logs import append, megatron_log, trainer_log


@contextmanager
def idle_process():
    process = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    with process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "log",
    [trainer_log(35, 200), trainer_log(172, 200, every=5) + "\n"],
    ids=["early", "late, when few drawings are reported"],
)
def test_a_job_that_vanishes_with_steps_left_has_crashed(watch, job, receiver, log):
    append(job / "train.log", log)
    with idle_process() as process, watch("--pid", process.pid) as daemon:
        daemon.wait_for_run(lambda run: run["state"] == "running")
        process.kill()
        [request] = receiver.wait_for(1)
    run, alert = request.json["data"]["run"], request.json["data"]["alert"]
    assert (run["state"], run["cause"], alert["kind"]) == ("failed", "killed", "crash")


def test_a_job_that_vanishes_with_no_known_total_is_unfinished(watch, job):
    append(job / "train.log", "".join(f"step {n} loss {3 - n / 10:.3f}\n" for n in range(1, 9)))
    with idle_process() as process, watch("--pid", process.pid) as daemon:
        daemon.wait_for_run(lambda run: run["state"] == "running")
        process.kill()
        assert daemon.wait_for_run(lambda run: run["state"] == "unfinished")["alerts"] == []


def test_a_job_that_prints_only_a_score_for_each_epoch_can_stall(watch, job):
    with watch("--stall-after", "1") as daemon:
        append(job / "train.log", "".join(f"Epoch {n}/9 accuracy: 0.{n}\n" for n in (1, 2, 3)))
        daemon.wait_for_alert("stall")
        append(job / "train.log", "Epoch 4/9 accuracy: 0.4\n")
        daemon.wait_for_run(lambda run: run["alerts"][0]["state"] == "resolved")


def test_a_job_that_lives_on_in_silence_has_stalled(watch, job):
    append(job / "train.log", megatron_log(1, 30))
    with idle_process() as process, watch("--pid", process.pid, "--stall-after", "1") as daemon:
        daemon.wait_for_alert("stall")
        process.kill()
        daemon.wait_for_alert("crash")
        stall, crash = daemon.wait_for_run(lambda run: run["state"] == "failed")["alerts"]
    assert (stall["state"], stall["incident_id"]) == ("resolved", crash["incident_id"])


def test_silence_after_closing_words_is_a_finish_unless_the_job_is_known_to_live(watch, job):
    log = "".join(f"step {n} loss {3 - n / 10:.3f}\n" for n in range(1, 9)) + "Done!\n"
    append(job / "train.log", log)
    with idle_process() as process, watch("--pid", process.pid, "--stall-after", "1") as daemon:
        daemon.wait_for_alert("stall")
        process.kill()
        daemon.wait_for_run(lambda run: run["state"] == "finished")
    append(job / "other.log", log.replace("loss 2", "loss 7"))
    with watch("--stall-after", "1") as daemon:
        run = daemon.wait_for_run(lambda run: "other" in run["name"] and run["state"] == "finished")
    assert run["alerts"] == []


def test_a_relaunch_is_not_taken_for_the_process_that_died(watch, job, receiver):
    append(job / "train.log", megatron_log(1, 30))
    with idle_process() as process, watch("--pid", process.pid) as daemon:
        daemon.wait_for_run(lambda run: run["state"] == "running")
        process.kill()
        receiver.wait_for(1)
        append(job / "train.log", megatron_log(21, 40))
        receiver.wait_for(2)
        append(job / "train.log", megatron_log(41, 1000))
        run = daemon.wait_for_run(lambda run: run["state"] == "finished")
    assert [(alert["kind"], alert["state"]) for alert in run["alerts"]] == [("crash", "resolved")]


@pytest.mark.parametrize(
    ("report", "attempt", "meaning"),
    [
        ({"exit_code": 0}, {"step": 99}, "finished"),
        ({"exit_code": 0}, {"step": 40}, None),
        ({"cause": Cause.CANCELLED}, {"step": 100, "finished": True}, None),
        ({"exit_code": 1}, {"step": 100, "finished": True}, Cause.EXCEPTION),
        ({"exit_code": -9}, {"step": 40}, Cause.KILLED),
        ({"exit_code": 137}, {"step": 40}, Cause.KILLED),
        ({"exit_code": 0}, {"step": 40, "failure": Failure(Cause.NCCL)}, Cause.NCCL),
        ({"cause": Cause.TIME_LIMIT}, {"step": 40}, Cause.TIME_LIMIT),
        ({}, {"step": 40}, Cause.KILLED),
        ({}, {"step": 99}, None),
        ({}, {"step": 100, "finished": True}, None),
    ],
)
def test_what_a_gone_job_means(report, attempt, meaning):
    run = TrackerState("run", [AttemptState(1, total_steps=100, trained=True, **attempt)])
    ending = ending_of(JobReport(Liveness.GONE, **report), run, has_crashed=False)
    assert ("finished" if isinstance(ending, Finish) else ending and ending.cause) == meaning
