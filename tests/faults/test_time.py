"""Our own pauses and a wall clock that jumps are not the job's silence."""

import signal
import sys
import time

import pytest

from monitor.daemon.clock import LONGEST_TURN
from tests.support.daemon import Daemon
from tests.support.logs import append, megatron_log

JUMPING_CLOCK = """
import os, time
true_time = time.time
time.time = lambda: true_time() + (float(os.environ["JUMP"]) if os.path.exists("jumped") else 0)
from monitor.cli import main
main()
"""


def step_on(daemon, log, step):
    append(log, megatron_log(step, step))
    return daemon.wait_for_run(lambda run: run["step"] == step)


@pytest.mark.parametrize("job_goes_on", [True, False])
def test_a_suspended_daemon_raises_no_stall_when_it_wakes(tmp_path, job_goes_on):
    log = tmp_path / "job/train.log"
    with Daemon("watch", log.parent, "--stall-after", LONGEST_TURN, state=tmp_path) as daemon:
        step_on(daemon, log, 1)
        daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(LONGEST_TURN + 1)  # the fault itself
        if job_goes_on:
            append(log, megatron_log(2, 2))
        daemon.process.send_signal(signal.SIGCONT)
        step_on(daemon, log.with_name("other.log"), 77)
        assert step_on(daemon, log, 3)["alerts"] == []


@pytest.mark.parametrize("jump", [3 * 86400, -7200])
def test_a_jump_of_the_wall_clock_raises_no_stall_and_hides_none(tmp_path, jump):
    log = tmp_path / "job/train.log"
    start = {"command": [sys.executable, "-c", JUMPING_CLOCK], "env": {"JUMP": str(jump)}}
    arguments = ("watch", log.parent, "--stall-after", 4)
    with Daemon(*arguments, state=tmp_path, cwd=tmp_path, **start) as daemon:
        step_on(daemon, log, 1)
        (tmp_path / "jumped").touch()
        step_on(daemon, log, 2)
        run = step_on(daemon, log, 3)
        assert (run["state"], run["alerts"]) == ("running", [])
        assert daemon.wait_for_alert("stall")["step"] == 3
