"""`trainmon run` and the keeper, end to end."""

import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from monitor import relay
from monitor.cli.run_monitor import KEEP_OUTPUT_DAYS, clear_old_output
from monitor.sources.jobs import output_folders
from tests.support.daemon import COMMAND, Daemon, environment, eventually, trainmon
from tests.support.receiver import Receiver

STEPS = "for n in range(1, 6): print(f'step {n}/100 loss {3 - n / 10:.2f}')\n"

# Saves like the Trainer with `save_total_limit=1`, once for each loss that it is given.
TRAINER = """
import json, pathlib, shutil, sys, zipfile
out, history = pathlib.Path(sys.argv[2]), []
for step, loss in enumerate(sys.stdin, 1):
    history.append({"loss": float(loss), "step": step})
    folder = out / f"checkpoint-{step}"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "pytorch_model.bin", "w") as weights:
        weights.writestr("model/data.pkl", str(step))
    state = {"global_step": step, "max_steps": 7, "log_history": history}
    (folder / "trainer_state.json").write_text(json.dumps(state))
    shutil.rmtree(out / f"checkpoint-{step - 1}", ignore_errors=True)
"""


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def run(tmp_path, receiver):
    def run(code, *options, state=tmp_path / "state"):
        arguments = ["--port", "0", "--webhook", receiver.url, *options]
        return trainmon("run", *arguments, "--", sys.executable, "-c", code, state=state)

    return run


def alerts(receiver):
    notices = [request.json["data"] for request in receiver.requests]
    return [(notice["alert"]["kind"], notice["run"]["cause"]) for notice in notices]


def monitor_of(daemon):
    children = psutil.Process(daemon.process.pid).children()
    return next(child for child in children if os.getsid(child.pid) == child.pid)


def test_a_healthy_job_passes_through_and_nobody_is_paged(run, receiver):
    done = run(STEPS + "import sys; print('note', file=sys.stderr)")
    assert done.returncode == 0
    assert done.stdout == "".join(f"step {n}/100 loss 2.{10 - n}0\n" for n in range(1, 6))
    others = [line for line in done.stderr.splitlines() if not line.startswith("trainmon: ")]
    assert (others, alerts(receiver)) == (["note"], [])


@pytest.mark.parametrize(
    ("code", "status", "cause"),
    [
        (STEPS + "import os; os.kill(os.getpid(), 9)", -9, "killed"),
        (STEPS + "raise RuntimeError('CUDA out of memory. Tried to allocate')", 1, "out_of_memory"),
        ("raise SystemExit(3)", 3, "exception"),
    ],
    ids=["killed", "traceback", "silent"],
)
def test_the_crash_is_told_before_the_exit_code_comes_back(run, receiver, code, status, cause):
    assert run(code).returncode == status
    assert alerts(receiver) == [("crash", cause)]


@pytest.mark.parametrize(
    "options", [["--slack", "nonsense"], ["--config", "missing.toml"], ["--db", "/dev/null/x.db"]]
)
def test_a_wrong_option_is_told_before_the_job_starts(run, options):
    done = run("print('started')", *options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_what_an_earlier_launch_left_behind_pages_nobody(run, receiver, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "metrics.csv").write_text("step,loss\n1,2\n2,nan\n3,nan\n4,nan\n5,nan\n")
    assert run("pass", "--watch", tmp_path / "out").returncode == 0
    assert alerts(receiver) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_watch_of_the_log_behind_tee_leaves_the_telling_to_run(tmp_path, receiver):
    (logs := tmp_path / "logs").mkdir()
    state, options = tmp_path / "state", ["--port", "0", "--webhook", receiver.url]
    job = [sys.executable, "-c", STEPS + "raise ValueError('bad batch')"]
    line = shlex.join([*COMMAND, "run", *options, "--", *job])
    with Daemon("watch", logs, *options, state=state) as watch:
        script = f"{line} 2>&1 | cat | tee train.log"
        subprocess.run(script, shell=True, cwd=logs, env=environment(state), check=True)
        assert watch.wait_for_alert("crash")["deliveries"] == []
        assert watch.stop() == 0
    assert alerts(receiver) == [("crash", "exception")]


def test_with_nowhere_to_write_the_job_still_runs(run):
    done = run("print('started')", state="/dev/null/state")
    assert (done.returncode, done.stdout) == (0, "started\n")
    assert "not being watched" in done.stderr


def test_output_that_is_no_log_does_not_hold_up_the_exit(run):
    done = run("import os\nfor stream in (1, 2): os.write(stream, bytes(range(1, 9)) * 9999)")
    assert done.returncode == 0
    assert "not waiting any longer" not in done.stderr


def test_a_database_server_that_is_away_does_not_keep_the_job_from_starting(tmp_path):
    with Receiver(up=False) as nobody:
        options = ["--port", "0", "--db", f"postgresql://me@127.0.0.1:{nobody.port}/runs"]
        daemon = Daemon("run", *options, "--", "cat", state=tmp_path, stdin=subprocess.PIPE)
        daemon.start(wait=False)
        eventually(lambda: "waiting for it" in daemon.stderr, lambda: daemon.stderr)
        monitor_of(daemon).send_signal(signal.SIGINT)
        daemon.process.stdin.close()
        assert daemon.process.wait() == 0


def test_the_last_good_checkpoint_outlives_the_rotation_and_the_monitors_death(tmp_path):
    config, out = tmp_path / "trainmon.toml", tmp_path / "sft"
    config.write_text("[keep_checkpoints]\nenabled = true\n")
    job = ["--", sys.executable, "-c", TRAINER, "--output_dir", out]
    arguments = ["run", "--port", "0", "--config", config, *job]
    with Daemon(*arguments, state=tmp_path / "state", stdin=subprocess.PIPE) as daemon:
        for step, loss in enumerate(["2.5", "2.4", "nan", "nan", "nan", "nan"], 1):
            print(loss, file=daemon.process.stdin, flush=True)
            kept = out / "_trainmon-kept" / f"checkpoint-{step}"
            for name in ("pytorch_model.bin", "trainer_state.json"):
                eventually((kept / name).exists)
            if step == 4:
                alert = daemon.wait_for_alert("nan")
                run = daemon.wait_for_run(lambda run: "kept at" in run["alerts"][0]["advice"])
                monitor_of(daemon).kill()
        daemon.process.stdin.close()
        assert daemon.process.wait() == 0
    assert (run["name"], run["last_good_checkpoint"], alert["step"]) == ("sft", "checkpoint-2", 3)
    kept = [path.parent.name for path in out.glob("_trainmon-kept/*/pytorch_model.bin")]
    assert kept == ["checkpoint-2"]


@pytest.mark.parametrize(
    "words", [["--output_dir", "a"], ["--output-dir=a"], ["output_dir=a"], ["--work-dir", "a"]]
)
def test_the_output_folder_is_picked_from_the_command(words):
    assert output_folders.in_command(["train", "--data_dir", "b", *words]) == ["a"]


def test_a_scripts_output_folders_are_found_without_running_it(tmp_path):
    (script := tmp_path / "train.sbatch").write_text(
        "# python old.py --output_dir old\n"
        'export OUT="my runs/$SLURM_JOB_ID"\n'
        "echo it's late\n"
        'srun python train.py \\\n  --output_dir "${OUT}/sft"\n'
        "python eval.py --output_dir $(mktemp -d) --save_dir $UNKNOWN\n"
    )
    assert output_folders.in_script(script, {"SLURM_JOB_ID": "7"}) == ["my runs/7/sft"]


def test_old_output_is_cleared_only_where_the_job_has_ended(tmp_path):
    for name, code, days in [("old", "0", 1), ("running", " ", 1), ("new", "0", -1)]:
        exit_file = tmp_path / name / relay.EXIT_FILE
        exit_file.parent.mkdir()
        exit_file.write_text(code)
        then = exit_file.stat().st_mtime - (KEEP_OUTPUT_DAYS + days) * 86400
        os.utime(exit_file, (then, then))
    clear_old_output(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["new", "running"]
