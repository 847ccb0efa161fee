"""What only a daemon can time: a hang that writes nothing, and the wait for the next launch."""

import json
import time

import pytest

from tests.support import toy_trainer
from tests.support.daemon import Daemon, trainmon
from tests.support.logs import append, megatron_log


def test_a_stall_grows_while_it_lasts(tmp_path):
    with Daemon("watch", tmp_path / "job", "--stall-after", "1.5", state=tmp_path) as daemon:
        began = time.time()
        append(tmp_path / "job" / "train.log", megatron_log(1, 200))
        first = daemon.wait_for_run(lambda run: run["state"] == "stalled")["time_spent"]["stalls"]
        run = daemon.wait_for_run(lambda run: run["time_spent"]["stalls"] > first + 2)
    assert run["time_spent"]["stalls"] < time.time() - began + 0.1
    assert (run["state"], run["time_spent"]["steps"]) == ("stalled", 199)


def test_a_restarted_job_with_no_clock_in_its_log_is_timed_from_launch_to_exit(tmp_path):
    job = [*toy_trainer.COMMAND, "--steps", "50", "--quick-steps", "0", "--pause", "0.25"]
    job += ["--fault", "hang", "--fault-step", "49"]
    began = time.time()
    options = ["--port", "0", "--restart", "1", "--stall-after", "4", "--watch", "out"]
    assert trainmon("run", *options, "--", *job, state=tmp_path, cwd=tmp_path).returncode == 0
    took = time.time() - began
    spent = json.loads(trainmon("report", "--json", state=tmp_path).stdout)["time_spent"]
    assert spent["steps"] == pytest.approx(50 * 0.25, abs=2)
    assert spent["lost"] == pytest.approx(8 * 0.25, abs=1)
    assert 4 <= spent["stalls"] < sum(spent.values()) < took
