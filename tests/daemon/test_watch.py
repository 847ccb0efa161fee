"""`trainmon watch` as a user runs it: files grow, the API answers, a receiver is told."""

import os
import signal
import time

import pytest

from tests.support import checkpoints
from tests.support.daemon import eventually, trainmon
from tests.support.logs import (
    TRACEBACK,
    append,
    bar,
    loss_dict,
    megatron_line,
    megatron_log,
    overflow_line,
    trainer_log,
    trainer_state,
)

NAN = megatron_line(31, loss=float("nan"))


def told(receiver):
    return [(r.json["type"], r.json["data"]["alert"]["kind"]) for r in receiver.requests]


def at_step(step):
    return lambda run: run["step"] == step


def is_delivered(run):
    return any(each["state"] == "delivered" for a in run["alerts"] for each in a["deliveries"])


def backdate(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize("options", [(), ("--poll",)])
def test_a_job_that_appears_later_is_served_and_its_nan_is_sent(watch, job, receiver, options):
    with watch(*options) as daemon:
        assert daemon.runs() == []
        append(job / "train.log", megatron_log(1, 30))
        run = daemon.wait_for_run(at_step(30))
        assert (run["name"], run["state"], run["eta_seconds"]) == ("sft-7b", "running", 970)
        append(job / "train.log", NAN)
        [request] = receiver.wait_for(1)
        assert daemon.get("/api/v1/runs/1/metrics/loss")["values"][-1] == "nan"
    alert = request.json["data"]["alert"]
    assert (alert["kind"], alert["severity"], alert["step"]) == ("nan", "critical", 31)
    assert receiver.url not in daemon.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_stops_cleanly_and_writes_nothing_beside_the_job(watch, job, number):
    append(job / "train.log", megatron_log(1, 3))
    with watch() as daemon:
        daemon.wait_for_run(at_step(3))
        assert daemon.http.get("/healthz").status_code == 200
        assert daemon.stop(number) == 0
    assert "Traceback" not in daemon.stderr
    assert os.listdir(job) == ["train.log"]


def test_its_database_is_safe_in_the_watched_folder_under_any_name(watch, job):
    append(job / "train.log", megatron_log(1, 30))
    export = ("export", "--db", job / "history")
    with watch("--db", job / "history") as daemon:
        daemon.wait_for_run(at_step(30))
        assert trainmon(*export).returncode == 0
        append(job / "train.log", megatron_log(31, 40))
        daemon.wait_for_run(at_step(40))
    assert trainmon(*export).stdout.splitlines()[-1].startswith("40,")


def test_a_bar_counts_at_once_but_half_a_number_does_not(watch, job):
    line = f"{loss_dict(10)}\n"
    with watch() as daemon:
        append(job / "train.log", trainer_log(9, 200))
        daemon.wait_for_run(at_step(9))
        append(job / "train.log", bar(10, 200) + line[:12])
        assert daemon.wait_for_run(at_step(10))["metrics"] == {}
        append(job / "train.log", line[12:])
        run = daemon.wait_for_run(lambda run: run["metrics"])
    assert run["metrics"]["loss"]["last"] == loss_dict(10)["loss"]


def test_a_stall_fires_with_no_new_line_and_resolves_when_steps_resume(watch, job, receiver):
    with watch("--stall-after", "1.5") as daemon:
        append(job / "train.log", megatron_log(1, 30))
        receiver.wait_for(1)
        assert daemon.runs()[0]["state"] == "stalled"
        append(job / "train.log", megatron_log(31, 1000))
        receiver.wait_for(2)
        daemon.wait_for_run(lambda run: run["state"] == "finished")
    assert told(receiver) == [("alert.firing", "stall"), ("alert.resolved", "stall")]


def test_chatter_is_not_progress_and_a_finished_run_never_stalls(watch, job, receiver):
    with watch("--stall-after", "1.5") as daemon:
        append(job / "done/train.log", megatron_log(1, 30, total=30))
        daemon.wait_for_run(at_step(30))
        append(job / "hung/train.log", megatron_log(1, 20))
        eventually(lambda: append(job / "hung/train.log", "NCCL INFO hello\n") or receiver.requests)
        states = {run["name"]: run["state"] for run in daemon.runs()}
    assert states == {"done": "finished", "hung": "stalled"}


def test_a_collapse_is_told_once_from_overflow_lines_alone(watch, job, receiver):
    with watch() as daemon:
        for power in range(16, 0, -1):
            append(job / "train.log", overflow_line(2**power))
        run = daemon.wait_for_run(lambda run: run["overflows"] == 16)
        receiver.wait_for(1)
    assert [alert["kind"] for alert in run["alerts"]] == ["loss_scale_collapse"]


def test_an_error_that_no_step_follows_is_a_crash(watch, job, receiver, tmp_path):
    config = tmp_path / "trainmon.toml"
    config.write_text("[detectors.crash]\ngrace_seconds = 0.5\ngrace_steps = 0\n")
    with watch("--config", config) as daemon:
        append(job / "train.log", trainer_log(35, 200))
        daemon.wait_for_run(at_step(35))
        append(job / "train.log", TRACEBACK)
        receiver.wait_for(1)
        assert (daemon.runs()[0]["state"], daemon.runs()[0]["cause"]) == ("failed", "exception")
        append(job / "train.log", trainer_log(45, 200, first=31))
        receiver.wait_for(2)
    assert told(receiver) == [("alert.firing", "crash"), ("alert.resolved", "crash")]


def test_a_restart_resumes_and_tells_nothing_twice(watch, job, receiver):
    append(job / "train.log", megatron_log(1, 30) + NAN)
    with watch() as daemon:
        daemon.wait_for_run(is_delivered)
        daemon.stop()
        append(job / "train.log", more := megatron_log(32, 40, loss=float("nan")))
        daemon.start()
        run = daemon.wait_for_run(at_step(40))
        read = daemon.http.get("/metrics").text.split("\ntrainmon_read_bytes_total ")[1].split()[0]
    assert float(read) == len(more)
    assert (run["metrics"]["loss"]["count"], len(run["alerts"])) == (40, 1)
    assert told(receiver) == [("alert.firing", "nan")]


def test_history_is_stored_but_only_recent_trouble_that_still_fires_is_sent(watch, job, receiver):
    append(job / "a-cured/train.log", megatron_log(1, 30) + TRACEBACK + megatron_log(21, 40))
    append(job / "b-old/train.log", megatron_log(1, 30) + NAN)
    append(job / "c-recent/train.log", megatron_log(1, 30) + NAN)
    backdate(job / "b-old/train.log", 2 * 86400)
    expected = {"a-cured": ("running", 1), "b-old": ("unfinished", 1), "c-recent": ("running", 1)}
    with watch() as daemon:

        def runs():
            return {run["name"]: (run["state"], len(run["alerts"])) for run in daemon.runs()}

        eventually(lambda: runs() == expected, runs)
        daemon.wait_for_run(is_delivered)
        sent_for = [run["name"] for run in daemon.runs() for a in run["alerts"] if a["deliveries"]]
    assert sent_for == [each.json["data"]["run"]["name"] for each in receiver.requests]
    assert sent_for == ["c-recent"]


def test_the_silence_before_the_daemon_started_counts(watch, job):
    append(job / "train.log", megatron_log(1, 30))
    backdate(job / "train.log", 3600)
    with watch() as daemon:
        assert daemon.wait_for_alert("stall")["step"] == 30


def test_a_job_started_among_an_earlier_ones_files_is_a_new_attempt(watch, job, receiver):
    append(job / "out/trainer_state.json", trainer_state(200, 200, seed=3))
    backdate(job / "out/trainer_state.json", 600)
    append(job / "train.log", "")
    with watch() as daemon:
        daemon.wait_for_run(lambda run: run["state"] == "finished" and len(run["files"]) == 2)
        append(job / "train.log", trainer_log(65, 200, nan_from=60))
        receiver.wait_for(1)
        run = daemon.wait_for_run(at_step(65))
    assert (run["state"], run["attempt"]) == ("running", 2)


def test_checkpoints_are_noticed_as_they_come_and_go(watch, job):
    def statuses(run):
        return [checkpoint["status"] for checkpoint in run["checkpoints"]]

    files = checkpoints.trainer_files(50)
    append(job / "train.log", trainer_log(50, 900))
    with watch() as daemon:
        checkpoints.save(job / "out/checkpoint-50", files | {"trainer_state.json": None})
        daemon.wait_for_run(lambda run: statuses(run) == ["writing"])
        append(job / "out/checkpoint-50/trainer_state.json", files["trainer_state.json"])
        daemon.wait_for_run(lambda run: run["last_good_checkpoint"] == "checkpoint-50")
        (job / "out/checkpoint-50").rename(job.parent / "elsewhere")
        run = daemon.wait_for_run(lambda run: statuses(run) == ["deleted"])
    assert (run["last_good_checkpoint"], run["alerts"]) == (None, [])


def test_a_run_whose_files_went_while_the_daemon_was_down_is_unfinished(watch, job):
    append(job / "train.log", megatron_log(1, 30))
    with watch() as daemon:
        daemon.wait_for_run(at_step(30))
        daemon.stop()
        (job / "train.log").unlink()
        run = daemon.start().wait_for_run(lambda run: run["state"] == "unfinished")
    assert run["metrics"]["loss"]["count"] == 30


def test_when_two_runs_prove_to_be_one_the_old_id_still_answers(watch, job):
    with watch() as daemon:
        append(job / "out/checkpoint-50/trainer_state.json", trainer_state(50, 200))
        first = daemon.wait_for_run(at_step(50))
        append(job / "train.log", trainer_log(65, 200))
        daemon.wait_for_run(lambda run: run["step"] == 65 and len(run["files"]) == 2)
        [run] = daemon.runs()
        assert daemon.get(f"/api/v1/runs/{first['id']}")["id"] == run["id"]
    assert (run["metrics"]["loss"]["count"], run["attempt"]) == (6, 1)


def test_retention_passes_over_logs_that_it_would_prune(watch, job):
    append(job / "old/train.log", megatron_log(1, 30))
    backdate(job / "old/train.log", 9 * 86400)
    append(job / "recent/train.log", megatron_log(1, 20))
    with watch(env={"TRAINMON_RETENTION_DAYS": "7"}) as daemon:
        daemon.wait_for_run(at_step(20))
        assert [run["name"] for run in daemon.runs()] == ["recent"]
