"""Several living daemons on one database."""

import math
import shlex
import subprocess
import sys

import pytest

from tests.support import checkpoints
from tests.support.daemon import COMMAND, environment, eventually, trainmon
from tests.support.logs import append, megatron_line, megatron_log, trainer_log, trainer_state


def save_checkpoint(output, step, seed):
    state = trainer_state(step, 900, seed=seed).encode()
    files = checkpoints.trainer_files(step) | {"trainer_state.json": state}
    checkpoints.save(output / f"checkpoint-{step}", files)


def test_daemons_that_start_together_send_each_alert_once_and_in_order(fleet, jobs):
    names = [f"job-{number}" for number in range(12)]
    for name in names:
        append(jobs / name / "train.log", megatron_log(1, 30))
    collectors = [fleet.collector(host, jobs) for host in "ab"]
    daemons = fleet.start(*collectors, fleet.server("c"), fleet.server("d"))
    fleet.wait_for_steps(names, 30)

    for name in names:
        append(jobs / name / "train.log", megatron_line(31, loss=math.nan))
    fleet.receiver.wait_for(len(names))
    for name in names:
        append(jobs / name / "train.log", megatron_log(32, 60))
    fleet.wait_for_steps(names, 60)
    fleet.receiver.wait_for(2 * len(names))

    assert all(daemon.runs() == daemons[0].runs() for daemon in daemons)
    assert [daemon.stop() for daemon in daemons] == [0] * 4
    assert len(fleet.receiver.requests) == 2 * len(names)
    for name in names:
        about = [(change, kind) for change, kind, run in fleet.heard() if run == name]
        assert about == [("alert.firing", "nan"), ("alert.resolved", "nan")]
    assert not any("Traceback" in daemon.stderr for daemon in daemons)


def test_equal_paths_on_two_local_disks_are_two_runs(fleet, jobs):
    append(jobs / "sft/train.log", megatron_log(1, 30))
    one, _ = fleet.start(*(fleet.collector(host, jobs, shared=False) for host in "ab"))
    eventually(lambda: [run["step"] for run in one.runs()] == [30, 30], one.runs)
    assert sorted(fleet.sql("SELECT host, volume FROM runs")) == [("a", "a"), ("b", "b")]
    assert fleet.sql("SELECT count(*) FROM records GROUP BY run_id") == [(30,), (30,)]


def test_output_folders_stay_with_their_job_whoever_sees_them_first(fleet, jobs):
    a, b = fleet.start(*(fleet.collector(host, jobs) for host in "ab"))
    outputs = {f"in-{n}": jobs / f"in-{n}/out" for n in range(4)}
    outputs |= {f"by-{n}": jobs / f"models/by-{n}" for n in range(4)}
    for seed, (name, output) in enumerate(outputs.items()):
        saving = f"Saving model checkpoint to {output}/checkpoint-20\n"
        append(jobs / name / "train.log", f"{trainer_log(40, 900, seed=seed)}\n{saving}")
    eventually(lambda: len(a.runs()) == len(outputs), a.runs)

    for step in (20, 40):
        for seed, output in enumerate(outputs.values()):
            save_checkpoint(output, step, seed)

    def summary():
        return {
            run["name"]: (len(run["files"]) > 1, [c["status"] for c in run["checkpoints"]])
            for run in b.runs()
        }

    expected = dict.fromkeys(outputs, (True, ["whole", "whole"]))
    eventually(lambda: summary() == expected, summary)

    assert a.stop() == 0
    for seed, (name, output) in enumerate(outputs.items()):
        save_checkpoint(output, 60, seed)
        expected[name] = (True, ["whole"] * 3)
    eventually(lambda: summary() == expected, summary)


def test_a_scan_says_which_logs_it_leaves_to_a_collector(fleet, jobs):
    append(jobs / "held/train.log", megatron_log(1, 30))
    fleet.start(fleet.collector("a", jobs / "held"))
    fleet.wait_for_steps(["held"], 30)
    append(jobs / "free/train.log", megatron_log(1, 30))
    done = trainmon("scan", jobs, "--db", fleet.url, env={"TRAINMON_VOLUME": "the-share"})
    assert "held/train.log: another collector" in done.stdout + done.stderr
    fleet.wait_for_steps(["held", "free"], 30)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_job_that_run_and_watch_both_store_is_one_run_until_its_script_goes_on(
    fleet, jobs, tmp_path
):
    [watch] = fleet.start(fleet.collector("a", jobs))
    script = f"print({megatron_log(1, 30) + megatron_line(31, loss=math.nan)!r}); input()"
    run = [*COMMAND, "run", "--port", "0", "--db", fleet.url, "--name", "own", "--"]
    line = shlex.join([*run, sys.executable, "-uc", script])
    variables = environment(tmp_path / "state" / "a")
    options = {"shell": True, "cwd": jobs, "env": variables, "stdin": subprocess.PIPE}
    with subprocess.Popen(f"{line} > train.log", **options) as job:
        eventually(lambda: fleet.sql("SELECT count(merged_into) FROM runs") == [(1,)])
        job.communicate(b"\n")
    assert watch.stop() == 0
    assert [run["name"] for run in watch.start().runs()] == ["own"]
    assert [alert["run_name"] for alert in watch.get("/api/v1/alerts")["alerts"]] == ["own"]

    append(jobs / "train.log", megatron_log(1, 30))
    assert watch.wait_for_run(lambda run: run["name"] != "own")["attempt"] == 2
