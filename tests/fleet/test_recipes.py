"""The commands in the deployment files, run without the systems that would run them."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.daemon import COMMAND, PATIENCE, Daemon, environment
from tests.support.logs import TRACEBACK, append, megatron_log
from tests.support.receiver import Receiver

ROOT = Path(__file__).parents[2]


@pytest.fixture
def crashing_job(tmp_path):
    """A folder with a `train.py` that crashes, and the variables to run it with."""
    output = megatron_log(1, 30) + TRACEBACK
    append(tmp_path / "train.py", f"print({output!r}, end='')\nraise SystemExit(3)\n")
    programs = {"trainmon": shlex.join(COMMAND), "python": shlex.quote(sys.executable), "srun": ""}
    for name, program in programs.items():
        append(tmp_path / "bin" / name, f'#!/bin/sh\nexec {program} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    variables = environment(tmp_path / "state")
    variables["PATH"] = f"{tmp_path / 'bin'}:{variables['PATH']}"
    return {"cwd": tmp_path, "env": variables, "capture_output": True, "timeout": 2 * PATIENCE}


def first_alert(receiver):
    alert = receiver.wait_for(1)[0].json["data"]["alert"]
    return alert["run_name"], alert["kind"]


def test_the_batch_script_reports_a_crash_and_exits_as_the_job_did(crashing_job):
    with Receiver() as receiver:
        crashing_job["env"] |= {"SLURM_JOB_NAME": "sft-7b", "TRAINMON_WEBHOOK": receiver.url}
        crashing_job["env"]["TRAINMON_PORT"] = "0"
        done = subprocess.run(["bash", ROOT / "deploy/train.sbatch"], **crashing_job)
        assert (done.returncode, first_alert(receiver)) == (3, ("sft-7b", "crash"))


def test_the_sidecar_reports_a_crash_before_it_is_stopped(crashing_job, tmp_path):
    (tmp_path / "jobs/sft-7b").mkdir(parents=True)
    manifest = (ROOT / "deploy/sidecar.yaml").read_text().replace("/jobs", f"{tmp_path}/jobs")
    pod = yaml.safe_load(manifest)["spec"]["template"]["spec"]
    [sidecar], [trainer] = pod["initContainers"], pod["containers"]
    grace = int(sidecar["lifecycle"]["preStop"]["exec"]["command"][-1])
    with (
        Receiver() as receiver,
        Daemon(*sidecar["args"], "--webhook", receiver.url, state=tmp_path / "state"),
    ):
        done = subprocess.run([*trainer["command"], *trainer["args"]], **crashing_job)
        receiver.wait_for(1, timeout=grace)
        assert (done.returncode, first_alert(receiver)) == (3, ("sft-7b", "crash"))


def test_the_units_command_watches_and_the_images_health_check_knows_it(tmp_path):
    append(tmp_path / "experiments/sft/train.log", megatron_log(1, 30))
    append(tmp_path / ".config/trainmon/config.toml", 'paths = ["~/experiments"]\n')
    unit = (ROOT / "deploy/trainmon.service").read_text().replace("%h", str(tmp_path))
    _, *arguments = re.search(r"ExecStart=(.*)", unit)[1].split()
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    _, *check = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", dockerfile)[1])
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": ""}
    with Daemon(*arguments, state=tmp_path / "state", env=home, token="a-secret") as daemon:
        daemon.wait_for_run(lambda run: run["step"] == 30)
        port = environment(TRAINMON_PORT=daemon.url.rpartition(":")[2])
        assert subprocess.run([sys.executable, *check], env=port).returncode == 0
        assert daemon.stop() == 0
        assert (
            subprocess.run([sys.executable, *check], env=port, capture_output=True).returncode == 1
        )
