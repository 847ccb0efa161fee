"""What one node cannot produce, and so is played by stand-ins for squeue and sacct."""

import os
import time

import pytest

from monitor.model.events import Cause
from monitor.model.jobs import Liveness
from monitor.sources.jobs import scheduled, slurm
from monitor.sources.jobs.queue import ACCOUNTING_TRIES, Clues, Queue
from monitor.sources.settings import SlurmSettings
from tests.support.daemon import eventually

NOW = int(time.time())
RUN = Clues(["/runs/slurm-7001.out"], NOW - 10)
RUNNING = {
    "JobID": 7001,
    "ArrayJobID": 7001,
    "Name": "sft",
    "State": "RUNNING",
    "UserID": 1000,
    "NodeList": "gpu[01-02]",
    "BatchHost": "gpu01",
    "UserName": "ada",
    "BatchFlag": 1,
    "SubmitTime": NOW - 9000,
    "StartTime": NOW - 8000,
    "WorkDir": "/runs",
}
ACCOUNT = {"JobIDRaw": 7001, "JobID": 7001, "UID": 1000, "Start": NOW - 8000, "End": NOW - 10}


class StandIns:
    def __init__(self, folder):
        self._folder = folder
        for tool in ("squeue", "sacct"):
            (folder / tool).write_text('#!/bin/sh\necho "$@" >> "$0.calls"\nexec cat "$0.answer"\n')
            (folder / tool).chmod(0o755)

    def queue(self, *jobs):
        self._answer("squeue", slurm._QUEUE_FIELDS, [RUNNING | job for job in jobs])

    def accounts(self, *jobs):
        self._answer("sacct", slurm._ACCOUNT_FIELDS, [ACCOUNT | job for job in jobs])

    def calls(self, tool):
        calls = self._folder / f"{tool}.calls"
        return calls.read_text().splitlines() if calls.exists() else []

    def _answer(self, tool, fields, rows):
        lines = ("\x1f".join(str(row.get(field, "N/A")) for field in fields) for row in rows)
        (self._folder / f"{tool}.answer").write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return StandIns(tmp_path)


def ask(queue=None, run=RUN):
    queue = queue or Queue(SlurmSettings())
    assert queue.update([run])
    return queue.report_on(run)


@pytest.mark.parametrize(
    ("fields", "cause", "successor"),
    [
        ({"State": "OUT_OF_MEMORY"}, Cause.OUT_OF_MEMORY, None),
        ({"State": "NODE_FAIL"}, Cause.HARDWARE, None),
        ({"State": "FAILED", "exit_code": "0:9"}, Cause.KILLED, None),
        ({"State": "FAILED", "exit_code": "3:0"}, Cause.EXCEPTION, None),
        ({"State": "EXPEDITING", "RestartCnt": 1}, Cause.PREEMPTED, "7001"),
        ({"State": "PENDING", "RestartCnt": 1, "Reason": "JobHeldAdmin"}, Cause.PREEMPTED, None),
    ],
)
def test_how_a_launch_ended_and_whether_another_follows(cluster, fields, cause, successor):
    cluster.queue(fields)
    report = ask()
    assert (report.liveness, report.cause, report.successor) == (Liveness.GONE, cause, successor)


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("cpu=8,gres/gpu=16,gres/gpu:h100=16,gres/gpumem=80G", 16),
        ("gres/gpu:a100=2,gres/gpu:3g.20gb=1", 3),
        ("cpu=8", None),
    ],
)
def test_gpus_are_counted_once(cluster, resources, gpus):
    cluster.queue({"tres-alloc": resources})
    assert ask().job.gpus == gpus


def test_a_heterogeneous_job_has_the_nodes_and_gpus_of_all_its_components(cluster):
    both = {"HetJobID": 7001, "tres-alloc": "gres/gpu=4"}
    cluster.queue(both | {"JobID": 7002, "NodeList": "gpu09"}, both)
    job = ask().job
    assert (job.id, job.nodes, job.gpus) == ("7001", "gpu[01-02],gpu09", 8)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("logs/%u/%x.%N.%A_%3a.%j.100%%.log", "/runs/logs/ada/sft.gpu01.6990_004.7001.100%.log"),
        ("/scratch/\\%j.txt", "/scratch/%j.txt"),
        ("N/A", "/runs/slurm-6990_4.out"),
    ],
)
def test_an_output_pattern_names_the_file_that_slurm_writes(cluster, pattern, path):
    cluster.queue({"STDOUT": pattern, "ArrayJobID": 6990, "ArrayTaskID": 4})
    report = ask(run=Clues([path], NOW))
    assert (report.job.id, report.is_output) == ("6990_4", True)


@pytest.mark.parametrize("job_id", ["7001", "6990_4", "7001+0"])
def test_a_job_that_has_left_the_queue_is_found_in_the_accounts_once(cluster, job_id):
    cluster.queue()
    cluster.accounts({"JobID": job_id, "State": "FAILED", "ExitCode": "3:0"})
    queue = Queue(SlurmSettings())
    assert [ask(queue).exit_code for _ in range(3)] == [3, 3, 3]
    assert len(cluster.calls("sacct")) == 1


@pytest.mark.parametrize("times", [{"End": NOW - 3600}, {"Start": NOW + 3600, "End": NOW + 7200}])
def test_another_job_with_the_same_id_does_not_speak_for_a_log(cluster, times):
    cluster.queue()
    cluster.accounts({"State": "TIMEOUT"} | times)
    assert ask().liveness is Liveness.UNKNOWN


def test_a_cancel_waits_a_while_for_accounts_that_lag(cluster):
    cluster.queue({"State": "CANCELLED"})
    cluster.accounts({"State": "RUNNING"})
    queue = Queue(SlurmSettings())
    answers = [ask(queue).liveness for _ in range(ACCOUNTING_TRIES)]
    assert (answers[0], answers[-1]) == (Liveness.ENDING, Liveness.GONE)


def test_with_no_accounts_a_cancel_is_the_owners_and_a_vanished_job_is_gone(cluster):
    cluster.queue({"State": "CANCELLED"})
    assert ask().cause is Cause.CANCELLED
    cluster.queue({})
    assert ask(queue := Queue(SlurmSettings())).liveness is Liveness.ALIVE
    cluster.queue()
    assert ask(queue).liveness is Liveness.GONE


@pytest.mark.parametrize(
    ("other", "is_successor"),
    [
        ({"Dependency": "singleton(unfulfilled)"}, True),
        ({"SubmitTime": NOW - 100}, True),
        ({"SubmitTime": NOW - 100, "WorkDir": "/other"}, False),
        ({"SubmitTime": NOW - 8999}, False),
        ({"SubmitTime": NOW - 4000}, False),
        ({"SubmitTime": NOW - 100, "Dependency": "afterok:7001(unfulfilled)"}, False),
    ],
)
def test_a_sweeps_next_job_is_no_successor(cluster, other, is_successor):
    waiting = {"JobID": 7002, "State": "PENDING", "NodeList": ""} | other
    cluster.queue({"State": "TIMEOUT", "EndTime": NOW - 10}, waiting)
    assert (ask().successor == "7002") is is_successor


def test_all_runs_share_one_call_for_this_user_until_a_verdict_needs_another(cluster):
    cluster.queue({})
    jobs = scheduled.ScheduledJobs(SlurmSettings(poll_seconds=3), None, lambda run_ids: None)
    for run_id in range(50):
        jobs.track(run_id, RUN)
    jobs.start()
    eventually(lambda: jobs.report(49).liveness is Liveness.ALIVE)
    [call] = cluster.calls("squeue")
    assert f"--user={os.getuid()} " in call
    since = time.monotonic()
    assert jobs.refresh(49, since)
    eventually(lambda: not jobs.refresh(49, since))
    jobs.stop()


def test_a_controller_that_does_not_answer_proves_nothing_and_is_not_waited_for(cluster):
    jobs = scheduled.ScheduledJobs(SlurmSettings(), None, lambda run_ids: None)
    jobs.track(1, RUN)
    jobs.start()
    eventually(lambda: not jobs.refresh(1, time.monotonic()))
    jobs.stop()
    assert (jobs.report(1).liveness, len(cluster.calls("squeue"))) == (Liveness.UNKNOWN, 1)


def test_a_queue_that_stays_away_makes_its_follower_unhealthy(monkeypatch):
    follower, other = (
        scheduled.ScheduledJobs(SlurmSettings(follow=follow), None, print)
        for follow in (True, False)
    )
    assert follower.problem() is None
    monkeypatch.setattr(scheduled, "AWAY_SECONDS", -60)
    assert (follower.problem(), other.problem()) == ("squeue is not answering", None)
