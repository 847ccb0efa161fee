"""A running job's processes as evidence, and the culprit in what is sent."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from monitor.sources.jobs.ranks import find_culprit
from tests.detectors.test_blame import TRAINING, torchrun
from tests.support.daemon import Daemon, eventually
from tests.support.logs import append
from tests.support.receiver import Receiver

HOST = socket.gethostname().partition(".")[0]
# The parent of a vfork waits in disk sleep, here until its child has opened the pipe.
STUCK = """import os, sys
opening = (os.POSIX_SPAWN_OPEN, 9, sys.argv[1], os.O_RDONLY, 0)
os.posix_spawnp("true", ["true"], {}, file_actions=[opening])
"""


@contextmanager
def job(count, *, first=0, stdout=None, commands=None, **variables):
    ranks = []
    try:
        for local in range(count):
            numbers = {"RANK": first + local, "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": count}
            env = {"PATH": os.environ["PATH"]} | numbers | variables
            env = {name: str(value) for name, value in env.items() if value is not None}
            command = (commands or {}).get(local, ["sleep", "600"])
            ranks.append(subprocess.Popen(command, env=env, stdout=stdout))
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def put(rank, number, state):
    rank.send_signal(number)
    eventually(lambda: psutil.Process(rank.pid).status() == state)


def examined(ranks, *, is_dying=False):
    culprit = find_culprit(lambda: [rank.pid for rank in ranks], is_dying=is_dying)
    return culprit and (culprit.rank, culprit.reason.split()[-1])


def test_one_stopped_rank_is_to_blame_but_not_all():
    with job(2, first=8) as ranks:
        assert examined(ranks) is None
        put(ranks[1], signal.SIGSTOP, psutil.STATUS_STOPPED)
        assert examined(ranks) == (9, "stopped.")
        put(ranks[0], signal.SIGSTOP, psutil.STATUS_STOPPED)
        assert examined(ranks) is None


def test_a_rank_that_is_gone_is_to_blame_unless_the_job_is_going_down():
    with job(3, first=3) as ranks:
        put(ranks[2], signal.SIGKILL, psutil.STATUS_ZOMBIE)
        assert examined(ranks) == (5, "gone.")
        assert examined(ranks, is_dying=True) is None


def test_a_rank_on_another_machine_is_not_gone():
    with job(1, LOCAL_WORLD_SIZE=None, WORLD_SIZE=2, MASTER_ADDR="gpu0") as ranks:
        assert examined(ranks) is None


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's disk sleep")
def test_a_rank_that_stays_in_disk_sleep_is_to_blame(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with job(2, commands={0: [sys.executable, "-c", STUCK, pipe]}) as ranks:
        try:
            eventually(lambda: examined(ranks) == (0, "I/O."))
        finally:
            os.close(os.open(pipe, os.O_RDWR))


def test_a_stall_names_the_frozen_rank_and_so_does_the_crash_that_ends_it(tmp_path):
    (log := tmp_path / "job" / "train.log").parent.mkdir()
    with log.open("a") as output, job(2, stdout=output) as ranks, Receiver() as receiver:
        put(ranks[1], signal.SIGSTOP, psutil.STATUS_STOPPED)
        options = ("--stall-after=3", "--webhook", receiver.url)
        with Daemon("watch", log.parent, *options, state=tmp_path / "state"):
            append(log, TRAINING)
            receiver.wait_for(1)
            append(log, torchrun(0, 1))
            sent = [request.json["data"]["alert"] for request in receiver.wait_for(2)[:2]]
    assert [alert["kind"] for alert in sent] == ["stall", "crash"]
    reason = f"Its process {ranks[1].pid} is stopped."
    assert [alert["culprit"] for alert in sent] == [{"rank": 1, "host": HOST, "reason": reason}] * 2


def test_a_crash_is_sent_only_once_torchruns_table_has_named_the_host(tmp_path):
    (log := tmp_path / "job" / "train.log").parent.mkdir()
    notice, table = torchrun(5, -9, [4]).split("Failures:")
    with (
        Receiver() as receiver,
        Daemon("watch", log.parent, "--webhook", receiver.url, state=tmp_path / "state") as daemon,
    ):
        append(log, TRAINING + notice)
        daemon.wait_for_run(lambda run: run["state"] == "failed")
        append(log, table)
        alert = receiver.wait_for(1)[0].json["data"]["alert"]
    assert (alert["culprit"]["rank"], alert["culprit"]["host"]) == (5, "gpu1")
    assert "on rank 5 (gpu1)" in alert["summary"]
